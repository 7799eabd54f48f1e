"""The one kind of step.

A step names its units of work, writes one unit at a time, and says which steps it follows. Whether a unit is done is
answered here alone: its manifest must hold the unit's fingerprint, which is its inputs' content, its settings and the
version of the step's method. The units and the answers are kept until the graph says that an earlier step has written.

A step and all that it follows: which of them have work left, and running those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Damaged, FileRecord, Manifest
from bart_prep.base.output import Draft, Input, Output, sweep
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers

U = TypeVar("U", bound="Unit")
R = TypeVar("R")
S = TypeVar("S", bound="Step[Any, Any]")


@dataclass(frozen=True, kw_only=True)
class Unit:
    """What is written at one go: a slice's runs, a shard, a tokenizer. A step may add fields in a subclass."""

    name: str
    output: Output
    settings: dict[str, Any]  # all that bears on the output, besides the inputs
    inputs: Sequence[Input] = ()
    size: int = 0  # for the progress bar

    @property
    def paths(self) -> Iterator[Path]:
        return (Path(one) for one in self.inputs if not isinstance(one, FileRecord))


@dataclass(frozen=True)
class Finished(Generic[U, R]):
    """A unit that is done."""

    unit: U
    result: R
    manifest: Manifest


class Nothing(msgspec.Struct):
    """The result of a unit that has nothing to tell."""


class Unfinished(DataError):
    """A step was asked for its results before it had them."""


class Step(ABC, Generic[U, R]):
    name: str
    result_type: type[R]  # what a unit's manifest holds as its counts; msgspec checks it
    label = ""  # of the progress bar, if `write` does not show its own
    method = 2  # raise it when a correction changes the output: that makes the step's earlier work stale
    shared = False  # tasks can share out the units, so on SLURM it is an array
    interim = False  # it is needed only while a step that follows it is
    verified = False  # its files count as whole by their checksums, and not by their times
    follows: Sequence["Step[Any, Any]"] = ()

    @abstractmethod
    def units(self) -> Sequence[U]:
        """Raises `Unfinished` if they depend on a step that is not done."""

    @abstractmethod
    def write(self, unit: U, draft: Draft, workers: Workers, advance: report.Advance) -> tuple[R, Sequence[FileRecord]]:
        """Writes the unit's files. Returns its result, and the records of its inputs as they were read."""

    def prepare(self, units: Sequence[U], workers: Workers) -> None:
        """Before the first of these units is written. It is the place to refuse early."""

    def conclude(self, units: Sequence[U], results: Sequence[R]) -> None:
        """After these units have been written; there are none if all were done. It is the place to tell the user."""

    def give_up(self) -> None:
        """After bad input has stopped a process that works alone: clears away what is not worth resuming from."""

    def streams(self) -> int | None:
        """The most units to write at once, if the step has a limit of its own."""
        return None

    def expected_units(self) -> int:
        """A guess, while the steps before it are not done. It only sets the size of an array."""
        return 1

    def whole(self, unit: U, manifest: Manifest) -> bool:
        """Whether the files of a unit with the right fingerprint are as they were written."""
        return unit.output.whole(manifest, verify=self.verified)

    def after(self: S, *steps: "Step[Any, Any]") -> S:
        self.follows = [*self.follows, *steps]
        return self

    @cached_property
    def planned(self) -> Sequence[U]:
        """What `units` gave."""
        return self.units()

    @cached_property
    def _seen(self) -> dict[Output, Finished[U, R] | None]:
        return {}

    def forget(self) -> None:
        """An earlier step has written, or another process has."""
        vars(self).pop("planned", None)
        self._seen.clear()

    def recorded(self, unit: U) -> dict[str, Any]:
        """The settings in the unit's manifest."""
        return unit.settings | {"method": self.method}

    def finished(self, unit: U) -> Finished[U, R] | None:
        if unit.output not in self._seen:
            manifest = unit.output.made_from(self.recorded(unit), unit.inputs)
            self._seen[unit.output] = self.typed(unit, manifest) if manifest and self.whole(unit, manifest) else None
        return self._seen[unit.output]

    def typed(self, unit: U, manifest: Manifest) -> Finished[U, R] | None:
        """None if the manifest's counts are damaged, so that the unit is written again."""
        try:
            return Finished(unit, msgspec.convert(manifest.counts, self.result_type), manifest)
        except msgspec.ValidationError:
            return None

    def done(self) -> bool:
        try:
            return all(map(self.finished, self.planned))
        except Unfinished:
            return False

    def results(self) -> list[Finished[U, R]]:
        return list(map(self.require, self.planned))

    def require(self, unit: U) -> Finished[U, R]:
        if finished := self.finished(unit):
            return finished
        raise Unfinished(
            f"{unit.output.folder}: the {self.name} phase is unfinished, or an input changed meanwhile. "
            + (f"Run --phase {self.name} again." if self.interim else "Run the command again.")
        )

    def refresh(self, task: Task = ALONE) -> None:
        """Lets the manifests note which files have been touched, copied or moved without being changed."""
        for done in filter(None, map(self.finished, task.part(self.planned))):
            done.unit.output.refresh(done.manifest, done.unit.inputs)

    def run(self, workers: Workers, task: Task = ALONE) -> None:
        """Writes those of the task's units that are not done."""
        self.refresh(task)
        todo = [unit for unit in task.part(self.planned) if not self.finished(unit)]
        if task.count > 1:
            report.say(f"Task {task.index} of {task.count}: {', '.join(unit.name for unit in todo) or 'nothing to do'}")
        results = self.make(todo, workers) if todo else []
        for output in [output for output, finished in self._seen.items() if not finished]:  # other tasks' units
            del self._seen[output]
        self.conclude(todo, results)

    def make(self, units: Sequence[U], workers: Workers) -> list[R]:
        self.prepare(units, workers)
        sweep([unit.output for unit in units])
        if not self.label:
            return [self._make(unit, workers, lambda amount: None) for unit in units]
        with report.progress(self.label, sum(unit.size for unit in units)) as advance:
            return workers.each(lambda unit: self._make(unit, workers, advance), units, self.streams())

    def _make(self, unit: U, workers: Workers, advance: report.Advance) -> R:
        with unit.output.writing(unit.paths, swept=True) as draft:
            result, records = self.write(unit, draft, workers, advance)
            for one, record in zip(unit.inputs, records, strict=False):
                if not isinstance(one, FileRecord) and not record.matches(one, unit.output.folder):
                    raise DataError(f"{one} changed during the run. Give the command again once it no longer changes.")
            manifest = draft.commit(self.recorded(unit), records, msgspec.to_builtins(result))
        self._seen[unit.output] = Finished(unit, result, manifest)
        return result


T = TypeVar("T")
AnyStep = Step[Any, Any]

_MOST_MENDINGS = 3  # a disk that goes on damaging files must end the run


class Graph:
    def __init__(self, last: AnyStep) -> None:
        self.last, self.steps = last, in_order(last)
        self.lasting = [step for step in self.steps if not step.interim]

    def __getitem__(self, name: str) -> AnyStep:
        return next(step for step in self.steps if step.name == name)

    def needed(self) -> list[AnyStep]:
        """The steps that have work left, or will have once those before them have run, in order."""
        stale: set[AnyStep] = set()
        for step in self.lasting:
            if stale.intersection(lasting_before(step)) or not step.done():
                stale.add(step)
        needed = set(stale)
        for step in reversed(self.steps):
            wanted = step.interim and any(step in later.follows for later in needed)
            if wanted and (stale.intersection(lasting_before(step)) or not step.done()):
                needed.add(step)
        return [step for step in self.steps if step in needed]

    def run(self, workers: Workers) -> None:
        """Work that is done again may give the same bytes, and then nothing after it is stale."""
        for step in self.steps:
            try:
                if not step.interim or step in self.needed():
                    self.run_step(step, workers)
            except DataError as error:
                if not isinstance(error, Damaged):
                    step.give_up()
                raise

    def run_step(self, step: AnyStep, workers: Workers, task: Task = ALONE) -> None:
        writes = not step.done()
        step.run(workers, task)
        for later in self.steps if writes else ():
            if later is not step and step in in_order(later):
                later.forget()

    def forget(self) -> None:
        """Other processes may have written."""
        for step in self.steps:
            step.forget()


def mending(attempt: Callable[[], T]) -> T:
    """`attempt` plans and runs a graph. A file that it finds damaged is stale to the next attempt."""
    for _ in range(_MOST_MENDINGS):
        try:
            return attempt()
        except Damaged as error:
            report.warn(f"{error.finding} It is made again.")
    return attempt()


def lasting_before(step: AnyStep) -> list[AnyStep]:
    """The steps that it follows, looking through the interim ones."""
    return [found for one in step.follows for found in (lasting_before(one) if one.interim else [one])]


def in_order(step: AnyStep) -> list[AnyStep]:
    """All that it follows, however distantly, and then itself."""
    return list(dict.fromkeys([*(found for one in step.follows for found in in_order(one)), step]))
