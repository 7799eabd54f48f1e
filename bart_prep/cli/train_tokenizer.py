from pathlib import Path
from typing import Any

import click

from bart_prep.base.options import pick
from bart_prep.cli.options import data_path_option, given, output_dir_option, settings_flags, threads_option
from bart_prep.settings import ReadSettings, TrainSettings


@click.command("train-tokenizer")
@click.argument("corpus", nargs=-1)
@data_path_option
@output_dir_option
@settings_flags(TrainSettings, ReadSettings)
@threads_option
def command(
    corpus: tuple[str, ...], data_path: tuple[str, ...], output_dir: Path, threads: int | None, **flags: Any
) -> None:
    """Train a byte-level BPE or a SentencePiece model.

    \b
    Example:
      bart-prep train-tokenizer corpus.txt -o tokenizer -v 32000
    """
    from bart_prep.tokenizer.training import train_tokenizer

    settings, reading = pick(TrainSettings, given(flags)), pick(ReadSettings, given(flags))
    train_tokenizer(corpus + data_path, output_dir, settings=settings, reading=reading, threads=threads)
