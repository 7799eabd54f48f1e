"""Counting words on all threads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bart_prep.base.batch import Bytes, Ints, TextBatch
from bart_prep.base.workers import PerThread, Workers
from bart_prep.bpe._counter import Counter
from bart_prep.bpe._scanner import Scanner

_MOST_SHARES = 16


@dataclass(frozen=True)
class WordCounts:
    """Distinct words, in no particular order, and how often each occurs."""

    words: TextBatch
    counts: Ints
    buckets: Bytes  # a byte of each word's hash, by which the work of adding tables up is divided

    @classmethod
    def of(cls, words: TextBatch, counts: Ints) -> "WordCounts":
        counter = Counter()
        counter.expect(len(words))
        counter.add_counted(words, counts)
        return _exported(counter)

    def __len__(self) -> int:
        return len(self.counts)

    def at_least(self, count: int) -> "WordCounts":
        if count <= 1:
            return self
        kept = self.counts >= count
        return WordCounts(self.words[kept].compact(), self.counts[kept], self.buckets[kept])


class WordCounter:
    """Any number of threads may call `add` at once."""

    def __init__(self, *, prefix_space: bool = False, phrases: bool = False, pretokenizer: str = "gpt2") -> None:
        self._kernels = PerThread(lambda: (Counter(), Scanner(prefix_space, phrases, pretokenizer)))

    def add(self, batch: TextBatch) -> None:
        counter, scanner = self._kernels.get()
        counter.count(scanner, batch)

    def finish(self, workers: Workers) -> WordCounts:
        return add_up(list(workers.map(lambda kernels: _exported(kernels[0]), self._kernels.drain())), workers)


def add_up(tables: Sequence[WordCounts], workers: Workers) -> WordCounts:
    if len(tables) == 1:
        return tables[0]
    shares = min(workers.threads, _MOST_SHARES)

    def add_share(share: int) -> WordCounts:
        mine = np.arange(256) % shares == share
        rows = [np.flatnonzero(mine[table.buckets]) for table in tables]
        counter = Counter()
        for table, chosen in zip(tables, rows, strict=True):
            counter.expect(len(chosen))
            counter.add_counted(table.words[chosen], table.counts[chosen])
        return _exported(counter)

    parts = list(workers.map(add_share, range(shares)))
    return WordCounts(
        TextBatch.concatenate([part.words for part in parts]),
        np.concatenate([part.counts for part in parts]),
        np.concatenate([part.buckets for part in parts]),
    )


def _exported(counter: Counter) -> WordCounts:
    data, offsets, counts, shares = counter.export()
    return WordCounts(TextBatch.packed(data, offsets), counts, shares)
