"""Text and ids travel in batches, so that the hot path makes no Python object for a line or a token."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bart_prep.base import _batch

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Ids = NDArray[np.uint32]
Hashes = NDArray[np.uint64]


def offsets_of(lengths: Any) -> Ints:
    """Returns where each of some back-to-back pieces starts, and the last one ends: [2, 3] gives [0, 2, 5]."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


@dataclass(slots=True)  # not frozen, since that costs a tenth of the time for one short text
class TextBatch:
    """Byte strings in one buffer: number i is `data[starts[i]:ends[i]]`. The bytes between them mean nothing."""

    data: Bytes
    starts: Ints
    ends: Ints

    @classmethod
    def from_offsets(cls, data: Any, offsets: Ints) -> "TextBatch":
        """Returns the texts that lie back to back in `data`, which is not copied."""
        return cls(np.frombuffer(data, np.uint8), offsets[:-1], offsets[1:])

    @classmethod
    def of(cls, texts: Iterable[str | bytes]) -> "TextBatch":
        """Returns a batch with a copy of these texts. Strings are encoded as UTF-8."""
        encoded = [text.encode() if isinstance(text, str) else text for text in texts]
        return cls.from_offsets(b"".join(encoded), offsets_of([len(text) for text in encoded]))

    @classmethod
    def of_strings(cls, texts: list[str]) -> "TextBatch":
        """Does as `of` does, several times as fast. Raises `TypeError` for an item that is no string."""
        return cls.from_offsets(*_batch.join_strings(texts))

    @classmethod
    def concatenate(cls, batches: Sequence["TextBatch"]) -> "TextBatch":
        if len(batches) < 2:
            return batches[0] if batches else cls.of([])
        bases = offsets_of([len(batch.data) for batch in batches])
        return cls(
            np.concatenate([batch.data for batch in batches]),
            np.concatenate([batch.starts + base for batch, base in zip(batches, bases, strict=False)]),
            np.concatenate([batch.ends + base for batch, base in zip(batches, bases, strict=False)]),
        )

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: Any) -> "TextBatch":
        """Returns the texts at a slice, an index array or a mask. The bytes are shared."""
        return TextBatch(self.data, np.ascontiguousarray(self.starts[rows]), np.ascontiguousarray(self.ends[rows]))

    @property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    @property
    def size(self) -> int:
        """The size of all the texts, in bytes."""
        return _batch.total_size(self)

    def bytes_at(self, row: int) -> bytes:
        return self.data[self.starts[row] : self.ends[row]].tobytes()

    def to_bytes(self) -> list[bytes]:
        data = self.join().tobytes()
        return [data[start:end] for start, end in pairwise(offsets_of(self.lengths).tolist())]

    def to_strings(self) -> list[str]:
        return [text.decode() for text in self.to_bytes()]

    def join(self, terminator: bytes = b"") -> Bytes:
        """Returns the texts back to back, each followed by the terminator, which is one byte or none."""
        joined = np.empty(self.size + len(terminator) * len(self) + 1, np.uint8)[:-1]
        _batch.join(self, terminator, joined)
        return joined

    def spell(self, ids: NDArray[Any], starts: Ints, ends: Ints) -> "TextBatch":
        """Takes these texts for tokens, and returns those of `ids[start:end]` joined, for each start and end."""
        return TextBatch.from_offsets(*_batch.spell(self, ids.astype(np.uint32), starts, ends))

    def compact(self) -> "TextBatch":
        """Returns a copy that holds only the texts, so that a large buffer can be freed."""
        return TextBatch.from_offsets(self.join(), offsets_of(self.lengths))

    def as_lines(self) -> "TextBatch":
        """Returns a copy whose buffer has a line feed after each text."""
        offsets = offsets_of(self.lengths + 1)
        return TextBatch(self.join(b"\n"), offsets[:-1], offsets[1:] - 1)

    def count_characters(self) -> int:
        return _batch.count_characters(self)

    def count_words(self) -> int:
        """Counts what `str.split` would find in all the texts, which must be UTF-8."""
        return _batch.count_words(self)

    def hashes(self, seed: int) -> Hashes:
        """Returns a 64-bit hash of each text. The hashes are the same in every release."""
        return _batch.hash_texts(self, seed)

    def replace(self, texts: dict[int, bytes]) -> "TextBatch":
        """Returns a batch with other texts in some rows. `texts` has each new text by its row."""
        if not texts:
            return self
        rows = np.arange(len(self))
        rows[list(texts)] = len(self) + np.arange(len(texts))
        return TextBatch.concatenate([self, TextBatch.of(texts.values())])[rows]

    def split_by_size(self, size: int) -> list["TextBatch"]:
        """Returns the texts in order, in batches of about `size` bytes."""
        ends = np.cumsum(self.lengths + 1)
        cuts = np.searchsorted(ends, np.arange(0, ends[-1] if len(ends) else 0, size), "right").tolist()
        return [self[start:end] for start, end in pairwise([*cuts, len(self)]) if start < end]


@dataclass(slots=True)
class IdBatch:
    """Sequences of token ids, back to back: number i is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: Ids
    offsets: Ints

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "IdBatch":
        offsets = offsets_of([len(sequence) for sequence in sequences])
        return cls(np.fromiter(chain.from_iterable(sequences), np.uint32, offsets[-1]), offsets)

    @classmethod
    def concatenate(cls, batches: Sequence["IdBatch"]) -> "IdBatch":
        if not batches:
            return cls.of([])
        lengths = np.concatenate([batch.lengths for batch in batches])
        return cls(np.concatenate([batch.ids for batch in batches]), offsets_of(lengths))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Ids:
        row = range(len(self))[row]  # counts a negative row from the end, and raises IndexError as a list does
        return self.ids[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def to_lists(self) -> list[list[int]]:
        ids = self.ids.tolist()
        return [ids[start:end] for start, end in pairwise(self.offsets.tolist())]
