"""The commands `pretrain` and `finetune`, which share most of their options and all of their work."""

import logging
import re
import shlex
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bart_prep.base.errors import UsageError
from bart_prep.base.report import LOGGER, escape_controls
from bart_prep.cli.options import PATH, F, fairseq_options, tokenizer_option, with_options

if TYPE_CHECKING:
    from bart_prep.training.training_data import TrainingData
    from bart_prep.training.training_run import Training

_MODEL_HELP = "a fairseq checkpoint, a folder of them, a Hugging Face folder, or a name on the Hub"
_TOKEN_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:E\+?\d\d?)?) ?([KMBGT]?)|\d{1,3}(?:,\d{3})+")
_POWERS_OF_TEN = {"": 0, "K": 3, "M": 6, "B": 9, "G": 9, "T": 12}
_SPECIAL_TOKEN = re.compile(r" ?(</?s>|<mask>) ?")


def _parse_token_count(text: str) -> int:
    """Parses a count such as 30B, 1.5M, 3e9 or 2,000."""
    count = 0
    if match := _TOKEN_COUNT.fullmatch(text.upper()):
        number = Decimal(match[1] or text.replace(",", ""))
        count = int(number.scaleb(_POWERS_OF_TEN[match[2] or ""]))
    if not 0 < count <= 10**16:
        raise ValueError(f"{text} is not a number of tokens. Write one like 500000, 20M or 30B.")
    return count


def _parse_pass_count(text: str) -> float:
    if not 0 < (passes := float(text)) <= 10**6:
        raise ValueError(f"{text} is not a number of passes. Give one above 0, and at most a million.")
    return passes


def _training_options(default_passes: str) -> Callable[[F], F]:
    """Returns a decorator that adds the options and the argument which both commands declare alike."""
    options = [
        click.argument("engine_arguments", metavar="[-- ENGINE_ARGS...]", nargs=-1, type=click.UNPROCESSED),
        click.option(
            "--passes",
            type=_parse_pass_count,
            metavar="N",
            help=f"Go through the data N times.  [default: {default_passes}]",
        ),
        click.option("--tokens", type=_parse_token_count, metavar="N", help="Train on N tokens instead, such as 30B."),
        click.option(
            "--engine",
            type=click.Choice(["auto", "fairseq", "transformers"]),
            default="auto",
            show_default=True,
            help="What trains the model. auto takes the engine that began the save dir, else fairseq if it is "
            "installed, else transformers.",
        ),
        tokenizer_option("The data's tokenizer, if neither the data nor the model has it"),
        click.option("--dry-run", is_flag=True, help="Show the plan and the engine's command, and do not train."),
        click.option("--for-tasks", is_flag=True, hidden=True),  # for train.sh, whose tasks run the printed command
        click.option("--settled", is_flag=True, hidden=True),  # for the processes of a launcher
        fairseq_options,
    ]
    return with_options(options)


def _set_up(data: "TrainingData", options: dict[str, Any]) -> "Training":
    """Plans the training. Of several processes only the first speaks, and it does not repeat what its launcher said."""
    from bart_prep.training.launch import is_first_process
    from bart_prep.training.training_run import TrainingRequest
    from bart_prep.training.training_setup import set_up_training

    request = TrainingRequest(**options)
    level = LOGGER.level if is_first_process() else logging.ERROR
    LOGGER.setLevel(logging.ERROR if request.settled else level)
    training = set_up_training(data, request)
    LOGGER.setLevel(level)
    return training


def _train_or_print(training: "Training", *, for_tasks: bool) -> None:
    """Trains, or in a dry run prints the command that would. `for_tasks` prepares all for a SLURM job's tasks."""
    from bart_prep.model.training_record import TrainingRecord
    from bart_prep.training.launch import BART_PREP
    from bart_prep.training.progress import show_plan, train_with_progress

    if not training.request.dry_run:
        sys.exit(train_with_progress(training))
    if for_tasks:
        training.prepare_to_train()
    elif training.start and not training.resuming:  # the printed command reads the model from the save dir
        training.fill_save_dir(TrainingRecord.read(training.save_dir))
    command = training.engine.command(training)
    show_plan(training)
    if for_tasks:
        command = [*BART_PREP, *training.command_line(settled=True)]
    click.echo(shlex.join(command))


@click.command("pretrain")
@click.argument("out", type=PATH)
@click.option("--save-dir", type=PATH, metavar="DIR", help="Where the checkpoints go.  [default: OUT/checkpoints]")
@click.option("--config", type=PATH, metavar="RECIPE", help="base, large, mbart, or a TOML file.  [default: base]")
@click.option("--from", "model", metavar="MODEL", help=f"Go on from this model's weights: {_MODEL_HELP}.")
@click.option("--preview", type=click.IntRange(min=1), metavar="N", help="Show N noised samples, and do not train.")
@_training_options("40, or 10 with --from; at most the recipe's updates")
def pretrain_command(out: Path, preview: int | None, for_tasks: bool, **options: Any) -> None:
    """Pretrain BART, or resume training.

    OUT is what `run` wrote, or any folder of fairseq data. Arguments after -- go to the engine, and win over the
    recipe's: fairseq-train's flags, or those of transformers' TrainingArguments.

    \b
    Examples:
      bart-prep pretrain out --dry-run
      bart-prep pretrain out --config large --tokens 30B
      bart-prep pretrain out --from facebook/bart-base --engine transformers
    """
    from bart_prep.training.training_data import TextData

    if options["dry_run"] and preview:
        raise UsageError("Give --dry-run or --preview, not both.")
    training = _set_up(TextData.open(out), options)
    if not preview:
        _train_or_print(training, for_tasks=for_tasks)
        return
    for number, sample in enumerate(training.engine.preview(training, preview), 1):
        click.echo(f"Sample {number}: {sample.source_tokens:,} tokens in, {sample.target_tokens:,} out")
        click.echo(f"input:  {_format_sample(sample.source)}\ntarget: {_format_sample(sample.target)}\n")


def _format_sample(text: str) -> str:
    """Returns one line that is safe on a terminal, with a space on each side of a mask or a separator."""
    spaced = _SPECIAL_TOKEN.sub(r" \1 ", text).replace(">  <", "> <").strip(" ")
    return escape_controls(spaced, keep="")


@click.command("finetune")
@click.argument("data", type=PATH)
@click.option("--from", "model", metavar="MODEL", help=f"The model to fine-tune: {_MODEL_HELP}.")
@click.option("--save-dir", type=PATH, metavar="DIR", required=True, help="Where the checkpoints go.")
@click.option(
    "--config",
    type=PATH,
    metavar="RECIPE",
    help="summarization, translation, or a TOML file.  [default: summarization]",
)
@_training_options("10")
def finetune_command(data: Path, for_tasks: bool, **options: Any) -> None:
    """Fine-tune a BART on pairs of texts, or resume doing so.

    DATA is what `pairs` wrote, or any folder of fairseq pairs in the model's vocabulary. Arguments after -- go to the
    engine, and win over the recipe's: fairseq-train's flags, or those of transformers' TrainingArguments.

    \b
    Examples:
      bart-prep finetune pairs --from out/checkpoints --save-dir tuned
      bart-prep finetune pairs --from facebook/bart-base --save-dir tuned --config translation
    """
    from bart_prep.training.training_data import PairData

    _train_or_print(_set_up(PairData.open(data), options), for_tasks=for_tasks)
