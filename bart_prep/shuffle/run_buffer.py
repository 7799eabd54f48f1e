"""Collects documents until the memory is used up, and then writes them as sorted runs for each epoch."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Hashes, Ints, TextBatch
from bart_prep.base.ranges import SharedFile
from bart_prep.base.workers import Workers
from bart_prep.corpus.random_keys import position_keys
from bart_prep.settings.corpus_settings import MOST_VALID_BY_DEFAULT, ShardSettings
from bart_prep.shuffle.sorted_runs import (
    CANDIDATES,
    DOCUMENT_OVERHEAD,
    KEY_BITS,
    PIECE,
    RunPlace,
    in_order,
    write_runs,
)

_POSITION_BITS = 37
_WORTH_A_WORKER = 256 << 10
_MOST_FILES = 8  # that one buffer writes to at once
_LEAST_SECTION = 32 << 20


class Drawing(NamedTuple):
    """What the random numbers of one source's documents depend on, besides the settings and their own places."""

    source: str
    weight: float
    files: int  # how many the source has
    first_slot: int  # without shuffling, each copy of each file has a slot, and the slots follow each other


class Kept(NamedTuple):
    texts: TextBatch
    hashes: Hashes
    file: int  # its place in the source
    positions: Ints


class _Places(NamedTuple):
    """Where each document in the buffer is in its source."""

    files: Ints
    positions: Ints

    @classmethod
    def of(cls, files: Sequence[int], positions: Sequence[Ints]) -> "_Places":
        return cls(np.repeat(files, list(map(len, positions))), np.concatenate(positions))

    def keys(self, *stream: int | str) -> Hashes:
        return position_keys(stream, (self.files << _POSITION_BITS) + self.positions)


class RunBuffer:
    def __init__(
        self,
        opening: Callable[[int], SharedFile],
        memory: int,
        expected: int,
        settings: ShardSettings,
        drawing: Drawing,
        workers: Workers,
    ) -> None:
        """`opening` makes a section's file. `expected` guesses the bytes, so that a small part reserves little."""
        self.runs: list[RunPlace] = []
        self._file, self._memory, self._settings, self._workers = cache(opening), memory, settings, workers
        self._drawing, self._data = drawing, np.empty(min(expected, memory), np.uint8)
        self._batches: list[Kept] = []
        self._copying: deque[Future[None]] = deque()
        self._used = self._documents = 0

    def add(self, kept: Kept) -> None:
        texts, size = kept.texts, len(kept.texts.data)
        if not len(texts):
            return
        if self._used + size + DOCUMENT_OVERHEAD * (self._documents + len(texts)) > self._memory:
            self.flush()
        if self._used + size > len(self._data):  # untouched memory costs nothing
            self._settle()
            earlier, self._data = self._data[: self._used], np.empty(max(size, self._memory), np.uint8)
            self._data[: self._used] = earlier
        room = self._data[self._used : self._used + size]
        if size < _WORTH_A_WORKER:
            room[:] = texts.data
        else:
            self._copying.append(self._workers.start(partial(np.copyto, room, texts.data)))
            self._settle(2 * self._workers.threads + 4)
        self._batches.append(
            kept._replace(texts=TextBatch(self._data, texts.starts + self._used, texts.ends + self._used))
        )
        self._used += size
        self._documents += len(texts)

    def flush(self) -> None:
        if not self._batches:
            return
        self._settle()
        batches, hashes, files, positions = zip(*self._batches, strict=True)
        starts, ends = np.concatenate([one.starts for one in batches]), np.concatenate([one.ends for one in batches])
        texts, all_hashes = TextBatch(self._data, starts, ends), np.concatenate(hashes)
        places, weight = _Places.of(files, positions), self._drawing.weight
        # The first copy has a run to itself. Further ones share runs, as far as the memory allows.
        together = max(1, (self._memory - self._used) // (2 * DOCUMENT_OVERHEAD * len(texts)))
        copies = range(math.ceil(weight))
        groups = [copies[:1], *(copies[start : start + together] for start in copies[1::together])]
        self._batches, self._used, self._documents = [], 0, 0
        del batches, hashes
        for epoch in range(self._settings.epochs):
            for group in groups:
                keys = np.concatenate([self._keys(epoch, copy, places) for copy in group])
                if len(group) == 1 and group[0] + 1 <= weight:
                    self._write(epoch, epoch == group[0] == 0, texts, keys, all_hashes)
                    continue
                drawn = np.flatnonzero(np.concatenate([self._drawn(epoch, copy, places) for copy in group]))
                rows = drawn % len(texts)
                self._write(epoch, False, texts[rows], keys[drawn], all_hashes[rows])
        if weight < 1 and self._settings.valid_docs != 0 and not self._settings.valid:
            # The valid documents are chosen before the weights apply, so also among those that no epoch draws.
            largest = np.unique(all_hashes)[: self._settings.valid_docs or MOST_VALID_BY_DEFAULT][-1]
            rows = np.flatnonzero(all_hashes <= largest)
            self._write(CANDIDATES, True, texts[rows], rows, all_hashes[rows])

    def _settle(self, left: int = 0) -> None:
        """Waits until at most so many copies into the buffer are on their way."""
        while len(self._copying) > left:
            self._copying.popleft().result()

    def _write(self, epoch: int, once: bool, texts: TextBatch, keys: Ints, hashes: Hashes) -> None:
        if not len(texts):
            return
        columns, texts = in_order(texts, keys, hashes, self._workers)
        size, workers = int(columns[2][-1]), self._workers
        piece = min(PIECE, self._memory // (8 * workers.threads) + 1)
        sections = max(1, min(workers.threads_per_stream, _MOST_FILES, size // _LEAST_SECTION))
        files = list(map(self._file, range(sections)))
        self.runs += write_runs(files, epoch, once, columns, texts, piece, workers)

    def _keys(self, epoch: int, copy: int, places: _Places) -> Ints:
        drawing = self._drawing
        if not self._settings.shuffle:
            return places.positions + (drawing.first_slot + copy * drawing.files + places.files << _POSITION_BITS)
        keys = places.keys("shuffle", self._settings.seed, epoch, copy, drawing.source)
        return (keys >> np.uint64(64 - KEY_BITS)).view(np.int64)

    def _drawn(self, epoch: int, copy: int, places: _Places) -> np.ndarray:
        """Which documents have this copy: all, unless it stands for the weight's fraction."""
        keys = places.keys("weight", self._settings.seed, epoch, self._drawing.source)
        return (keys >> np.uint64(11)) < (self._drawing.weight - copy) * 2.0**53
