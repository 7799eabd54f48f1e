from pathlib import Path
from typing import Any

import click

from bart_prep.base.options import pick
from bart_prep.cli.options import given, output_dir_option, settings_flags, threads_option, tokenizer_option
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.trimming import TrimSettings


@click.command("trim")
@click.argument("source", metavar="T_OR_MODEL")
@click.argument("corpus", nargs=-1, required=True)
@output_dir_option
@tokenizer_option("The tokenizer of a checkpoint whose folder has none")
@click.option("--tokenizer-only", is_flag=True, help="Trim a model's tokenizer, and leave the model out.")
@settings_flags(TrimSettings, ReadSettings)
@threads_option
def command(
    source: str,
    corpus: tuple[str, ...],
    output_dir: Path,
    tokenizer: str | None,
    tokenizer_only: bool,
    threads: int | None,
    **flags: Any,
) -> None:
    """Cut a vocabulary down to what a corpus uses.

    T_OR_MODEL is a tokenizer, or a model with its tokenizer: a fairseq checkpoint, a folder of them, a Hugging Face
    folder or a name on the Hub.

    \b
    Examples:
      bart-prep trim FacebookAI/xlm-roberta-base swedish.txt english.txt -o small-tokenizer
      bart-prep trim facebook/mbart-large-cc25 german.txt english.txt -v 40000 -o small-mbart
    """
    from bart_prep.model.resize.trimming import trim

    trim(
        source,
        corpus,
        output_dir,
        tokenizer=tokenizer,
        tokenizer_only=tokenizer_only,
        settings=pick(TrimSettings, given(flags)),
        reading=pick(ReadSettings, given(flags)),
        threads=threads,
    )
