#!/usr/bin/env bash
# try-install.sh wheel|sdist|git: installs the last commit that way into a new environment, and uses it from elsewhere.
# The wheel is the one of `make wheel`, built from an sdist, and it is installed and used with no compiler on PATH.
# PYTHON names the interpreter.
set -euo pipefail
repo=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"${PYTHON:-python3}" -m venv env
export PATH=$work/env/bin:$PATH

case ${1:-} in
    git) pip install --quiet "git+file://$repo" ;;
    sdist)
        git clone --quiet "$repo" source
        pip install --quiet build
        python -m build --sdist --outdir dist source >build.log 2>&1 || { cat build.log && exit 1; }
        rm -rf source
        pip install --quiet dist/*
        ;;
    wheel)
        git clone --quiet "$repo" source
        mkdir -p "$repo/.cache"
        ln -s "$repo/.cache" source/.cache # where the wheel's compiler is kept
        make --silent -C source wheel
        mv source/dist dist
        rm -rf source
        ln -s "$(command -v rm)" env/bin # for the trap
        PATH=$work/env/bin
        unset CC CXX
        pip install --quiet --only-binary :all: dist/*manylinux*.whl
        ;;
    *) echo "usage: $0 wheel|sdist|git" >&2 && exit 2 ;;
esac

python "$repo/scripts/demo_corpus.py" corpus.txt
bart-prep --version
python - <<'END' # every kernel is there and loads, also those that the commands below do not use
import importlib, pathlib, bart_prep
package = pathlib.Path(bart_prep.__file__).parent
for stub in package.rglob("_*.pyi"):
    importlib.import_module(".".join(stub.relative_to(package.parent).with_suffix("").parts))
END
bart-prep run corpus.txt -o out --vocab-size 1000
bart-prep decode out --limit 3
bart-prep compare out --text out/shards/valid.txt --html page.html
if [[ -n ${BART_PREP_FAIRSEQ_ENV:-} ]]; then bart-prep pretrain out --preview 1; fi
