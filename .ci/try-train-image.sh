#!/usr/bin/env bash
# try-train-image.sh [IMAGE]: builds bart-train for the CPU, unless it is given one, and takes a small corpus through
# fairseq-preprocess, a few updates with each engine and the export in it. See build-image.sh for what it needs.
set -euo pipefail
image=$(realpath -e -- "${1:-$("$(dirname "$0")/build-image.sh" bart-train)}")
work=$(mktemp -d)
cp "$(dirname "$0")/../configs/pretrain-tiny.toml" "$work"
trap 'rm -rf "$work"' EXIT
cd "$work"

# Modules of the host's, which nothing in the image may import.
mkdir host
echo 'raise ImportError("this is the numpy of the host")' >host/numpy.py
export PYTHONPATH=$work/host OMP_NUM_THREADS=1
export APPTAINER_DROP_CAPS=CAP_SYS_RESOURCE # root in a CI sandbox lacks it
inside() { singularity exec --bind "$work" --pwd "$work" "$image" "$@"; }

inside python -c 'from pydoc_data.topics import topics; print(*topics.values())' >corpus.txt
inside bart-prep run corpus.txt -o out --vocab-size 1000 --format text
inside fairseq-preprocess --only-source --srcdict out/dict.txt --destdir real \
    --trainpref out/encoded/shard-00000.bpe --validpref out/encoded/valid.bpe >preprocess.log
inside bart-prep preprocess out/encoded --srcdict out/dict.txt --destdir out/data-bin
for file in dict.txt {train,valid}.{bin,idx}; do
    cmp "real/$file" "out/data-bin/shard-00000/$file"
done

tiny=(--cpu --max-tokens 1024 --tokens-per-sample 128 --update-freq 1 --num-workers 0)
for side in encoder decoder; do
    tiny+=("--$side-layers" 1 "--$side-embed-dim" 32 "--$side-ffn-embed-dim" 64 "--$side-attention-heads" 2)
done
inside bart-prep pretrain out -- "${tiny[@]}" --max-update 5 --log-interval 1 2>&1 | tee train.log | cut -c 1-200
grep -q 'Saved checkpoint .* @ 5 updates' out/checkpoints/fairseq.log

inside bart-prep export-hf out/checkpoints --tokenizer out/tokenizer -o exported
inside bart-prep pretrain out --engine transformers --config pretrain-tiny.toml --save-dir trained -- --max_steps 5
CXX=/the/hosts/compiler inside python -c 'import torch
assert torch.compile(lambda x: x * 2 + 1)(torch.ones(4)).sum() == 12'
inside python -c 'from transformers import AutoModelForSeq2SeqLM as Model
for folder in "exported", "trained": Model.from_pretrained(folder)'
echo "$image preprocesses, trains and exports."
