"""Which lines of a text file make one document. The file's first MiB decides, so every slice of it decides alike."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.corpus._joining import join_lines
from bart_prep.corpus._lines import BLANK, inner_widths, judge, padded, split_lines

_SENTENCE_END = re.compile(r"[.!?:…。！？।؟۔][\"'”’»«“」』)\]_*]*\s*$")
_SENTENCE_INSIDE = re.compile(rb"\w\w[.!?] +[A-Z(]")
_WORD = re.compile(r"[^\x00-\u0dff]|\w+")  # in the scripts from Thai on, a character
_NARROWEST, _WIDEST = 30, 400  # bytes of a wrapped line


class Grouping(NamedTuple):
    documents: str = "lines"  # as --documents has it
    wrapped: bool = False  # lines end at a margin, which may be inside a word

    def join(self, texts: TextBatch) -> TextBatch:
        return TextBatch(*join_lines(texts, self.wrapped, self.documents == "file"))


def grouping_of(head: bytes, asked: str, name: str) -> Grouping:
    if asked in ("lines", "file"):
        return Grouping(asked, asked == "file")
    data = padded([head])
    if not (widths := inner_widths(data)):
        return Grouping("lines" if asked == "auto" else asked)
    low, margin, gaps = widths
    even = 0.75 * margin <= low <= margin <= _WIDEST
    if asked != "auto":
        return Grouping(asked, even)
    # Without blank lines it can only be wrapped prose, whose first two lines do not both end a sentence.
    if not gaps and (not even or margin < _NARROWEST or all(map(_ends_sentence, head[:999].split(b"\n", 2)[:2]))):
        return Grouping()
    lines = TextBatch(data, *split_lines(data, strip_cr=True))
    rows = (judge(lines, True) != BLANK).nonzero()[0]
    inner = rows[1:] - rows[:-1] == 1  # the lines that another follows at once
    lines, ends = lines[rows], np.append((~inner).nonzero()[0] + 1, len(rows))
    sizes = ends - np.append(0, ends[:-1])
    typical = int(np.sort(np.repeat(sizes, sizes))[len(rows) // 2])  # the size of the group that a line is in
    if len(sizes) < 8:
        regular = len(sizes) >= 3 and 2 <= sizes.min() <= sizes.max() <= min(3 * sizes.min(), 24)
    else:
        regular = 2 <= typical <= 64 and len(rows) <= 16 * len(sizes)
    if regular and low <= 1000:  # a longer line is likely a document by itself
        return Grouping("blank-line", even)
    if even and margin >= _NARROWEST and _is_wrapped_prose(lines, np.append(inner, False), margin, typical):
        if typical > 200:
            raise DataError(
                f"{name} is wrapped at a margin, but has too few blank lines to show where a document ends. To read "
                "the file as one document, pass --documents file; to make each line one, --documents lines."
            )
        return Grouping("blank-line", True)
    return Grouping("blank-line", even) if _changes_subject(lines, ends, sizes) else Grouping()


def _is_wrapped_prose(lines: TextBatch, inner: np.ndarray, margin: int, typical: int) -> bool:
    """A full line stops inside a sentence, and the next goes on with it. Sentences end in short lines, or mid-line."""

    def share(rows: Ints, test: Callable[[bytes], object]) -> float:
        some = _some(rows, 40)
        return sum(bool(test(lines.bytes_at(row))) for row in some) / max(len(some), 1)

    full = inner & (lines.lengths >= 0.75 * margin)
    rows, last = full.nonzero()[0], (full[:-1] & ~full[1:]).nonzero()[0] + 1
    ends = 50 * len(last) >= len(rows) and share(last, _ends_sentence) >= 0.5
    if not (ends or (typical < min(len(lines), 64) and share(rows, _SENTENCE_INSIDE.search) >= 0.2)):
        return False
    capitals = share(rows + 1, lambda line: line.decode(errors="replace").lstrip()[:2].istitle())
    return share(rows, _ends_sentence) < 0.35 and capitals <= 0.5


def _ends_sentence(line: bytes) -> bool:
    return bool(_SENTENCE_END.search(line[-24:].decode(errors="ignore")))


def _changes_subject(lines: TextBatch, ends: Ints, sizes: Ints) -> bool:
    """Blank lines that are far apart may be strays. If they end documents, fewer words are shared across them.

    This is a sign test: three lines before a blank one are compared with the three before them, and the three after.
    """

    def words(first: int) -> set[str]:
        text = b" ".join(lines.bytes_at(row)[:400] for row in range(first, first + 3))
        return set(_WORD.findall(text.decode(errors="ignore").lower()))

    places = _some(ends[:-1][(sizes[:-1] >= 6) & (sizes[1:] >= 3)], 200)
    signs = []
    for end in places if len(places) > 9 else ():
        before, last, after = words(end - 6), words(end - 3), words(end)
        signs.append(np.sign(len(last & before) * len(last | after) - len(last & after) * len(last | before)))
    return bool(sum(signs) > 3 * len(signs) ** 0.5)


def _some(rows: Ints, most: int) -> list[int]:
    return list(rows[:: len(rows) // most + 1].tolist())
