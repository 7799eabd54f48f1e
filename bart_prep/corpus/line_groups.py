"""Guesses which lines of a text file make one document, for --documents auto.

Only the file's first MiB decides, so every slice of the file decides alike. Below, a *group* is a run of lines between
blank lines, and an *inner* line is one that another line of its group follows.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.corpus._joining import join_lines
from bart_prep.corpus._lines import BLANK, classify_texts, inner_widths, join_with_padding, split_lines

_SENTENCE_END = re.compile(r"[.!?:…。！？।؟۔][\"'”’»«“」』)\]_*]*\s*$")
_SENTENCE_END_MID_LINE = re.compile(rb"\w\w[.!?] +[A-Z(]")
_WORD = re.compile(r"[^\x00-\u0dff]|\w+")  # in the scripts from Thai on, each character counts as a word
_NARROWEST_MARGIN = 30  # in bytes
_WIDEST_MARGIN = 400
_FULL_LINE = 0.75  # a line is full if it reaches this share of the margin
_LONG_LINE = 1000  # lines of more bytes are likely to be documents by themselves
_LONGEST_PARAGRAPH = 200  # in wrapped lines


class Grouping(NamedTuple):
    """How the lines of a text file are put together into documents."""

    documents: str = "lines"  # "lines", "blank-line" or "file", as for --documents
    wrapped: bool = False  # lines end at a margin, which may be inside a word

    def join(self, texts: TextBatch) -> TextBatch:
        """Joins the lines within each text."""
        return TextBatch(*join_lines(texts, self.wrapped, self.documents == "file"))


def guess_grouping(head: bytes, asked: str, name: str) -> Grouping:
    """Returns the grouping of a file that begins with `head`. `asked` is --documents, and `name` is for messages."""
    if asked in ("lines", "file"):
        return Grouping(asked, wrapped=asked == "file")
    data = join_with_padding([head])
    if not (widths := inner_widths(data)):  # no two lines touch
        return Grouping("lines" if asked == "auto" else asked)
    usual_width, margin, has_blank_lines = widths  # the 40th and the 90th percentile
    even_widths = _FULL_LINE * margin <= usual_width <= margin <= _WIDEST_MARGIN
    by_blank_lines = Grouping("blank-line", wrapped=even_widths)
    if asked == "blank-line":
        return by_blank_lines
    may_be_wrapped = even_widths and margin >= _NARROWEST_MARGIN
    # Without blank lines it can only be wrapped prose, whose first two lines do not both end a sentence.
    if not has_blank_lines and (not may_be_wrapped or all(map(_ends_sentence, head[:999].split(b"\n", 2)[:2]))):
        return Grouping()

    lines = TextBatch(data, *split_lines(data, strip_cr=True))
    filled_rows = np.flatnonzero(classify_texts(lines, True) != BLANK)
    lines = lines[filled_rows]
    is_inner = np.append(np.diff(filled_rows) == 1, False)
    group_ends = np.flatnonzero(~is_inner) + 1
    group_sizes = np.diff(group_ends, prepend=0)
    # The median over lines, and not over groups, of the size of a line's group.
    typical_size = int(np.sort(np.repeat(group_sizes, group_sizes))[len(lines) // 2])
    if _are_regular_groups(group_sizes, typical_size) and usual_width <= _LONG_LINE:
        return by_blank_lines
    if may_be_wrapped and _is_wrapped_prose(lines, is_inner, margin, typical_size):
        if typical_size > _LONGEST_PARAGRAPH:
            raise DataError(
                f"{name} is wrapped at a margin, but has too few blank lines to show where a document ends. To read "
                "the file as one document, pass --documents file; to make each line one, --documents lines."
            )
        return by_blank_lines
    return by_blank_lines if _subject_changes_between_groups(lines, group_ends, group_sizes) else Grouping()


def _are_regular_groups(sizes: Ints, typical_size: int) -> bool:
    """Says whether blank lines come often enough to be meant. Where there are few groups, they must also be alike."""
    if len(sizes) < 8:
        return bool(len(sizes) >= 3 and 2 <= sizes.min() <= sizes.max() <= min(3 * sizes.min(), 24))
    return bool(2 <= typical_size <= 64 and sizes.mean() <= 16)


def _is_wrapped_prose(lines: TextBatch, is_inner: np.ndarray, margin: int, typical_size: int) -> bool:
    """Says whether full lines stop inside a sentence, which the next line goes on with.

    To be prose, it must also have sentences that end: in the short line after full ones, or in the middle of a line.
    """

    def share(rows: Ints, test: Callable[[bytes], object]) -> float:
        sample = _spread_sample(rows, 40)
        return sum(bool(test(lines.bytes_at(row))) for row in sample) / max(len(sample), 1)

    is_full = is_inner & (lines.lengths >= _FULL_LINE * margin)
    full_rows = np.flatnonzero(is_full)
    closing_rows = np.flatnonzero(is_full[:-1] & ~is_full[1:]) + 1
    ends_in_short_lines = 50 * len(closing_rows) >= len(full_rows) and share(closing_rows, _ends_sentence) >= 0.5
    ends_mid_line = typical_size < min(len(lines), 64) and share(full_rows, _SENTENCE_END_MID_LINE.search) >= 0.2
    return (
        (ends_in_short_lines or ends_mid_line)
        and share(full_rows, _ends_sentence) < 0.35
        and share(full_rows + 1, _starts_with_capital) <= 0.5
    )


def _ends_sentence(line: bytes) -> bool:
    return bool(_SENTENCE_END.search(line[-24:].decode(errors="ignore")))


def _starts_with_capital(line: bytes) -> bool:
    return line.decode(errors="replace").lstrip()[:2].istitle()


def _subject_changes_between_groups(lines: TextBatch, group_ends: Ints, group_sizes: Ints) -> bool:
    """Says whether blank lines that are far apart end documents, and are not strays. Then fewer words cross them.

    This is a sign test, at three standard deviations. The three lines before a blank line are compared with the three
    before them and with the three after it, by the share of their words that they have in common.
    """

    def words_from(first_row: int) -> set[str]:
        text = b" ".join(lines.bytes_at(row)[:400] for row in range(first_row, first_row + 3))
        return set(_WORD.findall(text.decode(errors="ignore").lower()))

    gaps = _spread_sample(group_ends[:-1][(group_sizes[:-1] >= 6) & (group_sizes[1:] >= 3)], 200)
    if len(gaps) < 10:  # too few to pass the test
        return False
    sum_of_signs = 0
    for gap in gaps:
        earlier, last, after = map(words_from, (gap - 6, gap - 3, gap))
        # The two shares are cross-multiplied, since a set may be empty.
        sum_of_signs += np.sign(len(last & earlier) * len(last | after) - len(last & after) * len(last | earlier))
    return bool(sum_of_signs > 3 * len(gaps) ** 0.5)


def _spread_sample(rows: Ints, most: int) -> Ints:
    """Returns at most so many of the rows, evenly spaced."""
    return rows[:: len(rows) // most + 1]
