"""How often each source's documents are used in an epoch."""

from collections import defaultdict
from collections.abc import Sequence

from bart_prep.base.errors import DataError
from bart_prep.settings.sources import MAX_WEIGHT, Source


def with_alpha(sources: Sequence[Source], sizes: Sequence[int], alpha: float) -> list[float]:
    """The weights that make a language's share proportional to its weighted bytes raised to `alpha`.

    The largest language stays as it is. With 100 and 1 MB and an alpha of 0.5, the small one is used ten times.
    """
    totals: dict[str | None, float] = defaultdict(float)
    for source, size in zip(sources, sizes, strict=True):
        totals[source.language] += source.weight * size
    largest = max(totals.values())
    # Rounded, since the last digits of a power may differ between machines.
    factors = {name: round((total / largest) ** (alpha - 1), 4) if total else 1 for name, total in totals.items()}
    weights = [source.weight * factors[source.language] for source in sources]
    for source, weight in zip(sources, weights, strict=True):
        if weight > MAX_WEIGHT:
            raise DataError(
                f"--language-alpha {alpha} would use each document of {source.name} {weight:,.0f} times an epoch, and "
                f"{MAX_WEIGHT:,} is the most. Raise it towards 1, or give more text in {source.language}."
            )
    return weights
