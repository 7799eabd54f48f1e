"""Cutting samples into batches. The transformers engine does that, and the plan counts what either engine will get."""

from typing import NamedTuple

import numpy as np

from bart_prep.denoising.spelling import Array

_LITTLE_PADDING = 0.04
_WORTH_A_SHAPE = 0.005  # the share of padding that one more width must save


class BatchSize(NamedTuple):
    """Either limit may be absent. The tokens include the padding."""

    tokens: int | None
    samples: int | None
    widths: tuple[int, ...] = ()  # if there are any, a batch is padded to the narrowest that holds it

    def width(self, longest: int) -> int:
        return next((width for width in self.widths if width >= longest), longest)

    def most_samples(self, longest: int) -> int:
        return min(filter(None, (self.tokens and max(1, self.tokens // self.width(longest)), self.samples)))


def cut(indices: Array, sizes: Array, size: BatchSize) -> list[Array]:
    """Batches of samples of about the same length."""
    indices = indices[np.argsort(-sizes[indices], kind="stable")]
    batches, start = [], 0
    while start < len(indices):
        batches.append(indices[start : start + size.most_samples(int(sizes[indices[start]]))])
        start += len(batches[-1])
    return batches


def fairseq_batches(sizes: Array, size: BatchSize) -> int:
    """How many batches fairseq makes of samples that come in this order."""
    batches, samples, longest = 1, 0, 0
    for length in sizes.tolist():
        samples, longest = samples + 1, max(longest, length)
        if samples > size.most_samples(longest):
            batches, samples, longest = batches + 1, 1, length
    return batches


def few_widths(lengths: Array, widest: int, whole: int | None = None) -> tuple[int, ...]:
    """The widths to pad these lengths to, up to `widest`. They are added until the padding is 4%, or until the next
    would save less than 0.5% of `whole`, which by default is the lengths' sum.

    Lengths 61, 63, 64, 127 and 128 give (64, 128), which add 5 tokens to their 443.
    """
    step = 8 if widest >= 256 else 2  # GPUs are fastest at multiples of 8
    candidates, widths = np.arange(step, widest, step), [widest]
    lengths, padded = np.sort(lengths), np.full(len(lengths), widest)
    fitting = lengths.searchsorted(candidates, "right")
    while len(candidates) and padded.sum() > (1 + _LITTLE_PADDING) * lengths.sum():
        # A new width helps the lengths that fit it, and do not fit the next narrower one.
        above = np.array(widths)[np.searchsorted(widths, candidates)]
        first = padded.searchsorted(above)
        savings = np.maximum(fitting - first, 0) * (above - candidates)
        if savings.max() < _WORTH_A_SHAPE * (whole or lengths.sum()):
            break
        best = int(savings.argmax())
        padded[first[best] : fitting[best]] = candidates[best]
        widths = sorted([*widths, int(candidates[best])])
    return tuple(widths)
