"""The shuffle's temporary files. Shuffling is an external sort by a random key that each document draws.

A run is as many documents as fit in memory, sorted by key. In its file it lies as `count` keys, `count` hashes of the
texts, `count + 1` offsets (all 64-bit), and then the texts. The plan verifies the numbers by their checksum, and
whoever reads a text verifies it by its hash.

A shard is a range of keys, and so one contiguous piece of each run. To read it, one thread merges the runs' keys and
divides the documents into loads. A load is again one contiguous piece of each run, and the workers read it.

So the more runs there are, the smaller is each read. `RunWriter` merges the runs of a large corpus to keep them few.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from bart_prep.base.batch import Hashes, Ints, TextBatch, offsets_of
from bart_prep.base.checksums import Checksum
from bart_prep.base.manifest import DamagedFileError
from bart_prep.base.ranges import read_into
from bart_prep.corpus.workspace import even_cuts

KEY_BITS = 60
DOCUMENT_OVERHEAD = 80  # the bytes of keys, offsets and sort order that a document costs in memory
PIECE_SIZE = 4 << 20  # the bytes that a worker takes at a time, if the memory allows
NO_EPOCH = -1  # the epoch of a run that is only there to choose the valid documents from

_RANGE_STEPS = 64  # a range of keys is divided into so many at a time
_TEXT_DISCOUNT = 8  # only the keys are in memory while they are merged, so this many bytes of text count as one


class Request(NamedTuple):
    """An array to fill from a place in a file."""

    path: Path
    start: int
    array: Any


def read_requests(requests: Iterable[Request]) -> None:
    """Fills the arrays. Neighbours that are in the same file open it once."""
    for path, of_file in groupby(requests, lambda request: request.path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if not all(read_into(descriptor, start, array) for _, start, array in of_file):
                raise DamagedFileError(path)
        finally:
            os.close(descriptor)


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

    def place_of_row(self, column: int, row: int) -> int:
        """Returns where a number lies in the file. The columns are the keys (0), hashes (1) and offsets (2)."""
        return self.start + 8 * (column * self.count + row)

    def place_of_text(self, offset: int) -> int:
        """Returns where an offset among the texts lies in the file."""
        return self.place_of_row(3, 1) + offset


class Run(RunPlace):
    """A run on disk."""

    path: Path
    source: int

    def columns(self, *, verify: bool = False) -> tuple[Ints, Hashes, Ints]:
        """Returns the keys, hashes and offsets. They are mapped into memory, and not read."""
        table = np.asarray(np.memmap(self.path, np.int64, "r", self.start, 3 * self.count + 1))
        if verify and Checksum(table.data).hexdigest() != self.checksum:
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


class Load:
    """Documents that follow each other in the shuffle. A load is large so that reads are large.

    Workers take it piece by piece, and share the reading. `texts` holds nothing until `read` has returned.
    """

    def __init__(self, spans: Sequence[tuple[Run, int, int]], starts: Ints, ends: Ints, keys: Ints, hashes: Hashes):
        """A span is a run, and the offsets of its share. `starts` and `ends` count in the spans laid end to end."""
        places = offsets_of([end - start for _, start, end in spans]).tolist()
        self.texts = TextBatch(np.empty(places[-1], np.uint8), starts, ends)
        self.keys = keys
        self.hashes = hashes  # that the texts must have
        shares: dict[int, list[Request]] = {}
        for (run, offset, _), (start, end) in zip(spans, pairwise(places), strict=True):
            request = Request(run.path, run.place_of_text(offset), self.texts.data[start:end])
            shares.setdefault(start // PIECE_SIZE, []).append(request)
        self._unread = [(threading.Lock(), requests) for requests in shares.values()]

    def pieces(self, size: int) -> list[slice]:
        """Divides the rows into pieces of up to about `size` bytes."""
        return [slice(*rows) for rows in pairwise(even_cuts(0, len(self.keys), len(self.texts.data) // size + 1))]

    def read(self) -> TextBatch:
        """Reads the shares that no other thread has taken, waits for the rest, and returns all the texts."""
        for wait in (False, True):
            for lock, requests in self._unread:
                if lock.acquire(wait):
                    try:
                        read_requests(requests)
                        requests.clear()
                    finally:
                        lock.release()
        return self.texts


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
    first = 0
    while first < len(bounds) - 1:
        last = max(first + 1, int(np.searchsorted(memory, memory[first] + load_size, "right")) - 1)
        is_divisible = documents[last] - documents[first] > 1 and bounds[last] - bounds[first] > 1
        if memory[last] - memory[first] > 2 * load_size and is_divisible:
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
    read_requests(
        Request(run.path, run.place_of_row(number, row), column[start:end])
        for run, row, (start, end) in zip(runs, rows[:, 0].tolist(), pairwise(first_rows.tolist()), strict=True)
        for number, column in enumerate((keys, hashes, bounds))
        if start < end
    )
    bounds[:-1] += np.repeat(shifts, row_counts)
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
    keys, hashes = keys[order], hashes[order]
    for load, (first, last) in enumerate(pairwise(cuts.tolist())):
        if first < last:
            shares = zip(runs, starts_in_run[:, load].tolist(), ends_in_run[:, load].tolist(), strict=True)
            spans = [(run, start, end) for run, start, end in shares if start < end]
            yield Load(spans, starts[first:last], ends[first:last], keys[first:last], hashes[first:last])
