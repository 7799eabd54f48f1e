"""The shuffle's temporary files. Shuffling is an external sort by a random key that each document draws.

A run is as many documents as fit in memory, sorted by key. In a file it lies as `count` keys, `count` hashes of the
texts, `count + 1` offsets (all 64-bit), and then the texts. Any range of keys is one contiguous piece of each run.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bart_prep.base.batch import Bytes, Hashes, Ints, TextBatch, offsets_of
from bart_prep.base.errors import DataError
from bart_prep.base.output import DraftFile
from bart_prep.base.workers import Workers

KEY_BITS = 60
DOCUMENT_OVERHEAD = 80  # the bytes of keys, offsets and sort order that a document costs in memory
PIECE = 1 << 20
CANDIDATES = -1  # the epoch of a run that is only there to choose the valid documents from


class RunPlace(NamedTuple):
    """A run, as a manifest holds it."""

    epoch: int
    once: bool  # the runs with this mark hold every document that could be held out, each one once
    start: int
    rows: int
    text_bytes: int
    first_key: int
    last_key: int


@dataclass(frozen=True)
class Run:
    path: Path
    source: int
    epoch: int
    once: bool
    start: int
    count: int
    text_bytes: int
    first_key: int
    last_key: int

    def columns(self) -> tuple[Ints, Hashes, Ints]:
        """(keys, hashes, offsets), mapped and not read."""
        table = np.asarray(np.memmap(self.path, np.int64, "r", self.start, 3 * self.count + 1))
        return table[: self.count], table[self.count : 2 * self.count].view(np.uint64), table[2 * self.count :]

    def below(self, keys: Ints) -> tuple[Ints, Ints]:
        """The documents, and their bytes, that sort before each key."""
        if ((keys <= self.first_key) | (keys > self.last_key)).all():
            passed = keys > self.last_key
            return passed * self.count, passed * self.text_bytes
        own_keys, _, offsets = self.columns()
        rows = np.searchsorted(own_keys, keys)
        return rows, offsets[rows]

    def read(self, *requests: tuple[int, Any]) -> None:
        """Fills each array from its place in the run."""
        with self.path.open("rb") as file:
            for place, array in requests:
                file.seek(self.start + place, os.SEEK_SET)
                if file.readinto(array) != array.nbytes:
                    raise DataError(f"{self.path} has been cut short. Run the command again.")

    def text_place(self, offset: int) -> int:
        return 24 * self.count + 8 + offset


def held_rows(hashes: Hashes, held_out: Hashes) -> Ints:
    """Where the hashes are among `held_out`, which is sorted. Those are small ones, so few need a second look."""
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


def write_run(
    file: DraftFile, texts: TextBatch, keys: Ints, hashes: Hashes, workers: Workers
) -> tuple[int, int, int, int, int]:
    """Appends a run, and returns the fields of `Run` from `start` on."""
    start, order = file.size, stable_order(keys)
    columns: list[Any] = [texts.starts, texts.ends, keys, hashes]
    starts, ends, keys, hashes = workers.map(lambda column: column.take(order), columns)
    texts = TextBatch(texts.data, starts, ends)
    offsets = offsets_of(texts.lengths)
    for column in (keys, hashes, offsets):
        file.write(column)
    for piece in workers.map(TextBatch.join, texts.pieces(PIECE)):
        file.write(piece)
    file.write(bytes(-file.size % 8))
    return start, len(keys), int(offsets[-1]), int(keys[0]), int(keys[-1])


def documents_between(
    runs: Sequence[Run], low: int, high: int, held_out: Hashes, memory: int, workers: Workers
) -> Iterator[TextBatch]:
    """The documents with keys from `low` to before `high`, in order, but none whose hash is in `held_out`."""
    runs = [run for run in runs if run.first_key < high and run.last_key >= low]
    steps = 64
    bounds = np.array(sorted({low + (high - low) * step // steps for step in range(steps + 1)}))
    rows, offsets = np.zeros((2, len(runs), len(bounds)), np.int64)
    for number, run in enumerate(runs):
        rows[number], offsets[number] = run.below(bounds)
    counts = rows.sum(axis=0)
    weights = offsets.sum(axis=0) + DOCUMENT_OVERHEAD * counts
    first = 0
    while first < len(bounds) - 1:
        last = max(first + 1, int(np.searchsorted(weights, weights[first] + memory, "right")) - 1)
        divisible = counts[last] - counts[first] > 1 and bounds[last] - bounds[first] > 1
        if weights[last] - weights[first] > memory and divisible:
            yield from documents_between(runs, int(bounds[first]), int(bounds[last]), held_out, memory, workers)
        elif counts[last] > counts[first]:
            yield _load(runs, rows[:, [first, last]], offsets[:, [first, last]], held_out, workers)
        first = last


def _load(runs: Sequence[Run], rows: Ints, offsets: Ints, held_out: Hashes, workers: Workers) -> TextBatch:
    row_at, byte_at = offsets_of(rows[:, 1] - rows[:, 0]), offsets_of(offsets[:, 1] - offsets[:, 0])
    data: Bytes = np.empty(byte_at[-1], np.uint8)
    keys, hashes, bounds = (
        np.empty(row_at[-1], np.int64),
        np.empty(row_at[-1], np.uint64),
        np.empty(row_at[-1] + 1, int),
    )
    bounds[-1] = len(data)
    for number, (run, (start, end)) in enumerate(zip(runs, pairwise(row_at), strict=True)):
        if start < end:
            columns = enumerate((keys, hashes, bounds))
            run.read(*((8 * (index * run.count + rows[number, 0]), array[start:end]) for index, array in columns))
            bounds[start:end] += byte_at[number] - offsets[number, 0]

    def read_text(piece: tuple[int, int]) -> None:
        number, start = piece
        place = runs[number].text_place(offsets[number, 0] + start - byte_at[number])
        runs[number].read((place, data[start : min(start + 16 * PIECE, byte_at[number + 1])]))

    pieces = [(number, start) for number, span in enumerate(pairwise(byte_at)) for start in range(*span, 16 * PIECE)]
    for _ in workers.map(read_text, pieces):
        pass
    order = stable_order(keys) if np.count_nonzero(np.diff(row_at)) > 1 else np.arange(len(keys))
    kept = np.ones(len(keys), bool)
    kept[held_rows(hashes, held_out)] = False
    return TextBatch.packed(data, bounds)[order[kept[order]]]
