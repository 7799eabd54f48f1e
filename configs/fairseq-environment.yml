# A fairseq that works, for the CPU:
#   micromamba create -p ./fairseq-env -f configs/fairseq-environment.yml     (or conda env create)
#   export BART_PREP_FAIRSEQ_ENV=$PWD/fairseq-env
# For GPUs, change the build of pytorch from cpu* to cuda*. On a machine without a GPU, such as a login node, also name
# the CUDA version that `nvidia-smi` shows on the GPU nodes, or no build will be found:
#   CONDA_OVERRIDE_CUDA=12.9 micromamba create -p ./fairseq-env -f configs/fairseq-environment.yml
channels:
  - conda-forge
dependencies:
  - fairseq=0.12.3
  - pytorch=*=cpu*
  - numpy<2
  - tensorboard  # for -- --tensorboard-logdir DIR
