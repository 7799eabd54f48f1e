"""Reading encoded text: lines of symbols with white space between them.

Unlike a corpus, it is read exactly as fairseq reads it. What fairseq would misread is refused, never mended.
"""

import codecs
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, new_checksum
from bart_prep.base.workers import Workers
from bart_prep.corpus.read._lines import SUSPECT, judge
from bart_prep.dataset.preprocess._symbols import PADDING, tidy

T = TypeVar("T")

BLOCK_SIZE = 1 << 20
LONGEST_LINE = 1 << 29


@dataclass(frozen=True)
class Block:
    """Whole lines, in the form that the kernel asks for."""

    buffer: bytearray
    size: int
    offset: int  # in the file

    @property
    def data(self) -> Bytes:
        return np.frombuffer(self.buffer, np.uint8)


class EncodedText:
    """One pass over one file. Its fingerprint is known once `map` is exhausted."""

    def __init__(self, path: Path, workers: Workers, advance: report.Advance) -> None:
        self.path, self._workers, self._advance = path, workers, advance
        self._checksum, self._size, self._mtime_ns = new_checksum(), 0, 0
        self._spare: list[bytearray] = []  # fresh memory costs more than reading into it does

    def record(self, folder: Path) -> FileRecord:
        return FileRecord(os.path.relpath(self.path, folder), self._size, self._mtime_ns, self._checksum.hexdigest())

    def map(self, work: Callable[[Block], T]) -> Iterator[T]:
        """`work(block)` for each block, in order, computed on the workers. A block is valid until its work returns."""

        def check_and_work(block: Block) -> T:
            result = work(self._checked(block))
            if len(block.buffer) == BLOCK_SIZE + PADDING:
                self._spare.append(block.buffer)
            return result

        with self.path.open("rb") as file:
            self._mtime_ns = os.fstat(file.fileno()).st_mtime_ns
            yield from self._workers.map(check_and_work, self._blocks(file))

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

    def _blocks(self, file: BufferedReader) -> Iterator[Block]:
        rest = bytearray()
        while True:
            offset, wanted = self._size - len(rest), max(BLOCK_SIZE, 2 * len(rest))
            if len(rest) >= LONGEST_LINE:
                raise DataError(
                    f"{self.place(offset)}: this line has over {report.size_text(LONGEST_LINE)}. "
                    "End each sequence with a line feed."
                )
            buffer = self._spare.pop() if self._spare and wanted == BLOCK_SIZE else bytearray(wanted + PADDING)
            buffer[: len(rest)] = rest
            view = memoryview(buffer)[len(rest) : -PADDING]
            fresh = file.readinto(view)
            self._checksum.update(view[:fresh])
            self._size += fresh
            self._advance(fresh)
            size = len(rest) + fresh
            if not size:
                return
            if not fresh:  # the last line needs no line feed
                buffer[size] = 10
                size += 1
            cut = buffer.rfind(b"\n", 0, size) + 1
            rest = buffer[cut:size]
            if cut:
                yield Block(buffer, cut, offset)

    def _checked(self, block: Block) -> Block:
        if block.offset == 0 and block.buffer.startswith(codecs.BOM_UTF8):
            raise DataError(
                f"{self.path}:1: fairseq would take the byte order mark for part of a symbol. Save the file without."
            )
        if judge(TextBatch.packed(block.data, np.array([0, block.size])), False)[0] == SUSPECT:
            try:
                block.buffer[: block.size].decode()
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
