"""What `pretrain` and `finetune` call. Importing this module does not import torch."""

import os
import sys
from importlib.util import find_spec

from bart_prep.base.errors import UsageError
from bart_prep.model.train.launching import local_gpus, run_to_end
from bart_prep.model.train.training import Training
from bart_prep.model.train.transformers_engine.arguments import Arguments
from bart_prep.model.train.transformers_engine.sources import text_of

_PACKAGES = ("torch", "transformers", "accelerate")


def command(training: Training) -> list[str]:
    """Every process of a training runs the same bart-prep command, and learns its place from RANK and WORLD_SIZE."""
    _arguments(training)
    return [sys.executable, "-m", "bart_prep", *training.command_line]


def run(training: Training) -> int:
    """With several GPUs and no launcher around it, it starts a process for each."""
    arguments, gpus = _arguments(training), local_gpus()
    if gpus > 1 and "WORLD_SIZE" not in os.environ and not arguments.wants_cpu:
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={gpus}"]
        return run_to_end([*launcher, "-m", "--", "bart_prep", *training.command_line])

    from bart_prep.model.train.transformers_engine.running import train

    train(training, arguments)
    return 0


def preview(training: Training, count: int) -> list[tuple[str, str, int, int]]:
    arguments = _arguments(training) if training.words else Arguments(training.recipe, {})
    return text_of(training, arguments).samples("train", 1).preview(count)


def _arguments(training: Training) -> Arguments:
    if missing := [package for package in _PACKAGES if find_spec(package) is None]:
        names = " ".join(missing)
        raise UsageError(f"--engine transformers needs the packages of bart-prep[train]: pip install {names}")
    return Arguments.parse(training.recipe, training.words)
