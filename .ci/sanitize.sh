#!/usr/bin/env bash
# sanitize.sh [PYTEST_ARGS...]: runs the tests on a copy whose kernels have bounds checks and AddressSanitizer.
# It needs GCC, and the Python of `make sanitize` on PATH.
set -euo pipefail
cd "$(dirname "$0")/.."
copy=$PWD/.cache/sanitized
mkdir -p "$copy"
find "$copy" -type f ! -name '*.so' ! -path "$copy/build/*" -delete # a file that has moved would be there twice
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --preserve=timestamps -t "$copy"
cd "$copy"
BART_PREP_SANITIZE=1 python setup.py --quiet build_ext --inplace

# Python is not built with it, so the runtime is preloaded. Python keeps much until it exits: those are no leaks.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)"
export LD_PRELOAD ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc PYTHONPATH=$copy
python -c 'import os, bart_prep.bpe._merger as kernel; assert kernel.__file__.startswith(os.getcwd())'

# Left out: the tests of other programs, which would run under the preloaded runtime too, and those that limit or
# measure memory, of which the runtime takes a great deal.
others=(model training denoising pipeline/test_container.py test_docs.py data/test_preprocess_fairseq.py)
python -m pytest -n 2 --dist loadfile --capture=sys -W error::pytest.PytestUnraisableExceptionWarning \
    "${others[@]/#/--ignore=tests/}" -k 'not (slurm or browser or real_limit)' "$@"
