"""A JSON array of objects, an item at a time."""

import re
from collections.abc import Generator, Iterator
from functools import partial

from bart_prep.base.batch import TextBatch
from bart_prep.corpus._array import BROKEN, CLOSED, OPEN, split_items
from bart_prep.corpus._lines import is_sound, padded
from bart_prep.corpus.blocks import scanned_blocks
from bart_prep.corpus.parsing import Block, Parsed, Parser, Rows, Stop, stop
from bart_prep.corpus.streams import Chunks


def array_blocks(chunks: Chunks, parser: Parser, size: int) -> Iterator[Block]:
    state: int | None = None  # until the opening bracket
    items = 0

    def parse(rows: Rows) -> Parsed:
        return parser.parse(rows, sound=is_sound(rows.columns[0].data))

    def scan(text: bytes, final: bool) -> Generator[Block, None, int]:
        nonlocal state, items
        used = 0
        if state is None:
            used = len(text) - len(text.lstrip())
            yield partial(parse, Rows([TextBatch.of([])], text.count(b"\n", 0, used)))
            if text[used : used + 1] == b"[":
                state, used = OPEN, used + 1
            elif used < len(text):
                yield _fail("this is not a JSON array. If it is JSON Lines, pass --input-format jsonl.")
        if state == OPEN:
            data = padded([memoryview(text)[used:]])
            (starts, ends, lines), taken, line_count, state = split_items(data)
            records = TextBatch(data[:taken], starts, ends)
            if state == CLOSED and not records.bytes_at(-1).strip():  # as in []
                records, lines = records[:-1], lines[:-1]
            yield partial(parse, Rows([records], line_count, lines, items_before=items))
            items, used = items + len(records), used + taken
        if state == BROKEN:
            yield _fail(f"item {items + 1:,} has a quote or a bracket too many or too few. Mend the file.")
        elif state == OPEN and final:
            yield _fail(f"the JSON array is truncated, or broken in item {items + 1:,}. Copy or download it again.")
        elif state == CLOSED and (more := re.compile(rb"\S").search(text, used)):
            problem = "more follows the end of the JSON array. Put each array in a file of its own"
            yield _fail(f"{problem}, or convert the file with jq -c '.[]'.", text.count(b"\n", used, more.start()))
        return used

    return scanned_blocks(chunks, scan, parser, size)


def _fail(message: str, line: int = 0) -> Block:
    return partial(stop, Stop(message, line))
