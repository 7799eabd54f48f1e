"""The close look that `inspect` takes at a source's text: lengths, scripts and signs of junk.

Each sign of junk has a setting against it, so that the report can recommend that setting as it is.
"""

import operator
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from bart_prep.base.batch import Bytes, Ints
from bart_prep.cleaning._census import census
from bart_prep.cleaning.characters import CODE_POINTS, FIRST_SCRIPT, character_classes
from bart_prep.cleaning.cleaner import MOJIBAKE
from bart_prep.cleaning.dropped import CleaningCounts, DroppedSample
from bart_prep.cleaning.editing import Lines, find_repairs, repair
from bart_prep.cleaning.filters import FEW_LETTERS, REPETITIVE, Measures, Pattern, measure
from bart_prep.cleaning.inspect_results import Excerpt, Finding
from bart_prep.corpus.documents import Documents

LENGTH_BARS = 16  # of the histogram of lengths: 1, 2 to 3, 4 to 7, and so on
SHARE_BARS = 20
EXACT_BELOW = 1 << 16  # characters; a greater length is rounded down
_PERCENTILES = (1, 10, 50, 90, 99)

_EXAMPLES = 3
_CANDIDATES = 12  # are drawn for those examples, since some may be copies of each other
_EXAMPLE_CHARACTERS = 200
# In characters, for finding the span of an example that shows why it was dropped:
_STRETCH = 20  # a repeat is at least this long
_MARKED = 60  # of a text with few letters, so much is marked
_MOST_SEARCHED = 20_000

_TAGS = "a|b|i|p|br|div|em|h[1-6]|html|img|li|ref|script|span|strong|table|td|tr|ul"
_CONTROLS = "".join(map(chr, [*range(9), *range(0xE, 0x1C)]))


class JunkSign(NamedTuple):
    """A sign that a document is junk, and the setting that drops or mends such documents."""

    label: str
    key: str  # of the setting
    value: Any
    needs: str = ""  # a pattern is only tried on a text that has one of these characters
    remedy: str = ""  # for a source that has too much of it to drop


SIGNS = {
    "very_short": JunkSign("Under 10 characters", "min_chars", 10),
    "short": JunkSign("Under 20 characters", "min_chars", 20),
    "few_letters": JunkSign("Under half letters", "min_letter_share", 0.5),
    "repetitive": JunkSign("Over half repeated", "max_repeat_share", 0.5),
    "mojibake": JunkSign("Mojibake", "fix_text", True),
    "lost_characters": JunkSign(
        "Lost characters (U+FFFD)", "drop", r"\ufffd", "\ufffd", "Check --encoding, or get an undamaged copy."
    ),
    "control_characters": JunkSign("Control characters", "drop", r"[\x00-\x08\x0e-\x1b]", _CONTROLS),
    "markup": JunkSign(
        "HTML markup",
        "drop",
        rf"</?({_TAGS})( [^<>]{{0,500}})?/?>|&(amp|gt|lt|nbsp|quot|#\w{{2,6}});",
        "<&",
        "Extract the text from the HTML first, for example with datatrove.",
    ),
}
_PATTERNS = {name: Pattern("--drop", sign.value) for name, sign in SIGNS.items() if sign.needs}


@cache
def _pattern_bits() -> Bytes:
    """Returns, for each code point, a bit for each of the patterns that need it."""
    table = np.zeros(CODE_POINTS, np.uint8)
    for bit, name in enumerate(_PATTERNS):
        table[list(map(ord, SIGNS[name].needs))] |= 1 << bit
    return table


def _find_signs(documents: Documents, measures: Measures, pattern_bits: Bytes) -> Iterator[tuple[str, Ints]]:
    """Yields each sign's name, and the rows that show it. `pattern_bits` say which patterns each text could match."""
    for name in ("very_short", "short"):
        yield name, np.flatnonzero(measures.characters < SIGNS[name].value)
    yield "few_letters", np.flatnonzero(measures.letter_share < SIGNS["few_letters"].value)
    yield "repetitive", np.flatnonzero(measures.repeat_share > SIGNS["repetitive"].value)
    lines = Lines.of(documents)
    yield "mojibake", np.unique(lines.document_rows()[list(find_repairs(lines.texts))])
    for bit, (name, pattern) in enumerate(_PATTERNS.items()):
        rows = np.flatnonzero(pattern_bits & 1 << bit)
        yield name, rows[pattern.matching_rows(documents[rows])]


def counts_with_marked_examples(patterns: Mapping[str, Pattern]) -> CleaningCounts:
    """Returns empty counts whose examples will mark what matters. `patterns` are by the reason that they give."""
    return CleaningCounts(DroppedSample(_CANDIDATES, partial(_find_span, patterns)))


def make_finding(counts: CleaningCounts, reason: str, examined: int, documents: int) -> Finding:
    """Returns the count and examples for one reason, scaled up from the `examined` documents to all."""
    amount = (counts.dropped | counts.changed).get(reason)
    share = amount.documents / examined if amount else 0.0
    by_text = {example.text: example for example in counts.sample.examples() if example.reason == reason}
    excerpts = []
    for example in sorted(list(by_text.values())[:_EXAMPLES], key=lambda example: (example.file, example.line)):
        text = example.text[:_EXAMPLE_CHARACTERS]
        excerpts.append(Excerpt(example.file, example.line, text, mark=[min(end, len(text)) for end in example.mark]))
    return Finding(round(share * documents), share, excerpts)


def _find_span(patterns: Mapping[str, Pattern], text: str, reason: str) -> tuple[int, int]:
    """Returns the span of the text that shows the reason, or an empty one."""
    if reason in patterns:
        return patterns[reason].first_span(text)
    if reason == MOJIBAKE:  # what the repair changes in the first line that has any
        start = 0
        for line in text.split("\n"):
            if (repaired := repair(line)) != line:
                same_start = _common_start(line, repaired)
                same_end = _common_start(line[::-1], repaired[::-1])
                return start + same_start, start + max(len(line) - same_end, same_start + 1)
            start += len(line) + 1
    elif reason in (FEW_LETTERS, "few_letters") and len(text) > _EXAMPLE_CHARACTERS:  # where the fewest letters are
        starts = range(0, min(len(text) - _MARKED, _MOST_SEARCHED), _STRETCH)
        start = min(starts, key=lambda start: sum(map(str.isalpha, text[start : start + _MARKED])))
        return start, start + _MARKED
    elif reason == REPETITIVE:  # the first repeat
        first_seen: dict[str, int] = {}
        for start in range(min(len(text) - _STRETCH, _MOST_SEARCHED)):
            first = first_seen.setdefault(text[start : start + _STRETCH], start)
            if first < start:
                return start, start + _common_start(text[first:], text[start : start + _EXAMPLE_CHARACTERS])
    return 0, 0


def _common_start(first: str, second: str) -> int:
    """Returns the length of the start that two texts have in common."""
    return len(list(takewhile(bool, map(operator.eq, first, second))))


class Profile:
    """The lengths, scripts and signs of junk of some documents. Any number of threads may add."""

    def __init__(self) -> None:
        self.documents = 0
        self.signs = counts_with_marked_examples(_PATTERNS)  # a document with a sign counts as dropped for it
        self._lengths = Counter[int]()
        self._class_counts = np.zeros(256, np.int64)
        self._share_bars = {name: np.zeros(SHARE_BARS, np.int64) for name in ("letter_share", "repeat_share")}
        self._lock = threading.Lock()

    def add(self, documents: Documents) -> None:
        measures = measure(documents.texts)
        class_counts, pattern_bits = census(documents.texts, character_classes().of_code, _pattern_bits())
        for name, rows in _find_signs(documents, measures, pattern_bits):
            self.signs.add_dropped(documents[rows], name)
        # Long lengths are rounded down to 10 binary digits, so that the counter stays small.
        lost_bits = np.where(measures.characters < EXACT_BELOW, 0, np.frexp(measures.characters)[1] - 10)
        lengths = measures.characters >> lost_bits << lost_bits
        with self._lock:
            self.documents += len(documents)
            self._class_counts += class_counts
            self._lengths.update(lengths.tolist())
            for name, bars in self._share_bars.items():
                np.add.at(bars, np.minimum(getattr(measures, name) * SHARE_BARS, SHARE_BARS - 1).astype(int), 1)

    def percentiles(self) -> dict[str, int]:
        """Returns, for each percentile, the least length that so many percent of the documents do not exceed."""
        lengths = sorted(self._lengths) or [0]
        reached = 100 * np.cumsum([self._lengths[length] for length in lengths])
        return {f"p{percent}": lengths[np.searchsorted(reached, percent * self.documents)] for percent in _PERCENTILES}

    def histograms(self) -> dict[str, list[float]]:
        """Returns the share of the documents in each bar of each histogram."""
        by_length = np.zeros(LENGTH_BARS, np.int64)
        for length, count in self._lengths.items():
            by_length[min(max(length.bit_length(), 1), LENGTH_BARS) - 1] += count
        histograms = {"length": by_length} | self._share_bars
        return {name: (bars / max(self.documents, 1)).tolist() for name, bars in histograms.items()}

    def scripts(self) -> dict[str, float]:
        """Returns each script's share of the letters, the largest first."""
        names = character_classes().names[FIRST_SCRIPT:]
        letters = Counter(dict(zip(names, self._class_counts[FIRST_SCRIPT:].tolist(), strict=False)))
        return {name: count / letters.total() for name, count in letters.most_common() if count}
