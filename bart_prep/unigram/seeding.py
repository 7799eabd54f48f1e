"""From word counts to the pieces that training starts with: an alphabet, and the most frequent substrings."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from bart_prep.base.batch import Ids, Ints, offsets_of
from bart_prep.base.errors import DataError
from bart_prep.base.workers import PerThread, Workers
from bart_prep.bpe.counting import WordCounts
from bart_prep.unigram import _substrings
from bart_prep.unigram.pieces import SPACE, codes_of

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
