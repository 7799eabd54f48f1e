#!/usr/bin/env bash
# try-install.sh wheel|sdist|git: installs the last commit that way into a new environment, and uses it from elsewhere.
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
    wheel | sdist)
        git clone --quiet "$repo" source
        pip install --quiet build
        python -m build "--$1" --outdir dist source >build.log 2>&1 || { cat build.log && exit 1; }
        rm -rf source
        pip install --quiet dist/*
        ;;
    *) echo "usage: $0 wheel|sdist|git" >&2 && exit 2 ;;
esac

python "$repo/scripts/demo_corpus.py" corpus.txt
bart-prep --version
bart-prep run corpus.txt -o out --vocab-size 1000
bart-prep compare out --text out/shards/valid.txt --html page.html
if [[ -n ${BART_PREP_FAIRSEQ_ENV:-} ]]; then bart-prep pretrain out --preview 1; fi
