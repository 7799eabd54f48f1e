"""A step and all that it follows: which of them have work left, and running those."""

from typing import Any

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord
from bart_prep.base.steps.step import Step
from bart_prep.base.workers import Workers

AnyStep = Step[Any, Any]


class Graph:
    def __init__(self, last: AnyStep) -> None:
        self.last, self.steps = last, _in_order(last, [])
        self.lasting = [step for step in self.steps if not step.interim]

    def __getitem__(self, name: str) -> AnyStep:
        return next(step for step in self.steps if step.name == name)

    def needed(self) -> list[AnyStep]:
        """The steps that have work left, or will have once those before them have run, in order."""
        stale = self._stale()
        needed = set(stale)
        for step in reversed(self.steps):
            wanted = step.interim and any(step in later.follows for later in needed)
            if wanted and (stale.intersection(lasting_before(step)) or not step.done()):
                needed.add(step)
        return [step for step in self.steps if step in needed]

    def run(self, workers: Workers) -> None:
        needed = self.needed()
        for step in self.steps:
            if step in needed:
                self._run(step, workers)
                # Work that was done again may have given the same bytes, and then nothing after it is stale.
                needed = needed if step.interim or step is self.last else self.needed()
            elif not step.interim:
                step.confirm()

    def _run(self, step: AnyStep, workers: Workers) -> None:
        try:
            step.run(workers)
        except DataError:
            step.give_up()
            raise

    def _stale(self) -> set[AnyStep]:
        """Of the lasting steps. Files that the user has deleted make a step stale only if another must read them."""
        stale: set[AnyStep] = set()
        deleted: dict[AnyStep, set[str]] = {}
        for step in self.lasting:
            gone = None if stale.intersection(lasting_before(step)) else step.deleted()
            deleted[step] = gone or set()
            if gone is None:
                stale.add(step)
        for step in filter(deleted.get, self.steps):
            readers = (later for later in stale if step in lasting_before(later))
            if any(stale.intersection(lasting_before(later)) or _reads(later, deleted[step]) for later in readers):
                stale |= {later for later in deleted if step in _in_order(later, [])}
        return stale


def lasting_before(step: AnyStep) -> list[AnyStep]:
    """The steps that it follows, looking through the interim ones."""
    return [found for one in step.follows for found in (lasting_before(one) if one.interim else [one])]


def _reads(step: AnyStep, checksums: set[str]) -> bool:
    """Whether a unit that is not done has one of these deleted files among its inputs."""
    inputs = (one for unit in step.units() if not step.finished(unit) for one in unit.inputs)
    return any(isinstance(one, FileRecord) and one.xxh3 in checksums for one in inputs)


def _in_order(step: AnyStep, found: list[AnyStep]) -> list[AnyStep]:
    if step not in found:
        for earlier in step.follows:
            _in_order(earlier, found)
        found.append(step)
    return found
