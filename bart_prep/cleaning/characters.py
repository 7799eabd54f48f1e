"""The Unicode tables that the kernels use, and the folding and hashing of texts by which duplicates are recognized.

The tables are stored with the package, so that the results are the same under every version of Python.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Bytes, Hashes, Ids, TextBatch
from bart_prep.cleaning import _signatures

CODE_POINTS = 1 << 21  # all that four bytes of UTF-8 can spell, so that no text leads a kernel out of a table
FIRST_SCRIPT = 3  # the first class of characters that is a script
_SPACING = 1  # the class of white space
_SCRIPTS_WITHOUT_SPACES = ("Han", "Hiragana", "Katakana", "Khmer", "Lao", "Myanmar", "Thai", "Yi")

# The first bytes of characters with one, two and three bytes. Each range comes with the mask for the bits of the code
# point that such a byte holds, and with the number of bits that the following bytes add.
_FIRST_BYTES = ((range(0x80), 0x7F, 0), (range(0xC2, 0xE0), 0x1F, 6), (range(0xE1, 0xF0), 0xF, 12))


class CharacterClasses(NamedTuple):
    """The class of every character.

    Class 0 is digits, punctuation and symbols, 1 is spacing, and the rest are letters and marks. Class 2 holds those
    that scripts share, such as accents. Each later class is a script.
    """

    of_code: Bytes
    # 1 if the byte starts only letters, 2^32 if only spacing, else 0. So the kernel counts both kinds in one sum.
    of_first_byte: Hashes
    names: list[str]


class Foldings(NamedTuple):
    """What each character becomes when a text is folded, in the layout that the kernel reads.

    A character with the entry `start << 8 | count` becomes `parts[start:start + count]`. With the entry 0 it stays.
    """

    entries: Ids
    parts: Ids  # each is `combining class << 24 | code point`


def _read_table(name: str) -> list[list[str]]:
    """Returns the words of each line of a stored table, after its heading."""
    return [line.split() for line in Path(__file__).with_name(name).read_text().splitlines()[1:]]


@cache
def character_classes() -> CharacterClasses:
    table = CharacterClasses(np.zeros(CODE_POINTS, np.uint8), np.zeros(256, np.uint64), ["Signs"])
    for name, *ranges in _read_table("classes.txt"):
        for code_range in ranges:
            first, last = code_range.split("-")
            table.of_code[int(first, 16) : int(last, 16) + 1] = len(table.names)
        table.names.append(name.replace("_", " "))
    for first_bytes, mask, bits in _FIRST_BYTES:
        for byte in first_bytes:
            classes = table.of_code[(byte & mask) << bits :][: 1 << bits]
            if classes.min() > _SPACING:
                table.of_first_byte[byte] = 1
            elif (classes == _SPACING).all():
                table.of_first_byte[byte] = 1 << 32
    return table


@cache
def _foldings() -> Foldings:
    entries = np.zeros(CODE_POINTS, np.uint32)
    parts: list[int] = []
    for code, *folded in _read_table("foldings.txt"):
        entries[int(code, 16)] = len(parts) << 8 | len(folded)
        parts += [int(part, 16) for part in folded]
    return Foldings(entries, np.array(parts, np.uint32))


@cache
def token_tables() -> tuple[Bytes, Ids, Ids]:
    """Returns the tables of `_tokens.pxd`: each character's kind, and the two of `Foldings`."""
    in_word, separator, alone, invisible = range(4)
    classes = character_classes()
    by_class = np.full(256, in_word, np.uint8)
    by_class[: _SPACING + 1] = separator
    by_class[list(map(classes.names.index, _SCRIPTS_WITHOUT_SPACES))] = alone
    kinds = by_class[classes.of_code]
    kinds[[code for code in range(0x2000) if chr(code).isdecimal()]] = in_word
    kinds[[0xAD, 0x200C, 0x200D, 0x2060, 0xFEFF]] = invisible  # the soft hyphen, and the signs that join letters
    return kinds, *_foldings()


def fold(texts: TextBatch) -> TextBatch:
    """Returns each text as `" ".join(unicodedata.normalize("NFKD", text).casefold().split())`."""
    return TextBatch(*_signatures.folded(texts, _foldings()))


def signatures(texts: TextBatch, normalized: bool = False) -> Hashes:
    """Returns a row for each text: the two halves of its 128-bit hash. `normalized` folds the texts first."""
    return _signatures.exact(fold(texts) if normalized else texts)
