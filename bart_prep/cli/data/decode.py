import sys

import click

from bart_prep.cli.options import tokenizer_option


@click.command("decode")
@click.argument("folder", metavar="DIR")
@click.option("--split", default="train", show_default=True, help="The split; for a pair, as in train.en-de.de.")
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Stop after so many sequences.")
@tokenizer_option("The tokenizer, if it is not the one that the data was encoded with")
def command(folder: str, split: str, limit: int | None, tokenizer: str | None) -> None:
    """Print fairseq data as text, a sequence on each line.

    \b
    Example:
      bart-prep decode out --limit 5
    """
    from bart_prep.dataset.decoding import decode

    sys.stdout.writelines(f"{text}\n" for text in decode(folder, tokenizer=tokenizer, split=split, limit=limit))
    sys.stdout.flush()
