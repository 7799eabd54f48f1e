"""What the tests of pretraining share."""

import json
import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from bart_prep.training import fairseq_engine, transformers_engine
from support import BART_PREP, cli

TINY = shlex.split(
    "--cpu --encoder-layers 1 --decoder-layers 1 --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 "
    "--encoder-attention-heads 2 --decoder-attention-heads 2 --max-tokens 1024 --tokens-per-sample 128 "
    "--lr 0.01 --warmup-updates 5 --num-workers 0 --log-format json"
)
# For a model that exists, and so has its sizes.
TINY_TUNING = shlex.split(
    "--cpu --max-tokens 512 --lr 0.004 --warmup-updates 100 --dropout 0 --attention-dropout 0 --num-workers 0 "
    "--validate-interval 100 --save-interval 100 --log-format json"
)
# bart-prep, in the belief that PyTorch has two GPUs. The ranks that it starts know better, and train on the CPU.
WITH_TWO_GPUS = [
    sys.executable,
    "-c",
    "import sys; sys.path.remove(''); from bart_prep.training import transformers_engine; "
    "transformers_engine.list_gpus = lambda: [80 << 30] * 2; from bart_prep.cli import main; main()",
]


def pretend_gpus(monkeypatch, count, memory=80 << 30):
    """Makes both engines see so many GPUs, in this process."""
    monkeypatch.setattr(fairseq_engine, "list_fairseqs_gpus", lambda fairseq: [memory] * count)
    monkeypatch.setattr(transformers_engine, "list_gpus", lambda: [memory] * count)


def count_gpus():
    """The GPUs that this Python's PyTorch sees, if there is one."""
    return len(transformers_engine.list_gpus()) if find_spec("torch") else 0


def environment(base=os.environ):
    """Without what would help fairseq along, or get in its way."""
    dropped = ("PYTHONPATH", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "WORLD_SIZE", "RANK")
    return {name: value for name, value in base.items() if name not in dropped} | {"OMP_NUM_THREADS": "1"}


def pretrain(*arguments, status=0, command="pretrain"):
    """Runs the command in a process of its own. `stdout` ends with what fairseq printed in this run, if it ran."""
    done = subprocess.run(
        [*BART_PREP, command, *map(str, arguments)], capture_output=True, text=True, env=environment()
    )
    if log := re.search(r"fairseq's own output goes to (.*)", done.stderr):
        done.stdout += fairseq_runs(Path(log[1]))[-1]
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def fairseq_runs(log):
    """What each start of fairseq added to its log."""
    return re.split(r"^=== .*\n", log.read_text(), flags=re.MULTILINE)[1:]


def finetune(*arguments, status=0):
    return pretrain(*arguments, status=status, command="finetune")


def flags_of(command, *arguments):
    """The flags of the fairseq-train command that --dry-run prints. None may come twice."""
    words = shlex.split(cli(command, "--dry-run", "--engine", "fairseq", *arguments).stdout)[2:]
    words = [part for word in words for part in word.split("=")]
    pairs = [pair for pair in zip(words, [*words[1:], "--"], strict=True) if pair[0].startswith("--")]
    assert len(dict(pairs)) == len(pairs)
    return {name[2:]: value.startswith("--") or value for name, value in pairs}


def records(log, kind):
    """The statistics that fairseq logged under `train`, `train_inner` or `valid`."""
    return [json.loads(text) for text in re.findall(rf"\| {kind} \| (\{{.*\}})", log)]


def shards_read(log):
    """The number of the shard that each epoch trained on."""
    loaded = dict(re.findall(r"epoch (\d+): .*shard-(\d+)/train\n", log))
    return {int(epoch): int(loaded[epoch]) for epoch in re.findall(r"begin training epoch (\d+)", log)}
