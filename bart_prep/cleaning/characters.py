"""What the kernels know of Unicode. It comes from stored tables, so it is the same under every Python.

The 128 bits by which duplicates are recognized.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Bytes, Hashes, Ids, TextBatch
from bart_prep.cleaning import _signatures

FIRST_SCRIPT = 3
_CODES = 1 << 21  # all that four bytes can spell, so that no text leads a kernel out of a table


class Classes(NamedTuple):
    """Class 0 is digits, punctuation and symbols, 1 is spacing, and the rest are letters and marks.

    Class 2 holds those that scripts share, such as accents. Each later one is a script.
    """

    of_code: Bytes
    of_first_byte: Hashes  # 1 if it starts only letters, 2^32 if only spacing, else 0
    names: list[str]


class Foldings(NamedTuple):
    """A character with the entry `start << 8 | count` becomes `parts[start:start + count]`. With 0 it stays."""

    entries: Ids
    parts: Ids  # each is `combining class << 24 | code point`


def _rows(name: str) -> list[list[str]]:
    return [line.split() for line in Path(__file__).with_name(name).read_text().splitlines()[1:]]


@cache
def classes() -> Classes:
    table = Classes(np.zeros(_CODES, np.uint8), np.zeros(256, np.uint64), ["Signs"])
    for name, *ranges in _rows("classes.txt"):
        for first, last in (one.split("-") for one in ranges):
            table.of_code[int(first, 16) : int(last, 16) + 1] = len(table.names)
        table.names.append(name.replace("_", " "))
    for first_bytes, mask, bits in ((range(0x80), 0x7F, 0), (range(0xC2, 0xE0), 0x1F, 6), (range(0xE1, 0xF0), 0xF, 12)):
        for byte in first_bytes:
            started = table.of_code[(byte & mask) << bits :][: 1 << bits]
            table.of_first_byte[byte] = 1 if started.min() > 1 else int((started == 1).all()) << 32
    return table


@cache
def foldings() -> Foldings:
    entries = np.zeros(_CODES, np.uint32)
    parts: list[int] = []
    for code, *folded in _rows("foldings.txt"):
        entries[int(code, 16)] = len(parts) << 8 | len(folded)
        parts += [int(part, 16) for part in folded]
    return Foldings(entries, np.array(parts, np.uint32))


def folded(texts: TextBatch) -> TextBatch:
    """Each as `" ".join(unicodedata.normalize("NFKD", text).casefold().split())`."""
    return TextBatch(*_signatures.folded(texts, foldings()))


def signatures(texts: TextBatch, normalized: bool = False) -> Hashes:
    """A row for each text, or for its folded form: the high and the low half of its XXH3-128."""
    return _signatures.exact(folded(texts) if normalized else texts)
