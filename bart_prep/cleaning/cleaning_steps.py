"""What the shuffle sees of cleaning: the steps that must come before it, and then the documents that stay."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bart_prep.base.manifest import FileRecord
from bart_prep.base.steps import FinishedUnit
from bart_prep.base.workers import Workers
from bart_prep.cleaning.cleaner import Cleaned, CleanPass
from bart_prep.cleaning.dropped import Example
from bart_prep.cleaning.duplicates import EXCLUDED, REASONS, Dedup, Matches, Sign
from bart_prep.cleaning.hash_index import RowsWritten, Verdicts, key_of
from bart_prep.cleaning.repeated_lines import FindRepeats, ListLines, RepeatedLines
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.parts import Part
from bart_prep.corpus.workspace import Workspace

T = TypeVar("T")
_SIZES_READ = 1 << 20


class Cleaning:
    """Its steps are lines, repeats, sign and dedup, as far as the settings need them."""

    def __init__(self, space: Workspace) -> None:
        settings, each = space.settings, [space.corpus.filtering_of(source) for source in space.corpus.sources]
        # The shuffle leaves out the copies of valid documents by itself, but does not know them once they are edited.
        self.edits = any(one.fix_text or one.drop_line or one.max_line_repeats for one in each)
        compares = bool(settings.dedup != "none" or settings.exclude or (settings.valid and self.edits))
        self._space = space
        self._repeats = FindRepeats(ListLines(space)) if any(one.max_line_repeats for one in each) else None
        self._sign = Sign(space, self._repeats, compares) if compares or settings.language_alpha != 1 else None
        self._dedup = Dedup(self._sign) if self._sign and compares else None
        self.last = self._dedup or self._sign or self._repeats or space.index

    def recorded(self) -> dict[str, Any]:
        """What the steps have found, for a fingerprint."""
        return {step.name: step.digest() for step in (self._repeats, self._dedup) if step}

    def kept_bytes(self) -> list[int]:
        """Of each source."""
        assert self._sign
        corpus, verdicts = self._space.corpus, Verdicts(self._dedup) if self._dedup else None
        kept = [0] * len(corpus.sources)
        for done, first in zip(self._sign.results(), self._sign.first_numbers(), strict=False):
            if done.unit.first >= 0:
                source = corpus.number_of(done.unit.files[0])
                kept[source] += done.result.kept_bytes
                kept[source] -= _dropped_bytes(done, first, verdicts) if verdicts else 0
        return kept

    def excluded_records(self, folder: Path) -> list[FileRecord]:
        signed = [done for done in self._sign.results() if done.unit.first == EXCLUDED] if self._sign else []
        return [file.rebased(self._space.scratch, folder) for done in signed for file in done.manifest.inputs]

    def prepare(self) -> None:
        """Before `staying`."""
        self._lines = RepeatedLines(self._repeats) if self._repeats else None
        self._verdicts = Verdicts(self._dedup) if self._dedup else None
        self._firsts = self._sign.firsts_by_part() if self._sign else {}
        self._pairs = self._dedup.examples() if self._dedup else np.empty((0, 2), np.int64)

    def matches(self) -> Matches:
        """For one pass, before `staying`."""
        return Matches(self._pairs)

    def paired(self, noted: list[Example], workers: Workers) -> Iterator[Example]:
        """The examples of duplicates, from what the passes over all parts have noted."""
        if self._dedup:
            matches = Matches(self._dedup.examples())
            matches.note_untrained(self._dedup, workers)
            yield from matches.paired(noted + matches.noted)

    def staying(self, reading: CleanPass, matches: Matches, work: Callable[[Cleaned, Documents], T]) -> Iterator[T]:
        """`work` for each block and those of its documents that stay. The others go into the cleaner's ledger."""

        def judge(block: Cleaned) -> T:
            documents = block.left
            if self._verdicts and len(documents):
                numbers = block.numbers + self._firsts[key_of(reading.part)]
                first, last = numbers[[0, -1]].tolist()
                reasons = self._verdicts.reasons(first, last + 1 - first)[numbers - first]
                matches.note(documents, numbers, reasons)
                for code in np.flatnonzero(np.bincount(reasons)[1:]) + 1:
                    reading.cleaner.ledger.drop(
                        documents[np.flatnonzero(reasons == code)], REASONS[code], sampled=False
                    )
                documents = documents[np.flatnonzero(reasons == 0)]
            return work(block, documents)

        return reading.filtered(judge, self._lines.of(reading.part) if self._lines else None)


def _dropped_bytes(done: FinishedUnit[Part, RowsWritten], first: int, verdicts: Verdicts) -> int:
    """A near-duplicate may have several verdicts, so the step that gave them could not add this up."""
    [record] = (file for file in done.manifest.outputs if file.path.endswith(".sizes"))
    dropped = 0
    for piece in record.read_pieces(done.unit.output.folder, 4 * _SIZES_READ):
        sizes = np.frombuffer(piece, np.uint32)
        dropped += int(sizes[verdicts.reasons(first, len(sizes)) > 0].sum())
        first += len(sizes)
    return dropped
