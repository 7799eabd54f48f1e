"""Cutting samples into batches, and choosing the widths that batches are padded to.

The transformers engine makes its batches here, and the plan counts here how many either engine will make.
"""

from typing import NamedTuple

import numpy as np

from bart_prep.denoising.spelling import Array

_ACCEPTED_PADDING = 0.04  # no width is added once the padding is this share of the tokens
_LEAST_SAVING = 0.005  # the share of the tokens that one more width must save


class BatchSize(NamedTuple):
    """The limits of one batch. Either may be absent, and the tokens include the padding."""

    tokens: int | None
    samples: int | None
    widths: tuple[int, ...] = ()  # if there are any, a batch is padded to the narrowest that holds it

    def width(self, longest: int) -> int:
        """Returns the width of a batch whose longest sample has this length."""
        return next((width for width in self.widths if width >= longest), longest)

    def most_samples(self, longest: int) -> int:
        """Returns how many samples fit into a batch whose longest sample has this length."""
        by_tokens = self.tokens and max(1, self.tokens // self.width(longest))
        return min(filter(None, (by_tokens, self.samples)))


def cut_into_batches(indices: Array, lengths: Array, size: BatchSize) -> list[Array]:
    """Returns these samples in batches of about the same length, the longest first."""
    indices = indices[np.argsort(-lengths[indices], kind="stable")]
    batches = []
    start = 0
    while start < len(indices):
        batches.append(indices[start : start + size.most_samples(int(lengths[indices[start]]))])
        start += len(batches[-1])
    return batches


def choose_widths(lengths: Array, widest: int, total_tokens: int | None = None) -> tuple[int, ...]:
    """Returns a few widths to pad these lengths to, of which the last is `widest`.

    The width that saves the most padding is added until the padding is 4%, or until it would save less than 0.5% of
    `total_tokens`, which by default is the lengths' sum. Lengths 61, 63, 64, 127 and 128 give (64, 128), which add
    5 tokens to their 443.
    """
    step = 8 if widest >= 256 else 2  # GPUs are fastest at multiples of 8
    candidates = np.arange(step, widest, step)
    widths = [widest]
    lengths = np.sort(lengths)
    padded = np.full(len(lengths), widest)  # the width of each length
    fitting = lengths.searchsorted(candidates, "right")  # how many lengths fit each candidate
    while len(candidates) and padded.sum() > (1 + _ACCEPTED_PADDING) * lengths.sum():
        # A new width helps the lengths that fit it, and do not fit the next narrower one.
        next_wider = np.array(widths)[np.searchsorted(widths, candidates)]
        first_helped = padded.searchsorted(next_wider)
        savings = np.maximum(fitting - first_helped, 0) * (next_wider - candidates)
        if savings.max() < _LEAST_SAVING * (total_tokens or lengths.sum()):
            break
        best = savings.argmax()
        padded[first_helped[best] : fitting[best]] = candidates[best]
        widths = sorted([*widths, int(candidates[best])])
    return tuple(widths)
