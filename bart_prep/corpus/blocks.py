"""Cuts a stream of text into blocks without cutting a document."""

import codecs
from collections.abc import Callable, Generator, Iterator
from functools import partial

from bart_prep.base.checksums import Checksum
from bart_prep.base.ranges import NoCutError, read_range, split_into_ranges
from bart_prep.corpus.parsing import PADDING, Block, Parsed, Parser, stop, too_large
from bart_prep.corpus.streams import HEAD, Chunks


def line_blocks(chunks: Chunks, parser: Parser, size: int) -> Iterator[Block]:
    """Blocks of whole documents, each of about `size` bytes."""
    pending: list[memoryview] = []
    pending_size, documents = 0, parser.grouping.documents
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            end = min(start + size, len(chunk))
            if cut := documents != "file" and last_cut(chunk, start, end, documents == "blank-line"):
                yield partial(parser.parse_lines, [*pending, memoryview(chunk)[start:cut]])
                pending, pending_size = [], 0
            pending.append(memoryview(chunk)[cut or start : end])
            pending_size += len(pending[-1])
            if pending_size > _most_pending(parser) and not parser.exact:
                yield partial(stop, too_large(parser.settings.max_document_size))
                return
    if pending_size:
        yield partial(parser.parse_lines, pending)


def range_blocks(
    descriptor: int, start: int, end: int, size: int, parser: Parser, checksum: Checksum
) -> Iterator[tuple[int, Block]]:
    """The same of a file in UTF-8, each with the place where it ends. A block is read by whoever parses it."""

    def read(low: int, high: int) -> Parsed:
        data = read_range(descriptor, low, high, checksum, PADDING)
        marked = low == 0 and not parser.exact and data[:3].tobytes() == codecs.BOM_UTF8
        return parser.parse_padded(data[3:] if marked else data)

    cut = partial(last_cut, at_blank_line=parser.grouping.documents == "blank-line")
    try:
        for low, high in split_into_ranges(
            descriptor, start, end, size, end if parser.exact else _most_pending(parser), cut
        ):
            yield high, partial(read, low, high)
    except NoCutError:
        yield end, partial(stop, too_large(parser.settings.max_document_size))


def scanned_blocks(
    chunks: Chunks, scan: Callable[[bytes, bool], Generator[Block, None, int]], parser: Parser, size: int
) -> Iterator[Block]:
    """For formats whose records are only found by reading from the start.

    `scan(text, is it the last)` yields the blocks of whole records, and returns how many bytes those took.
    """
    parts: list[bytes | memoryview] = []
    pending = unused = 0
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            parts.append(memoryview(chunk)[start : start + size])
            pending += len(parts[-1])
            if pending >= 2 * unused:  # so that a long record is not scanned again for each chunk
                text = b"".join(parts)
                parts = [text[(yield from scan(text, False)) :]]
                pending = unused = len(parts[0])
                if unused > _most_pending(parser):
                    advice = "Look here for a quote that is never closed, or raise"
                    yield partial(stop, too_large(parser.settings.max_document_size, 0, advice))
                    return
    yield from scan(b"".join(parts), True)


def _most_pending(parser: Parser) -> int:
    """JSON may spell a byte as six, and a record's size is only known for sure once it is parsed."""
    limit = parser.settings.max_document_size
    return (6 * limit if parser.format in ("json", "jsonl") and limit < 1 << 24 else limit) + 2 * HEAD


def last_cut(chunk: bytes, start: int, end: int, at_blank_line: bool, encoding: str = "utf-8") -> int:
    """Where the last line, or the last blank line, that ends in the range is over; 0 if there is none."""
    feed = chunk.rfind(b"\n", start, end)
    if not at_blank_line:
        return feed + 1
    while feed >= start and (previous := chunk.rfind(b"\n", 0, feed)) >= 0:
        if not chunk[previous + 1 : feed].decode(encoding, "replace").strip():
            return feed + 1
        feed = previous
    return 0
