from pathlib import Path
from typing import Any

import click

from bart_prep.base.options import pick
from bart_prep.cli.options import PATH, data_path_option, given, output_dir_option, settings_flags, threads_option
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.training import TrainSettings


@click.command("train-tokenizer")
@click.argument("corpus", nargs=-1)
@data_path_option
@output_dir_option
@click.option(
    "--word-counts",
    type=PATH,
    multiple=True,
    metavar="DIR",
    help="Train from what count-words saved, with its settings, and need no corpus. Several are added up.",
)
@settings_flags(TrainSettings, ReadSettings)
@threads_option
def command(
    corpus: tuple[str, ...],
    data_path: tuple[str, ...],
    output_dir: Path,
    word_counts: tuple[Path, ...],
    threads: int | None,
    **flags: Any,
) -> None:
    """Train a byte-level BPE or a SentencePiece model.

    \b
    Example:
      bart-prep train-tokenizer corpus.txt -o tokenizer -v 32000
    """
    from bart_prep.tokenizer.train.saved_counts import SavedCounts
    from bart_prep.tokenizer.train.training import train_tokenizer

    values = (SavedCounts.at(word_counts).settings if word_counts else {}) | given(flags)
    settings, reading = pick(TrainSettings, values), pick(ReadSettings, values)
    train_tokenizer(
        corpus + data_path, output_dir, settings=settings, reading=reading, word_counts=word_counts, threads=threads
    )
