"""Steps in phases, shared among tasks that cannot wait for each other, since they may run one after another.

Each task does its part of the first phase, and the one that completes it does the later phases. That task holds a
claim: a file that it keeps changing for as long as it lives. Locks would be simpler, but cluster file systems may
ignore them.
"""

import itertools
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.steps import AnyStep, Graph
from bart_prep.base.tasks import Task
from bart_prep.base.workers import Workers

_BEAT = 0.25  # seconds between changes to a claim
_PATIENCE = 10.0  # seconds without a change, after which its holder counts as dead


def run_as_task(graph: Graph, work: Path, workers: Workers, task: Task, phase: str | None) -> None:
    """A task's part of the step named `phase`; with no phase, of all the work.

    The graph's first step is the index of slices, which is no phase of its own but goes with the next. `work` is the
    folder of the interim steps, which the last step removes.
    """
    if graph.steps[-1].is_done():
        graph.steps[-1].run(workers)
        return
    index, *later = graph.steps
    first = next(step for step in later if step.units)
    if phase is None:
        _do_part_then_finish(graph, [index, first], work, workers, task)
    elif phase in (step.name for step in later):
        for step in [index, first] if phase == first.name else [graph[phase]]:
            graph.run_step(step, workers, task)
    else:
        report.say(f"These settings need no {phase} phase.")


def _do_part_then_finish(graph: Graph, first: Sequence[AnyStep], work: Path, workers: Workers, task: Task) -> None:
    def ended() -> bool:
        graph.forget()
        return graph.steps[-1].is_done()

    try:
        for step in first:
            graph.run_step(step, workers, task)
    except (OSError, DataError):
        if not ended():  # else another task has finished meanwhile, and cleared the folder
            raise
    if not first[-1].is_done() and not ended():
        report.say(f"Task {task.index} has done its part. The last task to do so finishes the job.")
        return
    for attempt in itertools.count():
        claim = work / f"finisher-{attempt}"
        if ended():
            graph.steps[-1].run(workers)
            return
        if _take(claim):
            _finish(graph, claim, workers)
            return
        if not (work / f"finisher-{attempt + 1}").exists() and _is_alive(claim):
            report.say(f"Task {task.index} has done its part, and another is finishing the job.")
            return


def _take(claim: Path) -> bool:
    try:
        claim.parent.mkdir(0o700, exist_ok=True)
        claim.touch(exist_ok=False)
    except (FileExistsError, FileNotFoundError):
        return False
    return True


def _finish(graph: Graph, claim: Path, workers: Workers) -> None:
    ended = threading.Event()

    def beat() -> None:
        for count in itertools.count():
            with suppress(OSError), claim.open("r+") as file:
                file.write(str(count))
            if ended.wait(_BEAT):
                return

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        graph.run(workers)
    finally:
        ended.set()
        heart.join()
        claim.unlink(missing_ok=True)


def _is_alive(claim: Path) -> bool:
    """The claim is opened anew each time, which makes a network file system ask its server."""
    deadline = time.monotonic() + _PATIENCE
    with suppress(FileNotFoundError):
        before = claim.read_bytes()
        while time.monotonic() < deadline:
            time.sleep(_BEAT)
            if claim.read_bytes() != before:
                return True
    return False
