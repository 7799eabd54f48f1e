"""The one reader behind every command.

One thread reads a file and cuts it into blocks of whole documents. The workers parse the blocks and run the
caller's work on them, and the results come back in order.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, new_checksum
from bart_prep.base.workers import Workers
from bart_prep.corpus.read import slicing, streams
from bart_prep.corpus.read.content import Content, identify, question_text
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.input_file import InputFile
from bart_prep.corpus.read.parse.cutting import line_blocks
from bart_prep.corpus.read.parse.faults import Field, Stop
from bart_prep.corpus.read.parse.parsing import Block, Parsed, Parser, Rows
from bart_prep.corpus.read.tables import arrow, parquet
from bart_prep.corpus.read.tables.delimited import delimited_blocks
from bart_prep.corpus.read.tables.json_array import array_blocks
from bart_prep.corpus.read.tally import BINARY_FILE, Tally
from bart_prep.settings.reading import ReadSettings

__all__ = ["BLOCK_SIZE", "Reader", "Tally"]

T = TypeVar("T")
Place = Future[tuple[int, int]]  # the lines and the documents before a block

BLOCK_SIZE = 1 << 20


class Reader:
    """One pass over a file or a slice of it. Its tally, format, lines and record are known once `map` is exhausted.

    A slice's positions and line numbers go on from `documents_before` and `lines_before`. If the latter is None, they
    count from the slice's start, and only an error finds out its true line. Of a file that is read in slices, the
    caller adds up the tallies and calls `refuse_lost_file`.

    `fields`, such as {"--source-field": "de", "--target-field": "en"}, reads those in place of the text field, and
    keeps their blank values. The keys are for messages.
    """

    def __init__(
        self,
        source: InputFile,
        settings: ReadSettings,
        workers: Workers,
        advance: report.Advance = lambda amount: None,
        *,
        keep_lines: bool = False,
        block_size: int | None = None,
        part: slicing.Slice | None = None,
        documents_before: int = 0,
        lines_before: int | None = 0,
        fields: Mapping[str, str] | None = None,
    ) -> None:
        self.source, self.tally, self.format, self.lines = source, Tally(), "text", 0
        self._settings, self._workers, self._advance = source.reading or settings, workers, advance
        self._keep_lines, self._block_size = keep_lines, min(block_size or BLOCK_SIZE, BLOCK_SIZE)
        self._part = None if part is None or part.whole else part
        self._documents_before, self._lines_before = documents_before, lines_before
        self._fields = [Field(name, flag) for flag, name in (fields or {}).items()]
        if self._fields:  # a table without a suffix is known by the text field in its header
            self._settings = replace(self._settings, text_field=self._fields[0].name)
        self._checksum, self._size, self._mtime_ns, self._shown = new_checksum(), 0, 0, 0

    def record(self, folder: Path) -> FileRecord:
        assert self._part is None, "a slice does not know its file's checksum"
        path = os.path.relpath(self.source.path, folder)
        return FileRecord(path, self._size, self._mtime_ns, self._checksum.hexdigest())

    def map(self, work: Callable[[Documents], T]) -> Iterator[T]:
        """`work(documents)` for each block, computed on the workers."""

        def parse_and_work(job: tuple[Block, Place, Place]) -> tuple[Parsed, int, T]:
            parsed, documents = self._parse(*job)
            return parsed, sum(int(column.lengths.sum()) for column in parsed.columns), work(documents)

        # Once glibc has freed a block this large, it keeps freed memory for reuse, and does not fault it in afresh.
        np.empty(8 * BLOCK_SIZE, np.uint8)
        with self.source.path.open("rb") as file:
            self._mtime_ns = os.fstat(file.fileno()).st_mtime_ns
            jobs = _chained(self._blocks(file), self._lines_before or 0, self._documents_before)
            for parsed, size, result in self._workers.map(parse_and_work, jobs):
                self.lines += parsed.lines
                self.tally.documents += len(parsed.starts)
                self.tally.text_bytes += size
                self.tally.skipped += parsed.skipped
                self.tally.replaced += parsed.replaced
                if parsed.lost:
                    self.tally.lost[self.source.name] += parsed.lost
                yield result
        self._show(self._part.size if self._part else self._size)
        if self._part is None:
            self.tally.refuse_lost_file(self.source)

    def _parse(self, block: Block, before: Place, after: Place) -> tuple[Parsed, Documents]:
        try:
            try:
                parsed = block()
            except Stop as stop:
                line = before.result()[0] + stop.line + 1
                if self._part and self._lines_before is None:
                    line += slicing.lines_before(self._part, self.format)
                raise DataError(f"{self.source.name}:{line}: {stop.message}") from None
            lines, documents = before.result()
        except BaseException as error:
            after.set_exception(error)
            raise
        after.set_result((lines + parsed.lines, documents + len(parsed.starts)))
        positions = np.arange(documents, documents + len(parsed.starts))
        texts, *others = parsed.columns
        return parsed, Documents(texts, self.source, positions, parsed.starts + (lines + 1), tuple(others))

    def _recorded(self, chunks: streams.Chunks) -> streams.Chunks:
        for chunk in chunks:
            self._checksum.update(chunk)
            self._size += len(chunk)
            yield chunk

    def _show(self, done: int) -> None:
        if done > self._shown:
            self._advance(done - self._shown)
            self._shown = done

    def _blocks(self, file: BinaryIO) -> Iterator[Block]:
        stored = self._recorded(streams.chunks_of(file, BLOCK_SIZE))
        content = identify(self.source, self._settings, stored)
        if content.format == "binary":
            self._skip_binary(content)
            return
        self.format = content.format
        exact = self.source.recorded is not None
        if self.format == "text" and self._fields:
            raise DataError(
                f"{self.source.name} is plain text, which has no fields. Give a table with a header, JSON Lines, "
                "Parquet or Arrow; if it is one, name its format with --input-format."
            )
        if self.format == "text" and not exact and not (self._part and self._part.number):
            question_text(self.source, self._settings, content.head)
        if self.format == "jsonl" and not exact and not content.head:
            self.source.warn("is empty. If its download failed, fetch it again.")
        fields = self._fields or [Field("text" if exact else self._settings.text_field)]
        keep_lines = self._keep_lines and not exact
        parser = Parser(self._settings, self.format, fields, content.encoding, exact, keep_lines, bool(self._fields))
        if self.format == "parquet" or (content.head.startswith(arrow.FILE_MARK) and not content.compressed):
            for _ in () if self._part else stored:  # for the checksum
                pass
            for rows, share in self._by_index(file, parser):
                self._show(round(share * (self._part.size if self._part else self._size)))
                yield partial(parser.parse, rows)
            return
        for block in self._in_order(file, content, parser):
            self._show(file.tell() - (self._part.start if self._part else 0))
            yield block

    def _by_index(self, file: BinaryIO, parser: Parser) -> Iterator[tuple[Rows, float]]:
        """For the formats that end with a list of their parts."""
        if self.format == "arrow":
            return arrow.file_rows(file, self.source.name, parser.fields, self._block_size)
        groups = range(self._part.start, self._part.end) if self._part else None
        return parquet.parquet_rows(file, self.source.name, parser.fields, self._block_size, groups)

    def _in_order(self, file: BinaryIO, content: Content, parser: Parser) -> Iterator[Block]:
        chunks, name, size = content.chunks, self.source.name, self._block_size
        if self._part:
            chunks = streams.chunks_of(file, BLOCK_SIZE, self._part.start, self._part.end)
            if self._part.start or parser.exact:
                chunks = streams.transcoded(chunks, content.encoding)
            else:
                _, chunks = streams.as_utf8(chunks, content.encoding)
        if self.format == "arrow":
            return (partial(parser.parse, rows) for rows in arrow.stream_rows(chunks, name, parser.fields, size))
        if self.format in ("csv", "tsv"):
            return delimited_blocks(chunks, name, parser, size)
        return (array_blocks if self.format == "json" else line_blocks)(chunks, parser, size)

    def _skip_binary(self, content: Content) -> None:
        if self._settings.on_error == "fail":
            raise DataError(
                f"{self.source.name}:1: this is binary data, not text. Unpack it if it is a zip or tar archive; "
                "to leave such files out, --on-error skip."
            )
        report.warn(f"{self.source.name} is binary data, and is skipped.")
        self.tally.skipped[BINARY_FILE] += 1
        for _ in content.chunks:  # for the checksum
            pass


def _chained(blocks: Iterator[Block], lines: int, documents: int) -> Iterator[tuple[Block, Place, Place]]:
    before: Place = Future()
    before.set_result((lines, documents))
    for block in blocks:
        after: Place = Future()
        yield block, before, after
        before = after
