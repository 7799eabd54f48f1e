"""Edits inside documents: taking them apart into lines, and repairing mojibake.

Mojibake is UTF-8 that was once read in a one-byte code page, as in "cafÃ©". ftfy decides what is mojibake, and repairs
it. It reads only a few MB a second, so a kernel first picks the lines that it could change.
"""

import re
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bart_prep.base.batch import Ids, Ints, TextBatch
from bart_prep.cleaning import _editing
from bart_prep.cleaning.characters import CODE_POINTS
from bart_prep.corpus._joining import trim_lines
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.raw_rows import join_parts

_CODE_PAGES = ["latin-1", "iso-8859-2", "macroman", "cp437", *(f"cp125{digit}" for digit in "012347")]
_PLACEHOLDERS = " ?\x1a\ufffd"  # what programs put for a byte that they could not show
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # ftfy also decodes Java's variant of UTF-8, which can spell these


def strip(texts: TextBatch) -> TextBatch:
    """Returns the texts without the white space at their ends."""
    starts, ends, _ = trim_lines(texts)
    return TextBatch(texts.data, starts, ends)


@dataclass(frozen=True)
class Lines:
    """The lines of a batch of documents. Document i has the lines `texts[offsets[i]:offsets[i + 1]]`."""

    texts: TextBatch
    offsets: Ints

    @classmethod
    def of(cls, documents: Documents) -> "Lines":
        """Splits documents. The lines of a text file are taken as they were before the reader joined them."""
        whole = documents.texts if documents.unjoined is None else documents.unjoined
        starts, ends, offsets = _editing.split(whole)
        return cls(TextBatch(whole.data, starts, ends), offsets)

    def document_rows(self) -> Ints:
        """Returns, for each line, the row of its document."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def only(self, rows: Ints) -> "Lines":
        """Returns the lines at these rows, which must be sorted. A document may be left with no line."""
        return Lines(self.texts[rows], np.searchsorted(rows, self.offsets))

    def without(self, rows: Ints) -> "Lines":
        return self.only(np.delete(np.arange(len(self.texts)), rows))

    def join(self) -> TextBatch:
        """Returns a text for each document: its lines, with line feeds between them."""
        return join_parts(self.texts, self.offsets, b"\n")

    def put_into(self, documents: Documents) -> Documents:
        """Returns the documents with these lines as their text, joined as the reader would have joined them."""
        texts = self.join()
        if documents.join_lines is None:
            return replace(documents, texts=texts)
        return replace(documents, texts=documents.join_lines(texts), unjoined=texts)


@cache
def _mojibake_roles() -> Ids:
    """Returns the kernel's table: for each character, which byte of a UTF-8 sequence it is in each code page."""
    roles = np.zeros(CODE_POINTS, np.uint32)
    for bit, page in enumerate(_CODE_PAGES):
        for byte in range(0x80, 0xF5):
            if byte < 0xC0:
                role = _editing.FOLLOWS
            elif byte < 0xE0:
                role = _editing.STARTS_TWO
            else:
                role = _editing.STARTS_MORE
            roles[ord(bytes([byte]).decode(page, "ignore") or chr(byte))] |= 1 << (role + bit)
        if page != "macroman":  # there, every closing quote before a space would count
            roles[list(map(ord, _PLACEHOLDERS))] |= 1 << (_editing.FOLLOWS + bit)
    roles[0x80:0xA0] |= 1 << _editing.ALWAYS  # Windows-1252's punctuation, read as Latin-1
    return roles


def find_repairs(lines: TextBatch) -> dict[int, bytes]:
    """Returns the repaired text of each line that has mojibake, by its row."""
    rows = np.flatnonzero(_editing.suspects(lines, _mojibake_roles()))
    repairs = {}
    for row, line in zip(rows.tolist(), lines[rows].to_strings(), strict=True):
        if (repaired := repair(line)) != line:
            repairs[row] = repaired.encode()
    return repairs


def repair(line: str) -> str:
    """Returns the line with its mojibake undone."""
    import ftfy

    repaired = ftfy.fix_encoding(line)
    return line if _NOT_TEXT.search(repaired) else repaired
