"""The transformers engine, which trains with the `Trainer`. See `Engine` for what its functions do.

Importing this module does not import torch. The training itself is in `trainer_process.py`.
"""

from pathlib import Path

import numpy as np

from bart_prep.denoising.spelling import Array
from bart_prep.model import training_log
from bart_prep.model.checkpoints import list_trainer_checkpoints, read_trainer_state
from bart_prep.training.batching import BatchSize, cut_into_batches
from bart_prep.training.launch import BART_PREP, Devices, is_launched, list_gpus, run_training_processes
from bart_prep.training.plugin.stopping import StopRequest
from bart_prep.training.recipe import Recipe
from bart_prep.training.save_dir import ResumePoint
from bart_prep.training.trainer_arguments import TrainerSettings, to_recipe_flags
from bart_prep.training.trainer_samples import open_text
from bart_prep.training.training_run import SamplePreview, Training, TrainingRequest

NAME = "transformers"
UPDATES_SPAN_FOLDERS = True
PADS_TO_FIXED_WIDTHS = True

recipe_flags = to_recipe_flags


def find_resume_point(save_dir: Path, recipe: Recipe, verify: bool) -> ResumePoint:
    folders = list_trainer_checkpoints(save_dir)
    killed_in_first_save = (
        len(folders) == 1 and not read_trainer_state(folders[0]) and (save_dir / training_log.LOG_NAME).exists()
    )
    return ResumePoint.among(folders, verify, may_start_again=killed_in_first_save)


def find_devices(recipe: Recipe, request: TrainingRequest) -> Devices:
    """Falls back to the CPU without a GPU. But a dry run with WORLD_SIZE=N shows the plan for N GPUs anywhere."""
    gpus = [] if recipe.cpu or request.preview else list_gpus()
    assumes_gpus = is_launched() and request.dry_run and not request.for_tasks
    return Devices.among(gpus, on_cpu=recipe.cpu or not (gpus or assumes_gpus))


def count_batches(lengths: Array, size: BatchSize) -> int:
    return len(cut_into_batches(np.arange(len(lengths)), lengths, size))


def prepare_save_dir(training: Training) -> None:
    """Writes nothing, since each process reads the model that --from names."""


def command(training: Training) -> list[str]:
    """Every process of a training runs the same bart-prep command, and learns its place from RANK and WORLD_SIZE."""
    _parse_settings(training)
    return [*BART_PREP, *training.command_line(settled=False)]


def run(training: Training, stop: StopRequest) -> int:
    """Trains in this process. With several GPUs and no launcher around it, it starts a process for each instead."""
    devices = training.plan.devices
    if devices > 1 and not is_launched():
        arguments = [*BART_PREP, *training.command_line(settled=True)]
        return run_training_processes(arguments, devices, training.save_dir, stop)

    from bart_prep.training.trainer_process import train_in_this_process

    train_in_this_process(training, _parse_settings(training), stop)
    return 0


def preview(training: Training, count: int) -> list[SamplePreview]:
    samples = open_text(training, _parse_settings(training).seed).samples("train", 1)
    return list(map(SamplePreview._make, samples.preview(count)))


def _parse_settings(training: Training) -> TrainerSettings:
    return TrainerSettings.parse(training.recipe, training.request.engine_arguments)
