from pathlib import Path
from typing import Any

import click

from bart_prep.base.options import pick
from bart_prep.base.tasks import ALONE, Task
from bart_prep.cli.options import given, output_dir_option, settings_flags, threads_option
from bart_prep.cli.task_options import task_options
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sharding import ShardSettings


@click.command("shard")
@click.argument("corpus", nargs=-1, required=True)
@output_dir_option
@settings_flags(ShardSettings, ReadSettings)
@task_options
@click.option(
    "--phase",
    type=click.Choice(["scatter", "plan", "gather"]),
    help="Do only this phase. After all three, the command without --phase puts the shards in place.",
)
@threads_option
def command(
    corpus: tuple[str, ...], output_dir: Path, task: Task, phase: str | None, threads: int | None, **flags: Any
) -> None:
    """Shuffle a corpus into shards, and hold out a valid file.

    \b
    Example:
      bart-prep shard 'crawl/*.jsonl.gz' -o shards --num-shards 64
    """
    from bart_prep.corpus.shuffle.shard_tasks import shard_as_task
    from bart_prep.corpus.shuffle.sharding import shard

    settings, reading = pick(ShardSettings, given(flags)), pick(ReadSettings, given(flags))
    if task == ALONE and phase is None:
        shard(corpus, output_dir, settings=settings, reading=reading, threads=threads)
    else:
        shard_as_task(corpus, output_dir, reading, settings, threads, task, phase)
