from pathlib import Path
from typing import Any

import click

from bart_prep.base.options import pick
from bart_prep.cli.options import PATH, given, json_option, settings_flags, threads_option
from bart_prep.settings.comparing import CompareSettings
from bart_prep.settings.reading import ReadSettings


@click.command("compare")
@click.argument("tokenizers", metavar="TOKENIZER...", nargs=-1, required=True)
@click.option("--text", metavar="FILE", multiple=True, required=True, help="Held-out text, as a corpus. Repeatable.")
@settings_flags(CompareSettings)
@json_option
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page with charts and coloured samples.")
@settings_flags(ReadSettings)
@threads_option
def command(
    tokenizers: tuple[str, ...],
    text: tuple[str, ...],
    as_json: bool,
    html: Path | None,
    threads: int | None,
    **flags: Any,
) -> None:
    """Compare tokenizers side by side on held-out text.

    TOKENIZER is a folder, a tokenizer.json, vocab.json, vocab.txt or SentencePiece .model, or a Hugging Face Hub name.

    \b
    Examples:
      bart-prep compare out/tokenizer facebook/bart-large-cnn --text held-out.txt
      bart-prep compare out/tokenizer --text held-out.txt --sizes 8000,16000,24000 --html sizes.html
      bart-prep compare plain multiword --text valid.txt --loss 4.1,4.6
    """
    import json
    from dataclasses import asdict

    from bart_prep.tokenizer.compare.comparing import compare
    from bart_prep.tokenizer.compare.table import print_table

    values = given(flags)
    values["loss"] = [loss for listed in values.get("loss", ()) for loss in listed.split(",")]
    settings = pick(CompareSettings, values)
    results = compare(
        tokenizers, text, settings=settings, reading=pick(ReadSettings, values), html=html, threads=threads
    )
    if as_json:
        click.echo(json.dumps([asdict(result) for result in results], indent=2))
    else:
        print_table(results, settings)
