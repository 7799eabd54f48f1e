"""The commands `pretrain` and `finetune`, which share all of their work: plan, and then train or only show."""

import logging
import os
import re
import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any, Literal

from bart_prep.base.errors import BartPrepError, UsageError
from bart_prep.base.paths import PathLike
from bart_prep.base.report import LOGGER, escape_controls
from bart_prep.model.training_log import LogRow, read_progress
from bart_prep.model.training_record import TrainingRecord
from bart_prep.training.launch import BART_PREP, is_first_process, is_leader
from bart_prep.training.progress import show_plan, train_with_progress
from bart_prep.training.recipe import Recipe
from bart_prep.training.save_dir import claim_save_dir
from bart_prep.training.training_data import PairData, TextData, TrainingData
from bart_prep.training.training_run import SamplePreview, Training, TrainingRequest
from bart_prep.training.training_setup import choose_save_dir, set_up_training

EngineName = Literal["auto", "fairseq", "transformers"]

_TOKEN_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:E\+?\d\d?)?) ?([KMBGT]?)|\d{1,3}(?:,\d{3})+")
_POWERS_OF_TEN = {"": 0, "K": 3, "M": 6, "B": 9, "G": 9, "T": 12}
_SPECIAL_TOKEN = re.compile(r" ?(</?s>|<mask>) ?")


class TrainingEndedError(BartPrepError):
    """A signal has stopped the training, or its processes have failed. They have told the user why."""

    def __init__(self, exit_status: int) -> None:
        super().__init__(f"The training ended early, with status {exit_status}. The same call resumes it.")
        self.exit_status = exit_status


@dataclass(frozen=True)
class TrainingResult:
    """What `pretrain` or `finetune` has done."""

    save_dir: Path  # `generate`, `evaluate` and `export_hf` take it as the model
    plan: dict[str, str]  # the lines of the plan, by their labels
    progress: LogRow | None  # the latest update and losses in the save dir
    command: list[str]  # after a dry run, the command that would train
    samples: list[SamplePreview]  # after a preview

    def __repr__(self) -> str:
        lines = [f"{self.save_dir}: {self.progress or 'not trained yet'}"]
        lines += [f"  {label:<15}{text}" for label, text in self.plan.items()]
        return "\n".join(map(_format_sample, count(1), self.samples) if self.samples else lines)


def pretrain(
    data: PathLike,
    *,
    save_dir: PathLike | None = None,
    model: PathLike | None = None,
    config: PathLike | None = None,
    passes: float | None = None,
    tokens: int | str | None = None,
    engine: EngineName = "auto",
    engine_args: str | Sequence[object] = (),
    tokenizer: PathLike | None = None,
    fairseq_env: PathLike | None = None,
    container: PathLike | None = None,
    dry_run: bool = False,
    preview: int | None = None,
) -> TrainingResult:
    """Pretrains BART on what `run` wrote, or resumes doing so. The keywords are the flags of `bart-prep pretrain`.

    `model` is its --from, and `engine_args` is what follows --, such as "--max_steps 20". If Ctrl-C stops the training,
    it saves a checkpoint and raises a `BartPrepError`.
    """
    return train(TextData, **locals())


def finetune(
    data: PathLike,
    *,
    save_dir: PathLike,
    model: PathLike | None = None,
    config: PathLike | None = None,
    passes: float | None = None,
    tokens: int | str | None = None,
    engine: EngineName = "auto",
    engine_args: str | Sequence[object] = (),
    tokenizer: PathLike | None = None,
    fairseq_env: PathLike | None = None,
    container: PathLike | None = None,
    dry_run: bool = False,
) -> TrainingResult:
    """Fine-tunes `model` on what `pairs` wrote, or resumes doing so. The keywords are as for `pretrain`."""
    return train(PairData, **locals())


def train(
    kind: type[TrainingData],
    data: PathLike,
    engine_args: str | Sequence[object],
    tokens: int | str | None,
    **options: Any,
) -> TrainingResult:
    """Does the work of both commands. `options` are fields of `TrainingRequest`, with paths in any form."""
    for name in ("save_dir", "config", "fairseq_env", "container"):
        options[name] = options[name] and Path(options[name])
    for name in ("model", "tokenizer"):
        options[name] = options[name] and os.fspath(options[name])
    request = TrainingRequest(
        engine_arguments=tuple(shlex.split(engine_args) if isinstance(engine_args, str) else map(str, engine_args)),
        tokens=None if tokens is None else _parse_token_count(str(tokens)),
        **options,
    )
    opened = kind.open(Path(data))
    recipe = Recipe.load(request.config, opened.recipes)
    save_dir = choose_save_dir(request, recipe, opened)
    only_shows = request.preview or (request.dry_run and not request.for_tasks)
    command = []
    samples = []
    with claim_save_dir(save_dir) if is_leader() and not only_shows else nullcontext():
        # Of several processes only the first speaks, and it does not repeat what its launcher has said.
        level = LOGGER.level if is_first_process() else logging.ERROR
        LOGGER.setLevel(logging.ERROR if request.settled else level)
        training = set_up_training(opened, request, recipe, save_dir)
        LOGGER.setLevel(level)
        if request.preview:
            samples = training.engine.preview(training, request.preview)
        elif request.dry_run:
            command = _dry_run(training)
        elif status := train_with_progress(training):
            raise TrainingEndedError(status)
    return TrainingResult(save_dir, training.plan.describe(), read_progress(save_dir), command, samples)


def _parse_token_count(text: str) -> int:
    """Parses a count such as 30B, 1.5M, 3e9 or 2,000."""
    tokens = 0
    if match := _TOKEN_COUNT.fullmatch(text.upper()):
        number = Decimal(match[1] or text.replace(",", ""))
        tokens = int(number.scaleb(_POWERS_OF_TEN[match[2] or ""]))
    if not 0 < tokens <= 10**16:
        raise UsageError(f"--tokens: {text} is not a number of tokens. Write one like 500000, 20M or 30B.")
    return tokens


def _dry_run(training: Training) -> list[str]:
    """Shows the plan, and returns the command that would train."""
    for_tasks = training.request.for_tasks
    if for_tasks:
        training.prepare_to_train()
    elif training.start and not training.resuming:  # the command reads the model from the save dir
        training.fill_save_dir(TrainingRecord.read(training.save_dir))
    command = training.engine.command(training)
    show_plan(training)
    return [*BART_PREP, *training.command_line(settled=True)] if for_tasks else command


def _format_sample(number: int, sample: SamplePreview) -> str:
    """Returns a sample's two sides, each on a line that is safe on a terminal, with spaces around masks and </s>."""
    source, target = (
        escape_controls(_SPECIAL_TOKEN.sub(r" \1 ", text).replace(">  <", "> <").strip(" "), keep="")
        for text in (sample.source, sample.target)
    )
    sizes = f"{sample.source_tokens:,} tokens in, {sample.target_tokens:,} out"
    return f"Sample {number}: {sizes}\ninput:  {source}\ntarget: {target}\n"
