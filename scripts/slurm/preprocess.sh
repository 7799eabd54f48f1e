#!/usr/bin/env bash
# Runs `bart-prep preprocess` with this script's arguments. An array's tasks share out the shards.
#   sbatch -c 4 --mem=8G --array=0-7 preprocess.sh encoded --srcdict dict.txt --destdir data-bin
# With BART_PREP_CONTAINER=image.sif it runs in that image. Options to sbatch override the ones below.
# CPUs and memory are left to sbatch's options: a default here would forbid --mem-per-cpu and --cpus-per-gpu.
#SBATCH --job-name=bart-prep-preprocess
#SBATCH --nodes=1
#SBATCH --open-mode=append
set -euo pipefail
[[ ${SLURM_CPUS_ON_NODE:-} != 1 ]] || echo "This job has 1 CPU. For more, give sbatch an option such as -c 4." >&2

# SLURM runs a copy of this file from another folder, so the scripts cannot share what follows.
container=()
if [[ -n ${BART_PREP_CONTAINER:-} ]]; then
    container=("$(command -v singularity || echo apptainer)" exec --pwd "$PWD")
    declare -A bound
    # Any argument may be a path, also as in --flag=PATH or -oPATH. Bind the nearest folder, with and without links.
    for argument in . "$@"; do
        case $argument in --*=*) argument=${argument#*=} ;; --*) continue ;; -?*) argument=${argument:2} ;; esac
        for links in --no-symlinks --physical; do
            folder=$(realpath -m "$links" -- "${argument:-.}")
            while [[ -n $folder && ! -d $folder ]]; do folder=${folder%/*}; done
            [[ $folder =~ ^/?(bin|dev|etc|lib|opt|proc|sys|usr|var)?$ || -n ${bound[$folder]:-} ]] && continue
            bound[$folder]=1 csv=${folder//\"/\"\"}
            case $folder in
                *[,:]*) container+=(--mount "type=bind,\"source=$csv\",\"destination=$csv\"") ;;
                *) container+=(--bind "$folder") ;;
            esac
        done
    done
    container+=("$BART_PREP_CONTAINER")
fi

exec ${container[@]+"${container[@]}"} bart-prep preprocess --slurm-array "$@"
