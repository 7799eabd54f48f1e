"""fairseq's .bin and .idx files.

The .bin is all the ids. The .idx is a header, each sequence's length as int32, and each one's byte offset as int64.

Percentiles of sequence lengths, in memory that does not grow with the data.
"""

import struct
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bart_prep.base.errors import DataError
from bart_prep.base.output import Draft

_HEADER = struct.Struct("<9sQBQ")
_MAGIC = b"MMIDIDX\0\0"
_DTYPES = {1: np.uint8, 2: np.int8, 3: np.int16, 4: np.int32, 5: np.int64, 8: np.uint16, 9: np.uint32, 10: np.uint64}
_SEQUENCES_AT_ONCE = 1 << 18
_TOKENS_AT_ONCE = 1 << 20

Sizes = NDArray[np.int32]
Tokens = NDArray[Any]


class DatasetWriter:
    """Writes NAME.bin and NAME.idx into a draft. Use it in a `with`."""

    def __init__(self, draft: Draft, name: str, dtype: type[np.integer[Any]]) -> None:
        self._ids, self._index, self._dtype = draft.open(f"{name}.bin"), draft.open(f"{name}.idx"), np.dtype(dtype)
        # The index starts with their number, so the lengths wait here, and not in memory.
        self._sizes = tempfile.SpooledTemporaryFile(16 << 20, dir=str(self._ids.path.parent))  # noqa: SIM115
        self.sequences = 0

    def add(self, ids: Tokens, sizes: Sizes) -> None:
        """Appends sequences that lie back to back, each with its `</s>`."""
        self._ids.write(ids.astype(self._dtype, copy=False))
        self.note(sizes)

    def put(self, turn: int, ids: Tokens) -> None:
        """In place of `add`, from any thread. One thread must `note` their lengths, in the order of the turns."""
        self._ids.write_in_turn(turn, ids.astype(self._dtype, copy=False))

    def note(self, sizes: Sizes) -> None:
        self._sizes.write(sizes.astype(np.int32, copy=False).tobytes())
        self.sequences += len(sizes)

    def __enter__(self) -> "DatasetWriter":
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        with self._sizes:
            if failure is None:
                self._write_index()

    def _write_index(self) -> None:
        code = next(code for code, dtype in _DTYPES.items() if dtype == self._dtype)
        self._index.write(_HEADER.pack(_MAGIC, 1, code, self.sequences))
        for sizes in self._spooled():
            self._index.write(sizes)
        offset = 0
        for sizes in self._spooled():
            ends = np.cumsum(sizes, dtype=np.int64) + offset
            self._index.write((ends - sizes) * self._dtype.itemsize)
            offset = int(ends[-1])

    def _spooled(self) -> Iterator[Sizes]:
        self._sizes.seek(0)
        while block := self._sizes.read(4 * _SEQUENCES_AT_ONCE):
            yield np.frombuffer(block, np.int32)


@dataclass(frozen=True)
class Dataset:
    """A .bin and an .idx whose header and sizes agree."""

    index_path: Path
    ids_path: Path
    dtype: np.dtype[Any]
    sequences: int
    tokens: int  # with each </s>

    @classmethod
    def open(cls, prefix: Path) -> "Dataset":
        index_path, ids_path = Path(f"{prefix}.idx"), Path(f"{prefix}.bin")
        for path in (index_path, ids_path):
            if not path.is_file():
                raise DataError(f"{path} is missing. Write the data again.")
        with index_path.open("rb") as index:
            magic, version, code, count = _HEADER.unpack(index.read(_HEADER.size).ljust(_HEADER.size, b"\xff"))
            if magic != _MAGIC or version != 1 or code not in _DTYPES:
                raise DataError(f"{index_path} is truncated, or not an index in fairseq's mmap format. Write it again.")
            dtype, size, expected = np.dtype(_DTYPES[code]), index_path.stat().st_size, _HEADER.size + 12 * count
            if size != expected:
                raise DataError(
                    f"{index_path} is truncated or damaged: {count:,} sequences need {expected:,} bytes, and it has "
                    f"{size:,}. Write the data again."
                )
            expected = 0
            if count:
                index.seek(_HEADER.size + 4 * (count - 1))
                expected = int.from_bytes(index.read(4), "little", signed=True) * dtype.itemsize
                index.seek(-8, 2)
                expected += int.from_bytes(index.read(8), "little", signed=True)
            size = ids_path.stat().st_size
            if size != expected or size % dtype.itemsize:
                raise DataError(
                    f"{ids_path} is truncated, or does not belong with its .idx: sequence {count - 1:,}, the last, "
                    f"should end at byte {expected:,}, and the file has {size:,}. Write the data again."
                )
        return cls(index_path, ids_path, dtype, count, size // dtype.itemsize)

    def batches(self) -> Iterator[tuple[int, Tokens, Sizes]]:
        """(number of the first sequence, ids, lengths) for all the sequences, a few at a time."""
        with self.ids_path.open("rb") as file:
            for first, start, end, sizes in self.ranges():
                yield first, np.frombuffer(file.read(end - start), self.dtype), sizes

    def ranges(self) -> Iterator[tuple[int, int, int, Sizes]]:
        """The same, with each batch's first byte and end in the .bin in place of its ids."""
        at = 0
        for first, sizes in self._checked_sizes():
            ends = np.cumsum(sizes, dtype=np.int64)
            start = 0
            while start < len(sizes):
                before = int(ends[start] - sizes[start])
                end = max(start + 1, int(np.searchsorted(ends, before + _TOKENS_AT_ONCE)))
                size = (int(ends[end - 1]) - before) * self.dtype.itemsize
                yield first + start, at, at + size, sizes[start:end]
                start, at = end, at + size

    def _checked_sizes(self) -> Iterator[tuple[int, Sizes]]:
        done = 0
        for first in range(0, self.sequences, _SEQUENCES_AT_ONCE):
            count = min(_SEQUENCES_AT_ONCE, self.sequences - first)
            sizes = np.fromfile(self.index_path, np.int32, count, offset=_HEADER.size + 4 * first)
            offsets = np.fromfile(
                self.index_path, np.int64, count, offset=_HEADER.size + 4 * self.sequences + 8 * first
            )
            ends = np.cumsum(sizes, dtype=np.int64) + done
            wrong = (sizes < 0) | (offsets != (ends - sizes) * self.dtype.itemsize) | (ends > self.tokens)
            if wrong.any():
                raise DataError(
                    f"{self.index_path}: sequence {first + int(wrong.argmax()):,}: its length or offset does not fit "
                    "the sequences around it. The index is damaged: write the data again."
                )
            done = int(ends[-1])
            yield first, sizes


def count_lengths(sizes: Sizes) -> Counter[int]:
    """How many sequences have each length. A size includes the final `</s>`, and a length does not."""
    lengths, counts = np.unique(np.maximum(sizes - 1, 0), return_counts=True)
    return Counter(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))


def percentiles(counted: Mapping[int, int]) -> dict[str, int]:
    """p50, p90, p99 and max."""
    lengths = sorted(counted) or [0]
    running = np.cumsum([counted.get(length, 0) for length in lengths])
    found = {f"p{rank}": lengths[np.searchsorted(running, running[-1] * rank / 100)] for rank in (50, 90, 99)}
    return found | {"max": lengths[-1]}
