"""What `pretrain` and `finetune` share."""

import os
import re
import shlex
import sys
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bart_prep.base.errors import UsageError
from bart_prep.cli.options import PATH, F, fairseq_options, tokenizer_option

if TYPE_CHECKING:
    from bart_prep.training.training_data import PairData, TextData
    from bart_prep.training.training_run import Training


MODEL_HELP = "a fairseq checkpoint, a folder of them, a Hugging Face folder, or a name on the Hub"
_COUNT = re.compile(r"(\d[\d_]*(?:\.\d+)?(?:E\+?\d\d?)?) ?([KMBGT]?)|\d{1,3}(?:,\d{3})+")
_POWERS = {"": 0, "K": 3, "M": 6, "B": 9, "G": 9, "T": 12}


def _token_count(text: str) -> int:
    """30B, 1.5M, 3e9 and 2,000 are all counts."""
    match = _COUNT.fullmatch(text.upper())
    count = int(Decimal(match[1] or text.replace(",", "")).scaleb(_POWERS[match[2] or ""])) if match else 0
    if not 0 < count <= 10**16:
        raise ValueError(f"{text} is no number of tokens. Write one like 500000, 20M or 30B.")
    return count


def _pass_count(text: str) -> float:
    if not 0 < (passes := float(text)) <= 10**6:
        raise ValueError(f"{text} is not above 0 and at most a million.")
    return passes


def training_options(default_passes: str) -> Callable[[F], F]:
    """The fields of a `Request` that both commands declare alike, and `for_tasks`."""
    options = [
        click.option(
            "--passes", type=_pass_count, metavar="N", help=f"Go through the data N times.  [default: {default_passes}]"
        ),
        click.option("--tokens", type=_token_count, metavar="N", help="Train on N tokens instead, such as 30B."),
        click.option(
            "--engine",
            type=click.Choice(["auto", "fairseq", "transformers"]),
            default="auto",
            show_default=True,
            help="What trains the model: auto is the save dir's own, else fairseq if there is one, else transformers.",
        ),
        tokenizer_option("The data's tokenizer, if neither the data nor the model tells"),
        click.option("--dry-run", is_flag=True, help="Show the plan and the engine's command, and do not train."),
        click.option("--for-tasks", is_flag=True, hidden=True),  # for train.sh, whose tasks run the printed command
        click.option("--settled", is_flag=True, hidden=True),
        fairseq_options,
    ]

    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def describe(data: "TextData | PairData", options: dict[str, Any]) -> "Training":
    """Of several processes only the first speaks, and it does not repeat what its launcher has said."""
    import logging

    from bart_prep.base.report import LOGGER
    from bart_prep.training.training_run import Request, Training

    request = Request(**options)
    level = LOGGER.level if os.environ.get("RANK", "0") == "0" else logging.ERROR
    LOGGER.setLevel(logging.ERROR if request.settled else level)
    training = Training.describe(data, request)
    LOGGER.setLevel(level)
    return training


def launch(training: "Training", *, for_tasks: bool) -> None:
    from bart_prep.training.engines import engine_of, train
    from bart_prep.training.launch import BART_PREP
    from bart_prep.training.progress import show_plan

    if not training.request.dry_run:
        sys.exit(train(training))
    if for_tasks:
        training.get_ready()
    elif training.start and not training.resuming:  # the printed command reads the model from the save dir
        training.settle()
    words = engine_of(training).command(training)
    show_plan(training)
    click.echo(shlex.join([*BART_PREP, *training.command_line(settled=True)] if for_tasks else words))


_MARKER = re.compile(r" ?(</?s>|<mask>) ?")


@click.command("pretrain")
@click.argument("out", type=PATH)
@click.argument("words", metavar="[-- ENGINE_ARGS...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--save-dir", type=PATH, metavar="DIR", help="Where the checkpoints go.  [default: OUT/checkpoints]")
@click.option("--config", type=PATH, metavar="RECIPE", help="base, large, mbart, or a TOML file.  [default: base]")
@click.option("--from", "model", metavar="MODEL", help=f"Go on from this model's weights: {MODEL_HELP}.")
@click.option("--preview", type=click.IntRange(min=1), metavar="N", help="Show N noised samples, and do not train.")
@training_options("40, or 10 with --from, if the recipe's budget allows")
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
    from bart_prep.training.engines import engine_of
    from bart_prep.training.training_data import TextData

    if options["dry_run"] and preview:
        raise UsageError("Give --dry-run or --preview, not both.")
    training = describe(TextData.open(out), options)
    if not preview:
        launch(training, for_tasks=for_tasks)
        return
    samples = engine_of(training).preview(training, preview)
    for number, (source, target, source_tokens, target_tokens) in enumerate(samples, 1):
        click.echo(f"Sample {number}: {source_tokens:,} tokens in, {target_tokens:,} out")
        click.echo(f"input:  {_readable(source)}\ntarget: {_readable(target)}\n")


def _readable(text: str) -> str:
    """One line that is safe on a terminal, with a space on each side of a mask or a separator."""
    from bart_prep.base.report import escape_controls

    spaced = _MARKER.sub(r" \1 ", text).replace(">  <", "> <").strip(" ")
    return escape_controls(spaced, keep="")


@click.command("finetune")
@click.argument("data", type=PATH)
@click.argument("words", metavar="[-- ENGINE_ARGS...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--from", "model", metavar="MODEL", help=f"The model to fine-tune: {MODEL_HELP}.")
@click.option("--save-dir", type=PATH, metavar="DIR", required=True, help="Where the checkpoints go.")
@click.option(
    "--config",
    type=PATH,
    metavar="RECIPE",
    help="summarization, translation, or a TOML file.  [default: summarization]",
)
@training_options("10")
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

    launch(describe(PairData.open(data), options), for_tasks=for_tasks)
