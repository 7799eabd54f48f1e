"""The order of the batches, and a position in it that holds for any number of processes and any batch size.

An epoch's samples are sorted by length and cut into batches, which are then shuffled. The epochs follow each other in
one row of batches, and the processes take these in turn. So a position counts the batches of all processes together.
When the batch size changes, the samples that the epoch has left are cut into batches anew.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from bart_prep.base.manifest import digest_of
from bart_prep.denoising.spelling import Array


class BatchSize(NamedTuple):
    """Either limit may be absent. The tokens include the padding."""

    tokens: int | None
    samples: int | None

    def most_samples(self, longest: int) -> int:
        return min(filter(None, (self.tokens and max(1, self.tokens // longest), self.samples)))

    def most_tokens(self, longest: int) -> int:
        return min(filter(None, (self.tokens, self.samples and self.samples * longest)))


@dataclass(frozen=True)
class Position:
    epoch: int = 1
    taken: tuple[tuple[BatchSize, int], ...] = ()  # how many batches of each size in turn the epoch has given
    digest: str = ""  # of the lengths of the epoch's samples, which shows whether they are still the same


def digest_of_sizes(sizes: Array) -> str:
    return digest_of(sizes.astype("<i8").tobytes())


def cut(indices: Array, sizes: Array, size: BatchSize) -> list[Array]:
    """Batches of samples of about the same length."""
    indices = indices[np.argsort(-sizes[indices], kind="stable")]
    batches, start = [], 0
    while start < len(indices):
        batches.append(indices[start : start + size.most_samples(int(sizes[indices[start]]))])
        start += len(batches[-1])
    return batches


@dataclass
class BatchOrder:
    """One process's batches from `start` on, without end. Each is an epoch and the indices of some of its samples."""

    sizes_of: Callable[[int], Array]  # the lengths of an epoch's samples
    size: BatchSize
    seed: int
    start: Position
    rank: int = 0
    processes: int = 1

    def __post_init__(self) -> None:
        self._begun: dict[int, Position] = {}  # each epoch that was begun, by the number of batches before it

    def __iter__(self) -> Iterator[tuple[int, Array]]:
        batches = self._of_all_processes()
        while True:
            yield list(islice(batches, self.processes))[self.rank]

    def position_after(self, batches: int) -> Position:
        """Where the training stands once each process has used so many. The loader may have read further."""
        used = batches * self.processes
        before = max(number for number in self._begun if number < used)
        position = self._begun[before]
        *earlier, (size, taken) = position.taken
        return replace(position, taken=(*earlier, (size, taken + used - before)))

    def batches_until(self, epochs: float) -> int:
        """How many all processes take together, until so many epochs have passed since the training began."""
        total = 0
        for epoch in range(self.start.epoch, int(np.ceil(epochs)) + 1):
            position, left = self._left_of(epoch)
            unwanted = int((len(left) + position.taken[-1][1]) * max(0, epoch - epochs))
            total += max(0, len(left) - unwanted)
        return total

    def _of_all_processes(self) -> Iterator[tuple[int, Array]]:
        before = 0
        for epoch in count(self.start.epoch):
            self._begun[before], left = self._left_of(epoch)
            yield from ((epoch, batch) for batch in left)
            before += len(left)

    def _left_of(self, epoch: int) -> tuple[Position, list[Array]]:
        """The position at which this process takes up the epoch, and the batches that follow it."""
        sizes, taken = self.sizes_of(epoch), self.start.taken if epoch == self.start.epoch else ()
        if not taken or taken[-1][0] != self.size:
            taken = (*taken, (self.size, 0))
        random = np.random.default_rng([self.seed, epoch])
        left = [random.permutation(len(sizes))]
        for size, used in taken:
            batches = cut(np.concatenate(left), sizes, size) if left else []
            left = [batches[at] for at in random.permutation(len(batches))[used:]]
        return Position(epoch, taken, digest_of_sizes(sizes)), left
