"""Counts duplicates in bounded memory.

The smallest hashes are kept, each with its number of copies. While there is room for all, the count is exact. After
that they are a random sample of the distinct texts: if they reach a tenth of the way to 2^64, they are a tenth of them.
"""

import math
import threading

import numpy as np

from bart_prep.base.batch import Hashes, Ints

HASH_CAPACITY = 1_000_000
_MOST_HASH_BATCHES = 10_000  # late in a huge corpus, each is nearly empty
_ALL = np.uint64(2**64 - 1)


class HashSample:
    """The smallest distinct hashes. Any number of threads may add; call `settle` before reading."""

    def __init__(self) -> None:
        self.hashes, self.copies = np.empty(0, np.uint64), np.empty(0, np.int64)
        self.limit, self.added = _ALL, 0  # every hash up to the limit is here
        self._waiting: list[Hashes] = []
        self._waiting_count = 0
        self._lock = threading.Lock()

    @property
    def complete(self) -> bool:
        return bool(self.limit == _ALL)

    @property
    def _rate(self) -> float:
        return float(self.limit) / float(_ALL)

    def add(self, hashes: Hashes) -> None:
        wanted = hashes[hashes <= self.limit]
        with self._lock:
            self.added += len(hashes)
            self._waiting.append(wanted)
            self._waiting_count += len(wanted)
            if self._waiting_count > HASH_CAPACITY or len(self._waiting) > _MOST_HASH_BATCHES:
                self.settle()

    def settle(self) -> None:
        merged = np.concatenate([self.hashes, *self._waiting])
        self._waiting, self._waiting_count = [], 0
        merged.sort()
        merged = merged[: np.searchsorted(merged, self.limit, "right")]
        bounds = np.flatnonzero(np.concatenate([[True], merged[1:] != merged[:-1], [len(merged) > 0]]))
        hashes, copies = merged[bounds[:-1]], np.diff(bounds)
        known = (self.copies > 1) & (self.hashes <= self.limit)
        copies[np.searchsorted(hashes, self.hashes[known])] += self.copies[known] - 1
        self.hashes, self.copies = hashes[:HASH_CAPACITY], copies[:HASH_CAPACITY]
        if len(hashes) > HASH_CAPACITY:
            self.limit = self.hashes[-1]

    def absorb(self, other: "HashSample") -> None:
        """Takes in the other's distinct hashes."""
        self.limit = min(self.limit, other.limit)
        self._waiting.append(other.hashes)
        self.settle()

    def copies_of(self, hashes: Hashes) -> Ints:
        """0 for a hash that is not here."""
        if not len(self.hashes):
            return np.zeros(len(hashes), np.int64)
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.copies[places], 0)

    def duplicates(self) -> int:
        """How many of the hashes repeat an earlier one."""
        # Scaling up the copies in the sample is precise, unless a few texts have very many. Scaling up the distinct
        # hashes always has a small error, which would show as duplicates in a corpus that has none.
        by_copies = (int(self.copies.sum()) - len(self.hashes)) / self._rate
        distinct = len(self.hashes) / self._rate
        agree = abs(self.added - distinct - by_copies) <= 3 * distinct / math.sqrt(HASH_CAPACITY)
        return max(0, round(by_copies if agree else self.added - distinct))

    def share_above(self, most: int) -> float:
        """The share of all that were added whose hash came more than `most` times. `duplicates` explains the choice."""
        often = self.copies > most
        by_those, by_others = (int(self.copies[rows].sum()) / self._rate for rows in (often, ~often))
        agree = abs(self.added - by_others - by_those) <= 3 * self.added * math.sqrt(most / HASH_CAPACITY)
        return min(max(by_those if agree else self.added - by_others, 0) / max(self.added, 1), 1)

    def share_in(self, other: "HashSample") -> float:
        """The share of the distinct hashes that the other has too."""
        comparable = self.hashes[self.hashes <= other.limit]
        return int(np.count_nonzero(other.copies_of(comparable))) / max(len(comparable), 1)
