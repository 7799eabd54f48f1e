"""Counts duplicates in bounded memory.

The smallest hashes are kept, each with its number of copies. While there is room for all, the count is exact. After
that they are a random sample of the distinct texts: if they reach a tenth of the way to 2^64, they are a tenth of them.

Finds the documents or lines with the most copies, from a random sample of bounded size.

Estimates the near-duplicates in bounded memory.

A random sample of documents would hardly ever hold both of a pair. So a document is chosen by the hash of one of its
shingles, which similar documents mostly share. Those with the smallest hashes are then compared as `--dedup near` does.
"""

import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Hashes, Ints, TextBatch
from bart_prep.cleaning import hash_rows
from bart_prep.cleaning._groups import TAG, Groups
from bart_prep.cleaning.characters import folded
from bart_prep.cleaning.dropped import start_of
from bart_prep.cleaning.inspect_results import Repeated
from bart_prep.corpus.documents import Documents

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


SKETCH_CAPACITY = 30_000
_MOST_SKETCH_BATCHES = 2000  # late in a huge corpus, each is nearly empty


class NearSample:
    """Any number of threads may add."""

    def __init__(self, similarity: float) -> None:
        self._similarity, self._lock = similarity, threading.Lock()
        self._chosen = [np.empty((0, 2), np.uint64)]  # each document's shingle and hash
        self._sketches = [np.empty((0, hash_rows.SKETCH_WIDTH), np.int64)]
        self._limit, self._count, self.complete = np.uint64(2**64 - 1), 0, True

    def add(self, texts: TextBatch, hashes: Hashes) -> None:
        texts = folded(texts)
        shingles = hash_rows.least_shingles(texts)
        wanted = np.flatnonzero(shingles < self._limit)
        tagged = np.zeros((len(wanted), hash_rows.HASH_WIDTH), np.int64)
        tagged[:, TAG] = hashes[wanted].view(np.int64)
        sketches = hash_rows.sketch_rows(texts[wanted], tagged, self._similarity)
        with self._lock:
            self._chosen.append(np.stack([shingles[wanted], hashes[wanted]], axis=1))
            self._sketches.append(sketches)
            self._count += len(wanted)
            if self._count > SKETCH_CAPACITY or len(self._chosen) > _MOST_SKETCH_BATCHES:
                self._settle()

    def share(self) -> float:
        """Of the distinct documents, those that are similar to another one that stays."""
        self._settle()
        [sketches] = self._sketches
        groups = Groups(hash_rows.SKETCH_WIDTH, len(sketches), 0, 1 << 16)
        similar = groups.first_similar(sketches, hash_rows.most_different(self._similarity)) >= 0
        return len(np.unique(sketches[similar, TAG])) / max(len(self._chosen[0]), 1)

    def _settle(self) -> None:
        """Leaves each distinct document once, in the order of the hashes."""
        chosen, sketches = np.concatenate(self._chosen), np.concatenate(self._sketches)
        chosen = chosen[np.unique(chosen[:, 1], return_index=True)[1]]
        if len(chosen) > SKETCH_CAPACITY:
            self._limit, self.complete = (
                min(self._limit, np.partition(chosen[:, 0], SKETCH_CAPACITY)[SKETCH_CAPACITY]),
                False,
            )
        chosen = chosen[chosen[:, 0] < self._limit]
        pages = sketches.reshape(-1, hash_rows.BANDS, hash_rows.SKETCH_WIDTH)
        tags, firsts = np.unique(pages[:, 0, TAG].view(np.uint64), return_index=True)
        kept = pages[firsts[np.isin(tags, chosen[:, 1])]].reshape(-1, hash_rows.SKETCH_WIDTH)
        self._chosen, self._sketches, self._count = [chosen], [kept], 0
