from pathlib import Path
from typing import Any

import click

from bart_prep.base.options import pick
from bart_prep.cli.options import given, output_dir_option, settings_flags, threads_option
from bart_prep.settings.extending import ExtendSettings
from bart_prep.settings.reading import ReadSettings


@click.command("extend-tokenizer")
@click.argument("tokenizer")
@click.argument("corpus", nargs=-1, required=True)
@click.option("--add", type=int, metavar="N", required=True, help="The number of tokens to learn.")
@output_dir_option
@settings_flags(ExtendSettings, ReadSettings)
@threads_option
def command(
    tokenizer: str, corpus: tuple[str, ...], add: int, output_dir: Path, threads: int | None, **flags: Any
) -> None:
    """Add tokens for a new domain, keeping the old ids.

    TOKENIZER is a byte-level BPE: a folder, a tokenizer.json or vocab.json, or a name on the Hugging Face Hub.

    \b
    Example:
      bart-prep extend-tokenizer facebook/bart-large-cnn medical.txt --add 4000 -o medical-tokenizer
    """
    from bart_prep.tokenizer.resize.extending import extend_tokenizer

    settings, reading = pick(ExtendSettings, given(flags)), pick(ReadSettings, given(flags))
    extend_tokenizer(tokenizer, corpus, output_dir, add=add, settings=settings, reading=reading, threads=threads)
