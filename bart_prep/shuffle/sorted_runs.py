"""The shuffle's temporary files. Shuffling is an external sort by a random key that each document draws.

A run is as many documents as fit in memory, sorted by key. In a file it lies as `count` keys, `count` hashes of the
texts, `count + 1` offsets (all 64-bit), and then the texts. Any range of keys is one contiguous piece of each run.
The plan verifies the numbers by their checksum, and whoever reads a text verifies it by its hash.

Reading a range of keys back from the sorted runs.

One thread merges the runs' keys, and divides the documents into loads. A load is one contiguous piece of each run, and
a worker reads it.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bart_prep.base.batch import Bytes, Hashes, Ints, TextBatch, offsets_of
from bart_prep.base.checksums import Checksum
from bart_prep.base.manifest import DamagedFileError
from bart_prep.base.ranges import SharedFile, read_into
from bart_prep.base.workers import Workers

KEY_BITS = 60
DOCUMENT_OVERHEAD = 80  # the bytes of keys, offsets and sort order that a document costs in memory
PIECE = 4 << 20  # what a worker takes at a time, if the memory allows
CANDIDATES = -1  # the epoch of a run that is only there to choose the valid documents from


class RunPlace(NamedTuple):
    """A run, as a manifest holds it."""

    epoch: int
    once: bool  # the runs with this mark hold every document that could be held out, each one once
    section: int  # the number of its file
    start: int
    rows: int
    text_bytes: int
    first_key: int
    last_key: int
    checksum: str  # of the keys, hashes and offsets


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    source: int
    epoch: int
    once: bool
    section: int
    start: int
    count: int
    text_bytes: int
    first_key: int
    last_key: int
    checksum: str

    def columns(self, *, verify: bool = False) -> tuple[Ints, Hashes, Ints]:
        """(keys, hashes, offsets), mapped and not read."""
        table = np.asarray(np.memmap(self.path, np.int64, "r", self.start, 3 * self.count + 1))
        if verify and _checksum(table) != self.checksum:
            raise DamagedFileError(self.path)
        return table[: self.count], table[self.count : 2 * self.count].view(np.uint64), table[2 * self.count :]

    def below(self, keys: Ints) -> tuple[Ints, Ints]:
        """The documents, and their bytes, that sort before each key."""
        if ((keys <= self.first_key) | (keys > self.last_key)).all():
            passed = keys > self.last_key
            return passed * self.count, passed * self.text_bytes
        own_keys, _, offsets = self.columns()
        rows = np.searchsorted(own_keys, keys)
        return rows, offsets[rows]

    def read_columns(self, first: int, *columns: Any) -> None:
        """Fills arrays of keys, hashes and offsets, from that row on."""
        self._read(*((8 * (index * self.count + first), array) for index, array in enumerate(columns)))

    def read_text(self, offset: int, out: Bytes) -> None:
        """Fills `out` with the texts of the rows, which begin at that offset."""
        self._read((24 * self.count + 8 + offset, out))

    def _read(self, *requests: tuple[int, Any]) -> None:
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


def held_rows(hashes: Hashes, held_out: Hashes) -> Ints:
    """Where the hashes are among `held_out`, which is sorted. Those are usually small, so few need a second look."""
    if not len(held_out):
        return np.empty(0, np.int64)
    rows = np.flatnonzero(hashes <= held_out[-1])
    return np.compress(held_out[np.searchsorted(held_out, hashes[rows])] == hashes[rows], rows)


def stable_order(keys: Ints) -> Ints:
    """`np.argsort(keys, kind="stable")`, several times as fast on random keys.

    Plain numbers sort fastest, so each key's lowest bits make way for its row. Very few keys differ in those alone.
    """
    row_bits = (1 << len(keys).bit_length()) - 1
    order = keys & ~row_bits
    order |= np.arange(len(keys))
    order.sort()
    order &= row_bits
    ordered = keys.take(order)
    return order[np.argsort(ordered, kind="stable")] if (ordered[1:] < ordered[:-1]).any() else order


def in_order(
    texts: TextBatch, keys: Ints, hashes: Hashes, workers: Workers
) -> tuple[tuple[Ints, Hashes, Ints], TextBatch]:
    """A run's columns and texts."""
    order = stable_order(keys)
    columns: list[Any] = [texts.starts, texts.ends, keys, hashes]
    starts, ends, keys, hashes = (workers.map if len(keys) > 1 << 14 else map)(lambda one: one.take(order), columns)
    return (keys, hashes, offsets_of(ends - starts)), TextBatch(texts.data, starts, ends)


def write_runs(
    files: Sequence[SharedFile],
    epoch: int,
    once: bool,
    columns: tuple[Ints, Hashes, Ints],
    texts: TextBatch,
    piece: int,
    workers: Workers,
) -> list[RunPlace]:
    """Appends sorted documents to the files, in pieces of about `piece` bytes.

    File systems let one thread at a time write to a file, so each file gets a section of the keys as a run of its own.
    """
    keys, hashes, offsets = columns
    cuts = np.unique([0, *np.searchsorted(offsets, np.arange(piece, offsets[-1], piece)), len(texts)])
    places, jobs = [], list[list[Callable[[], None]]]()

    def write_text(file: SharedFile, text: int, first: int, last: int) -> None:
        file.write_at(text + int(offsets[first]), texts[first:last].join())

    for section, (file, pieces) in enumerate(zip(files, np.array_split(list(pairwise(cuts)), len(files)), strict=True)):
        if not len(pieces):
            break
        first, last = int(pieces[0, 0]), int(pieces[-1, 1])
        own = keys[first:last], hashes[first:last], offsets[first : last + 1] - offsets[first]
        start, size = file.size, int(own[2][-1])
        jobs.append([partial(file.write_at, file.reserve(column.nbytes), column) for column in own])
        text = file.reserve(size) - int(offsets[first])
        file.write(bytes(-file.size % 8))
        jobs[-1] += [partial(write_text, file, text, *rows) for rows in pieces.tolist()]
        first_key, last_key = int(keys[first]), int(keys[last - 1])
        places.append(RunPlace(epoch, once, section, start, last - first, size, first_key, last_key, _checksum(*own)))
    for _ in workers.map(lambda job: job(), filter(None, chain.from_iterable(zip_longest(*jobs)))):
        pass
    return places


_STEPS = 64  # into which a range of keys is divided at a time
_TEXT_DISCOUNT = 8  # only the keys are in memory while they are merged, so this many bytes of text count as one


class _Read(NamedTuple):
    run: Run
    first: int  # row
    last: int  # the row after it
    start: int  # their offsets
    end: int


@dataclass(frozen=True)
class Load:
    reads: list[_Read]
    starts: Ints  # of the documents in order, among the bytes that are read
    ends: Ints
    hashes: Hashes  # that their texts must have

    @property
    def size(self) -> int:
        return sum(one.end - one.start for one in self.reads)

    def read(self) -> TextBatch:
        data, at = np.empty(self.size, np.uint8), 0
        for run, _, _, start, end in self.reads:
            run.read_text(start, data[at : at + end - start])
            at += end - start
        return TextBatch(data, self.starts, self.ends)


def damage_in(runs: Sequence[Run]) -> DamagedFileError:
    return DamagedFileError(*sorted({run.path for run in runs}))


def loads_between(runs: Sequence[Run], low: int, high: int, held_out: Hashes, size: int) -> Iterator[Load]:
    """The documents with keys from `low` to before `high`, in order, but none whose hash is in `held_out`.

    A load has about `size` bytes.
    """
    runs = [run for run in runs if run.first_key < high and run.last_key >= low]
    bounds = np.array(sorted({low + (high - low) * step // _STEPS for step in range(_STEPS + 1)}))
    rows, offsets = np.zeros((2, len(runs), len(bounds)), np.int64)
    for number, run in enumerate(runs):
        rows[number], offsets[number] = run.below(bounds)
        if (np.diff(rows[number]) < 0).any() or (np.diff([0, *offsets[number], run.text_bytes]) < 0).any():
            raise DamagedFileError(run.path)
    counts = rows.sum(axis=0)
    weights, limit = offsets.sum(axis=0) // _TEXT_DISCOUNT + DOCUMENT_OVERHEAD * counts, 2 * size
    first = 0
    while first < len(bounds) - 1:
        last = max(first + 1, int(np.searchsorted(weights, weights[first] + limit, "right")) - 1)
        divisible = counts[last] - counts[first] > 1 and bounds[last] - bounds[first] > 1
        if weights[last] - weights[first] > 2 * limit and divisible:
            yield from loads_between(runs, int(bounds[first]), int(bounds[last]), held_out, size)
        elif counts[last] > counts[first]:
            yield from _merged(runs, rows[:, [first, last]], offsets[:, [first, last]], held_out, size)
        first = last


def _merged(runs: Sequence[Run], rows: Ints, offsets: Ints, held_out: Hashes, size: int) -> Iterator[Load]:
    """`rows` and `offsets` bound each run's part. Here those parts lie end to end, as if they were one run."""
    row_at, byte_at = offsets_of(rows[:, 1] - rows[:, 0]), offsets_of(offsets[:, 1] - offsets[:, 0])
    keys, hashes = np.empty(row_at[-1], np.int64), np.empty(row_at[-1], np.uint64)
    bounds = np.full(row_at[-1] + 1, byte_at[-1])
    for number, (run, (start, end)) in enumerate(zip(runs, pairwise(row_at.tolist()), strict=True)):
        if start < end:
            run.read_columns(int(rows[number, 0]), keys[start:end], hashes[start:end], bounds[start:end])
            bounds[start:end] += byte_at[number] - offsets[number, 0]
    lengths, run_of = np.diff(bounds), np.repeat(np.arange(len(runs)), np.diff(row_at))
    unsorted = (keys[1:] < keys[:-1]) & (run_of[1:] == run_of[:-1])
    if unsorted.any() or (lengths < 0).any() or (bounds[row_at] != byte_at).any():
        raise damage_in(runs)

    order = stable_order(keys) if np.count_nonzero(np.diff(row_at)) > 1 else np.arange(len(keys))
    weights = offsets_of(lengths[order] + DOCUMENT_OVERHEAD)
    count = -(-int(weights[-1]) // size)
    cuts = np.unique(np.searchsorted(weights, np.arange(count + 1) * weights[-1] // count))
    count, cells = len(cuts) - 1, np.empty(len(keys), np.int64)  # a cell is one run's part of one load
    cells[order] = np.repeat(np.arange(count), np.diff(cuts))
    cells += run_of * count
    edges = np.searchsorted(cells, np.arange(len(runs) * count + 1))
    sizes = np.diff(bounds[edges]).reshape(len(runs), count)
    starts = bounds[:-1] + ((sizes.cumsum(axis=0) - sizes).ravel() - bounds[edges[:-1]])[cells]

    kept = np.ones(len(keys), bool)
    kept[held_rows(hashes, held_out)] = False
    cuts, order = offsets_of(kept[order])[cuts].tolist(), order[kept[order]]
    starts, ends, hashes = starts[order], (starts + lengths)[order], hashes[order]
    row_shifts, byte_shifts = (rows[:, 0] - row_at[:-1]).repeat(count), (offsets[:, 0] - byte_at[:-1]).repeat(count)
    spans = [edges[:-1] + row_shifts, edges[1:] + row_shifts]
    spans += [bounds[edges[:-1]] + byte_shifts, bounds[edges[1:]] + byte_shifts]
    by_load = np.reshape(spans, (4, len(runs), count)).T
    for own, (first, last) in zip(by_load, pairwise(cuts), strict=True):
        if first < last:
            reads = [_Read(run, *span) for run, span in zip(runs, own.tolist(), strict=True) if span[0] < span[1]]
            yield Load(reads, starts[first:last], ends[first:last], hashes[first:last])
