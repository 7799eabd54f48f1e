"""The signs of junk that `inspect` looks for. Each has a setting against it, so it can be recommended as it is.

From a ledger to what the report shows: counts, and the part of each example that matters.

The close look at a source's text: lengths, scripts and signs of junk.
"""

import threading
from collections.abc import Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from bart_prep.base.batch import Bytes, Ints
from bart_prep.cleaning._census import census
from bart_prep.cleaning.characters import FIRST_SCRIPT, classes
from bart_prep.cleaning.cleaner import MOJIBAKE
from bart_prep.cleaning.dropped import DroppedSample, Ledger
from bart_prep.cleaning.editing import Lines, repaired, repairs
from bart_prep.cleaning.filters import FEW_LETTERS, REPETITIVE, Measures, Pattern, measure
from bart_prep.cleaning.inspect_results import Excerpt, Finding
from bart_prep.corpus.documents import Documents


class Junk(NamedTuple):
    label: str
    key: str  # of the setting that drops or mends such documents
    value: Any
    needs: str = ""  # a pattern is only tried on a text that has one of these characters
    remedy: str = ""  # for a source that has too much of it to drop


_TAGS = "a|b|i|p|br|div|em|h[1-6]|html|img|li|ref|script|span|strong|table|td|tr|ul"
_CONTROLS = "".join(map(chr, [*range(9), *range(0xE, 0x1C)]))
SIGNS = {
    "very_short": Junk("Under 10 characters", "min_chars", 10),
    "short": Junk("Under 20 characters", "min_chars", 20),
    "few_letters": Junk("Under half letters", "min_letter_share", 0.5),
    "repetitive": Junk("Over half repeated", "max_repeat_share", 0.5),
    "mojibake": Junk("Mojibake", "fix_text", True),
    "lost_characters": Junk(
        "Lost characters (U+FFFD)", "drop", r"\ufffd", "\ufffd", "Check --encoding, or get an undamaged copy."
    ),
    "control_characters": Junk("Control characters", "drop", r"[\x00-\x08\x0e-\x1b]", _CONTROLS),
    "markup": Junk(
        "HTML markup",
        "drop",
        rf"</?({_TAGS})( [^<>]{{0,500}})?/?>|&(amp|gt|lt|nbsp|quot|#\w{{2,6}});",
        "<&",
        "Extract the text from the HTML first, for example with datatrove.",
    ),
}
PATTERNS = {name: Pattern("--drop", sign.value) for name, sign in SIGNS.items() if sign.needs}


@cache
def marks() -> Bytes:
    """For each code point, a bit for each pattern that needs it."""
    table = np.zeros(len(classes().of_code), np.uint8)
    for bit, name in enumerate(PATTERNS):
        table[list(map(ord, SIGNS[name].needs))] |= 1 << bit
    return table


def signs_in(documents: Documents, measures: Measures, marked: Bytes) -> Iterator[tuple[str, Ints]]:
    """Each sign's name, and the rows that show it."""
    for name in ("very_short", "short"):
        yield name, np.flatnonzero(measures.characters < SIGNS[name].value)
    yield "few_letters", np.flatnonzero(measures.letter_share < SIGNS["few_letters"].value)
    yield "repetitive", np.flatnonzero(measures.repeat_share > SIGNS["repetitive"].value)
    lines = Lines.of(documents)
    yield "mojibake", np.unique(lines.owners()[list(repairs(lines.texts))])
    for bit, (name, pattern) in enumerate(PATTERNS.items()):
        rows = np.flatnonzero(marked & 1 << bit)
        yield name, rows[pattern.rows_in(documents[rows])]


_EXAMPLES, _CANDIDATES = 3, 12  # some candidates may be copies of each other
_EXAMPLE_CHARACTERS = 200
_STRETCH, _SHOWN, _MOST_SEARCHED = 20, 60, 20_000


def new_ledger(patterns: Mapping[str, Pattern]) -> Ledger:
    """`patterns` are by the reason that they give."""
    return Ledger(DroppedSample(size=_CANDIDATES, find=partial(_span, patterns)))


def finding(ledger: Ledger, reason: str, examined: int, documents: int) -> Finding:
    """Scaled up from those that were examined to all the source's documents."""
    amount = (ledger.dropped | ledger.changed).get(reason)
    share = amount.documents / examined if amount else 0.0
    distinct = {one.text: one for one in ledger.sample.examples() if one.reason == reason}
    examples = []
    for one in sorted(list(distinct.values())[:_EXAMPLES], key=lambda one: (one.file, one.line)):
        text = one.text[:_EXAMPLE_CHARACTERS]
        examples.append(Excerpt(one.file, one.line, text, mark=[min(end, len(text)) for end in one.mark]))
    return Finding(round(share * documents), share, examples)


def _span(patterns: Mapping[str, Pattern], text: str, reason: str) -> tuple[int, int]:
    """Where the text shows the reason."""
    if reason in patterns:
        return patterns[reason].span_in(text)
    start = 0
    for line in text.split("\n") if reason == MOJIBAKE else ():
        if (new := repaired(line)) != line:
            same_start, same_end = (_shared(line[::way], new[::way]) for way in (1, -1))
            return start + same_start, start + max(len(line) - same_end, same_start + 1)
        start += len(line) + 1
    if reason in (FEW_LETTERS, "few_letters") and len(text) > _EXAMPLE_CHARACTERS:
        starts = range(0, min(len(text) - _SHOWN, _MOST_SEARCHED), _STRETCH)
        start = min(starts, key=lambda start: sum(map(str.isalpha, text[start : start + _SHOWN])))
        return start, start + _SHOWN
    firsts: dict[str, int] = {}
    for start in range(min(len(text) - _STRETCH, _MOST_SEARCHED)) if reason == REPETITIVE else ():
        if (first := firsts.setdefault(text[start : start + _STRETCH], start)) < start:
            return start, start + _shared(text[first:], text[start : start + _EXAMPLE_CHARACTERS])
    return 0, 0


def _shared(one: str, other: str) -> int:
    """The length of the start that they have in common."""
    shortest = min(len(one), len(other))
    return next((at for at in range(shortest) if one[at] != other[at]), shortest)


_PERCENTILES = (1, 10, 50, 90, 99)
LENGTH_BARS = 16  # 1, 2 to 3, 4 to 7, and so on
SHARE_BARS = 20
EXACT_BELOW = 1 << 16  # a greater length is rounded down to 10 binary digits


class Profile:
    """Any number of threads may add."""

    def __init__(self) -> None:
        self.documents, self.signs = 0, new_ledger(PATTERNS)
        self._lengths: dict[int, int] = {}
        self._classes = np.zeros(256, np.int64)
        self._shares = {name: np.zeros(SHARE_BARS, np.int64) for name in ("letter_share", "repeat_share")}
        self._lock = threading.Lock()

    def add(self, documents: Documents) -> None:
        measures = measure(documents.texts)
        class_counts, marked = census(documents.texts, classes().of_code, marks())
        for name, rows in signs_in(documents, measures, marked):
            self.signs.drop(documents[rows], name)
        shift = np.where(measures.characters < EXACT_BELOW, 0, np.frexp(measures.characters)[1] - 10)
        lengths, counts = np.unique(measures.characters >> shift << shift, return_counts=True)
        with self._lock:
            self.documents += len(documents)
            self._classes += class_counts
            for length, count in zip(lengths.tolist(), counts.tolist(), strict=True):
                self._lengths[length] = self._lengths.get(length, 0) + count
            for name, bars in self._shares.items():
                np.add.at(bars, np.minimum(getattr(measures, name) * SHARE_BARS, SHARE_BARS - 1).astype(int), 1)

    def percentiles(self) -> dict[str, int]:
        """Each is the least length that so many percent of the documents do not exceed."""
        lengths = sorted(self._lengths) or [0]
        reached = 100 * np.cumsum([self._lengths.get(length, 0) for length in lengths])
        return {f"p{one}": lengths[np.searchsorted(reached, one * self.documents)] for one in _PERCENTILES}

    def histograms(self) -> dict[str, list[float]]:
        by_length = np.zeros(LENGTH_BARS, np.int64)
        for length, count in self._lengths.items():
            by_length[min(max(length.bit_length(), 1), LENGTH_BARS) - 1] += count
        histograms = {"length": by_length} | self._shares
        return {name: (bars / max(self.documents, 1)).tolist() for name, bars in histograms.items()}

    def scripts(self) -> dict[str, float]:
        """The largest first."""
        counts = list(zip(classes().names, self._classes.tolist(), strict=False))[FIRST_SCRIPT:]
        letters = sum(count for _, count in counts)
        return {name: count / letters for name, count in sorted(counts, key=lambda pair: -pair[1]) if count}
