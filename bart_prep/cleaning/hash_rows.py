"""Texts as rows of numbers, which `_groups` compares. Its header has their layout.

Rows on disk. A run is as many as fit in memory, sorted by their bucket, which is the first 16 bits of the key.

A run is read in pieces by many tasks. So it ends with a checksum for each section of 256 buckets: its words added up.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Bytes, Hashes, Ints, TextBatch, offsets_of
from bart_prep.base.manifest import DamagedFileError
from bart_prep.base.ranges import SharedFile
from bart_prep.cleaning import _sketches
from bart_prep.cleaning._groups import KEY, NUMBER, TAG
from bart_prep.cleaning.characters import classes, signatures
from bart_prep.cleaning.editing import Lines, stripped

HASH_WIDTH, SKETCH_WIDTH, BANDS = 3, _sketches.WIDTH, _sketches.BANDS
_WITHOUT_SPACES = ("Han", "Hiragana", "Katakana", "Khmer", "Lao", "Myanmar", "Thai", "Yi")


def hash_rows(texts: TextBatch, numbers: Ints) -> Ints:
    rows = np.empty((len(texts), HASH_WIDTH), np.int64)
    rows[:, KEY], rows[:, TAG] = signatures(texts).view(np.int64).T
    rows[:, NUMBER] = 2 * numbers
    return rows


def line_rows(lines: Lines) -> Ints:
    """Of those that are not blank, numbered among all. White space at a line's ends does not count."""
    texts = stripped(lines.texts)
    filled = np.flatnonzero(texts.lengths)
    rows = hash_rows(texts[filled], filled)
    rows[:, TAG] = rows[:, TAG] << 32 | filled - lines.offsets[lines.owners()[filled]]
    return rows


def sketch_rows(folded: TextBatch, hashes: Ints, similarity: float) -> Ints:
    """`hashes` are the texts' `hash_rows`.

    A band is as long as can be while a quarter of the pairs at the limit agree in it, so that nearly all agree in one.
    """
    longest = _sketches.BINS // BANDS
    band = max(size for size in range(1, longest + 1) if similarity**size >= 0.25)
    rows = _sketches.sketch(folded, _kinds(), band)
    rows[:, [NUMBER, TAG]] = hashes[:, [NUMBER, TAG]].take(rows[:, NUMBER], axis=0)
    return rows


def most_different(similarity: float) -> int:
    """The bits in which two sketches at the limit differ, on average. Unequal bins give equal bits half of the time."""
    return math.floor(_sketches.BINS * (1 - similarity) / 2)


def least_shingles(folded: TextBatch) -> Hashes:
    return _sketches.least_shingles(folded, _kinds())


@cache
def _kinds() -> Bytes:
    kinds = np.full(256, _sketches.IN_WORD, np.uint8)
    kinds[list(map(classes().names.index, _WITHOUT_SPACES))] = _sketches.ALONE
    by_code = kinds[classes().of_code]
    by_code[[0xF0B, 0xF0C, 0x1361, 0x200B]] = _sketches.SEPARATOR  # Tibetan's and Ethiopic's, and the zero-width space
    return by_code


BUCKETS, SECTION = 1 << 16, 256
_SECTIONS = BUCKETS // SECTION
_EMPTY_SUM = 1  # not 0, which is what a power cut leaves


class RowPlace(NamedTuple):
    """A run, as a manifest holds it."""

    start: int
    rows: int
    width: int


class RowWriter:
    def __init__(self, file: SharedFile, run_bytes: int) -> None:
        self._file, self._run_bytes, self._size = file, run_bytes, 0
        self._waiting: dict[int, list[Ints]] = defaultdict(list)  # by width
        self._places: list[RowPlace] = []

    def add(self, rows: Ints) -> None:
        self._waiting[rows.shape[1]].append(rows)
        self._size += rows.nbytes
        if self._size >= self._run_bytes:
            self.flush()

    def flush(self) -> list[RowPlace]:
        """Returns all runs so far."""
        while self._waiting:
            rows = np.concatenate(self._waiting.popitem()[1])
            if len(rows):
                self._places.append(RowPlace(self._file.size, *rows.shape))
                buckets = (rows[:, KEY] >> 48).astype(np.uint16)
                rows = rows.take(np.argsort(buckets, kind="stable"), axis=0)
                counts, sums = np.bincount(buckets // SECTION, minlength=_SECTIONS), np.full(_SECTIONS, _EMPTY_SUM)
                sums[counts > 0] += np.add.reduceat(rows.ravel(), offsets_of(counts)[:-1][counts > 0] * rows.shape[1])
                self._file.write(rows)
                self._file.write(sums)
        self._size = 0
        return self._places


class RowRun(NamedTuple):
    path: Path
    place: RowPlace
    first: int  # the rows are numbered within their part; this is the part's first number

    def between(self, low: int, high: int) -> range:
        """The rows with buckets from `low` to before `high`."""
        start, count, width = self.place
        keys = np.asarray(np.memmap(self.path, np.uint64, "r", start, (count, width)))[:, KEY]
        return range(*(bisect_left(keys, bucket << 48, key=int) for bucket in (low, high)))

    def verify(self, low: int, high: int, most: int) -> None:
        """The buckets must be whole sections."""
        (start, count, width), sections = self.place, (high - low) // SECTION
        sums = np.fromfile(self.path, np.int64, sections, offset=start + 8 * (count * width + low // SECTION))
        found = sum(int(rows.sum()) for rows in self._replace(first=0).read(self.between(low, high), most))
        if (found + _EMPTY_SUM * sections - int(sums.sum())) % 2**64:
            raise DamagedFileError(self.path)

    def read(self, span: range, most: int) -> Iterator[Ints]:
        start, _, width = self.place
        for at in span[::most]:
            count = min(most, span.stop - at)
            rows = np.fromfile(self.path, np.int64, count * width, offset=start + 8 * width * at).reshape(count, width)
            rows[:, NUMBER] += 2 * self.first
            yield rows
