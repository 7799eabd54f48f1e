"""Reads and writes fairseq's datasets in the `mmap` format: a .bin and an .idx file.

The .bin holds all the ids, back to back. The .idx holds a header, then each sequence's size as int32, then each
sequence's byte offset as int64. Throughout this package a sequence's *size* includes its final `</s>`, and its
*length* does not. Nothing here needs memory that grows with the dataset.
"""

import os
import struct
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bart_prep.base.errors import DataError
from bart_prep.base.output import Draft

Sizes = NDArray[np.int32]
Tokens = NDArray[Any]  # ids, in whichever integer type the dataset has

_HEADER = struct.Struct("<9sQBQ")  # the magic bytes, the version, the code of the ids' type, the number of sequences
_MAGIC = b"MMIDIDX\0\0"
_DTYPES = {1: np.uint8, 2: np.int8, 3: np.int16, 4: np.int32, 5: np.int64, 8: np.uint16, 9: np.uint32, 10: np.uint64}
_SEQUENCES_AT_ONCE = 1 << 18
_TOKENS_AT_ONCE = 1 << 20


def dataset_file_names(datasets: Iterable[str]) -> list[str]:
    """Returns the names of the .bin and the .idx of each named dataset."""
    return [name + suffix for name in datasets for suffix in (".bin", ".idx")]


class DatasetWriter:
    """Writes NAME.bin and NAME.idx into a draft. The index is written when its `with` block ends without an error."""

    def __init__(self, draft: Draft, name: str, dtype: type[np.integer[Any]]) -> None:
        self._ids = draft.open(f"{name}.bin")
        self._index = draft.open(f"{name}.idx")
        self._dtype = np.dtype(dtype)
        # The index starts with the number of sequences, so their sizes wait in a temporary file until that is known.
        self._sizes = tempfile.SpooledTemporaryFile(16 << 20, dir=str(self._ids.path.parent))  # noqa: SIM115
        self.sequences = 0

    def add(self, ids: Tokens, sizes: Sizes) -> None:
        """Appends sequences that lie back to back, each with its `</s>`."""
        self._ids.write(ids.astype(self._dtype, copy=False))
        self.add_sizes(sizes)

    def add_ids_in_turn(self, turn: int, ids: Tokens) -> None:
        """Appends the ids of batch number `turn`, from any thread. One thread must `add_sizes` in the same order."""
        self._ids.write_in_turn(turn, ids.astype(self._dtype, copy=False))

    def add_sizes(self, sizes: Sizes) -> None:
        self._sizes.write(sizes.astype(np.int32, copy=False).tobytes())
        self.sequences += len(sizes)

    def __enter__(self) -> "DatasetWriter":
        return self

    def __exit__(self, error_type: object, *details: object) -> None:
        with self._sizes:
            if error_type is None:
                self._write_index()

    def _write_index(self) -> None:
        code = next(code for code, dtype in _DTYPES.items() if dtype == self._dtype)
        self._index.write(_HEADER.pack(_MAGIC, 1, code, self.sequences))
        for sizes in self._read_sizes():
            self._index.write(sizes)
        tokens = 0
        for sizes in self._read_sizes():
            ends = np.cumsum(sizes, dtype=np.int64) + tokens
            self._index.write((ends - sizes) * self._dtype.itemsize)
            tokens = ends[-1]

    def _read_sizes(self) -> Iterator[Sizes]:
        self._sizes.seek(0)
        while block := self._sizes.read(4 * _SEQUENCES_AT_ONCE):
            yield np.frombuffer(block, np.int32)


class SequenceRange(NamedTuple):
    """Consecutive sequences of a dataset. Their ids are the bytes from `start` to `end` of the .bin."""

    first: int  # the number of the first sequence
    start: int
    end: int
    sizes: Sizes


@dataclass(frozen=True)
class IndexedDataset:
    """A .bin and an .idx whose file sizes agree with the header."""

    index_path: Path
    ids_path: Path
    dtype: np.dtype[Any]
    sequences: int
    tokens: int  # including each </s>

    @classmethod
    def open(cls, prefix: Path) -> "IndexedDataset":
        """Opens PREFIX.bin and PREFIX.idx. Raises `DataError` if one is missing or truncated."""
        ids_path, index_path = map(Path, dataset_file_names([str(prefix)]))
        for path in (index_path, ids_path):
            if not path.is_file():
                raise DataError(f"{path} is missing. Write the data again.")
        with index_path.open("rb") as index:
            magic, version, code, count = _HEADER.unpack(index.read(_HEADER.size).ljust(_HEADER.size, b"\xff"))
            if magic != _MAGIC or version != 1 or code not in _DTYPES:
                raise DataError(f"{index_path} is truncated, or not an index in fairseq's mmap format. Write it again.")
            dtype = np.dtype(_DTYPES[code])
            expected = _HEADER.size + 12 * count
            if (size := index_path.stat().st_size) != expected:
                raise DataError(
                    f"{index_path} is truncated or damaged: {count:,} sequences need {expected:,} bytes, and it has "
                    f"{size:,}. Write the data again."
                )
            end = 0
            if count:
                index.seek(_HEADER.size + 4 * (count - 1))
                [last_size] = struct.unpack("<i", index.read(4))
                index.seek(-8, os.SEEK_END)
                [last_offset] = struct.unpack("<q", index.read())
                end = last_offset + last_size * dtype.itemsize
        size = ids_path.stat().st_size
        if size != end or size % dtype.itemsize:
            raise DataError(
                f"{ids_path} is truncated, or does not belong with its .idx: sequence {count - 1:,}, the last, "
                f"should end at byte {end:,}, and the file has {size:,}. Write the data again."
            )
        return cls(index_path, ids_path, dtype, count, size // dtype.itemsize)

    def read_batches(self) -> Iterator[tuple[int, Tokens, Sizes]]:
        """Yields all the sequences in batches: the number of a batch's first sequence, its ids, and its sizes."""
        with self.ids_path.open("rb") as file:
            for first, start, end, sizes in self.ranges():
                yield first, np.frombuffer(file.read(end - start), self.dtype), sizes

    def ranges(self) -> Iterator[SequenceRange]:
        """Divides the dataset into ranges of about a million tokens. Raises `DataError` if the index is damaged."""
        id_size = self.dtype.itemsize
        offsets_start = _HEADER.size + 4 * self.sequences
        position = 0
        for first in range(0, self.sequences, _SEQUENCES_AT_ONCE):
            count = min(_SEQUENCES_AT_ONCE, self.sequences - first)
            sizes = np.fromfile(self.index_path, np.int32, count, offset=_HEADER.size + 4 * first)
            starts = np.fromfile(self.index_path, np.int64, count, offset=offsets_start + 8 * first)
            byte_sizes = sizes.astype(np.int64) * id_size
            ends = position + byte_sizes.cumsum()
            wrong = (sizes < 0) | (starts != ends - byte_sizes) | (ends > self.tokens * id_size)
            if wrong.any():
                raise DataError(
                    f"{self.index_path}: sequence {first + wrong.argmax():,}: its length or offset does not fit "
                    "the sequences around it. The index is damaged: write the data again."
                )
            row = 0
            while row < count:
                stop = max(row + 1, int(ends.searchsorted(position + _TOKENS_AT_ONCE * id_size)))
                end = int(ends[stop - 1])
                yield SequenceRange(first + row, position, end, sizes[row:stop])
                row = stop
                position = end


def count_lengths(sizes: Sizes) -> Counter[int]:
    """Returns how many of these sequences have each length."""
    lengths, counts = np.unique(np.maximum(sizes - 1, 0), return_counts=True)
    return Counter(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))


def length_percentiles(counts: Counter[int]) -> dict[str, int]:
    """Returns the p50, p90, p99 and max of the lengths that `count_lengths` has counted."""
    lengths = sorted(counts) or [0]
    running = np.cumsum([counts[length] for length in lengths])
    percentiles = {f"p{rank}": lengths[running.searchsorted(running[-1] * rank / 100)] for rank in (50, 90, 99)}
    return percentiles | {"max": lengths[-1]}
