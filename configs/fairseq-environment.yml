# A fairseq that works, for the CPU:
#   micromamba create -p ./fairseq-env -f configs/fairseq-environment.yml     (or conda env create)
#   export BART_PREP_FAIRSEQ_ENV=$PWD/fairseq-env
# For GPUs, change the build of pytorch from cpu* to cuda*.
channels:
  - conda-forge
dependencies:
  - fairseq=0.12.3
  - pytorch=*=cpu*
  - numpy<2
