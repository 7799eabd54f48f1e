"""Work in phases, shared among tasks that cannot wait for each other, since they may run one after another."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.paths import is_pipe
from bart_prep.base.tasks import Task
from bart_prep.base.workers import Workers


class Phased(Protocol):
    @property
    def work(self) -> Path:
        """The folder of what is unfinished. It is removed at the end."""

    def done(self) -> object: ...

    def begin(self, workers: Workers, task: Task) -> None:
        """A task's share of the first phase."""

    def begun(self, task: Task) -> bool:
        """Whether all the shares of the first phase are there."""

    def run(self, workers: Workers) -> object:
        """All that is missing."""


def share_then_finish(step: Phased, workers: Workers, task: Task) -> None:
    """Does a share of the first phase. The task that completes that phase does the later ones."""
    # Making a link is atomic where locks are not honoured. Its name is the submission's, so a killed task's link
    # holds up no later submission.
    claim = step.work / f"finisher-{os.environ.get('SLURM_ARRAY_JOB_ID', 'local')}-{task.count}"
    with suppress(FileNotFoundError):
        if os.readlink(claim) == str(task.index):  # this task was killed, and has been started again
            claim.unlink()
    try:
        if not step.done():
            step.begin(workers, task)
    except (OSError, DataError):
        if not step.done():  # else another task has finished meanwhile, and cleared the folder
            raise
    if step.done():
        step.run(workers)
    elif not step.begun(task):
        report.say(f"Task {task.index} has done its share. The last task to do so finishes the job.")
    elif _take(claim, task):
        try:
            step.run(workers)
        finally:
            claim.unlink(missing_ok=True)
    else:
        report.say(f"Task {task.index} has done its share, and another is finishing the job.")


def _take(claim: Path, task: Task) -> bool:
    try:
        claim.parent.mkdir(exist_ok=True)
        claim.symlink_to(str(task.index))
    except (FileExistsError, FileNotFoundError):
        return False
    return True


def require_files(corpus: Sequence[str]) -> None:
    for argument in filter(is_pipe, corpus):
        raise UsageError(f"{argument} is a pipe, which several tasks cannot read. Save the text to files first.")


def announce_share(task: Task, names: Sequence[str]) -> None:
    if task.count > 1:
        report.say(f"Task {task.index} of {task.count}: {', '.join(names) or 'nothing to do'}")
