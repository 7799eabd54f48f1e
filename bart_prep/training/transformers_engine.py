"""What `pretrain` and `finetune` call. Importing this module does not import torch."""

import os
import sys

from bart_prep.training.launch import BART_PREP, run_to_end
from bart_prep.training.plugin.stopping import StopRequest
from bart_prep.training.trainer_arguments import Arguments
from bart_prep.training.trainer_samples import text_of
from bart_prep.training.training_run import Training


def command(training: Training) -> list[str]:
    """Every process of a training runs the same bart-prep command, and learns its place from RANK and WORLD_SIZE."""
    _arguments(training)
    return [*BART_PREP, *training.command_line(settled=False)]


def run(training: Training, stop: StopRequest) -> int:
    """With several GPUs and no launcher around it, it starts a process for each."""
    devices = training.plan.devices
    if devices > 1 and "WORLD_SIZE" not in os.environ:
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={devices}"]
        words = [*launcher, "--no-python", "--", *BART_PREP, *training.command_line(settled=True)]
        return run_to_end(words, training.save_dir, stop, deaf=True)

    from bart_prep.training.trainer_process import train

    train(training, _arguments(training), stop)
    return 0


def preview(training: Training, count: int) -> list[tuple[str, str, int, int]]:
    return text_of(training, _arguments(training)).samples("train", 1).preview(count)


def _arguments(training: Training) -> Arguments:
    return Arguments.parse(training.recipe, training.request.words)
