"""Estimates the near-duplicates in bounded memory.

A random sample of documents would hardly ever hold both of a pair. So a document is chosen by the hash of one of its
shingles, which similar documents mostly share. Those with the smallest hashes are then compared as `--dedup near` does.
"""

import threading

import numpy as np

from bart_prep.base.batch import Hashes, TextBatch
from bart_prep.corpus.clean.signatures import folded
from bart_prep.corpus.duplicates import rows
from bart_prep.corpus.duplicates._groups import TAG, Groups

SKETCH_CAPACITY = 30_000
_MOST_SKETCH_BATCHES = 2000  # late in a huge corpus, each is nearly empty


class NearSample:
    """Any number of threads may add."""

    def __init__(self, similarity: float) -> None:
        self._similarity, self._lock = similarity, threading.Lock()
        self._chosen = [np.empty((0, 2), np.uint64)]  # each document's shingle and hash
        self._sketches = [np.empty((0, rows.SKETCH_WIDTH), np.int64)]
        self._limit, self._count, self.complete = np.uint64(2**64 - 1), 0, True

    def add(self, texts: TextBatch, hashes: Hashes) -> None:
        texts = folded(texts)
        shingles = rows.least_shingles(texts)
        wanted = np.flatnonzero(shingles < self._limit)
        tagged = np.zeros((len(wanted), rows.HASH_WIDTH), np.int64)
        tagged[:, TAG] = hashes[wanted].view(np.int64)
        sketches = rows.sketch_rows(texts[wanted], tagged, self._similarity)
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
        groups = Groups(rows.SKETCH_WIDTH, len(sketches), 0, 1 << 16)
        similar = groups.first_similar(sketches, rows.most_different(self._similarity)) >= 0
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
        pages = sketches.reshape(-1, rows.BANDS, rows.SKETCH_WIDTH)
        tags, firsts = np.unique(pages[:, 0, TAG].view(np.uint64), return_index=True)
        kept = pages[firsts[np.isin(tags, chosen[:, 1])]].reshape(-1, rows.SKETCH_WIDTH)
        self._chosen, self._sketches, self._count = [chosen], [kept], 0
