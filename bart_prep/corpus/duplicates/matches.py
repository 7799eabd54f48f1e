"""The examples of dropped duplicates, each beside the document that it matched.

The dedup step chooses the pairs, by number. Their two texts may lie in different parts of the corpus, so the pass over
each part notes those that it meets, and they are put together at the end.
"""

from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from bart_prep.base.batch import Bytes, Ints
from bart_prep.base.workers import Workers
from bart_prep.corpus.clean.dropped import Example, example_of
from bart_prep.corpus.duplicates.clean_pass import CleanPass
from bart_prep.corpus.duplicates.dedup import REASONS, Dedup
from bart_prep.corpus.read.documents import Documents


class Matches:
    """Any number of threads may note."""

    def __init__(self, pairs: Ints) -> None:
        """Each pair is a verdict and the number that it matched."""
        self._pairs, self._wanted = pairs, np.union1d(pairs[:, 0] >> 3, pairs[:, 1])
        self.noted: list[Example] = []  # with a document's number as the key

    def note(self, documents: Documents, numbers: Ints, reasons: Bytes) -> None:
        """`numbers` is sorted, and not empty."""
        wanted = self._wanted[slice(*np.searchsorted(self._wanted, [numbers[0], numbers[-1] + 1]))]
        for row in np.searchsorted(numbers, wanted).tolist():
            self.noted.append(example_of(documents, row, REASONS[reasons[row]], int(numbers[row])))

    def note_untrained(self, dedup: Dedup, workers: Workers) -> None:
        """No pass of the shuffle reads the test sets and the valid file."""
        listing = dedup.listing
        for done, first in zip(listing.results(), listing.first_numbers(), strict=False):
            if done.unit.first < 0 and ((first <= self._wanted) & (self._wanted < first + done.result.numbered)).any():
                for block in CleanPass(dedup.space, done.unit, workers).edited(lambda block: block):
                    if len(block.left):
                        self.note(block.left, block.numbers + first, np.zeros(len(block.left), np.uint8))

    def paired(self, noted: Iterable[Example]) -> Iterator[Example]:
        by_number = {one.key: one for one in noted}
        for verdict, number in self._pairs.tolist():
            one, other = by_number[verdict >> 3], by_number[number]
            if one.reason == REASONS[verdict & 7]:  # else it was dropped for a weightier reason too
                more = ("matched_file", other.file), ("matched_line", other.line), ("matched_text", other.text)
                yield msgspec.structs.replace(one, more=more)
