"""BART's noise: shuffling sentences, rotating documents, and masking spans of words.

A sample is `<s> document </s> document </s> ...`. Its separators, `<s>` and `</s>`, always stay where they are. Spans
are drawn as fairseq draws them: they may overlap, so a budget of 30% of the words hides about 27%.

The order in which random numbers are drawn decides the noise that a seed gives, so a change of that order changes every
sample.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from .spelling import CHARACTER, SENTENCE, UNK, WORD, Array, Spelling, is_separator

MASK_LENGTHS = ("subword", "word", "span-poisson")


@dataclass(frozen=True)
class NoiseSettings:
    """The kinds and amounts of noise. They mean what the flags of fairseq's own denoising task mean."""

    mask: float = 0.0  # the share of the words to cover with spans
    mask_length: str = "span-poisson"  # what one span covers
    poisson_lambda: float = 3.0  # the mean number of words in a span
    replace_length: int = 1  # the masks in place of a span: 0, 1, or -1 for one for each token
    mask_random: float = 0.0  # the share of the masks that are random tokens instead
    insert: float = 0.0  # further masks to insert, for each token
    permute_sentences: float = 0.0  # the share of each document's sentences to shuffle
    rotate: float = 0.0  # the share of the samples whose documents begin at a random word
    max_source_positions: int = 1024  # no mask is inserted that would make a source longer, with its tag


class NoiseSettingError(ValueError):
    """A field of `NoiseSettings` has a value that is not allowed."""

    def __init__(self, setting: str, allowed: str, value: object) -> None:
        self.setting = setting
        self.problem = f"must be {allowed}, not {value}."
        super().__init__(f"{setting} {self.problem}")


@dataclass(frozen=True)
class Noise:
    """Turns a sample into the damaged text from which the model has to restore it."""

    settings: NoiseSettings
    mask_id: int
    vocab_size: int
    tags: Sequence[int] = ()  # the ids of the language tags, which are never drawn as random tokens

    def __post_init__(self) -> None:
        settings = self.settings
        for name in ("mask", "mask_random", "insert", "permute_sentences", "rotate"):
            if not 0 <= getattr(settings, name) <= 1:
                raise NoiseSettingError(name, "from 0 to 1", getattr(settings, name))
        if settings.mask_length not in MASK_LENGTHS:
            raise NoiseSettingError("mask_length", f"one of {', '.join(MASK_LENGTHS)}", settings.mask_length)
        if settings.replace_length not in (-1, 0, 1):
            raise NoiseSettingError("replace_length", "-1, 0 or 1", settings.replace_length)
        if not settings.poisson_lambda > 0:
            raise NoiseSettingError("poisson_lambda", "above 0", settings.poisson_lambda)

    def __call__(self, ids: Array, spelling: Spelling, random: Generator) -> Array:
        """Returns the model's input for the target `ids`."""
        starts = spelling.find_starts(ids)
        order = _shuffle_sentences(ids, starts, spelling, self.settings.permute_sentences, random)
        if random.random() < self.settings.rotate:
            order = order[_rotate_documents(ids[order], starts[order], random)]
        ids, starts = spelling.respace(ids, starts, order, self._room_beside(ids))
        unit = CHARACTER if self.settings.mask_length == "subword" else WORD
        return self._mask_spans(ids, starts >= unit, random)

    def _room_beside(self, source: Array) -> int:
        """Returns how many more tokens the model has room for."""
        return max(self.settings.max_source_positions - len(source) - (1 if self.tags else 0), 0)

    def _mask_spans(self, ids: Array, starts_word: Array, random: Generator) -> Array:
        """Returns the ids with random spans of words masked. `starts_word` is true for each word's first token."""
        settings = self.settings
        separators = is_separator(ids)
        starts_word = starts_word & ~separators
        word_offsets = np.flatnonzero(starts_word)
        word_count = len(word_offsets)
        if not word_count:
            return ids

        # Draw the spans. The random fraction rounds the budget up or down, so that it is right on average.
        drawn_lengths = self._draw_span_lengths(int(settings.mask * word_count + random.random()), random)
        span_lengths = drawn_lengths[drawn_lengths > 0]
        first_words = random.permutation(word_count)[: len(span_lengths)]

        # For each word, find where the spans that start at or before it end.
        span_ends = np.zeros(word_count, np.int64)
        span_ends[first_words] = first_words + span_lengths
        span_ends = np.maximum.accumulate(span_ends)
        word_numbers = np.arange(word_count)
        is_covered = span_ends > word_numbers
        continues_span = np.append(0, span_ends[:-1]) > word_numbers
        # A span runs on past a </s>, under a new mask. Stopping there would hide less of short documents.
        continues_span &= ~separators[word_offsets - 1]

        # Each hidden token is either replaced by a mask, or deleted.
        is_hidden = is_covered[np.cumsum(starts_word) - 1] & ~separators
        is_replaced = is_hidden.copy() if settings.replace_length == -1 else np.zeros(len(ids), bool)
        is_replaced[word_offsets[is_covered & ~continues_span]] = settings.replace_length != 0
        is_kept = is_replaced | ~is_hidden
        source = ids.copy()
        source[is_replaced] = self._draw_masks(int(is_replaced.sum()), random)
        source = source[is_kept]

        # Insert masks between words: one for each span of no words, and those that `insert` asks for.
        gaps = np.append(np.flatnonzero(starts_word[is_kept]), len(source) - 1)
        wanted = len(drawn_lengths) - len(span_lengths) + int(np.ceil(settings.insert * len(source)))
        count = min(wanted, self._room_beside(source))
        return np.insert(source, random.choice(gaps, count), self._draw_masks(count, random))

    def _draw_span_lengths(self, budget: int, random: Generator) -> Array:
        """Returns random lengths in words that add up to the budget. Some may be 0."""
        if self.settings.mask_length != "span-poisson" or not budget:
            return np.ones(budget, np.int64)
        lengths = np.zeros(0, np.int64)
        while lengths.sum() < budget:
            lengths = np.append(lengths, random.poisson(self.settings.poisson_lambda, budget))
        lengths = lengths[: np.searchsorted(np.cumsum(lengths), budget) + 1]
        lengths[-1] -= lengths.sum() - budget
        return lengths

    def _draw_masks(self, count: int, random: Generator) -> Array:
        """Returns `count` ids, each of which is the mask's or, by the chance `mask_random`, a random token's."""
        random_ids = random.integers(UNK + 1, self.vocab_size, count)
        for tag in self.tags:
            random_ids[random_ids == tag] = self.mask_id
        return np.where(random.random(count) < self.settings.mask_random, random_ids, self.mask_id)


def _shuffle_sentences(ids: Array, starts: Array, spelling: Spelling, share: float, random: Generator) -> Array:
    """Returns an order of the tokens in which a share of each document's sentences have changed places at random."""
    starts_sentence = starts == SENTENCE
    # These arrays have an entry for each sentence. A separator counts as a sentence that never moves. Nor does white
    # space at a document's end, or a last sentence without an end, which would run into the next.
    separators = is_separator(ids[starts_sentence])
    documents = np.cumsum(separators)
    is_blank = np.logical_and.reduceat(spelling.is_blank[ids], np.flatnonzero(starts_sentence))
    is_fixed = separators | is_blank | spelling.ends_in_word[ids[np.append(starts_sentence[1:], True)]]
    moving = np.flatnonzero(~is_fixed & (random.random(len(separators)) < share))
    shuffled = moving[np.lexsort((random.random(len(moving)), documents[moving]))]  # by document, then by chance
    new_places = np.arange(len(separators))
    new_places[shuffled] = moving
    return np.argsort(new_places[np.cumsum(starts_sentence) - 1], kind="stable")


def _rotate_documents(ids: Array, starts: Array, random: Generator) -> Array:
    """Returns an order of the tokens in which each document begins at a random word."""
    order = np.arange(len(ids))
    separator_offsets = np.flatnonzero(is_separator(ids))
    for number in np.flatnonzero(np.diff(separator_offsets) > 1):
        document = slice(separator_offsets[number] + 1, separator_offsets[number + 1])
        new_start = random.choice(np.flatnonzero(starts[document] >= WORD))
        order[document] = np.roll(order[document], -new_start)
    return order
