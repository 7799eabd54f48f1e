"""The sample that `run` trains its tokenizer on: the head of the first epoch's shuffle.

So it is cleaned and weighted as the training text is, and has no valid document. Each language gives the same share of
its documents, wherever the shards are cut. Text that is not shuffled gives that share at random from all its length.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.workers import Workers
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.files import InputFile
from bart_prep.corpus.random_keys import position_keys
from bart_prep.shuffle.shuffled_text import Shuffled

T = TypeVar("T")

STREAMS = 4  # the most shards read at once: one that is counted apart needs a table of words for every thread


@dataclass(frozen=True)
class Portion:
    """One shard's part of the sample."""

    file: InputFile
    before: int  # the documents of its language in earlier shards
    documents: int  # how many of its first documents are looked at
    size: int  # their bytes, about
    share: float  # of those that is taken


def portions_of(text: Shuffled, gigabytes: float) -> list[Portion]:
    """The portions of a sample of about `gigabytes`. With 0, the sample is the whole first epoch."""
    layout, shuffled = text.layout, text.space.settings.shuffle
    shards = [(file, one) for file in text.files() if (one := layout.shards.get(file.path.name)) and not one.epoch]
    share = min(gigabytes * 1e9 / layout.train_bytes, 1) if gigabytes else 1
    totals, before, portions = Counter[str | None](), Counter[str | None](), []
    for _, shard in shards:
        totals[shard.language] += shard.documents
    for file, shard in shards:
        wanted, first = math.ceil(totals[shard.language] * (share if shuffled else 1)), before[shard.language]
        if (documents := min(wanted - first, shard.documents)) > 0:
            size = shard.size * documents // shard.documents
            portions.append(Portion(file, first, documents, size, 1 if shuffled else share))
        before[shard.language] += shard.documents
    return portions


class Head:
    """A `TrainingText`."""

    def __init__(
        self, text: Shuffled, portions: Sequence[Portion], workers: Workers, advance: report.Advance | None = None
    ) -> None:
        """`text` must have been prepared. With `advance`, it shows no progress bar of its own."""
        self._text, self._portions, self._workers, self._advance = text, portions, workers, advance
        self._taken: dict[int, int] = {}

    @classmethod
    def of(cls, text: Shuffled, gigabytes: float, workers: Workers) -> "Head":
        portions = portions_of(text, gigabytes)
        text.prepare(len(portions), STREAMS, workers)
        return cls(text, portions, workers)

    def at_most(self, gigabytes: float) -> "Head":
        smaller = Head.of(self._text, gigabytes, self._workers)
        return min(self, smaller, key=lambda head: sum(one.documents * one.share for one in head._portions))

    def feed(self, label: str, work: Callable[[TextBatch], object]) -> None:
        def read(number: int) -> None:
            for _ in self._map(number, work, advance):
                pass

        with report.progress(label, sum(one.size for one in self._portions), self._advance) as advance:
            self._workers.map_streams(read, range(len(self._portions)), STREAMS)

    def in_order(self, label: str, work: Callable[[TextBatch], T]) -> Iterator[T]:
        """One language after another, so that the order does not depend on where the shards are cut."""
        with report.progress(label, sum(one.size for one in self._portions), self._advance) as advance:
            for number in sorted(range(len(self._portions)), key=lambda one: self._portions[one].file.language or ""):
                yield from self._map(number, work, advance)

    @property
    def text_bytes(self) -> int:
        return sum(self._taken.values())

    def require_text(self) -> None:
        """There is nothing to check: the plan has already refused a corpus with no text to train on."""

    def _map(self, number: int, work: Callable[[TextBatch], T], advance: report.Advance) -> Iterator[T]:
        portion, stream = self._portions[number], ("sample", self._text.space.settings.seed)

        def choose(documents: Documents) -> tuple[int, T]:
            taken, places = documents.positions < portion.documents, documents.positions + portion.before
            if portion.share < 1:
                taken = (position_keys(stream, places) < portion.share * 2.0**64) | (places == 0)
            batch = documents.texts[np.flatnonzero(taken)]
            return batch.size, work(batch)

        self._taken[number] = 0
        reader = self._text.reader(portion.file, self._workers, advance, enough=portion.documents)
        for size, result in reader.map(choose):
            self._taken[number] += size
            yield result
