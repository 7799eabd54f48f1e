"""Collects documents until the memory is used up, and then writes them as sorted runs for each epoch.

A source's weight decides how many copies of a document an epoch gets. With a weight of 2.5, every document has copies
0 and 1, and a random half has copy 2. Each copy draws a key of its own.
"""

import math
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Hashes, Ints, TextBatch
from bart_prep.base.workers import Workers
from bart_prep.cleaning.bottom_k import BottomK
from bart_prep.corpus.random_keys import position_keys
from bart_prep.settings.corpus_settings import MAX_DEFAULT_VALID_DOCS, ShardSettings
from bart_prep.shuffle.sorted_runs import DOCUMENT_OVERHEAD, KEY_BITS, NO_EPOCH, RunWriter

_MOST_POSITIONS = 1 << 37  # the most documents that a file may have
_WORTH_A_WORKER = 256 << 10  # fewer bytes are copied faster than a worker could be asked to


class WeightedSource(NamedTuple):
    """What the keys of one source's documents depend on, besides the settings and the documents' places."""

    name: str
    weight: float
    files: int  # the number of its files
    first_slot: int  # without shuffling, each copy of each file has a slot, and the slots follow each other


class KeptDocuments(NamedTuple):
    """A batch of documents that have passed the cleaning."""

    texts: TextBatch
    hashes: Hashes
    places: Ints  # see `places_in_source`


class _Columns(NamedTuple):
    """A batch of `KeptDocuments` whose texts have been copied into the buffer."""

    starts: Ints
    ends: Ints
    hashes: Hashes
    places: Ints


def places_in_source(file_number: int, positions: Ints) -> Ints:
    """Numbers the documents of a file so that they come after those of the source's earlier files."""
    return file_number * _MOST_POSITIONS + positions


@dataclass
class RunBuffer:
    """Holds up to `memory` bytes of one source's documents, and then hands their copies to the writer."""

    writer: RunWriter
    memory: int
    expected_bytes: int  # a guess, so that a small part of the corpus reserves little
    settings: ShardSettings
    source: WeightedSource
    workers: Workers

    def __post_init__(self) -> None:
        self._data = np.empty(min(self.expected_bytes, self.memory), np.uint8)
        self._batches: list[_Columns] = []
        self._copying: deque[Future[None]] = deque()
        self._used = self._documents = 0

    def add(self, kept: KeptDocuments) -> None:
        """Copies the documents into the buffer, and flushes it first if they would not fit."""
        texts = kept.texts
        size = len(texts.data)
        if not len(texts):
            return
        if self._used + size + DOCUMENT_OVERHEAD * (self._documents + len(texts)) > self.memory:
            self.flush()
        if self._used + size > len(self._data):  # the guess was too low; pages cost nothing until they are touched
            self._wait_for_copying()
            larger = np.empty(max(size, self.memory), np.uint8)
            larger[: self._used] = self._data[: self._used]
            self._data = larger
        room = self._data[self._used : self._used + size]
        if size < _WORTH_A_WORKER:
            room[:] = texts.data
        else:
            self._copying.append(self.workers.start(partial(np.copyto, room, texts.data)))
            self._wait_for_copying(2 * self.workers.threads + 4)
        self._batches.append(_Columns(texts.starts + self._used, texts.ends + self._used, kept.hashes, kept.places))
        self._used += size
        self._documents += len(texts)

    def flush(self) -> None:
        """Writes the runs of every epoch, and empties the buffer."""
        if not self._batches:
            return
        self._wait_for_copying()
        starts, ends, hashes, places = map(np.concatenate, zip(*self._batches, strict=True))
        texts = TextBatch(self._data, starts, ends)
        settings = self.settings
        weight = self.source.weight
        # The first copy has a run to itself. Further ones share runs, as far as the memory allows.
        copies_per_run = max(1, (self.memory - self._used) // (2 * DOCUMENT_OVERHEAD * len(texts)))
        copies = range(math.ceil(weight))
        groups = [copies[:1], *(copies[first : first + copies_per_run] for first in copies[1::copies_per_run])]
        self._batches = []
        self._used = self._documents = 0
        for epoch in range(settings.epochs):
            for group in groups:
                keys = np.concatenate([self._keys(epoch, copy, places) for copy in group])
                if len(group) == 1 and group[0] + 1 <= weight:  # one copy of every document
                    self.writer.write(texts, keys, hashes, epoch, is_first_copy=epoch == 0 and group[0] == 0)
                else:
                    drawn = np.flatnonzero(np.concatenate([self._has_copy(epoch, copy, places) for copy in group]))
                    rows = drawn % len(texts)
                    self.writer.write(texts[rows], keys[drawn], hashes[rows], epoch, is_first_copy=False)
        if weight < 1 and settings.valid_docs != 0 and not settings.valid:
            # The valid documents are chosen before the weights apply, so also among those that no epoch draws.
            smallest = BottomK(settings.valid_docs or MAX_DEFAULT_VALID_DOCS)
            smallest.add(hashes)
            rows = smallest.candidates(hashes)
            # No shard reads this run, so its order does not matter, and the rows serve as its keys.
            self.writer.write(texts[rows], rows, hashes[rows], NO_EPOCH, is_first_copy=True)

    def _wait_for_copying(self, unfinished: int = 0) -> None:
        """Waits until at most so many batches are still being copied into the buffer."""
        while len(self._copying) > unfinished:
            self._copying.popleft().result()

    def _keys(self, epoch: int, copy: int, places: Ints) -> Ints:
        """Returns the sort key of this copy of each document."""
        source = self.source
        if not self.settings.shuffle:
            return places_in_source(source.first_slot + copy * source.files, places)
        keys = position_keys(("shuffle", self.settings.seed, epoch, copy, source.name), places)
        return (keys >> (64 - KEY_BITS)).view(np.int64)

    def _has_copy(self, epoch: int, copy: int, places: Ints) -> np.ndarray:
        """Returns whether each document has this copy. All do, unless the copy stands for the weight's fraction."""
        keys = position_keys(("weight", self.settings.seed, epoch, self.source.name), places)
        return (keys >> 11) < (self.source.weight - copy) * 2.0**53  # a float has 53 bits
