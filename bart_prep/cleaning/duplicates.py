"""The pass before the shuffle that lists each cleaned document, for finding duplicates and for weighing languages.

From the documents' rows to verdicts on those that repeat an earlier one, a test set's or a valid one.

The examples of dropped duplicates, each beside the document that it matched.

The dedup step chooses the pairs, by number. Their two texts may lie in different parts of the corpus, so the pass over
each part notes those that it meets, and they are put together at the end.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Ids, Ints, TextBatch
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft, Output
from bart_prep.base.workers import Workers
from bart_prep.cleaning._groups import NUMBER, Groups
from bart_prep.cleaning.characters import folded
from bart_prep.cleaning.cleaner import Cleaned, CleanPass
from bart_prep.cleaning.dropped import SAMPLE_SIZE, Example, example_of
from bart_prep.cleaning.hash_index import Buckets, Judging, Listing, RowsWritten, Stream
from bart_prep.cleaning.hash_rows import HASH_WIDTH, hash_rows, most_different, sketch_rows
from bart_prep.cleaning.repeated_lines import FindRepeats, RepeatedLines
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.parts import Part, records_of
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read_counts import total_counts
from bart_prep.corpus.workspace import Workspace
from bart_prep.settings.declaration import recorded_settings

VALID, EXCLUDED = -2, -1  # `first` in the parts of the files that are not trained on


class Sign(Listing):
    name, progress_label = "sign", "Listing the documents"

    def __init__(self, space: Workspace, repeats: FindRepeats | None, compares: bool) -> None:
        """Unless it `compares`, it only adds up the sizes."""
        super().__init__(space)
        self._repeats, self._compares, self.follows = repeats, compares, [repeats or space.index]
        self._keeps_sizes = compares and space.settings.language_alpha != 1

    def expected_units(self) -> int:
        return super().expected_units() + bool(self.space.settings.valid) + bool(self.space.settings.exclude)

    def plan_units(self) -> list[Part]:
        """The files that are not trained on come first."""
        space, corpus, settings = self.space, self.space.corpus, self.space.settings
        own: dict[str, object] = {"dedup": settings.dedup, "similarity": settings.similarity, "rows": self._compares}
        others = [
            Part(
                name=", ".join(file.name for file in files),
                output=Output.in_folder(space.scratch, f"sign{kind}"),
                settings=own | recorded_settings(corpus.reading),
                inputs=[file.path for file in files],
                first=kind,
                files=files,
            )
            for kind, files in ((VALID, corpus.valid_files), (EXCLUDED, corpus.excluded_files))
            if files
        ]
        own |= {"probes": bool(others), "sizes": self._keeps_sizes, "repeats": self._repeats and self._repeats.digest()}
        return others + [replace(part, settings=part.settings | own | more) for part, more in space.parts(self.name)]

    def prepare(self, units: Sequence[Part], workers: Workers) -> None:
        super().prepare(units, workers)
        self._lines = RepeatedLines(self._repeats) if self._repeats else None

    def write(
        self, unit: Part, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[RowsWritten, list[FileRecord]]:
        reading = CleanPass(
            self.space, unit, workers, advance, self.run_bytes // 8 + 1 if self._near else self.run_bytes
        )
        writer, result = self.writer(unit, draft), RowsWritten(0, [])
        sizes_file = draft.open(f"{unit.output.kind}.sizes") if self._keeps_sizes else None
        for listed, sizes in reading.filtered(self._listed, self._lines.of(unit) if self._lines else None):
            for rows in listed:
                writer.add(rows)
            if sizes_file:
                sizes_file.write(sizes)
            result.numbered += len(sizes)
            result.kept_bytes += int(sizes.sum())
        result.runs = writer.flush()
        if unit.first < 0:
            total_counts(reader.counts for reader in reading.readers).require_text(unit.files)
        return result, records_of(unit, reading.readers)

    @property
    def _near(self) -> bool:
        return self.space.settings.dedup == "near"

    def _listed(self, block: Cleaned) -> tuple[list[Ints], Ids]:
        """The rows, and the size that is left of each document that was read."""
        places, sizes = block.places, np.zeros(len(block.read), np.uint32)
        sizes[places] = block.left.texts.lengths
        if not self._compares:
            return [], sizes
        listed, settings = self._rows(block.left.texts, block.numbers), self.space.settings
        if (settings.valid or settings.exclude) and block.left.texts.data is not block.read.texts.data:
            # A test set may hold the document as it was before its lines were removed or repaired.
            before = block.read.texts[places]
            edited = np.flatnonzero(before.hashes(0) != block.left.texts.hashes(0))
            for probes in self._rows(before[edited], block.numbers[edited]):
                probes[:, NUMBER] += 1
                listed.append(probes)
        return listed, sizes

    def _rows(self, texts: TextBatch, numbers: Ints) -> list[Ints]:
        settings = self.space.settings
        texts = folded(texts) if settings.dedup in ("normalized", "near") else texts
        hashes = hash_rows(texts, numbers)
        return [hashes, sketch_rows(texts, hashes, settings.similarity)] if self._near else [hashes]


COPY_OF_VALID = "copy of a valid document"
REASONS = ("", "near-duplicate", "duplicate", "excluded", COPY_OF_VALID)  # of several, the last counts
_NEAR, _EQUAL, _OF_KIND = 1, 2, {EXCLUDED: 3, VALID: 4}


class Dedup(Judging):
    name, progress_label = "dedup", "Finding duplicates"

    def prepare(self, units: Sequence[Buckets], workers: Workers) -> None:
        super().prepare(units, workers)
        self._locate_parts()

    def judge(self, rows: Stream, groups: Groups) -> Iterator[tuple[Ints, Ints]]:
        settings = self.space.settings
        for some in rows():
            equal = some.shape[1] == HASH_WIDTH
            firsts = (
                groups.first_equal(some) if equal else groups.first_similar(some, most_different(settings.similarity))
            )
            found = np.flatnonzero(firsts >= 0)
            (numbers, is_probe), matched = np.divmod(some[found, NUMBER], 2), firsts[found] // 2
            reasons = self._held_reasons[self._parts_of(matched)]
            reasons[(reasons == 0) & (is_probe == 0) & (settings.dedup != "none")] = _EQUAL if equal else _NEAR
            dropped = (reasons > 0) & (self._held_reasons[self._parts_of(numbers)] == 0)
            if dropped.any():
                yield (8 * numbers + reasons)[dropped], matched[dropped]

    def sample(self, pairs: Ints) -> Ints:
        """For each source and reason, the documents with the smallest random keys, each with its first match."""
        numbers = pairs[:, 0] >> 3
        keys = position_keys(("duplicates",), numbers)
        kinds = 8 * self._sources[self._parts_of(numbers)] + (pairs[:, 0] & 7)
        chosen = [pairs[:0]]
        for kind in np.unique(kinds):
            own = np.flatnonzero(kinds == kind)
            own = own[keys[own] <= np.unique(keys[own])[:SAMPLE_SIZE][-1]]
            own = own[np.lexsort((pairs[own, 1], keys[own]))]
            chosen.append(pairs[own[np.unique(keys[own], return_index=True)[1]]])
        return np.concatenate(chosen)

    def examples(self) -> Ints:
        """The sample of all units together."""
        self._locate_parts()
        return self.sample(
            np.array([pair for done in self.results() for pair in done.result.sample], int).reshape(-1, 2)
        )

    def _locate_parts(self) -> None:
        parts, corpus = self.listing.units, self.space.corpus
        self._firsts = np.array(self.listing.first_numbers())
        self._held_reasons = np.array([_OF_KIND.get(part.first, 0) for part in parts])
        self._sources = np.array([corpus.number_of(part.files[0]) if part.first >= 0 else -1 for part in parts])

    def _parts_of(self, numbers: Ints) -> Ints:
        return np.searchsorted(self._firsts, numbers, "right") - 1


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
