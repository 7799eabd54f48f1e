import sys
from typing import Any

import click

from bart_prep.base.options import pick
from bart_prep.cli.options import given, json_option, settings_flags, threads_option, tokenizer_option
from bart_prep.settings.encoding import CheckSettings


@click.command("check")
@click.argument("folders", metavar="DIR...", nargs=-1, required=True)
@tokenizer_option("Also check the dictionaries against this one")
@click.option("--quick", is_flag=True, help="Look only at headers, sizes and dictionaries.")
@settings_flags(CheckSettings)
@json_option
@threads_option
def command(
    folders: tuple[str, ...], tokenizer: str | None, quick: bool, as_json: bool, threads: int | None, **flags: Any
) -> None:
    """Check fairseq data for what would spoil training.

    DIR is any fairseq data folder, or a folder above some. Sequences are numbered from 0, as fairseq numbers them.

    \b
    Example:
      bart-prep check data-bin --tokenizer tokenizer
    """
    import json
    from dataclasses import asdict

    from bart_prep.base import report
    from bart_prep.dataset.check.checking import check

    result = check(
        folders, tokenizer=tokenizer, settings=pick(CheckSettings, given(flags)), quick=quick, threads=threads
    )
    for warning in result.warnings:
        report.warn(warning)
    for error in result.errors:
        click.echo(f"Error: {report.printable(error)}", err=True)
    if as_json:
        click.echo(json.dumps({"ok": result.ok, **asdict(result)}, indent=2, default=str))
    else:
        for name, split in result.splits.items():
            lengths = ", ".join(f"{label} {length:,}" for label, length in split.lengths.items())
            details = f", {split.unknown_tokens:,} unknown; lengths {lengths}" if lengths else ""
            click.echo(f"{report.printable(name)}: {split.sequences:,} sequences, {split.tokens:,} tokens{details}")
        verdict = "OK" if result.ok else f"FAILED with {report.plural(len(result.errors), 'error')}"
        click.echo(f"{verdict}: {report.plural(len(result.folders), 'data folder')} checked.")
    sys.exit(0 if result.ok else 1)
