#!/usr/bin/env bash
# Runs the training and export tests against fairseq 0.12.2 from PyPI, which needs an older Python than 0.12.3 does.
#   .ci/try-fairseq-0.12.2.sh [PYTEST_ARGS...]      needs micromamba, and pytest on PATH
# The environment is built once, in FAIRSEQ_0_12_2_ENV (.cache/fairseq-0.12.2).
set -euo pipefail
cd "$(dirname "$0")/.."
env=$(realpath -m -- "${FAIRSEQ_0_12_2_ENV:-.cache/fairseq-0.12.2}")

if [[ ! -x $env/bin/fairseq-train ]]; then
    # pip 24.1 refuses the metadata of the omegaconf that fairseq asks for.
    [[ -x $env/bin/pip ]] ||
        micromamba create -q -y -p "$env" -c conda-forge python=3.8 'pytorch=2.1.*=cpu*' 'numpy<1.24' 'pip<24.1'
    # Without fairseq's own list, whose torchaudio would bring a second torch, built for CUDA.
    "$env/bin/pip" install -q 'numpy<1.24' 'hydra-core>=1.0.7,<1.1' 'omegaconf<2.1' bitarray cffi cython regex sacrebleu tqdm
    "$env/bin/pip" install -q --no-deps fairseq==0.12.2
fi
"$env/bin/python" -c 'import fairseq; assert fairseq.__version__ == "0.12.2", fairseq.__version__'

BART_PREP_FAIRSEQ_ENV=$env exec pytest tests/training tests/model "$@"
