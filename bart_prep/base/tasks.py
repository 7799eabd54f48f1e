"""One task's share of work that is spread over several processes, such as a SLURM array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from bart_prep.base.errors import UsageError

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    """Task `index` of `count`, counted from 0. The default is a process that does everything."""

    index: int = 0
    count: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count:
            raise UsageError(f"--task-index must be from 0 to --task-count minus 1, not {self.index} of {self.count}.")

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.index :: self.count]


ALONE = Task()
