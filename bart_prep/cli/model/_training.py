"""What `pretrain` and `finetune` share."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bart_prep.base.errors import UsageError
from bart_prep.cli.options import F, fairseq_options, tokenizer_option

if TYPE_CHECKING:
    from bart_prep.model.train.engines import Engine
    from bart_prep.model.train.training import Training

MODEL_HELP = "a fairseq checkpoint, a folder of them, a Hugging Face folder, or a name on the Hub"


def engine_options(command: F) -> F:
    """`engine`, `tokenizer`, `dry_run`, `for_tasks`, `fairseq_env` and `container`."""
    options = [
        click.option(
            "--engine",
            type=click.Choice(["fairseq", "transformers"]),
            default="fairseq",
            show_default=True,
            help="What trains the model.",
        ),
        tokenizer_option("The data's tokenizer, if neither the data nor the model tells"),
        click.option("--dry-run", is_flag=True, help="Print the engine's command, and do not run it."),
        click.option("--for-tasks", is_flag=True, hidden=True),  # for train.sh, which runs the printed command
        fairseq_options,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def open_engine(
    name: str, words: Sequence[str], fairseq_env: Path | None, container: Path | None, *, dry_run: bool
) -> "Engine":
    from bart_prep.model.train.engines import engine_named

    if words and not words[0].startswith("-"):
        command = click.get_current_context().info_name
        raise UsageError(f"{command} takes one folder, and then the engine's flags after --. {words[0]} is neither.")
    return engine_named(name, fairseq_env, container, dry_run=dry_run)


def launch(training: "Training", engine: "Engine", *, dry_run: bool, for_tasks: bool) -> None:
    needs_start = training.start and not training.resuming  # the printed command reads it from the save dir
    if needs_start or for_tasks or not dry_run:
        training.settle()
    if dry_run:
        click.echo(shlex.join(engine.command(training)))
    elif status := engine.run(training):
        sys.exit(status)
