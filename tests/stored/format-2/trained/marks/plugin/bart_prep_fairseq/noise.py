"""BART's noise, for a sample `<s> document </s> document </s> ...`. The separators always stay where they are.

Spans are drawn as fairseq draws them: they may overlap, so a budget of 30% of the words hides about 27%.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .spelling import CHARACTER, SENTENCE, UNK, WORD, is_separator

if TYPE_CHECKING:
    from numpy.random import Generator

    from .spelling import Array

MASK_LENGTHS = ("subword", "word", "span-poisson")


@dataclass(frozen=True)
class Noise:
    """The fields from `mask` to `rotate` mean what the flags of fairseq's own denoising task mean."""

    mask_id: int
    vocab_size: int
    max_length: int  # insertions stop here
    mask: float
    mask_length: str
    poisson_lambda: float
    replace_length: int
    mask_random: float
    insert: float
    permute_sentences: float
    rotate: float
    tags: tuple[int, ...] = ()  # the ids of language tags, which are never drawn as random tokens

    def __post_init__(self) -> None:
        for name in ("mask", "mask_random", "insert", "permute_sentences", "rotate"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {getattr(self, name)}.")
        if self.mask_length not in MASK_LENGTHS:
            raise ValueError(f"mask_length must be one of {', '.join(MASK_LENGTHS)}, not {self.mask_length}.")
        if self.replace_length not in (-1, 0, 1):
            raise ValueError(f"replace_length must be -1, 0 or 1, not {self.replace_length}.")
        if not self.poisson_lambda > 0:
            raise ValueError(f"poisson_lambda must be above 0, not {self.poisson_lambda}.")

    def __call__(self, ids: Array, starts: Array, random: Generator) -> Array:
        """The model's input for the target `ids`, whose `Spelling.starts` are `starts`."""
        order = _permutation(ids, starts, self.permute_sentences, random)
        ids, starts = ids[order], starts[order]
        if random.random() < self.rotate:
            order = _rotation(ids, starts, random)
            ids, starts = ids[order], starts[order]
        return self._masked(ids, starts >= (CHARACTER if self.mask_length == "subword" else WORD), random)

    def _masked(self, ids: Array, opens: Array, random: Generator) -> Array:
        separators = is_separator(ids)
        opens = opens & ~separators
        words = np.flatnonzero(opens)
        if not len(words):
            return ids
        lengths = self._span_lengths(int(self.mask * len(words) + random.random()), random)
        spans = lengths[lengths > 0]
        firsts = random.permutation(len(words))[: len(spans)]
        # For each word, where the spans that start at or before it end.
        reach = np.zeros(len(words), np.int64)
        reach[firsts] = firsts + spans
        reach, numbers = np.maximum.accumulate(reach), np.arange(len(words))
        covered, continued = reach > numbers, np.append(0, reach[:-1]) > numbers
        # A span runs on past a </s>, under a new mask. Stopping there would hide less of short documents.
        continued &= ~separators[words - 1]

        hidden = covered[np.cumsum(opens) - 1] & ~separators
        replaced = hidden.copy() if self.replace_length == -1 else np.zeros(len(ids), bool)
        replaced[words[covered & ~continued]] = self.replace_length != 0
        source, kept = ids.copy(), replaced | ~hidden
        source[replaced] = self._masks(int(replaced.sum()), random)

        # A span of no words is a mask between two words.
        places = np.append(np.flatnonzero(opens[kept]), kept.sum() - 1)
        wanted = len(lengths) - len(spans) + int(np.ceil(self.insert * kept.sum()))
        count = max(0, min(wanted, self.max_length - int(kept.sum())))
        return np.insert(source[kept], random.choice(places, count), self._masks(count, random))

    def _span_lengths(self, budget: int, random: Generator) -> Array:
        """Lengths in words that add up to the budget."""
        if self.mask_length != "span-poisson" or not budget:
            return np.ones(budget, np.int64)
        lengths = np.zeros(0, np.int64)
        while lengths.sum() < budget:
            lengths = np.append(lengths, random.poisson(self.poisson_lambda, budget))
        lengths = lengths[: np.searchsorted(np.cumsum(lengths), budget) + 1]
        lengths[-1] -= lengths.sum() - budget
        return lengths

    def _masks(self, count: int, random: Generator) -> Array:
        others = random.integers(UNK + 1, self.vocab_size, count)
        for tag in self.tags:
            others[others == tag] = self.mask_id
        return np.where(random.random(count) < self.mask_random, others, self.mask_id)


def _permutation(ids: Array, starts: Array, share: float, random: Generator) -> Array:
    """An order of the tokens in which a share of each document's sentences have changed places at random."""
    opens = starts == SENTENCE
    separators = is_separator(ids[opens])
    moving = np.flatnonzero(~separators & (random.random(len(separators)) < share))
    shuffled = moving[np.lexsort((random.random(len(moving)), np.cumsum(separators)[moving]))]
    places = np.arange(len(separators))
    places[shuffled] = moving
    return np.argsort(places[np.cumsum(opens) - 1], kind="stable")


def _rotation(ids: Array, starts: Array, random: Generator) -> Array:
    """An order of the tokens in which each document begins at a random word."""
    order, edges = np.arange(len(ids)), np.flatnonzero(is_separator(ids))
    for at in np.flatnonzero(np.diff(edges) > 1):
        document = slice(edges[at] + 1, edges[at + 1])
        order[document] = np.roll(order[document], -random.choice(np.flatnonzero(starts[document] >= WORD)))
    return order
