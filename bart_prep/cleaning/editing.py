"""The lines inside documents. A text file's are taken as they were before the reader joined them.

Repairs UTF-8 that was once read in a one-byte code page, as in "cafÃ©".

ftfy decides and repairs. It reads a few MB a second, so a kernel first picks the lines that it could change.
"""

import re
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bart_prep.base.batch import Ids, Ints, TextBatch, offsets_of
from bart_prep.cleaning import _editing
from bart_prep.cleaning._editing import ALWAYS, FOLLOWS, STARTS_MORE, STARTS_TWO, suspects
from bart_prep.cleaning.characters import classes
from bart_prep.corpus.documents import Documents


def stripped(texts: TextBatch) -> TextBatch:
    return TextBatch(texts.data, *_editing.strip(texts))


@dataclass(frozen=True)
class Lines:
    """Document i has the lines `texts[offsets[i]:offsets[i + 1]]`."""

    texts: TextBatch
    offsets: Ints

    @classmethod
    def of(cls, documents: Documents) -> "Lines":
        whole = documents.texts if documents.unjoined is None else documents.unjoined
        starts, ends, offsets = _editing.split(whole)
        return cls(TextBatch(whole.data, starts, ends), offsets)

    def owners(self) -> Ints:
        """The document of each line."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def filled(self) -> Ints:
        """The rows of the lines that are not blank."""
        return np.flatnonzero(stripped(self.texts).lengths)

    def only(self, rows: Ints) -> "Lines":
        """`rows` is sorted. A document may be left with no line."""
        return Lines(self.texts[rows], np.searchsorted(rows, self.offsets))

    def without(self, rows: Ints) -> "Lines":
        return self.only(np.delete(np.arange(len(self.texts)), rows))

    def joined(self) -> TextBatch:
        """Each document's lines, with line feeds between them."""
        bounds = offsets_of(self.texts.lengths + 1)[self.offsets]
        return TextBatch(self.texts.join(b"\n"), bounds[:-1], np.maximum(bounds[1:] - 1, bounds[:-1]))

    def put_into(self, documents: Documents) -> Documents:
        texts = self.joined()
        if documents.join is None:
            return replace(documents, texts=texts)
        return replace(documents, texts=documents.join(texts), unjoined=texts)


_PAGES = ["latin-1", "iso-8859-2", "macroman", "cp437", *(f"cp125{digit}" for digit in "012347")]
_LOST = " ?\x1a\ufffd"  # what programs put for a byte that they could not show
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # ftfy also decodes Java's variant of UTF-8, which can spell these


@cache
def _roles() -> Ids:
    roles = np.zeros(len(classes().of_code), np.uint32)
    for bit, page in enumerate(_PAGES):
        for byte in range(0x80, 0xF5):
            role = FOLLOWS if byte < 0xC0 else STARTS_TWO if byte < 0xE0 else STARTS_MORE
            roles[ord(bytes([byte]).decode(page, "ignore") or chr(byte))] |= 1 << role + bit
        if page != "macroman":  # in which every closing quote before a space would count
            roles[list(map(ord, _LOST))] |= 1 << FOLLOWS + bit
    roles[0x80:0xA0] |= 1 << ALWAYS  # Windows-1252's punctuation, read as Latin-1
    return roles


def repairs(lines: TextBatch) -> dict[int, bytes]:
    """By row, the new text of each line that has mojibake."""
    rows = np.flatnonzero(suspects(lines, _roles()))
    pairs = ((row, line, repaired(line)) for row, line in zip(rows.tolist(), lines[rows].to_strings(), strict=True))
    return {row: new.encode() for row, line, new in pairs if new != line}


def repaired(line: str) -> str:
    import ftfy

    new = ftfy.fix_encoding(line)
    return line if _NOT_TEXT.search(new) else new
