"""Cutting samples into batches, and choosing the widths that batches are padded to.

The transformers engine makes its batches here, and the plan counts here how many either engine will make.
"""

from typing import NamedTuple

import numpy as np

from bart_prep.denoising.spelling import Array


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


def choose_widths(longest: int) -> tuple[int, ...]:
    """Returns about 32 evenly spaced widths to pad to: 32, 64 and so on, if the longest sample has 1,024 tokens.

    A GPU's fastest attention must be prepared for each new shape of a batch, so there should not be many shapes.
    """
    step = max(1, longest // 32)
    return (*range(step, longest, step), longest)
