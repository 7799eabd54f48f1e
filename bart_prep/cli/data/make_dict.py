from pathlib import Path

import click

from bart_prep.cli.options import PATH, threads_option


@click.command("make-dict")
@click.argument("tokenizer")
@click.option("-o", "--output", type=PATH, metavar="FILE", required=True, help="The dict.txt to write.")
@click.option("--count", type=click.IntRange(min=0), metavar="N", help="The count on every line.  [default: 12345]")
@click.option(
    "--counts-from",
    multiple=True,
    metavar="ENCODED",
    help="Put in the frequencies in this encoded text or data folder, and keep the order. Repeatable.",
)
@click.option("--languages", multiple=True, metavar="LANG,...", help="Give these languages a tag each, such as [sv].")
@threads_option
def command(
    tokenizer: str,
    output: Path,
    count: int | None,
    counts_from: tuple[str, ...],
    languages: tuple[str, ...],
    threads: int | None,
) -> None:
    """Write fairseq's dict.txt for a tokenizer.

    TOKENIZER may also be a vocab.json or a SentencePiece .vocab.

    \b
    Example:
      bart-prep make-dict tokenizer/tokenizer.json -o dict.txt
    """
    from bart_prep.dataset.make_dict import make_dict

    make_dict(tokenizer, output, count=count, counts_from=counts_from, languages=languages, threads=threads)
