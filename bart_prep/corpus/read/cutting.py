"""Where text and JSON Lines can be cut without cutting a document."""

from collections.abc import Iterator
from functools import partial

from bart_prep.corpus.read.faults import too_large
from bart_prep.corpus.read.parsing import Block, Parser, stop
from bart_prep.corpus.read.streams import HEAD, Chunks


def line_blocks(chunks: Chunks, parser: Parser, size: int) -> Iterator[Block]:
    """Blocks of whole documents, each of about `size` bytes."""
    # JSON may spell a byte as six, and a line's size is only known for sure once it is parsed.
    limit = parser.settings.max_document_size
    most_pending = (6 * limit if parser.format == "jsonl" and limit < 1 << 24 else limit) + 2 * HEAD
    pending: list[memoryview] = []
    pending_size = 0
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            end = min(start + size, len(chunk))
            if cut := last_cut(chunk, start, end, parser.joins_lines):
                yield partial(parser.parse_lines, [*pending, memoryview(chunk)[start:cut]])
                pending, pending_size = [], 0
            pending.append(memoryview(chunk)[cut or start : end])
            pending_size += len(pending[-1])
            if pending_size > most_pending and not parser.exact:
                yield partial(stop, too_large(limit))
                return
    if pending_size:
        yield partial(parser.parse_lines, pending)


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
