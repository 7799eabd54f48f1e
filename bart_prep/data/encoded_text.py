"""Reading encoded text: lines of symbols with white space between them.

Unlike a corpus, it is read exactly as fairseq reads it. What fairseq would misread is refused, never mended.

From encoded text to fairseq's ids.
"""

import codecs
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, TextBatch
from bart_prep.base.checksums import Checksum
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, digest_of, relative_path
from bart_prep.base.ranges import NoCutError, read_range, split_into_ranges
from bart_prep.base.workers import Workers
from bart_prep.corpus._lines import SUSPECT, judge
from bart_prep.data._symbols import PADDING, Table, tidy
from bart_prep.data.bin_idx import DatasetWriter, Sizes
from bart_prep.data.dictionary import PAD, Dictionary, lists_ids

T = TypeVar("T")

BLOCK_SIZE = 2 << 20
LONGEST_LINE = 1 << 29


@dataclass(frozen=True)
class Block:
    """Whole lines, in the form that the kernel asks for."""

    data: Bytes
    size: int
    offset: int  # in the file
    turn: int


class EncodedText:
    """One pass over one file. Its fingerprint is known once `map` is exhausted."""

    def __init__(self, path: Path, workers: Workers, advance: report.Advance) -> None:
        self.path, self._workers, self._advance = path, workers, advance
        self._checksum, self._mtime_ns = Checksum(), 0

    def record(self, folder: Path) -> FileRecord:
        return FileRecord(
            relative_path(self.path, folder), self._checksum.size, self._mtime_ns, self._checksum.hexdigest()
        )

    def map(self, work: Callable[[Block], T]) -> Iterator[T]:
        """`work(block)` for each block, in order, computed on the workers."""

        def read_and_work(job: tuple[int, tuple[int, int]]) -> T:
            turn, (start, end) = job
            data = read_range(file.fileno(), start, end, self._checksum, PADDING + 1)
            self._advance(end - start)
            size = len(data) + (data[-1] != 10)  # the last line needs no line feed
            return work(self._checked(Block(cast(Bytes, data.base), int(size), start, turn)))

        with self.path.open("rb") as file:
            status = os.fstat(file.fileno())
            self._mtime_ns = status.st_mtime_ns
            try:
                ranges = split_into_ranges(file.fileno(), 0, status.st_size, BLOCK_SIZE, LONGEST_LINE)
                yield from self._workers.map(read_and_work, enumerate(ranges))
            except NoCutError as line:
                raise DataError(
                    f"{self.place(line.start)}: this line has over {report.format_size(LONGEST_LINE)}. "
                    "End each sequence with a line feed."
                ) from None

    def place(self, offset: int) -> str:
        """FILE:LINE of a byte. Only errors need it, so lines are not counted on the way."""
        with self.path.open("rb") as file:
            starts = range(0, offset, BLOCK_SIZE)
            feeds = sum(file.read(min(BLOCK_SIZE, offset - start)).count(b"\n") for start in starts)
        return f"{self.path}:{feeds + 1}"

    def symbol_at(self, offset: int) -> str:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(60).decode(errors="ignore").split()[0]

    def _checked(self, block: Block) -> Block:
        if block.offset == 0 and block.data[:3].tobytes() == codecs.BOM_UTF8:
            raise DataError(
                f"{self.path}:1: fairseq would take the byte order mark for part of a symbol. Save the file without."
            )
        if judge(TextBatch.from_offsets(block.data, np.array([0, block.size])), False)[0] == SUSPECT:
            try:
                block.data[: block.size].tobytes().decode()
            except UnicodeDecodeError as error:
                raise DataError(
                    f"{self.place(block.offset + error.start)}: byte {error.object[error.start]:#04x} is not UTF-8. "
                    "Encoded text must be UTF-8, and not compressed."
                ) from None
        if (lone := tidy(block.data, block.size)) >= 0:
            raise DataError(
                f"{self.place(block.offset + lone)}: a carriage return (CR) stands without a line feed, and fairseq "
                "would end the line there. Remove it, or encode the text with bart-prep encode."
            )
        return block


_RATE_OF_RAW_TEXT = 0.1


@dataclass
class TextCounts:
    """Tokens leave out each sequence's `</s>`."""

    sequences: int = 0
    tokens: int = 0
    unknown_tokens: int = 0

    def within(self, max_unk_rate: float, tokens_to_come: int = 0) -> bool:
        return self.unknown_tokens / max(self.tokens + tokens_to_come, 1) <= max_unk_rate


class Binarizer:
    """One dictionary, ready for any number of threads. `source` is its file, unless it was built from the text."""

    def __init__(self, dictionary: Dictionary, source: Path | None = None) -> None:
        self.source, self.dtype, self.content = source, dictionary.dtype, dictionary.to_bytes()
        self.digest = digest_of(self.content)
        self.symbols = dictionary.symbols
        self._table = Table(TextBatch.of(dictionary.symbols))

    def read(self, text: EncodedText, max_unk_rate: float, writer: DatasetWriter | None = None) -> TextCounts:
        """Checks the text, and writes it if there is a writer. Stops as soon as it is sure to fail."""
        counts, left, first_unknown, lowest = TextCounts(), text.path.stat().st_size, -1, PAD + 1
        for size, sizes, unknown, where, least in text.map(partial(self._look_up, writer)):
            if unknown and not counts.unknown_tokens:
                first_unknown = where
            counts.sequences += len(sizes)
            counts.tokens += int(sizes.sum()) - len(sizes)
            counts.unknown_tokens += unknown
            left, lowest = max(left - size, 0), min(lowest, least)
            if not counts.within(max_unk_rate, (left + 1) // 2):
                raise self._too_many_unknown(text, first_unknown, counts, max_unk_rate)
            if writer is not None:
                writer.note(sizes)
        if not counts.sequences:
            raise DataError(f"{text.path} is empty, and an empty dataset crashes fairseq. Add text, or leave it out.")
        if lowest <= PAD:
            report.warn(f"{text.path} has <s> or <pad> as a symbol, which breaks training. bart-prep check says where.")
        return counts

    def _look_up(self, writer: DatasetWriter | None, block: Block) -> tuple[int, Sizes, int, int, int]:
        out = np.empty(block.size, self.dtype)
        sizes, unknown, where = self._table.look_up(block.data, block.size, out)
        ids = out[: sizes.sum()]
        if writer is not None:
            writer.put(block.turn, ids)
        return block.size, sizes, unknown, block.offset + where, int(ids.min())

    def _too_many_unknown(self, text: EncodedText, offset: int, counts: TextCounts, limit: float) -> DataError:
        rate = counts.unknown_tokens / counts.tokens
        symbol = text.symbol_at(offset)
        if lists_ids(self.symbols) and not symbol.isdecimal():
            cause = (
                f"{self.source or 'The dictionary'} lists a tokenizer's ids as numbers, as that of Meta's BART does, "
                "so the text must be those numbers. bart-prep pairs --srcdict takes raw text and such a dictionary. To"
            )
        elif self.source and rate > _RATE_OF_RAW_TEXT and symbol.isdecimal() and not lists_ids(self.symbols):
            cause = (
                f"The text may be a tokenizer's ids as numbers, and {self.source} lists tokens. Give the dictionary "
                "of numbers that goes with it, or encode the raw text with: bart-prep encode --format text. To"
            )
        elif self.source and rate > _RATE_OF_RAW_TEXT:
            cause = (
                f"This is raw text, or not from the tokenizer of {self.source}. "
                "Encode it with: bart-prep encode --format text. To"
            )
        else:
            cause = f"They are not in {self.source or 'the dictionary built from the training text'}; to"
        return DataError(
            f"{text.place(offset)}: {symbol!r} is unknown (<unk>), like {rate:.2%} of the "
            f"{report.plural(counts.tokens, 'token')} read. {cause} accept that, raise --max-unk-rate from {limit}."
        )
