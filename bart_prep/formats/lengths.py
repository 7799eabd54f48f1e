"""Percentiles of sequence lengths, in memory that does not grow with the data."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from bart_prep.formats.bin_idx import Sizes


def count_lengths(sizes: Sizes) -> Counter[int]:
    """How many sequences have each length. A size includes the final `</s>`, and a length does not."""
    lengths, counts = np.unique(np.maximum(sizes - 1, 0), return_counts=True)
    return Counter(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))


def percentiles(counted: Mapping[int, int]) -> dict[str, int]:
    """p50, p90, p99 and max."""
    lengths = sorted(counted) or [0]
    running = np.cumsum([counted.get(length, 0) for length in lengths])
    found = {f"p{rank}": lengths[np.searchsorted(running, running[-1] * rank / 100)] for rank in (50, 90, 99)}
    return found | {"max": lengths[-1]}
