"""Which tokens a trimmed vocabulary keeps.

A BPE reaches a token only through its two halves. If a corpus has "hugs" 5 times and "hug" 10 times, and "hugs" is
made of "hug" and "s", then "hug" is used 15 times. So a half is never rarer than the token that it makes, and keeping
the most used tokens keeps every merge that they need.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bart_prep.base.errors import UsageError
from bart_prep.settings.trimming import TrimSettings

Pair = tuple[str, str]

_ASCII = "".join(map(chr, range(0x21, 0x7F)))


class Merges:
    """`merges` gives each one's rank, halves and result. The lowest rank merges first, and of equals the leftmost."""

    def __init__(self, merges: Iterable[tuple[float, Pair, str]]) -> None:
        self._ranks: dict[Pair, tuple[float, str]] = {}
        self._ways: dict[str, list[Pair]] = defaultdict(list)
        for rank, pair, token in merges:
            self._ranks[pair] = rank, token
            self._ways[token].append(pair)

    def steps(self, token: str) -> list[str]:
        """The symbols that the token starts from, and then the result of each merge, so the token is last."""
        symbols, first_way = self._unfolded(token)
        steps = symbols[:]
        # Inside a token, the merges come in the same order whatever text is around it.
        while found := [(self._ranks[pair][0], at) for at, pair in enumerate(pairwise(symbols)) if pair in self._ranks]:
            at = min(found)[1]
            symbols[at : at + 2] = [self._ranks[symbols[at], symbols[at + 1]][1]]
            steps.append(symbols[at])
        return steps if symbols == [token] else first_way

    def _unfolded(self, token: str) -> tuple[list[str], list[str]]:
        """Its symbols, and the steps of one way to merge them."""
        symbols, steps, waiting = [], [], [[token]]
        while waiting:
            *wholes, part = path = waiting.pop()
            steps.append(part)
            if part in self._ways and part not in wholes:  # with the prefix ##, "###" can be made of itself
                waiting += [[*path, half] for half in self._ways[part][0]]
            else:
                symbols.append(part)
        return symbols[::-1], steps[::-1]


@dataclass(frozen=True)
class Kind:
    """What trimming needs to know of a model."""

    always: Collection[str]  # special tokens and bytes, and a BPE's alphabet
    merges: Merges | None = None  # of a BPE
    scores: Mapping[str, float] | None = None  # of a Unigram's ordinary pieces


def choose(tokens: Sequence[str | None], counts: Sequence[int], kind: Kind, settings: TrimSettings) -> list[int]:
    """The ids to keep, in their order."""
    ids = {token: id for id, token in enumerate(tokens) if token is not None}
    used = {token: counts[id] for token, id in ids.items() if counts[id]}
    always = ids.keys() & {*kind.always, *(_unigram_needs(kind.scores, used) if kind.scores else ())}
    steps: Callable[[str], list[str]] = kind.merges.steps if kind.merges else lambda token: [token]
    uses: dict[str, float] = defaultdict(float)
    for token, count in (used | dict.fromkeys(always, math.inf)).items():
        for step in steps(token):
            uses[step] += count
    uses = {token: count for token, count in uses.items() if token in ids and count >= settings.min_count}

    size, smallest = settings.vocab_size or len(uses), sum(count == math.inf for count in uses.values())
    if size < smallest:
        raise UsageError(
            f"--vocab-size {size} is smaller than the special tokens and the alphabet, which always stay. "
            f"Ask for at least {smallest}."
        )
    best = list(uses)
    if size < len(best):  # of equally used tokens, the halves come before what they make
        best.sort(key=lambda token: (-uses[token], len(steps(token)), ids[token]))
    return sorted(ids[token] for token in best[:size])


def _unigram_needs(scores: Mapping[str, float], used: Iterable[str]) -> set[str]:
    """Single characters spell what the dropped pieces did. The extreme scores set those of unknown and added text."""
    return {*_ASCII, *"".join(used), min(scores, key=scores.__getitem__), max(scores, key=scores.__getitem__)}
