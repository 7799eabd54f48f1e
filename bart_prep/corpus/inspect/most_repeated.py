"""Finds the documents or lines with the most copies, from a random sample of bounded size."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Hashes, Ints, TextBatch
from bart_prep.corpus.clean.dropped import start_of
from bart_prep.corpus.inspect.duplicates import HashSample
from bart_prep.corpus.inspect.results import Repeated
from bart_prep.corpus.read.documents import Documents

SAMPLE_CAPACITY = 60_000
_MOST_SAMPLE_BATCHES = 2000  # late in a huge corpus, each is nearly empty
_SHOWN = 10
_HEAD_BYTES = 120
_FEWEST_SEEN = 3  # fewer copies in the sample say too little of how many there are


class _Rows(NamedTuple):
    keys: Hashes
    hashes: Hashes
    files: Ints
    lines: Ints
    heads: TextBatch

    def where(self, rows: Ints) -> "_Rows":
        return _Rows(self.keys[rows], self.hashes[rows], self.files[rows], self.lines[rows], self.heads[rows].compact())


class MostRepeated:
    """Keeps the starts of the documents with the smallest random keys. Any number of threads may add."""

    def __init__(self) -> None:
        self.counted = HashSample()
        self._batches: list[_Rows] = []
        self._limit, self._count = np.uint64(2**64 - 1), 0
        self._lock = threading.Lock()

    @property
    def complete(self) -> bool:
        return self.counted.added <= SAMPLE_CAPACITY and self.counted.complete

    def add(self, documents: Documents, keys: Hashes, hashes: Hashes) -> None:
        self.counted.add(hashes)
        texts = documents.texts
        heads = TextBatch(texts.data, texts.starts, np.minimum(texts.ends, texts.starts + _HEAD_BYTES))
        batch = _Rows(keys, hashes, np.full(len(keys), documents.file.number), documents.lines, heads)
        batch = batch.where(np.flatnonzero(keys <= self._limit))
        with self._lock:
            self._batches += [batch] if len(batch.keys) else []
            self._count += len(batch.keys)
            if self._count > 2 * SAMPLE_CAPACITY or len(self._batches) > _MOST_SAMPLE_BATCHES:
                self._batches = [self._smallest()]
                self._count = len(self._batches[0].keys)

    def _smallest(self) -> _Rows:
        if self._count > SAMPLE_CAPACITY:
            every_key = np.concatenate([batch.keys for batch in self._batches])
            self._limit = np.partition(every_key, SAMPLE_CAPACITY - 1)[SAMPLE_CAPACITY - 1]
        kept = [batch.where(np.flatnonzero(batch.keys <= self._limit)) for batch in self._batches]
        keys, hashes, files, lines, heads = zip(*kept, strict=True)
        columns = np.concatenate(keys), np.concatenate(hashes), np.concatenate(files), np.concatenate(lines)
        return _Rows(*columns, TextBatch.concatenate(heads))

    def top(self, file_names: Sequence[str]) -> list[Repeated]:
        """The copies are exact for the texts that `counted` has, and scaled up from the sample for the others."""
        if not self._batches:
            return []
        sample, counted = self._smallest(), self.counted
        hashes, seen = np.unique(sample.hashes, return_counts=True)
        scaled = np.where(seen >= _FEWEST_SEEN, np.round(seen * counted.added / len(sample.hashes)), 0)
        copies = np.where(hashes <= counted.limit, counted.copies_of(hashes), scaled).astype(np.int64)
        found = []
        for one in np.argsort(-copies, kind="stable")[: min(_SHOWN, np.count_nonzero(copies > 1))]:
            rows = np.flatnonzero(sample.hashes == hashes[one])
            row = rows[np.lexsort((sample.lines[rows], sample.files[rows]))[0]]
            place = file_names[sample.files[row]], int(sample.lines[row])
            found.append(Repeated(*place, start_of(sample.heads, row), int(copies[one])))
        return found
