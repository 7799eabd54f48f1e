"""The filters that measure a document's text.

`--where`: compares another field of each record with a value.

The user's regular expressions, searched within a time limit. Some take hours for one long document.
"""

import operator
import threading
import time
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from bart_prep.base.batch import Bytes, Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.cleaning._measures import Measurer
from bart_prep.cleaning.characters import classes
from bart_prep.corpus.documents import Documents
from bart_prep.settings.corpus_settings import Condition, FilterSettings

TOO_SHORT, FEW_LETTERS, REPETITIVE = "too short", "too few letters", "repetitive"

_THREAD = threading.local()


class Measures(NamedTuple):
    """What the numeric filters look at, for each text."""

    characters: Ints
    letter_share: NDArray[np.float64]
    repeat_share: NDArray[np.float64]


def measure(texts: TextBatch, min_letter_share: float = 2, max_repeat_share: float = -1) -> Measures:
    """Exact by default. It is faster with limits: a share that keeps to its limit is then only a bound."""
    if not hasattr(_THREAD, "measurer"):
        _THREAD.measurer = Measurer(classes())
    characters, letters, spacing, repeated = _THREAD.measurer.measure(texts, min_letter_share, max_repeat_share)
    return Measures(characters, letters / np.maximum(characters - spacing, 1), repeated / np.maximum(characters, 1))


class Filters:
    """Those that the settings switch on. Any number of threads may use one."""

    def __init__(self, settings: FilterSettings) -> None:
        self._settings = settings
        switches = {
            TOO_SHORT: settings.min_chars > 0,
            FEW_LETTERS: settings.min_letter_share > 0,
            REPETITIVE: settings.max_repeat_share < 1,
        }
        self.reasons = [reason for reason, is_on in switches.items() if is_on]

    def judge(self, texts: TextBatch) -> Bytes:
        """0 for a text to keep, else 1 + the index in `reasons` of the first filter that drops it."""
        verdicts = np.zeros(len(texts), np.uint8)
        measures = measure(texts, self._settings.min_letter_share, self._settings.max_repeat_share)
        fails = {
            TOO_SHORT: measures.characters < self._settings.min_chars,
            FEW_LETTERS: measures.letter_share < self._settings.min_letter_share,
            REPETITIVE: measures.repeat_share > self._settings.max_repeat_share,
        }
        for verdict, reason in reversed(list(enumerate(self.reasons, 1))):
            verdicts[fails[reason]] = verdict
        return verdicts


_OPERATORS = dict(zip(["=", "!=", "<", "<=", ">", ">="], ["eq", "ne", "lt", "le", "gt", "ge"], strict=True))


def failing(condition: Condition, values: TextBatch) -> Ints:
    """The rows whose values do not compare so. A number is compared with numbers, and all else as text."""
    compare, wanted = getattr(operator, _OPERATORS[condition.operator]), condition.value
    number, is_truth = _number(wanted), wanted.lower() in ("true", "false")
    wanted = wanted[1:-1] if wanted[0] in "'\"" else wanted

    def holds(value: str) -> bool:
        if number is None:
            return bool(compare(value.lower(), wanted.lower()) if is_truth else compare(value, wanted))
        own = _number(value)
        return condition.operator == "!=" if own is None else bool(compare(own, number))

    each = values.to_bytes()
    fails = {value: not holds(value.decode(errors="replace")) for value in set(each)}
    return np.flatnonzero(np.fromiter(map(fails.get, each), bool, len(each)))


def _number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


SECONDS = 3.0  # for any batch; large batches and long patterns get more
_LONG_TEXT = 1000  # for a shorter one, handing over the GIL costs more than the search
# A leading `.*` never changes whether a search finds a match, but makes it quadratic.
_ANY_START = regex.compile(r"^((?:\(\?[imsu]+\))?)\.\*\??(?![+*?{])")


class Pattern:
    """Any number of threads may use one."""

    def __init__(self, flag: str, text: str) -> None:
        self.text, self._flag = text, flag
        self._search = regex.compile(_ANY_START.sub(r"\1", text)).search

    def rows_in(self, documents: Documents) -> Ints:
        """Those that hold a match."""
        texts = documents.texts
        left = allowed = SECONDS + int(texts.lengths.sum()) / 1e6 * (2 + len(self.text) / 50)
        rows, deadline, checked = [], time.thread_time() + allowed, time.monotonic()
        for row, text in enumerate(texts.to_strings()):
            if time.monotonic() > checked + 0.1:  # the thread's own clock is slow to read
                left, checked = deadline - time.thread_time(), time.monotonic()
            # regex counts the time of all threads together, so it may give up while this one still has time.
            tries = 1
            while left > 0:
                try:
                    rows += [row] * bool(self._search(text, concurrent=len(text) > _LONG_TEXT, timeout=left * tries))
                    break
                except TimeoutError:
                    spent = deadline - time.thread_time() < allowed / 4
                    left, tries = 0 if spent else left, 2 * tries
            else:
                raise DataError(
                    f"{documents.file.name}:{documents.lines[row]}: {self._flag} '{self.text}' is too slow on this "
                    f"document, and was stopped after {allowed:.0f} seconds. Bound its repeats, as in .{{0,200}} for "
                    ".*, and put none inside another, as (a+)+ does."
                )
        return np.array(rows, np.int64)

    def span_in(self, text: str) -> tuple[int, int]:
        """Of the first match, in a text that `rows_in` has searched in time."""
        match = self._search(text)
        return match.span() if match else (0, 0)
