"""From word counts to the pieces that training starts with: an alphabet, and the most frequent substrings.

Training a Unigram model from word counts.

It starts with many more pieces than it may keep. Each round estimates how often every piece is used, over all the ways
to cut each word, and then drops the pieces that save the fewest tokens.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bart_prep.base import report
from bart_prep.base.batch import Ids, Ints, offsets_of
from bart_prep.base.errors import DataError
from bart_prep.base.workers import PerThread, Workers
from bart_prep.bpe.word_counting import WordCounts
from bart_prep.unigram import _lattice, _substrings
from bart_prep.unigram._trie import Trie
from bart_prep.unigram.unigram_encoding import SPACE, codes_of

COVERAGE = 0.9995  # of the text by the alphabet, as in SentencePiece. The other characters are spelled in bytes.
# A search reads all the runs and sorts its part of their suffixes, so more searches take more time and less memory.
_FEWEST_SEARCHES, _MOST_SEARCHES, _PLACES_A_SEARCH = 16, 64, 2_000_000
_MOST_PLACES = 2**32  # a suffix is a 32-bit number


@dataclass(frozen=True)
class Runs:
    """Strings of code points, and a count for each. Number i is `codes[offsets[i]:offsets[i + 1]]`, and ends in a 0."""

    codes: Ids
    offsets: Ints
    counts: Ints

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets) - 1

    def to_strings(self) -> list[str]:
        return self.codes.tobytes().decode("utf-32-le").split("\0")[:-1]


@dataclass(frozen=True)
class Alphabet:
    """Code points in rising order. A space is always among them, and a control character never."""

    codes: Ints
    counts: Ints  # in the text
    places: Ints  # in the distinct words

    @classmethod
    def of(cls, words: WordCounts) -> "Alphabet":
        counts = _substrings.count_characters(words.words, words.counts)
        counts[: ord(" ")] = 0
        seen = np.flatnonzero(counts)
        seen = seen[np.argsort(-counts[seen], kind="stable")]
        covered = offsets_of(counts[seen])
        codes = np.union1d(seen[covered[:-1] < COVERAGE * covered[-1]], [ord(" ")])
        return cls(codes, counts[codes], _substrings.count_characters(words.words, np.ones_like(words.counts))[codes])

    def runs_in(self, words: WordCounts) -> Runs:
        known = np.zeros(0x110000, np.uint8)
        known[self.codes] = 1
        runs = Runs(*_substrings.cut_runs(words.words, words.counts, known))
        if len(runs.codes) > _MOST_PLACES:
            raise DataError(
                f"The sample's distinct words have over {_MOST_PLACES:,} characters, which is more than the Unigram "
                "trainer takes. Pass -m 2 (--max-data-gb), or leave out rare words with --min-word-count 2."
            )
        return runs

    def parts(self) -> list[slice]:
        """Ranges of the alphabet with about as many places each, unless one character has more."""
        before = offsets_of(self.places)
        searches = min(max(before[-1] // _PLACES_A_SEARCH, _FEWEST_SEARCHES), _MOST_SEARCHES)
        part = before[:-1] * searches // max(before[-1], 1)
        starts = np.unique(part, return_index=True)[1].tolist()
        return list(map(slice, starts, [*starts[1:], len(part)]))


def seeds(runs: Runs, alphabet: Alphabet, most: int, banned: Collection[str], workers: Workers) -> Runs:
    """An empty piece, the alphabet, and then at most `most` substrings that occur twice, the most frequent first."""
    searches = PerThread(lambda: _substrings.Search(runs.codes, runs.offsets, runs.counts))
    found = np.zeros((0, 3), np.int64)

    def search(part: slice) -> Ints:
        # Whatever `found` holds by now, a substring that is rarer than its last cannot be among the final ones.
        least = int(found[-1, 2]) if len(found) == most else 2
        codes = alphabet.codes[part]
        return searches.get().frequent(codes[0], codes[-1], int(alphabet.places[part].sum()), least)

    for rows in workers.map(search, alphabet.parts()):
        rows = np.concatenate([found, _without(rows, runs.codes, banned)])
        found = rows[np.argsort(-rows[:, 2], kind="stable")[:most]]
    searches.drain()
    starts, lengths, counts = found.T
    offsets = offsets_of(np.concatenate([[0], np.ones_like(alphabet.codes), lengths]) + 1)
    codes, first = np.zeros(offsets[-1], np.uint32), 1 + len(alphabet.codes)
    codes[offsets[1:first]] = alphabet.codes
    for at in range(lengths.max(initial=0)):
        rows = np.flatnonzero(lengths > at)
        codes[offsets[first + rows] + at] = runs.codes[starts[rows] + at]
    return Runs(codes, offsets, np.concatenate([[0], alphabet.counts, counts]))


def _without(found: Ints, codes: Ids, banned: Collection[str]) -> Ints:
    kept = np.ones(len(found), bool)
    for text in banned:
        rows = np.flatnonzero(found[:, 1] == len(text))
        for at, code in enumerate(codes_of(text.replace(SPACE, " "))):
            rows = rows[codes[found[rows, 0] + at] == code]
        kept[rows] = False
    return found[kept]


Floats = NDArray[np.float64]

_SEEDS_A_PIECE = 8
_FEWEST_SEEDS = 100_000
_KEPT_SHARE = 0.75
_LEAST_LOSS = 0.5  # a small corpus leaves room for pieces that it has no use for, and those are dropped too
_BLOCK = 1 << 18  # characters that a thread takes at a time
# A character's probability is between 2**-26 and 1 in the kernel, and it is given 2**13 times as large.
_SCALE_BITS = 13


class Model:
    """The pieces that are left, and the lattices of the words and of the pieces themselves. Piece 0 is no piece."""

    def __init__(self, runs: Runs, pieces: Runs, workers: Workers) -> None:
        """It takes over `runs.codes`."""
        self._runs, self._seeds, self._workers = runs, pieces, workers
        self._rows = np.arange(len(pieces))  # of the pieces that are left, among the seeds
        cuts = np.searchsorted(runs.offsets, np.arange(0, len(runs.codes), _BLOCK)).tolist()
        self._blocks = list(pairwise([*cuts, len(runs)]))
        self._own, prefixes = pieces.codes.copy(), pieces.codes.copy()
        prefixes[pieces.offsets[2:] - 2] = 0
        trie = Trie(pieces.codes)
        list(workers.map(lambda codes: _lattice.link(trie, codes), [self._own, prefixes, *self._lattices()]))
        self._table: NDArray[Any] = np.zeros(len(pieces), _lattice.PIECE)
        self._table["shorter"], self._table["length"] = prefixes[pieces.offsets[:-1]], pieces.lengths
        characters = int(pieces.counts[pieces.lengths == 1].sum())
        self._unit = 2.0 ** min(62 - characters.bit_length(), 30)
        self.counts: Floats = pieces.counts.astype(np.float64)

    def __len__(self) -> int:
        return len(self._rows) - 1

    def _lattices(self) -> list[Ids]:
        return [self._runs.codes[self._runs.offsets[first] : self._runs.offsets[end]] for first, end in self._blocks]

    def probabilities(self) -> Floats:
        """Half a use is taken off each count, which starves pieces that are hardly needed. None gets to 0."""
        counts = np.where(self.counts < 1, self.counts * self.counts / 2, self.counts - 0.5)
        shares = counts / max(self.counts.sum(), 1)
        return np.maximum(shares, np.ldexp(1.0, -2 * _SCALE_BITS * self._table["length"].astype(np.int32)))

    def _weighed(self) -> NDArray[Any]:
        self._table["weight"] = np.ldexp(self.probabilities(), _SCALE_BITS * self._table["length"].astype(np.int32))
        return self._table

    def estimate(self) -> None:
        """One step of expectation and maximization."""
        table, runs = self._weighed(), self._runs
        totals = PerThread(lambda: np.zeros(len(table), np.int64))

        def add(block: tuple[int, int]) -> None:
            offsets, counts = runs.offsets[block[0] : block[1] + 1], runs.counts[block[0] : block[1]]
            _lattice.add_expected(table, runs.codes, offsets, counts, self._unit, totals.get())

        list(self._workers.map(add, self._blocks))
        self.counts = sum(totals.drain(), np.zeros(len(table), np.int64)) / self._unit

    def losses(self) -> Floats:
        """How many more tokens the text would take without each piece. A character cannot be done without."""
        sizes = _lattice.alternatives(self._weighed(), self._own, self._seeds.offsets[self._rows])
        return np.where(self._table["length"] > 1, self.counts * (sizes - 1), np.inf)

    def keep(self, size: int) -> None:
        """Keeps the pieces whose loss would be largest."""
        kept = np.zeros(len(self._rows), bool)
        kept[np.argsort(-self.losses(), kind="stable")[: size + 1]] = True
        stand_ins = np.where(kept, np.arange(len(kept)), self._table["shorter"])
        while not kept[stand_ins].all():
            stand_ins = stand_ins[stand_ins]
        numbers = (np.cumsum(kept) - 1).astype(np.uint32)[stand_ins]
        list(self._workers.map(lambda lattice: numbers.take(lattice, out=lattice), [self._own, *self._lattices()]))
        self._table, self._rows, self.counts = self._table[kept], self._rows[kept], self.counts[kept]
        self._table["shorter"] = numbers[self._table["shorter"]]

    def pieces(self) -> list[str]:
        spelled = self._seeds.to_strings()
        return [spelled[row].replace(" ", SPACE) for row in self._rows[1:].tolist()]


def train(
    words: WordCounts, alphabet: Alphabet, size: int, banned: Collection[str], workers: Workers
) -> dict[str, float]:
    """At most `size` pieces, none of them `banned`, and the logarithms of their probabilities."""
    most = max(_SEEDS_A_PIECE * size, _FEWEST_SEEDS)
    _require_memory(words, alphabet, most, workers.threads)
    runs = alphabet.runs_in(words)
    model = Model(runs, seeds(runs, alphabet, most, banned, workers), workers)
    sizes = [len(model)] * 2  # the seeds get two estimates
    while sizes[-1] > size:
        sizes.append(max(size, int(sizes[-1] * _KEPT_SHARE)))
    with report.progress("Learning pieces", len(sizes)) as advance:
        for kept in sizes:
            if kept < len(model):
                model.keep(kept)
            model.estimate()
            advance(1)
        model.keep(int(np.count_nonzero(model.losses()[1:] >= _LEAST_LOSS)))
        model.estimate()
    return dict(zip(model.pieces(), map(math.log, model.probabilities()[1:]), strict=True))


def _require_memory(words: WordCounts, alphabet: Alphabet, most_seeds: int, threads: int) -> None:
    places = max(int(alphabet.places.sum()), 1)
    at_once = sorted(int(alphabet.places[part].sum()) for part in alphabet.parts())[-threads:]

    def need(count: float, text_bytes: float) -> float:
        characters = places * text_bytes / max(len(words.words.data), 1)
        runs = 4 * characters + 20 * (count + characters / 64)
        searching = 40 * characters * sum(at_once) / places + 20e6 * len(at_once)
        return runs + searching + min(most_seeds, characters / 2) * (400 + 8 * threads)

    words.require_memory(need)
