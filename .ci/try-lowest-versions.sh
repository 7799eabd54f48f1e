#!/usr/bin/env bash
# try-lowest-versions.sh [PYTEST_ARGS...]: runs some quick tests with the lowest version of each dependency that
# pyproject.toml allows. It uses the kernels that `make demo` compiled, and so the Python of .venv.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
.venv/bin/python -m pip install --quiet --target "$work/uv" uv
uv=$work/uv/bin/uv
"$uv" venv --quiet --python .venv/bin/python "$work/env"
export VIRTUAL_ENV=$work/env PATH=$work/env/bin:$PATH PYTHONPATH=$PWD
"$uv" pip install --quiet --resolution lowest-direct --requirement pyproject.toml --extra parquet
"$uv" pip install --quiet hypothesis pytest

python scripts/demo_corpus.py "$work/corpus.txt"
for backend in builtin hf sentencepiece; do
    python -m bart_prep run "$work/corpus.txt" -o "$work/$backend" --vocab-size 1000 --backend "$backend" >/dev/null
done
python -m bart_prep run "$work/corpus.txt" -o "$work/unigram" --vocab-size 1000 --model-type unigram >/dev/null
python -m bart_prep compare "$work/builtin" "$work/sentencepiece" --text "$work/hf/shards/valid.txt" >/dev/null
quick='not (pandas or saved_dataset or fuzzed or larger_than_a_buffer or an_array_is_read or add_up)'
python -m pytest -q -p no:cacheprovider tests/corpus -k "$quick" "$@"
