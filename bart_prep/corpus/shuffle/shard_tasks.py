"""One task's part in the `shard` step."""

from collections.abc import Sequence
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.output import taking_turns
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.files import opened
from bart_prep.corpus.shuffle.sharding import sharding_of
from bart_prep.corpus.shuffle.sharing import require_files, share_then_finish
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sharding import ShardSettings


def shard_as_task(
    corpus: Sequence[str],
    folder: Path,
    reading: ReadSettings,
    settings: ShardSettings,
    threads: int | None,
    task: Task,
    phase: str | None,
) -> None:
    """A share of one phase; with no phase, of the whole step."""
    require_files(corpus)
    if phase == "plan" and task != ALONE:
        raise UsageError("--phase plan is one process. Submit it without an array.")
    with (
        Workers(threads) as workers,
        taking_turns(folder, shared=task != ALONE),
        opened(corpus, folder) as sources,
        sharding_of(sources, folder, reading, settings) as sharding,
    ):
        if phase is None:
            share_then_finish(sharding, workers, task)
        elif sharding.done():
            report.say(f"The shards in {folder} are up to date.")
        elif phase == "scatter":
            sharding.scatter(workers, task)
        elif phase == "plan":
            sharding.plan(workers)
        else:
            sharding.gather(workers, task)
