#!/usr/bin/env bash
# try-portable.sh: tests the code that ARM and other processors get in place of x86's vector instructions, on a copy of the package.
# The kernels must be built already, and the Python that has the test extra and Cython must be on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
declare -A tests_of=(
    [bart_prep/bpe/_known.pyx]="tests/bpe/test_bpe.py::test_encoder_is_exact_when_threads_share_a_cache_that_fills"
    [bart_prep/bpe/_merger.pyx]="tests/bpe/test_bpe.py::test_trainer_equals_tokenizers_on_real_text"
    [bart_prep/bpe/_scanner.pyx]="tests/bpe/test_patterns.py::test_scanner_on_every_short_string_of_awkward_pieces"
    [bart_prep/data/_symbols.pyx]="tests/data/test_preprocess_kernel.py"
)
if grep -rE '^ *# *(if|elif).*__(x86_64|amd64|i386|SSE[^2]|SSSE|AVX|BMI)' bart_prep --include='*.pyx' --include='*.pxd' ||
    grep -r __SSE2__ bart_prep --include='*.pxd'; then
    echo "Put code for x86 in a .pyx file, under #ifdef __SSE2__, so that this script can switch it off." >&2
    exit 1
fi

checkout=$PWD
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -r bart_prep tests scripts setup.py pyproject.toml README.md LICENSE "$copy"
cd "$copy"
BART_PREP_PORTABLE=1 python setup.py --quiet build_ext --inplace --force

tests=()
while read -r kernel; do
    tests+=("${tests_of[$kernel]?has code for x86 alone: name its tests in $0}")
    for built in "${kernel%.pyx}".*.so; do
        if [[ $(uname -m) == x86_64 ]] && cmp -s "$built" "$checkout/$built"; then
            echo "$built is the same as the ordinary build." >&2
            exit 1
        fi
    done
done < <(grep -rl __SSE2__ bart_prep --include='*.pyx')
export PYTHONPATH=$copy
python -c 'import os, bart_prep.bpe._merger as kernel; assert kernel.__file__.startswith(os.getcwd())'
python -m pytest --quiet "${tests[@]}"
