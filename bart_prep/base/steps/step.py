"""The one kind of step.

A step names its units of work, writes one unit at a time, and says which steps it follows. Whether a unit is done is
answered here alone: its manifest must hold the unit's fingerprint, which is its inputs' content, its settings and the
version of the step's method. Running, resuming, sharing the work among tasks and `status` all build on that.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, Manifest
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
    def paths(self) -> list[Path]:
        return [one for one in self.inputs if isinstance(one, Path)]


@dataclass(frozen=True)
class Finished(Generic[R]):
    """A unit that is done."""

    result: R
    manifest: Manifest


class Unfinished(DataError):
    """A step was asked for its results before it had them."""


class Step(ABC, Generic[U, R]):
    name: str
    result_type: type[R]  # what a unit's manifest holds as its counts; msgspec checks it
    label = ""  # of the progress bar, if `write` does not show its own
    method = 1  # raise it when a correction changes the output: that makes the step's earlier work stale
    shared = False  # tasks can share out the units, so on SLURM it is an array
    interim = False  # it is needed only while a step that follows it is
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

    def command(self) -> list[str] | None:
        """The arguments with which a user would run just this step, if there are such. A SLURM job then shows them."""
        return None

    def deleted(self) -> set[str] | None:
        """The checksums of the files that the user has deleted to free space, if the step is done but for those."""
        return set() if self.done() else None

    def after(self: S, *steps: "Step[Any, Any]") -> S:
        self.follows = [*self.follows, *steps]
        return self

    def recorded(self, unit: U) -> dict[str, Any]:
        """The settings in the unit's manifest. Like any default, the first method is left out."""
        return unit.settings | ({"method": self.method} if self.method > 1 else {})

    def finished(self, unit: U) -> Finished[R] | None:
        return self.typed(unit.output.current(self.recorded(unit), unit.inputs))

    def typed(self, manifest: Manifest | None) -> Finished[R] | None:
        """None too if the manifest's counts are damaged, so that the unit is written again."""
        try:
            return Finished(msgspec.convert(manifest.counts, self.result_type), manifest) if manifest else None
        except msgspec.ValidationError:
            return None

    def done(self) -> bool:
        try:
            return all(map(self.finished, self.units()))
        except Unfinished:
            return False

    def results(self) -> list[Finished[R]]:
        return list(map(self.require, self.units()))

    def require(self, unit: U) -> Finished[R]:
        if finished := self.finished(unit):
            return finished
        raise Unfinished(
            f"{unit.output.folder}: the {self.name} phase is unfinished, or an input changed meanwhile. "
            + (f"Run --phase {self.name} again." if self.interim else "Run the command again.")
        )

    def confirm(self) -> None:
        """In place of `run`, when there is no work left."""
        self.refresh()
        self.conclude([], [])

    def refresh(self) -> None:
        """Lets the manifests note which files have been touched, copied or moved without being changed."""
        for unit in self.units():
            if manifest := unit.output.made_from(self.recorded(unit), unit.inputs):
                unit.output.refresh(manifest, unit.inputs)

    def run(self, workers: Workers, task: Task = ALONE) -> None:
        """Writes those of the task's units that are not done."""
        todo = []
        for unit in task.part(self.units()):
            if finished := self.finished(unit):
                unit.output.refresh(finished.manifest, unit.inputs)
            else:
                todo.append(unit)
        if task.count > 1:
            report.say(f"Task {task.index} of {task.count}: {', '.join(unit.name for unit in todo) or 'nothing to do'}")
        self.conclude(todo, self.make(todo, workers) if todo else [])

    def make(self, units: Sequence[U], workers: Workers) -> list[R]:
        def make_one(unit: U, advance: report.Advance = lambda amount: None) -> R:
            with unit.output.writing(unit.paths, swept=True) as draft:
                result, records = self.write(unit, draft, workers, advance)
                draft.commit(self.recorded(unit), records, msgspec.to_builtins(result))
            return result

        self.prepare(units, workers)
        sweep([unit.output for unit in units])
        if not self.label:
            return list(map(make_one, units))
        with report.progress(self.label, sum(unit.size for unit in units)) as advance:
            return workers.each(lambda unit: make_one(unit, advance), units, self.streams())
