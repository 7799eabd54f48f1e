"""The one reader behind every command.

A file is cut into blocks of whole documents. The workers parse the blocks and run the caller's work on them, and the
results come back in order. Workers read plain text and JSON Lines themselves; anything else is read by one thread.

A file's texts one by one, for a command that answers each.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.checksums import Checksum
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, relative_path
from bart_prep.base.ranges import keep_freed_memory
from bart_prep.base.workers import Workers
from bart_prep.corpus import arrow_files, slices, streams, tmx
from bart_prep.corpus.blocks import line_blocks, range_blocks
from bart_prep.corpus.csv_files import delimited_blocks
from bart_prep.corpus.documents import Documents, InputFile, Listed
from bart_prep.corpus.formats import FORMAT_NAMES, Content, documents_of, identify
from bart_prep.corpus.json_arrays import array_blocks
from bart_prep.corpus.line_groups import Grouping
from bart_prep.corpus.parsing import Block, Field, Parsed, Parser, Rows, Stop
from bart_prep.corpus.read_counts import BINARY_FILE, total_counts
from bart_prep.settings.corpus_settings import ReadSettings

__all__ = ["BLOCK_SIZE", "Reader"]

T = TypeVar("T")
Place = Future[tuple[int, int]]  # the lines and the documents before a block

BLOCK_SIZE = 1 << 20
_RANGE_BLOCKS = 4  # a range is longer than a block of a stream, so that Python has less to do for each byte
_RANGE_LINES = 1 << 16  # but its lines cost memory too
_SMALL = 64 << 10  # handing such a file to a worker would cost more than the work
_TEXT_WAYS = {
    "lines": "text with a document on each line",
    "blank-line": "text with blank lines between documents",
    "file": "text with a document in each file",
}


class Reader:
    """One pass over a file or a slice of it. Its tally, format, lines and record are known once `map` is exhausted.

    A slice's positions and line numbers go on from `documents_before` and `lines_before`. If the latter is None, they
    count from the slice's start, and only an error finds out its true line. Of a file that is read in slices, the
    caller adds up the tallies and calls `refuse_lost_file`.

    `fields`, such as {"--source-field": "de", "--target-field": "en"}, reads those in place of the text field, and
    keeps their blank values. The keys are for messages. `extra` names more fields, for `Documents.others`: a number
    comes as it is spelled, and a value that is missing or has parts is empty.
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
        part: slices.Slice | None = None,
        documents_before: int = 0,
        lines_before: int | None = 0,
        fields: Mapping[str, str] | None = None,
        extra: Sequence[str] = (),
    ) -> None:
        self.source, self.counts, self.format, self.lines = source, total_counts(), "text", 0
        self._settings, self._workers, self._advance = source.reading or settings, workers, advance
        self._keep_lines, self._block_size = keep_lines, min(block_size or BLOCK_SIZE, BLOCK_SIZE)
        self._largest_range = min(block_size or sys.maxsize, _RANGE_BLOCKS * BLOCK_SIZE)
        self._part = None if part is None or part.whole else part
        self._documents_before, self._lines_before = documents_before, lines_before
        self._fields = [Field(name, flag) for flag, name in (fields or {}).items()]
        if self._fields:  # a table without a suffix is known by the text field in its header
            self._settings = replace(self._settings, text_field=self._fields[0].name)
        if keep_lines:
            self._settings = replace(self._settings, documents="lines")
        self._extra, self._grouping = [Field(name, "--where", optional=True) for name in extra], Grouping()
        self._checksum, self._mtime_ns, self._shown = Checksum(), 0, 0

    @property
    def may_hold_newlines(self) -> bool:
        """Whether one of its documents can have a line feed in it."""
        return self.format != "text" or self._grouping.documents == "file"

    def record(self, folder: Path) -> FileRecord:
        assert self._part is None, "a slice does not know its file's checksum"
        return FileRecord(
            relative_path(self.source.location, folder), self._checksum.size, self._mtime_ns, self._checksum.hexdigest()
        )

    def map(self, work: Callable[[Documents], T]) -> Iterator[T]:
        """`work(documents)` for each block, computed on the workers."""
        listed = self.source.listed or Listed.of(self.source.path)
        self._mtime_ns, small = listed.mtime_ns, listed.size < _SMALL
        if not small:
            self._require_unchanged(listed)
        with open(self.source.location, "rb", buffering=0 if small else -1) as file:
            try:
                blocks = self._blocks(file, listed.size)
                if isinstance(blocks, list):
                    results: Iterable[tuple[Parsed, T]] = [self._work_here(block, work) for block in blocks]
                else:
                    keep_freed_memory()
                    jobs = _chained(blocks, self._lines_before or 0, self._documents_before)
                    results = self._workers.map(lambda job: self._work_in_turn(*job, work), jobs)
                for parsed, result in results:
                    self._count(parsed)
                    yield result
            except DataError:  # damage or a change may be its cause
                self.source.verify()
                self._require_unchanged(listed)
                raise
        if self._part is None:
            self.source.verify(self._checksum.hexdigest())
        self._require_unchanged(listed)
        self._show(self._part.size if self._part else listed.size)
        if self._grouping.documents == "file":  # then a bad file is one bad document
            self.counts.skipped.update([] if self.counts.documents or self.counts.lost else ["blank"])
        elif self._part is None:
            self.counts.refuse_lost_file(self.source)

    def _require_unchanged(self, listed: Listed) -> None:
        status = os.stat(self.source.location)
        if status.st_size != listed.size or status.st_mtime_ns != listed.mtime_ns:
            raise DataError(
                f"{self.source.name} has changed since the command began. Run it again once the file is complete."
            )

    def _count(self, parsed: Parsed) -> None:
        self.lines += parsed.lines
        self.counts.documents += len(parsed.starts)
        for column in parsed.columns[: len(self._fields) or 1]:
            self.counts.text_bytes += column.size
        if parsed.skipped or parsed.replaced:
            self.counts.skipped.update(parsed.skipped)
            self.counts.replaced.update(parsed.replaced)
        if parsed.lost:
            self.counts.lost[self.source.name] += parsed.lost

    def _work_here(self, block: Block, work: Callable[[Documents], T]) -> tuple[Parsed, T]:
        """On the only block of a file."""
        parsed = self._parse(block, lambda: (0, 0))
        return parsed, work(self._documents(parsed, 0, 0, 0))

    def _work_in_turn(
        self, turn: int, block: Block, before: Place, after: Place, work: Callable[[Documents], T]
    ) -> tuple[Parsed, T]:
        try:
            parsed = self._parse(block, before.result)
            lines, documents = before.result()
        except BaseException as error:
            after.set_exception(error)
            raise
        after.set_result((lines + parsed.lines, documents + len(parsed.starts)))
        return parsed, work(self._documents(parsed, turn, lines, documents))

    def _parse(self, block: Block, before: Callable[[], tuple[int, int]]) -> Parsed:
        try:
            return block()
        except Stop as stop:
            line = before()[0] + stop.line + 1
            if self._part and self._lines_before is None:
                line += slices.lines_before(self._part, self.format)
            raise DataError(f"{self.source.name}:{line}: {stop.message}") from None

    def _documents(self, parsed: Parsed, turn: int, lines: int, documents: int) -> Documents:
        positions = np.arange(documents, documents + len(parsed.starts))
        texts, *others = parsed.columns
        starts, join = parsed.starts + (lines + 1), None if parsed.unjoined is None else self._grouping.join
        return Documents(texts, self.source, positions, starts, tuple(others), parsed.unjoined, join, turn)

    def _recorded(self, chunks: streams.Chunks) -> streams.Chunks:
        for chunk in chunks:
            self._checksum.update(chunk)
            yield chunk

    def _show(self, done: int) -> None:
        if done > self._shown:
            self._advance(done - self._shown)
            self._shown = done

    def _blocks(self, file: BinaryIO, size: int) -> list[Block] | Iterator[Block]:
        """A list, for a file that gives one small block or none."""
        stored = self._recorded(streams.chunks_of(file, min(BLOCK_SIZE, size + 4096)))
        content = identify(self.source, self._settings, stored)
        if content.format == "binary":
            self._skip_binary(content)
            return []
        self.format, parser = content.format, self._parser(content)
        if self.format == "jsonl" and not (content.head or parser.exact):  # many tools write such parts
            report.say(f"{self.source.name} is empty, and is skipped.")
            self.counts.skipped["empty file"] += 1
        if not parser.exact and not (self._part and self._part.number):
            way = _TEXT_WAYS[self._grouping.documents] if self.format == "text" else FORMAT_NAMES[self.format]
            self.counts.read_as[way] += 1
        whole = len(content.head) < min(self._block_size, _SMALL) and not (self._part or parser.exact)
        if whole and self.format in ("text", "jsonl"):
            return [partial(parser.parse_lines, [content.head])]
        if content.cuttable and content.encoding == "utf-8" and self._grouping.documents != "file":
            return self._ranges(file, size, content.head, parser)
        return self._streamed(file, stored, content, parser)

    def _ranges(self, file: BinaryIO, size: int, head: bytes, parser: Parser) -> Iterator[Block]:
        start, end = (self._part.start, self._part.end) if self._part else (0, size)
        sample = head[:_SMALL] or os.pread(file.fileno(), _SMALL, start)
        wanted = min(
            _RANGE_LINES * len(sample) // (sample.count(b"\n") + 1), (end - start) // (16 * self._workers.threads)
        )
        self._checksum = Checksum()
        size = max(min(wanted, self._largest_range), self._block_size)
        for done, block in range_blocks(file.fileno(), start, end, size, parser, self._checksum):
            self._show(done - start)
            yield block

    def _streamed(self, file: BinaryIO, stored: streams.Chunks, content: Content, parser: Parser) -> Iterator[Block]:
        if self.format == "parquet" or (content.head.startswith(arrow_files.FILE_MARK) and not content.compressed):
            for _ in () if self._part else stored:  # for the checksum
                pass
            for rows, share in self._by_index(file, parser):
                self._show(round(share * (self._part.size if self._part else self._checksum.size)))
                yield partial(parser.parse, rows)
            return
        for block in self._in_order(file, content, parser):
            self._show(file.tell() - (self._part.start if self._part else 0))
            yield block

    def _parser(self, content: Content) -> Parser:
        if content.format == "text" and (self._fields or self._extra):
            flag = (self._fields or self._extra)[0].flag
            raise DataError(
                f"{self.source.name} is plain text, which has no fields for {flag}. Give a table, JSON Lines, "
                "Parquet or Arrow; if it is one, name its format with --input-format."
            )
        exact, self._grouping = self.source.recorded is not None, documents_of(self.source, self._settings, content)
        fields = [*(self._fields or [Field("text" if exact else self._settings.text_field)]), *self._extra]
        keep_lines, keep_empty = self._keep_lines and not exact, bool(self._fields)
        return Parser(
            self._settings, content.format, fields, content.encoding, exact, keep_lines, keep_empty, self._grouping
        )

    def _by_index(self, file: BinaryIO, parser: Parser) -> Iterator[tuple[Rows, float]]:
        """For the formats that end with a list of their parts."""
        if self.format == "arrow":
            return arrow_files.file_rows(file, self.source.name, parser.fields, self._block_size)
        groups = range(self._part.start, self._part.end) if self._part else None
        return arrow_files.parquet_rows(file, self.source.name, parser.fields, self._block_size, groups)

    def _in_order(self, file: BinaryIO, content: Content, parser: Parser) -> Iterator[Block]:
        chunks, name, size = content.chunks, self.source.name, self._block_size
        if self._part:
            chunks = streams.chunks_of(file, BLOCK_SIZE, self._part.start, self._part.end)
            if self._part.start or parser.exact:
                chunks = streams.transcoded(chunks, content.encoding)
            else:
                _, chunks = streams.as_utf8(chunks, content.encoding)
        if self.format == "arrow":
            return (partial(parser.parse, rows) for rows in arrow_files.stream_rows(chunks, name, parser.fields, size))
        if self.format == "tmx":
            limit = self._settings.max_document_size
            units = tmx.tmx_rows(chunks, content.head, name, content.encoding, parser.fields, limit)
            return (partial(parser.parse, rows) for rows in units)
        if self.format in ("csv", "tsv"):
            return delimited_blocks(chunks, name, parser, size)
        return (array_blocks if self.format == "json" else line_blocks)(chunks, parser, size)

    def _skip_binary(self, content: Content) -> None:
        if self._settings.on_error == "fail":
            raise DataError(
                f"{self.source.name}:1: this is binary data, not text. Unpack it if it is a zip or tar archive; "
                "if it is UTF-16, pass --encoding utf-16-le or utf-16-be; to leave it out, --on-error skip."
            )
        report.say(f"{self.source.name} is binary data, and is skipped.")
        self.counts.skipped[BINARY_FILE] += 1
        for _ in content.chunks:  # for the checksum
            pass


def _chained(blocks: Iterator[Block], lines: int, documents: int) -> Iterator[tuple[int, Block, Place, Place]]:
    before: Place = Future()
    before.set_result((lines, documents))
    for turn, block in enumerate(blocks):
        after: Place = Future()
        yield turn, block, before, after
        before = after


def texts_in_order(files: Sequence[InputFile], reading: ReadSettings) -> Iterator[tuple[str, str]]:
    """Each text's place, as `file:line`, and the text. One that is blank or skipped is there too, as an empty text."""
    with Workers(1) as workers:
        for file in files:
            for batch in Reader(file, reading, workers, keep_lines=True).map(lambda documents: documents):
                for line, text in zip(batch.lines.tolist(), batch.texts.to_strings(), strict=True):
                    yield f"{file.name}:{line}", text.strip()


def count_texts(files: Sequence[InputFile], reading: ReadSettings) -> int:
    """It also finds any bad input, and says what will be skipped."""
    with Workers(1) as workers:
        readers = [Reader(file, reading, workers, keep_lines=True) for file in files]
        count = sum(size for reader in readers for size in reader.map(len))
    tally = total_counts(reader.counts for reader in readers)
    if tally.lost or tally.replaced:
        report.warn(f"Some texts could not be read as they are.{tally.describe_losses()}")
    return count
