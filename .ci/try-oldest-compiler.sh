#!/usr/bin/env bash
# try-oldest-compiler.sh: builds every kernel with GCC 8, the oldest compiler that docs/installing.md promises, and runs
# some tests on them. It needs micromamba, and takes the C++ that `make demo` generated, and so the Python of .venv.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$PWD/.venv/bin/python
machine=$(uname -m)
tools=$PWD/.cache/gcc-8
compiler=$tools/bin/$machine-conda-linux-gnu-g++
[[ -x $compiler ]] || micromamba create -q -y -p "$tools" -c conda-forge "gxx_impl_linux-${machine/x86_64/64}=8"

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
tar -c --exclude='*.so' bart_prep tests scripts pyproject.toml | tar -x -C "$copy"
include=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
# -O0 is several times as quick as the -O3 of setup.py. Debian keeps a part of Python's headers in /usr/include.
find bart_prep -name '*.pyx' | sed 's/\.pyx$//' | xargs -P "$(nproc)" -I KERNEL \
    "$compiler" -std=c++17 -O0 -shared -fPIC -I"$include" -idirafter /usr/include build/cython/KERNEL.cpp -o "$copy/KERNEL.so"

cd "$copy"
export PYTHONPATH=$copy
"$python" - <<'END'
import importlib, os, pathlib
for source in pathlib.Path("bart_prep").rglob("*.pyx"):
    assert importlib.import_module(".".join(source.with_suffix("").parts)).__file__.startswith(os.getcwd())
END
# These use the kernels that have vector instructions, which is where compilers differ most.
"$python" -m pytest --quiet tests/data/test_preprocess_kernel.py \
    tests/bpe/test_bpe.py::test_encoder_is_exact_when_threads_share_a_cache_that_fills \
    tests/bpe/test_bpe.py::test_trainer_equals_tokenizers_on_real_text
