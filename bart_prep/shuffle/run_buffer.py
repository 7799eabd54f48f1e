"""Collects documents until the memory is used up, and then writes them as sorted runs for each epoch.

A source's weight decides how many copies of a document an epoch gets. With a weight of 2.5, every document has copies
0 and 1, and a random half has copy 2. Each copy draws a key of its own.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from bart_prep.base.batch import Hashes, Ints, TextBatch, offsets_of
from bart_prep.base.checksums import Checksum
from bart_prep.base.ranges import SharedFile
from bart_prep.base.workers import Workers
from bart_prep.cleaning.bottom_k import BottomK
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.workspace import LEAST_READ
from bart_prep.settings.corpus_settings import MAX_DEFAULT_VALID_DOCS, ShardSettings
from bart_prep.shuffle.sorted_runs import (
    DOCUMENT_OVERHEAD,
    KEY_BITS,
    NO_EPOCH,
    PIECE_SIZE,
    Load,
    Run,
    RunPlace,
    loads_between,
    stable_order,
)

_MOST_POSITIONS = 1 << 37  # the most documents that a file may have
_WORTH_A_WORKER = 256 << 10  # fewer bytes are copied faster than a worker could be asked to
_MOST_SECTIONS = 8  # the files that one buffer is written to at once
_LEAST_SECTION = 32 << 20  # bytes
_LEAST_MERGED = 64  # runs at a time, however little memory there is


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


def places_in_source(file_number: int, positions: Ints) -> Ints:
    """Numbers the documents of a file so that they come after those of the source's earlier files."""
    return file_number * _MOST_POSITIONS + positions


class _NewRun:
    """A run that any threads write, piece by piece, at the end of a file."""

    def __init__(self, file: SharedFile, place: RunPlace) -> None:
        """`place` lacks only its start and its checksum."""
        self._file = file
        self._checksum = Checksum()
        self._place = replace(place, start=file.reserve(24 * place.count + 8 + place.text_bytes))
        self._put_numbers(2, place.count, np.array([place.text_bytes], np.int64))
        file.write(bytes(-file.size % 8))  # so that the next run's numbers are aligned

    def put(self, row: int, offset: int, texts: TextBatch, keys: Ints, hashes: Hashes) -> None:
        """Writes documents from this row on. `offset` is the bytes of the texts before them."""
        for column, numbers in enumerate((keys, hashes, offset + offsets_of(texts.lengths)[:-1])):
            self._put_numbers(column, row, numbers)
        self._file.write_at(self._place.place_of_text(offset), texts.join())

    def finished_place(self) -> RunPlace:
        return replace(self._place, checksum=self._checksum.hexdigest())

    def _put_numbers(self, column: int, row: int, numbers: np.ndarray) -> None:
        start = self._place.place_of_row(column, row)
        self._checksum.update_at(start, numbers.data)
        self._file.write_at(start, numbers)


class RunWriter:
    """Sorts documents by their keys, and writes them as runs.

    File systems let one thread at a time write to a file. So a large batch is divided by key into sections, and each
    section is a run in a file of its own.

    With an `unmerged_path`, the runs wait in that file instead, until `merge` makes one run of all that are alike.
    """

    def __init__(
        self, open_section: Callable[[int], SharedFile], unmerged_path: Path | None, memory: int, workers: Workers
    ) -> None:
        """`open_section` takes a section's number. It must return the same file for the same number."""
        self.places: list[RunPlace] = []
        self._open_section = open_section
        self._unmerged_path = unmerged_path
        self._unmerged_file: SharedFile | None = None
        self._unmerged: dict[tuple[int, bool], list[Run]] = {}  # by `epoch` and `is_first_copy`
        self._load_size = memory // 4 + 1
        self._piece_size = min(PIECE_SIZE, memory // (8 * workers.threads) + 1)
        self._workers = workers

    def write(self, texts: TextBatch, keys: Ints, hashes: Hashes, epoch: int, is_first_copy: bool) -> None:
        """Writes the documents as one run for each section."""
        if not len(texts):
            return
        order = stable_order(keys)
        offsets = offsets_of(texts.lengths.take(order))
        piece_starts = np.searchsorted(offsets, np.arange(0, offsets[-1], self._piece_size))
        pieces = list(pairwise(np.unique([0, *piece_starts, len(texts)])))
        sections = min(self._workers.threads_per_stream, _MOST_SECTIONS, len(pieces), offsets[-1] // _LEAST_SECTION)
        if self._unmerged_path:
            sections = 1
            self._unmerged_file = self._unmerged_file or SharedFile(self._unmerged_path, self._unmerged_path)

        def write_piece(run: _NewRun, first_of_run: int, first: int, end: int) -> None:
            rows = order[first:end]
            offset = int(offsets[first] - offsets[first_of_run])
            run.put(first - first_of_run, offset, texts[rows], keys.take(rows), hashes.take(rows))

        runs, jobs_by_section = [], []
        for section, section_pieces in enumerate(np.array_split(pieces, max(sections, 1))):
            first, end = int(section_pieces.min()), int(section_pieces.max())
            size = int(offsets[end] - offsets[first])
            first_key, last_key = keys[order[[first, end - 1]]].tolist()
            place = RunPlace(epoch, is_first_copy, section, 0, end - first, size, first_key, last_key, "")
            runs.append(_NewRun(self._unmerged_file or self._open_section(section), place))
            jobs_by_section.append([partial(write_piece, runs[-1], first, *rows) for rows in section_pieces.tolist()])
        # The sections take turns, so that neighbouring jobs write to different files.
        list(self._workers.map(lambda job: job(), filter(None, chain.from_iterable(zip_longest(*jobs_by_section)))))
        if self._unmerged_path:
            waiting = Run(**asdict(runs[0].finished_place()), path=self._unmerged_path, source=0)
            self._unmerged.setdefault((epoch, is_first_copy), []).append(waiting)
        else:
            self.places += map(_NewRun.finished_place, runs)

    @property
    def must_merge(self) -> bool:
        """Whether so many runs wait that `merge` would read too little from each at a time if more came."""
        return max(map(len, self._unmerged.values()), default=0) >= max(self._load_size // LEAST_READ, _LEAST_MERGED)

    def merge(self) -> None:
        """Merges the runs that wait, and adds the results to `places`. It needs all of the memory."""
        self.places += map(self._merge_alike, self._unmerged.values())
        self.close()

    def close(self) -> None:
        """Deletes the runs that wait."""
        if self._unmerged_file:
            self._unmerged_file.close()
            self._unmerged_file.path.unlink(missing_ok=True)
        self._unmerged_file, self._unmerged = None, {}

    def _merge_alike(self, runs: list[Run]) -> RunPlace:
        for run in runs:
            run.columns(verify=True)  # or the new checksum would vouch for damage
        count, size = sum(run.count for run in runs), sum(run.text_bytes for run in runs)
        key_range = min(run.first_key for run in runs), max(run.last_key for run in runs)
        place = RunPlace(runs[0].epoch, runs[0].is_first_copy, 0, 0, count, size, *key_range, "")
        merged = _NewRun(self._open_section(0), place)

        def write_piece(load: Load, rows: slice, row: int, offset: int) -> None:
            merged.put(row, offset, load.read()[rows], load.keys[rows], load.hashes[rows])

        def jobs() -> Iterator[Callable[[], None]]:
            row = offset = 0
            for load in loads_between(runs, key_range[0], key_range[1] + 1, np.empty(0, np.uint64), self._load_size):
                for rows in load.pieces(self._piece_size):
                    yield partial(write_piece, load, rows, row, offset)
                    row += rows.stop - rows.start
                    offset += load.texts[rows].size

        list(self._workers.map(lambda job: job(), jobs()))
        return merged.finished_place()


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
        self._batches: list[tuple[Ints, Ints, Hashes, Ints]] = []  # the starts, ends, hashes and places of each
        self._copying: deque[Future[None]] = deque()
        self._used = self._documents = 0

    def add(self, kept: KeptDocuments) -> None:
        """Copies the documents into the buffer, and flushes it first if they would not fit."""
        texts = kept.texts
        size = len(texts.data)
        if not len(texts):
            return
        if self._used + size + DOCUMENT_OVERHEAD * (self._documents + len(texts)) > self.memory:
            self._flush()
            if self.writer.must_merge:
                self.finish()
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
        self._batches.append((texts.starts + self._used, texts.ends + self._used, kept.hashes, kept.places))
        self._used += size
        self._documents += len(texts)

    def finish(self) -> None:
        """Writes what is left, and gives the buffer's memory to the writer for merging."""
        self._flush()
        self._data = np.empty(0, np.uint8)
        self.writer.merge()

    def _flush(self) -> None:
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
