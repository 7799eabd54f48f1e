"""The shuffle's temporary files. Shuffling is an external sort by a random key that each document draws.

A run is as many documents as fit in memory, sorted by key. In its file it lies as `count` keys, `count` hashes of the
texts, `count + 1` offsets (all 64-bit), and then the texts. The plan verifies the numbers by their checksum, and
whoever reads a text verifies it by its hash.

A shard is a range of keys, and so one contiguous piece of each run. To read it, one thread merges the runs' keys and
divides the documents into loads. A load is again one contiguous piece of each run, and a worker reads it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bart_prep.base.batch import Bytes, Hashes, Ints, TextBatch, offsets_of
from bart_prep.base.checksums import Checksum
from bart_prep.base.manifest import DamagedFileError
from bart_prep.base.ranges import SharedFile, read_into
from bart_prep.base.workers import Workers
from bart_prep.corpus.workspace import even_cuts

KEY_BITS = 60
DOCUMENT_OVERHEAD = 80  # the bytes of keys, offsets and sort order that a document costs in memory
PIECE_SIZE = 4 << 20  # the bytes that a worker takes at a time, if the memory allows
NO_EPOCH = -1  # the epoch of a run that is only there to choose the valid documents from

_MOST_SECTIONS = 8  # the files that one buffer is written to at once
_LEAST_SECTION = 32 << 20  # bytes
_FEW_ROWS = 1 << 14  # these are reordered faster than a worker could be asked to
_RANGE_STEPS = 64  # a range of keys is divided into so many at a time
_TEXT_DISCOUNT = 8  # only the keys are in memory while they are merged, so this many bytes of text count as one


class RunPlace(msgspec.Struct, array_like=True):
    """Where a run lies and what it holds, as a manifest records it."""

    epoch: int
    is_first_copy: bool  # together, such runs hold every document that could be held out, each exactly once
    section: int  # the number of its file
    start: int
    count: int
    text_bytes: int
    first_key: int
    last_key: int
    checksum: str  # of the keys, hashes and offsets


class Run(RunPlace):
    """A run on disk."""

    path: Path
    source: int

    def columns(self, *, verify: bool = False) -> tuple[Ints, Hashes, Ints]:
        """Returns the keys, hashes and offsets. They are mapped into memory, and not read."""
        table = np.asarray(np.memmap(self.path, np.int64, "r", self.start, 3 * self.count + 1))
        if verify and _checksum(table) != self.checksum:
            raise DamagedFileError(self.path)
        return table[: self.count], table[self.count : 2 * self.count].view(np.uint64), table[2 * self.count :]

    def amounts_below(self, keys: Ints) -> tuple[Ints, Ints]:
        """Returns, for each key, how many documents sort before it, and their bytes."""
        is_after = keys > self.last_key
        if (is_after | (keys <= self.first_key)).all():  # then the file need not be opened
            return is_after * self.count, is_after * self.text_bytes
        run_keys, _, offsets = self.columns()
        rows = np.searchsorted(run_keys, keys)
        return rows, offsets[rows]

    def read_columns(self, first_row: int, *columns: Any) -> None:
        """Fills arrays of keys, hashes and offsets, from that row on."""
        self._read(*((8 * (column * self.count + first_row), array) for column, array in enumerate(columns)))

    def read_texts(self, *requests: tuple[int, Bytes]) -> None:
        """Each request is an offset among the texts, and an array to fill from there."""
        self._read(*((24 * self.count + 8 + offset, array) for offset, array in requests))

    def _read(self, *requests: tuple[int, Any]) -> None:
        """Each request is a place in the run, and an array to fill from there."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            if not all(read_into(descriptor, self.start + place, array) for place, array in requests):
                raise DamagedFileError(self.path)
        finally:
            os.close(descriptor)


def _checksum(*columns: Any) -> str:
    checksum = Checksum()
    for column in columns:
        checksum.update(column.data)
    return checksum.hexdigest()


def damage_in(runs: Sequence[Run]) -> DamagedFileError:
    """Returns the error for damage that could be in any of the runs."""
    return DamagedFileError(*sorted({run.path for run in runs}))


def held_out_rows(hashes: Hashes, held_out: Hashes) -> Ints:
    """Returns the rows of the hashes that are in `held_out`, which is sorted."""
    if not len(held_out):
        return np.empty(0, np.int64)
    rows = np.flatnonzero(hashes <= held_out[-1])  # valid documents usually have small hashes, so few rows are left
    return np.compress(held_out[np.searchsorted(held_out, hashes[rows])] == hashes[rows], rows)


def stable_order(keys: Ints) -> Ints:
    """Returns `np.argsort(keys, kind="stable")`, several times as fast on random keys.

    Plain numbers sort fastest, so each key's lowest bits are replaced by its row. Very few keys differ in those bits
    alone, and a second sort puts them right.
    """
    row_bits = (1 << len(keys).bit_length()) - 1
    order = keys & ~row_bits
    order |= np.arange(len(keys))
    order.sort()
    order &= row_bits
    ordered = keys.take(order)
    return order[np.argsort(ordered, kind="stable")] if (ordered[1:] < ordered[:-1]).any() else order


class RunWriter:
    """Sorts documents by their keys, and writes them as runs.

    File systems let one thread at a time write to a file. So a large batch is divided by key into sections, and each
    section is a run in a file of its own.
    """

    def __init__(self, open_section: Callable[[int], SharedFile], memory: int, workers: Workers) -> None:
        """`open_section` takes a section's number. It must return the same file for the same number."""
        self.places: list[RunPlace] = []
        self._open_section = open_section
        self._piece_size = min(PIECE_SIZE, memory // (8 * workers.threads) + 1)
        self._workers = workers

    def write(self, texts: TextBatch, keys: Ints, hashes: Hashes, epoch: int, is_first_copy: bool) -> None:
        """Writes the documents as one run for each section, and adds those to `places`."""
        if not len(texts):
            return
        order = stable_order(keys)
        columns: list[Any] = [texts.starts, texts.ends, keys, hashes]
        map_columns = self._workers.map if len(keys) > _FEW_ROWS else map
        starts, ends, keys, hashes = map_columns(lambda column: column.take(order), columns)
        texts = TextBatch(texts.data, starts, ends)
        offsets = offsets_of(ends - starts)
        piece_starts = np.searchsorted(offsets, np.arange(0, offsets[-1], self._piece_size))
        pieces = list(pairwise(np.unique([0, *piece_starts, len(texts)])))
        sections = min(self._workers.threads_per_stream, _MOST_SECTIONS, len(pieces), offsets[-1] // _LEAST_SECTION)

        def write_piece(file: SharedFile, base: int, first: int, end: int) -> None:
            file.write_at(base + int(offsets[first]), texts[first:end].join())

        jobs_by_section = []
        for section, section_pieces in enumerate(np.array_split(pieces, max(sections, 1))):
            file = self._open_section(section)
            first = int(section_pieces.min())
            end = int(section_pieces.max())
            table = keys[first:end], hashes[first:end], offsets[first : end + 1] - offsets[first]
            size = int(offsets[end] - offsets[first])
            first_key, last_key = keys[[first, end - 1]].tolist()
            checksum = _checksum(*table)
            self.places.append(
                RunPlace(epoch, is_first_copy, section, file.size, end - first, size, first_key, last_key, checksum)
            )
            jobs = [partial(file.write_at, file.reserve(column.nbytes), column) for column in table]
            base = file.reserve(size) - int(offsets[first])
            file.write(bytes(-file.size % 8))  # so that the next run's numbers are aligned
            jobs_by_section.append(jobs + [partial(write_piece, file, base, *rows) for rows in section_pieces.tolist()])
        # The sections take turns, so that neighbouring jobs write to different files.
        list(self._workers.map(lambda job: job(), filter(None, chain.from_iterable(zip_longest(*jobs_by_section)))))


class Load(NamedTuple):
    """Documents that follow each other in the shuffle, and that one worker reads."""

    spans: list[tuple[Run, int, int]]  # a run, and the offsets at which its share of the texts starts and ends
    starts: Ints  # of the documents in shuffled order, when the spans are laid end to end
    ends: Ints
    hashes: Hashes  # that their texts must have

    @property
    def size(self) -> int:
        return sum(end - start for _, start, end in self.spans)

    def read(self) -> TextBatch:
        data = np.empty(self.size, np.uint8)
        filled = 0
        for run, start, end in self.spans:
            run.read_texts((start, data[filled : filled + end - start]))
            filled += end - start
        return TextBatch(data, self.starts, self.ends)


def loads_between(runs: Sequence[Run], low: int, high: int, held_out: Hashes, load_size: int) -> Iterator[Load]:
    """Yields the documents with keys from `low` to before `high`, in order, in loads of about `load_size` bytes.

    Those whose hash is in `held_out` are left out. The range is merged in stretches whose keys fit in memory, and a
    stretch that is still too large is divided again.
    """
    runs = [run for run in runs if run.first_key < high and run.last_key >= low]
    bounds = np.array(even_cuts(low, high, _RANGE_STEPS))
    rows, offsets = np.zeros((2, len(runs), len(bounds)), np.int64)  # where each bound lies in each run
    for number, run in enumerate(runs):
        rows[number], offsets[number] = run.amounts_below(bounds)
        if (np.diff(rows[number]) < 0).any() or (np.diff([0, *offsets[number], run.text_bytes]) < 0).any():
            raise DamagedFileError(run.path)
    documents = rows.sum(axis=0)
    memory = offsets.sum(axis=0) // _TEXT_DISCOUNT + DOCUMENT_OVERHEAD * documents  # to merge all below each bound
    limit = 2 * load_size
    first = 0
    while first < len(bounds) - 1:
        last = max(first + 1, int(np.searchsorted(memory, memory[first] + limit, "right")) - 1)
        is_divisible = documents[last] - documents[first] > 1 and bounds[last] - bounds[first] > 1
        if memory[last] - memory[first] > 2 * limit and is_divisible:
            yield from loads_between(runs, int(bounds[first]), int(bounds[last]), held_out, load_size)
        elif documents[last] > documents[first]:
            yield from _merge(runs, rows[:, [first, last]], offsets[:, [first, last]], held_out, load_size)
        first = last


def _merge(runs: Sequence[Run], rows: Ints, offsets: Ints, held_out: Hashes, load_size: int) -> Iterator[Load]:
    """Yields the loads of one stretch of keys. `rows` and `offsets` say where it starts and ends in each run."""
    # Lay the runs' shares end to end, as if they were one run in which text i lies from bounds[i] to bounds[i + 1].
    row_counts = rows[:, 1] - rows[:, 0]
    first_rows = offsets_of(row_counts)
    first_bytes = offsets_of(offsets[:, 1] - offsets[:, 0])
    shifts = first_bytes[:-1] - offsets[:, 0]  # from an offset in each run to one in `bounds`
    keys = np.empty(first_rows[-1], np.int64)
    hashes = np.empty(len(keys), np.uint64)
    bounds = np.full(len(keys) + 1, first_bytes[-1])
    for number, (start, end) in enumerate(pairwise(first_rows.tolist())):
        if start < end:
            runs[number].read_columns(int(rows[number, 0]), keys[start:end], hashes[start:end], bounds[start:end])
            bounds[start:end] += shifts[number]
    lengths = np.diff(bounds)
    run_of_row = np.repeat(np.arange(len(runs)), row_counts)
    is_unsorted = (keys[1:] < keys[:-1]) & (run_of_row[1:] == run_of_row[:-1])
    if is_unsorted.any() or (lengths < 0).any() or (bounds[first_rows] != first_bytes).any():
        raise damage_in(runs)

    # Sort the documents, and cut them into loads that need equally much memory.
    order = stable_order(keys) if np.count_nonzero(row_counts) > 1 else np.arange(len(keys))
    memory = offsets_of(lengths[order] + DOCUMENT_OVERHEAD)
    wanted = -(-int(memory[-1]) // load_size)
    cuts = np.unique(np.searchsorted(memory, np.arange(wanted + 1) * memory[-1] // wanted))
    load_count = len(cuts) - 1

    # A cell is one run's share of one load. The cells are numbered run by run, which is the order in which they lie.
    cells = np.empty(len(keys), np.int64)
    cells[order] = np.repeat(np.arange(load_count), np.diff(cuts))
    cells += run_of_row * load_count
    cell_bounds = bounds[np.searchsorted(cells, np.arange(len(runs) * load_count + 1))]
    cell_sizes = np.diff(cell_bounds).reshape(len(runs), load_count)
    starts_in_load = (cell_sizes.cumsum(axis=0) - cell_sizes).ravel()
    starts = bounds[:-1] + (starts_in_load - cell_bounds[:-1])[cells]
    starts_in_run = cell_bounds[:-1].reshape(len(runs), load_count) - shifts[:, None]
    ends_in_run = starts_in_run + cell_sizes

    # The texts of held-out documents are read with the others, but no load points to them.
    is_kept = np.ones(len(keys), bool)
    is_kept[held_out_rows(hashes, held_out)] = False
    cuts = offsets_of(is_kept[order])[cuts]
    order = order[is_kept[order]]
    ends = (starts + lengths)[order]
    starts = starts[order]
    hashes = hashes[order]
    for load, (first, last) in enumerate(pairwise(cuts.tolist())):
        if first < last:
            shares = zip(runs, starts_in_run[:, load].tolist(), ends_in_run[:, load].tolist(), strict=True)
            spans = [(run, start, end) for run, start, end in shares if start < end]
            yield Load(spans, starts[first:last], ends[first:last], hashes[first:last])
