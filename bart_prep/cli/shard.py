from pathlib import Path
from typing import Any

import click

from bart_prep.base.options import pick
from bart_prep.cli.options import given, output_dir_option, settings_flags, threads_option
from bart_prep.settings import ReadSettings, ShardSettings


@click.command("shard")
@click.argument("corpus", nargs=-1, required=True)
@output_dir_option
@settings_flags(ShardSettings, ReadSettings)
@threads_option
def command(corpus: tuple[str, ...], output_dir: Path, threads: int | None, **flags: Any) -> None:
    """Shuffle a corpus into shards, and hold out a valid file.

    \b
    Example:
      bart-prep shard 'crawl/*.jsonl.gz' -o shards --num-shards 64
    """
    from bart_prep.corpus.sharding import shard

    settings, reading = pick(ShardSettings, given(flags)), pick(ReadSettings, given(flags))
    shard(corpus, output_dir, settings=settings, reading=reading, threads=threads)
