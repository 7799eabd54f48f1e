"""Noticing text whose words GPT-2's pattern takes apart, since it ends a word at every combining mark."""

import unicodedata

import numpy as np

from bart_prep.base import report
from bart_prep.bpe.counting import WordCounts
from bart_prep.settings.training import CountSettings

_MANY = 0.03  # of the text's bytes. Hindi and Tamil have over a third.
_MOST_WORDS = 10_000


def warn_of_marks(counts: WordCounts, settings: CountSettings) -> bool:
    """Returns whether it warned."""
    if settings.pretokenizer != "gpt2" or not len(counts):
        return False
    # Under that pattern marks are words of their own. Few of those are distinct, so the frequent words tell.
    rows = np.flatnonzero(counts.counts > counts.counts.sum() // _MOST_WORDS)
    marks = 0
    for word, count in zip(counts.words[rows].to_bytes(), counts.counts[rows].tolist(), strict=True):
        marks += count * len("".join(filter(_is_mark, word.decode(errors="ignore"))).encode())
    share = marks / int(np.dot(counts.words.lengths, counts.counts)) if marks else 0
    if share >= _MANY:
        report.warn(
            f"Combining marks are {share:.0%} of this text, and the default pre-tokenizer ends a word at each of them. "
            "With --pretokenizer marks, scripts such as Hindi's, Tamil's or Khmer's need far fewer tokens."
        )
    return share >= _MANY


def _is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M" and character != "\ufe0f"  # that one follows emoji
