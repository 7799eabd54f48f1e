"""The one reader behind every command.

One thread reads a file and cuts it into blocks of whole documents. The workers parse the blocks and run the
caller's work on them, and the results come back in order.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, new_checksum
from bart_prep.base.workers import Workers
from bart_prep.corpus.read import sniffing, streams
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.files import InputFile
from bart_prep.corpus.read.parquet import read_column
from bart_prep.corpus.read.parsing import Fault, Parsed, Parser, too_large
from bart_prep.settings.reading import ReadSettings

T = TypeVar("T")
Block = Callable[[], Parsed]
Place = Future[tuple[int, int]]  # the lines and the documents before a block

BLOCK_SIZE = 1 << 20


@dataclass
class Tally:
    """What became of the documents that were read."""

    documents: int = 0
    text_bytes: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    replaced: Counter[str] = field(default_factory=Counter)

    @classmethod
    def total(cls, counts: Iterable[dict[str, Any]]) -> "Tally":
        """The sum of tallies in the form that manifests hold."""
        tally = cls()
        for one in counts:
            tally.documents += one["documents"]
            tally.text_bytes += one["text_bytes"]
            tally.skipped.update(one["skipped"])
            tally.replaced.update(one["replaced"])
        return tally

    def to_counts(self) -> dict[str, Any]:
        reasons = {"skipped": dict(sorted(self.skipped.items())), "replaced": dict(sorted(self.replaced.items()))}
        return {"documents": self.documents, "text_bytes": self.text_bytes, **reasons}

    def require_text(self, sources: Sequence[InputFile]) -> None:
        if not self.documents:
            others = f" and {report.plural(len(sources) - 1, 'more file')}" if len(sources) > 1 else ""
            cause = f"all was skipped: {report.reasons_text(self.skipped)}" if self.skipped else "it is empty"
            raise DataError(f"{sources[0].name}{others}: no documents, since {cause}. Give a corpus with text in it.")

    def losses(self) -> str:
        """A remark for a summary; empty if every document went through unchanged."""
        parts = (("Skipped", self.skipped), ("Mended with U+FFFD", self.replaced))
        return "".join(f" {label}: {report.reasons_text(counts)}." for label, counts in parts if counts)


class Reader:
    """One pass over one file. Its tally, format and record are known once `map` is exhausted."""

    def __init__(
        self,
        source: InputFile,
        settings: ReadSettings,
        workers: Workers,
        advance: report.Advance = lambda amount: None,
        *,
        keep_lines: bool = False,
        block_size: int | None = None,
    ) -> None:
        self.source, self.tally, self.format = source, Tally(), "text"
        self._settings, self._workers, self._advance = settings, workers, advance
        self._keep_lines, self._block_size = keep_lines, min(block_size or BLOCK_SIZE, BLOCK_SIZE)
        self._checksum, self._size, self._mtime_ns = new_checksum(), 0, 0

    def record(self, folder: Path) -> FileRecord:
        path = os.path.relpath(self.source.path, folder)
        return FileRecord(path, self._size, self._mtime_ns, self._checksum.hexdigest())

    def map(self, work: Callable[[Documents], T]) -> Iterator[T]:
        """`work(documents)` for each block, computed on the workers."""

        def parse_and_work(job: tuple[Block, Place, Place]) -> tuple[Parsed, int, T]:
            parsed, documents = self._parse(*job)
            return parsed, int(parsed.documents.lengths.sum()), work(documents)

        # Once glibc has freed a block this large, it keeps freed memory for reuse, and does not fault it in afresh.
        np.empty(8 * BLOCK_SIZE, np.uint8)
        with self.source.path.open("rb") as file:
            file.seek(0)
            self._mtime_ns = os.fstat(file.fileno()).st_mtime_ns
            for parsed, size, result in self._workers.map(parse_and_work, _chained(self._blocks(file))):
                self.tally.documents += len(parsed.documents)
                self.tally.text_bytes += size
                self.tally.skipped += parsed.skipped
                self.tally.replaced += parsed.replaced
                yield result

    def _parse(self, block: Block, before: Place, after: Place) -> tuple[Parsed, Documents]:
        try:
            try:
                parsed = block()
            except Fault as fault:
                raise DataError(f"{self.source.name}:{before.result()[0] + fault.row + 1}: {fault.message}") from None
            lines, documents = before.result()
        except BaseException as error:
            after.set_exception(error)
            raise
        after.set_result((lines + parsed.lines, documents + len(parsed.documents)))
        positions = np.arange(documents, documents + len(parsed.documents))
        return parsed, Documents(parsed.documents, self.source, positions, parsed.rows + (lines + 1))

    def _raw_chunks(self, file: BinaryIO, advance: report.Advance) -> streams.Chunks:
        while chunk := file.read(BLOCK_SIZE):
            self._checksum.update(chunk)
            self._size += len(chunk)
            advance(len(chunk))
            yield chunk

    def _blocks(self, file: BinaryIO) -> Iterator[Block]:
        settings, name = self._settings, self.source.name
        chunks = self._raw_chunks(file, self._advance)
        if self.source.recorded:
            self.format = "jsonl" if self.source.path.suffix == ".jsonl" else "text"
            yield from self._cut(chunks, Parser(settings, self.format, exact=True))
            return
        is_parquet = sniffing.is_parquet(file.read(8)) or self.source.path.suffix == ".parquet"
        file.seek(0)
        if settings.input_format == "parquet" or (settings.input_format == "auto" and is_parquet):
            yield from self._rows(file)
            return
        encoding, chunks = streams.as_utf8(streams.decompressed(chunks, name), settings.encoding)
        head, chunks = streams.peek(chunks, streams.HEAD)
        if refusal := _refusal(head, encoding):
            if settings.on_error == "fail" or refusal.reason != "binary file":
                raise DataError(f"{name}:1: {refusal.message}")
            report.warn(f"{name} is binary data, and is skipped.")
            self.tally.skipped[refusal.reason] += 1
            for _ in chunks:  # for the checksum
                pass
            return
        head, chunks = streams.peek(streams.with_line_feeds(chunks), streams.HEAD)
        self.format = settings.input_format
        if self.format == "auto":
            self.format = "jsonl" if sniffing.is_json_lines(head, self.source.plain_name.suffix) else "text"
        yield from self._cut(chunks, Parser(settings, self.format, encoding, keep_lines=self._keep_lines))

    def _rows(self, file: BinaryIO) -> Iterator[Block]:
        self.format = "parquet"
        for _ in self._raw_chunks(file, lambda amount: None):
            pass
        parser = Parser(self._settings, self.format, keep_lines=self._keep_lines)
        for texts, missing, share in read_column(file, self.source.name, self._settings.text_field, self._block_size):
            self._advance(round(share * self._size))
            yield partial(parser.parse_column, texts, missing)

    def _cut(self, chunks: streams.Chunks, parser: Parser) -> Iterator[Block]:
        # JSON may spell a byte as six, and a line's size is only known for sure once it is parsed.
        limit = self._settings.max_document_size
        most_pending = (6 * limit if parser.format == "jsonl" and limit < 1 << 24 else limit) + 2 * BLOCK_SIZE
        pending: list[memoryview] = []
        pending_size = 0
        for chunk in chunks:
            for start in range(0, len(chunk), self._block_size):
                end = min(start + self._block_size, len(chunk))
                cut = _after_blank_line(chunk, start, end) if parser.joins_lines else chunk.rfind(b"\n", start, end) + 1
                if cut:
                    yield partial(parser.parse_block, [*pending, memoryview(chunk)[start:cut]])
                    pending, pending_size = [], 0
                pending.append(memoryview(chunk)[cut or start : end])
                pending_size += len(pending[-1])
                if pending_size > most_pending and not parser.exact:
                    yield partial(_raise, too_large(limit))
                    return
        if pending_size:
            yield partial(parser.parse_block, pending)


def _chained(blocks: Iterator[Block]) -> Iterator[tuple[Block, Place, Place]]:
    before: Place = Future()
    before.set_result((0, 0))
    for block in blocks:
        after: Place = Future()
        yield block, before, after
        before = after


def _after_blank_line(chunk: bytes, start: int, end: int) -> int:
    """Where the last blank line that ends in the range is over; 0 if there is none."""
    feed = chunk.rfind(b"\n", start, end)
    while feed >= start and (previous := chunk.rfind(b"\n", 0, feed)) >= 0:
        if not chunk[previous + 1 : feed].decode(errors="replace").strip():
            return feed + 1
        feed = previous
    return 0


def _refusal(head: bytes, encoding: str) -> Fault | None:
    if not encoding.startswith("utf-16") and (wide := sniffing.unmarked_utf16(head)):
        return Fault("UTF-16", f"this looks like UTF-16 without a byte order mark. Pass --encoding {wide}.")
    if sniffing.is_parquet(head) or streams.archive_kind(head):
        return Fault("packed twice", "this is an archive or a Parquet file inside an archive. Unpack it once first.")
    if sniffing.is_binary(head):
        return Fault(
            "binary file",
            "this is binary data, not text. Unpack it if it is a zip or tar archive; "
            "to leave such files out, --on-error skip.",
        )
    return None


def _raise(fault: Fault) -> Parsed:
    raise fault
