"""A bottom-k sample: of all the 64-bit keys that are added, it keeps the k smallest distinct ones.

If the keys are hashes or random numbers, that is a uniform sample in bounded memory. It is the same in whatever order,
and by however many threads, the keys are added. The valid split, the examples of dropped documents and the estimates of
`inspect` are all drawn in this way.
"""

import threading
from typing import Any

import numpy as np

from bart_prep.base.batch import Hashes, Ints

LARGEST_KEY = np.uint64(2**64 - 1)
_MOST_BATCHES = 2000  # that wait to be merged; late in a huge corpus, each is nearly empty


class BottomK:
    """The `size` smallest distinct keys. Any number of threads may add. Call `merge` before reading the sample.

    sample = BottomK(2)
    sample.add(np.array([7, 3, 9, 3], np.uint64))
    sample.merge()  # keys are [3, 7], and copies are [2, 1]
    """

    def __init__(self, size: int) -> None:
        self.keys = np.empty(0, np.uint64)  # in ascending order
        self.copies = np.empty(0, np.int64)  # how often each key was added
        self.added = 0  # all keys, also those that were not kept
        self.limit = LARGEST_KEY  # no larger key can get into the sample
        self._size = size
        self._new_keys: list[Hashes] = []
        self._new_count = 0
        self._values: list[Any] = []  # the values of `keys`, and then those of each batch in `_new_keys`
        self._lock = threading.Lock()

    @property
    def complete(self) -> bool:
        """Whether there was room for every distinct key."""
        return bool(self.limit == LARGEST_KEY)

    @property
    def values(self) -> Any:
        """For each key, the first value that was added with it."""
        return self._values[0]

    def candidates(self, keys: Hashes) -> Ints:
        """Returns the rows whose keys may end up in the sample, judging by what has been added so far."""
        return np.flatnonzero(keys <= self.limit)

    def add(self, keys: Hashes, values: Any = None) -> None:
        """Adds keys. `values` is an array with a row for each key. Give it in every call, or in none.

        It may be kept without a copy, so do not change it afterwards.
        """
        rows = self.candidates(keys)
        with self._lock:
            self.added += len(keys)
            self._new_keys.append(keys[rows])
            self._new_count += len(rows)
            if values is not None:
                self._values.append(values if len(rows) == len(keys) else values.take(rows, axis=0))
            if self._new_count > self._size or len(self._new_keys) > _MOST_BATCHES:
                self.merge()

    def merge(self) -> None:
        """Brings the sample up to date with all that was added."""
        merged = np.concatenate([self.keys, *self._new_keys])
        self._new_keys = []
        self._new_count = 0
        keys, copies = np.unique(merged, return_counts=True)
        repeated = self.copies > 1
        copies[np.searchsorted(keys, self.keys[repeated])] += self.copies[repeated] - 1
        self.keys = keys[: self._size]
        self.copies = copies[: self._size]
        if len(keys) > self._size:
            self.limit = self.keys[-1]
        if self._values:
            rows = self.candidates(merged)
            _, firsts = np.unique(merged[rows], return_index=True)
            self._values = [np.concatenate(self._values).take(rows[firsts], axis=0)]
