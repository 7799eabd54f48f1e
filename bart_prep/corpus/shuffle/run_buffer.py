"""Collects documents until the memory is used up, and then writes them as sorted runs for each epoch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Hashes, Ints, TextBatch
from bart_prep.base.output import DraftFile
from bart_prep.base.workers import Workers
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.shuffle.sorted_runs import CANDIDATES, DOCUMENT_OVERHEAD, KEY_BITS, RunPlace, write_run
from bart_prep.settings.sharding import MOST_VALID_BY_DEFAULT, ShardSettings
from bart_prep.settings.sources import PLAIN

_POSITION_BITS = 37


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


class RunBuffer:
    def __init__(
        self, file: DraftFile, memory: int, settings: ShardSettings, drawing: Drawing, workers: Workers
    ) -> None:
        self.runs: list[RunPlace] = []
        self._file, self._memory, self._settings, self._workers = file, memory, settings, workers
        self._drawing, self._data = drawing, np.empty(0, np.uint8)
        self._batches: list[Kept] = []
        self._used = self._documents = 0

    def add(self, kept: Kept) -> None:
        texts, size = kept.texts, len(kept.texts.data)
        if not len(texts):
            return
        if self._used + size + DOCUMENT_OVERHEAD * (self._documents + len(texts)) > self._memory:
            self.flush()
        if self._used + size > len(self._data):  # only when it is empty; untouched memory costs nothing
            self._data = np.empty(max(size, self._memory), np.uint8)
        self._data[self._used : self._used + size] = texts.data
        moved = TextBatch(self._data, texts.starts + self._used, texts.ends + self._used)
        self._batches.append(kept._replace(texts=moved))
        self._used += size
        self._documents += len(texts)

    def flush(self) -> None:
        if not self._batches:
            return
        batches, hashes, files, positions = zip(*self._batches, strict=True)
        starts, ends = np.concatenate([one.starts for one in batches]), np.concatenate([one.ends for one in batches])
        texts, all_hashes = TextBatch(self._data, starts, ends), np.concatenate(hashes)
        places, weight = list(zip(files, positions, strict=True)), self._drawing.weight
        # The first copy has a run to itself. Further ones share runs, as far as the memory allows.
        together = max(1, (self._memory - self._used) // (2 * DOCUMENT_OVERHEAD * len(texts)))
        copies = range(math.ceil(weight))
        groups = [copies[:1], *(copies[start : start + together] for start in copies[1::together])]
        self._batches, self._used, self._documents = [], 0, 0
        del batches, hashes
        for epoch in range(self._settings.epochs):
            for group in groups:
                keys = np.concatenate([self._keys(epoch, copy, *place) for copy in group for place in places])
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

    def _write(self, epoch: int, once: bool, texts: TextBatch, keys: Ints, hashes: Hashes) -> None:
        if len(texts):
            self.runs.append(RunPlace(epoch, once, *write_run(self._file, texts, keys, hashes, self._workers)))

    def _keys(self, epoch: int, copy: int, file: int, positions: Ints) -> Ints:
        drawing = self._drawing
        if not self._settings.shuffle:
            return positions + (drawing.first_slot + copy * drawing.files + file << _POSITION_BITS)
        name = () if drawing.source == PLAIN and copy == 0 else (copy, drawing.source)
        keys = position_keys(("shuffle", self._settings.seed, epoch, file, *name), positions)
        return (keys >> np.uint64(64 - KEY_BITS)).view(np.int64)

    def _drawn(self, epoch: int, copy: int, places: Sequence[tuple[int, Ints]]) -> np.ndarray:
        """Which documents have this copy: all, unless it stands for the weight's fraction."""
        seed, source = self._settings.seed, self._drawing.source
        keys = [position_keys(("weight", seed, epoch, file, source), positions) for file, positions in places]
        return (np.concatenate(keys) >> np.uint64(11)) < (self._drawing.weight - copy) * 2.0**53
