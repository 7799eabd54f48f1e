"""The signs of junk that `inspect` looks for. Each is a filter, so it can be recommended as it is."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bart_prep.base.batch import Bytes, TextBatch
from bart_prep.corpus.clean.characters import classes
from bart_prep.corpus.clean.filters import Measures
from bart_prep.corpus.read.documents import Documents

_BEFORE_MATCH, _AFTER_MATCH = 30, 200


class Sign(NamedTuple):
    label: str
    key: str  # of the filter that drops such documents
    value: Any
    needs: str = ""  # a pattern is only tried on a text that has one of these characters
    remedy: str = ""  # for a source that has too much of it to drop


def _between(first: int, last: int) -> str:
    return "".join(map(chr, range(first, last + 1)))


_TAGS = "a|b|i|p|br|div|em|h[1-6]|html|img|li|ref|script|span|strong|table|td|tr|ul"
SIGNS = {
    "very_short": Sign("Under 10 characters", "min_chars", 10),
    "short": Sign("Under 20 characters", "min_chars", 20),
    "few_letters": Sign("Under half letters", "min_letter_share", 0.5),
    "repetitive": Sign("Over half repeated", "max_repeat_share", 0.5),
    # UTF-8 that was read as Latin-1 or Windows-1252: "Ã©" for é, "â€™" for ’, "Ð¶" for ж.
    "mojibake": Sign(
        "Mojibake",
        "drop",
        r"[ÂÃÐÑ][\x80-\xbf]|â€|[Î×Ø][\xa1-\xbf][Î-Ù]|[à-í][\x81-\x83\xa1-\xbf]{2}",
        _between(0x80, 0xBF) + "€",
        "It was decoded wrongly at some time. Check --encoding, or mend the text first, for example with ftfy.",
    ),
    "lost_characters": Sign(
        "Lost characters (U+FFFD)", "drop", r"\ufffd", "\ufffd", "Check --encoding, or get an undamaged copy."
    ),
    "control_characters": Sign(
        "Control characters", "drop", r"[\x00-\x08\x0e-\x1b]", _between(0, 8) + _between(0xE, 0x1B)
    ),
    "markup": Sign(
        "HTML markup",
        "drop",
        rf"</?({_TAGS})( [^<>]{{0,500}})?/?>|&(amp|gt|lt|nbsp|quot|#\w{{2,6}});",
        "<&",
        "Extract the text from the HTML first, for example with datatrove.",
    ),
}
_PATTERNS = {name: sign for name, sign in SIGNS.items() if sign.needs}


@cache
def marks() -> Bytes:
    """For each code point, a bit for each pattern that needs it."""
    table = np.zeros(len(classes().of_code), np.uint8)
    for bit, sign in enumerate(_PATTERNS.values()):
        table[list(map(ord, sign.needs))] |= 1 << bit
    return table


def signs_in(documents: Documents, measures: Measures, marked: Bytes) -> Iterator[tuple[str, Documents]]:
    """Each sign's name, and the documents that show it. For a pattern, their texts are cut to around the match."""
    for name in ("very_short", "short"):
        yield name, documents[measures.characters < SIGNS[name].value]
    yield "few_letters", documents[measures.letter_share < SIGNS["few_letters"].value]
    yield "repetitive", documents[measures.repeat_share > SIGNS["repetitive"].value]
    for bit, (name, sign) in enumerate(_PATTERNS.items()):
        rows = np.flatnonzero(marked & 1 << bit)
        matches = list(map(re.compile(sign.value).search, documents.texts[rows].to_strings()))
        found = documents[rows[np.fromiter(map(bool, matches), bool, len(rows))]]
        around = (one.string[max(one.start() - _BEFORE_MATCH, 0) : one.end() + _AFTER_MATCH] for one in matches if one)
        yield name, replace(found, texts=TextBatch.of(around))
