"""Cleaning as the shuffle sees it: the steps that must run before it, and then the documents that stay."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np

from bart_prep.base.manifest import FileRecord
from bart_prep.base.workers import Workers
from bart_prep.cleaning.cleaner import CleanedBlock, CleanReader, HeldOutPart
from bart_prep.cleaning.dropped import Example
from bart_prep.cleaning.duplicates import REASON_NAMES, STAYS, DuplicateExamples, FindDuplicates, HashDocuments
from bart_prep.cleaning.hash_index import NO_DROPS, DropList
from bart_prep.cleaning.repeated_lines import FindRepeatedLines, HashLines
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.workspace import Workspace

T = TypeVar("T")

_SIZES_READ = 4 << 20  # the bytes of a file of documents' sizes that are read at a time


class CleaningSteps:
    """The steps before the shuffle, as far as the settings need them. The shuffle follows `last_step`.

    They are, in order, `HashLines`, `FindRepeatedLines`, `HashDocuments` and `FindDuplicates`.
    """

    def __init__(self, workspace: Workspace) -> None:
        settings = workspace.settings
        filterings = list(map(workspace.corpus.filtering_of, workspace.corpus.sources))
        removes_repeats = any(filtering.max_line_repeats for filtering in filterings)
        self.edits_text = removes_repeats or any(filtering.fix_text or filtering.drop_line for filtering in filterings)
        # The shuffle leaves out the copies of valid documents by itself, but does not know them once they are edited.
        compares = bool(settings.dedup != "none" or settings.exclude or (settings.valid and self.edits_text))
        needs_sizes = settings.language_alpha != 1
        self._workspace = workspace
        self._repeats = FindRepeatedLines(HashLines(workspace)) if removes_repeats else None
        self._hashing = HashDocuments(workspace, self._repeats, compares) if compares or needs_sizes else None
        self._dedup = FindDuplicates(self._hashing) if self._hashing and compares else None
        self.last_step = self._dedup or self._hashing or self._repeats or workspace.index

    def digests(self) -> dict[str, str]:
        """Returns digests of what the steps have found, for a fingerprint."""
        return {step.name: step.digest() for step in (self._repeats, self._dedup) if step}

    def kept_bytes(self) -> list[int]:
        """Returns the bytes that are left in each source after cleaning, and after duplicates are dropped."""
        assert self._hashing
        duplicates = DropList(self._dedup) if self._dedup else None
        kept = [0] * len(self._workspace.corpus.sources)
        for done in self._hashing.results():
            if isinstance(done.unit, HeldOutPart):
                continue
            source = self._workspace.source_of(done.unit)
            kept[source] += done.result.kept_bytes
            if duplicates:
                # A near-duplicate may be dropped by several units of dedup, so that step could not add this up.
                [record] = (file for file in done.manifest.outputs if file.path.endswith(".sizes"))
                first = duplicates.first_number(done.unit)
                for piece in record.read_pieces(done.unit.output.folder, _SIZES_READ):
                    sizes = np.frombuffer(piece, np.uint32)
                    kept[source] -= int(sizes[duplicates.reasons(first, len(sizes)) != STAYS].sum())
                    first += len(sizes)
        return kept

    def excluded_records(self, folder: Path) -> Iterator[FileRecord]:
        """Yields the records of the files of `--exclude`, for a manifest in `folder`."""
        if self._hashing:
            for done in self._hashing.results():
                if isinstance(done.unit, HeldOutPart) and not done.unit.is_valid:
                    yield from (file.rebased(done.unit.output.folder, folder) for file in done.manifest.inputs)

    def load_results(self) -> None:
        """Reads what the steps have found. Call it before `map_kept`."""
        self._repeated_lines = DropList(self._repeats) if self._repeats else None
        self._duplicates = DropList(self._dedup) if self._dedup else None
        self.example_drops = self._dedup.example_drops() if self._dedup else NO_DROPS

    def map_kept(
        self, reader: CleanReader, examples: DuplicateExamples, work: Callable[[CleanedBlock, Documents], T]
    ) -> Iterator[T]:
        """Yields `work` of each block and those of its documents that are no duplicates.

        The duplicates are added to the counts of the reader's cleaner.
        """

        def drop_duplicates(block: CleanedBlock) -> T:
            documents = block.left
            if self._duplicates and len(documents):
                numbers = block.numbers + self._duplicates.first_number(reader.part)
                first, last = numbers[[0, -1]].tolist()
                reasons = self._duplicates.reasons(first, last + 1 - first)[numbers - first]
                examples.add(documents, numbers, reasons)
                for reason in np.unique(reasons[reasons != STAYS]):
                    dropped = documents[np.flatnonzero(reasons == reason)]
                    reader.cleaner.counts.add_dropped(dropped, REASON_NAMES[reason], sampled=False)
                documents = documents[np.flatnonzero(reasons == STAYS)]
            return work(block, documents)

        return reader.map_cleaned(drop_duplicates, self._repeated_lines)

    def duplicate_examples(self, collected: list[Example], workers: Workers) -> Iterator[Example]:
        """Yields the examples of duplicates, from the documents that the passes over all parts have collected."""
        if self._dedup:
            examples = DuplicateExamples(self._dedup.example_drops())
            examples.collected += collected
            examples.add_held_out(self._dedup.hashing, workers)
            yield from examples.pairs()
