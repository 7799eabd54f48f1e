"""Finds the documents that repeat an earlier one, a test set's or a valid one.

`HashDocuments` writes rows for each cleaned document, and `FindDuplicates` groups them. The examples of dropped
duplicates show each beside the document that it matched. `FindDuplicates` only chooses those pairs, by number. Their
two texts may lie in different parts of the corpus, so later passes collect them in `DuplicateExamples`.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np
from msgspec.structs import replace

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Ids, Ints, TextBatch
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft, Output
from bart_prep.base.workers import Workers
from bart_prep.cleaning._groups import NUMBER, Groups
from bart_prep.cleaning.bottom_k import BottomK
from bart_prep.cleaning.characters import fold
from bart_prep.cleaning.cleaner import CleanedBlock, CleanReader, HeldOutPart
from bart_prep.cleaning.dropped import SAMPLE_SIZE, Example, make_example
from bart_prep.cleaning.hash_index import NO_DROPS, DropList, GroupingStep, HashingStep, RowSource, RowsWritten
from bart_prep.cleaning.hash_rows import HASH_WIDTH, NUMBER_STEP, PROBE, hash_rows, max_differing_bits, sketch_rows
from bart_prep.cleaning.repeated_lines import FindRepeatedLines
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.layouts import describe_followed
from bart_prep.corpus.parts import Part, part_input_records
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read_counts import total_counts
from bart_prep.corpus.workspace import Workspace
from bart_prep.settings.declaration import recorded_settings

COPY_OF_VALID = "copy of a valid document"

# Why a document is dropped. If there are several reasons, the greatest counts.
STAYS, _NEAR, _EQUAL, _EXCLUDED, _VALID = range(5)
REASON_NAMES = ("", "near-duplicate", "duplicate", "excluded", COPY_OF_VALID)


class HashDocuments(HashingStep):
    """Writes the rows of each cleaned document, and adds up their sizes, by which languages are weighed."""

    name = "sign"
    progress_label = "Listing the documents"

    def __init__(self, workspace: Workspace, repeats: FindRepeatedLines | None, writes_rows: bool) -> None:
        """Without `writes_rows`, it only adds up the sizes."""
        super().__init__(workspace)
        self.follows = [repeats or workspace.index]
        self._settings = workspace.settings
        self._repeats = repeats
        self._writes_rows = writes_rows
        self._writes_sizes = writes_rows and self._settings.language_alpha != 1

    def expected_units(self) -> int:
        return super().expected_units() + bool(self._settings.valid) + bool(self._settings.exclude)

    def plan_units(self) -> list[Part]:
        """The held-out files come first, so that a document of the corpus is the later one of a matching pair."""
        corpus = self.workspace.corpus
        settings: dict[str, object] = {
            "dedup": self._settings.dedup,
            "similarity": self._settings.similarity,
            "rows": self._writes_rows,
        }
        units: list[Part] = [
            HeldOutPart(
                name=", ".join(file.name for file in files),
                output=Output.in_folder(self.workspace.scratch_dir, f"sign-{kind}"),
                settings=settings
                | recorded_settings(corpus.reading)
                | {"follows": describe_followed(files, corpus.reading)},
                inputs=[file.path for file in files],
                first_file=len(corpus.files),  # no part of the corpus starts there
                files=files,
                is_valid=kind == "valid",
            )
            for kind, files in (("valid", corpus.valid_files), ("excluded", corpus.excluded_files))
            if files
        ]
        repeats = self._repeats and self._repeats.digest()
        settings |= {"probes": bool(units), "sizes": self._writes_sizes, "repeats": repeats}
        return units + self.workspace.parts(self.name, **settings)

    def prepare(self, units: Sequence[Part], workers: Workers) -> None:
        super().prepare(units, workers)
        self._repeated_lines = DropList(self._repeats) if self._repeats else None

    def write(
        self, unit: Part, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[RowsWritten, list[FileRecord]]:
        # The sketches of short documents are many times as large as their text.
        block_size = self.run_bytes // 8 + 1 if self._settings.dedup == "near" else self.run_bytes
        reader = CleanReader(self.workspace, unit, workers, advance, block_size)
        writer = self.open_writer(unit, draft)
        sizes_file = draft.open(f"{unit.output.kind}.sizes") if self._writes_sizes else None
        result = RowsWritten(0, [])
        for row_arrays, sizes in reader.map_cleaned(self._hash_block, self._repeated_lines):
            for rows in row_arrays:
                writer.add(rows)
            if sizes_file:
                sizes_file.write(sizes)
            result.numbered += len(sizes)
            result.kept_bytes += int(sizes.sum())
        result.runs = writer.flush()
        if isinstance(unit, HeldOutPart):
            total_counts(file_reader.counts for file_reader in reader.readers).require_text(unit.files)
        return result, part_input_records(unit, reader.readers)

    def _hash_block(self, block: CleanedBlock) -> tuple[list[Ints], Ids]:
        """Returns the block's rows, and the size that cleaning left of each document that was read."""
        texts = block.left.texts
        rows_read = block.rows_read
        sizes = np.zeros(len(block.read), np.uint32)
        sizes[rows_read] = texts.lengths
        if not self._writes_rows:
            return [], sizes
        row_arrays = self._rows_of(texts, block.numbers)
        if (self._settings.valid or self._settings.exclude) and texts.data is not block.read.texts.data:
            # A test set may hold the document as it was before its lines were removed or repaired.
            unedited = block.read.texts[rows_read]
            changed = np.flatnonzero(unedited.hashes(0) != texts.hashes(0))
            for probes in self._rows_of(unedited[changed], block.numbers[changed]):
                probes[:, NUMBER] += PROBE
                row_arrays.append(probes)
        return row_arrays, sizes

    def _rows_of(self, texts: TextBatch, numbers: Ints) -> list[Ints]:
        """Returns an array of hash rows, and for `--dedup near` also one of sketch rows."""
        if self._settings.dedup in ("normalized", "near"):
            texts = fold(texts)
        hashes = hash_rows(texts, numbers)
        if self._settings.dedup == "near":
            return [hashes, sketch_rows(texts, hashes, self._settings.similarity)]
        return [hashes]


class FindDuplicates(GroupingStep):
    """Drops each document that matches a held-out one, and with `--dedup` each that matches an earlier one."""

    name = "dedup"
    progress_label = "Finding duplicates"

    def locate_parts(self) -> None:
        super().locate_parts()
        parts = self.hashing.units
        self._sources = np.zeros(len(parts), np.int64)
        self._held_out_reasons = np.full(len(parts), STAYS)  # for a held-out part, why its copies are dropped
        for place, part in enumerate(parts):
            if isinstance(part, HeldOutPart):
                self._held_out_reasons[place] = _VALID if part.is_valid else _EXCLUDED
            else:
                self._sources[place] = self.workspace.source_of(part)

    def find_drops(self, read_rows: RowSource, groups: Groups) -> Iterator[Ints]:
        settings = self.workspace.settings
        for rows in read_rows():
            if rows.shape[1] == HASH_WIDTH:
                earlier = groups.first_equal(rows)
                duplicate_reason = _EQUAL
            else:
                earlier = groups.first_similar(rows, max_differing_bits(settings.similarity))
                duplicate_reason = _NEAR
            matching = np.flatnonzero(earlier >= 0)
            numbers, probes = np.divmod(rows[matching, NUMBER], NUMBER_STEP)
            matched = earlier[matching] // NUMBER_STEP
            reasons = self._held_out_reasons[self.parts_of(matched)]
            if settings.dedup != "none":
                reasons[(reasons == STAYS) & (probes != PROBE)] = duplicate_reason
            is_dropped = (reasons != STAYS) & (self._held_out_reasons[self.parts_of(numbers)] == STAYS)
            if is_dropped.any():
                yield np.column_stack([numbers, reasons, matched])[is_dropped]

    def choose_examples(self, drops: Ints) -> Ints:
        """Returns a bottom-k sample of the documents of each source and reason, each with its earliest match."""
        drops = drops[np.argsort(drops[:, 2])]  # by the match, since the sample keeps a document's first row
        numbers, reasons, _ = drops.T
        keys = position_keys(("duplicates",), numbers)
        sources = self._sources[self.parts_of(numbers)]
        examples = [NO_DROPS]
        for source, reason in product(np.unique(sources), np.unique(reasons)):
            rows = np.flatnonzero((sources == source) & (reasons == reason))
            sample = BottomK(SAMPLE_SIZE)
            sample.add(keys[rows], drops[rows])
            sample.merge()
            examples.append(sample.values)
        return np.concatenate(examples)

    def example_drops(self) -> Ints:
        """Returns the sample of all units together."""
        self.locate_parts()
        drops = [drop for done in self.results() for drop in done.result.examples]
        return self.choose_examples(np.array(drops, np.int64).reshape(-1, 3))


class DuplicateExamples:
    """Collects the texts of the documents in some drops, as a pass over the corpus meets them. Any thread may add."""

    def __init__(self, drops: Ints) -> None:
        self.collected: list[Example] = []  # each with its document's number as the key
        self._drops = drops
        numbers, _, matched = drops.T
        self._wanted = np.union1d(numbers, matched)

    def add(self, documents: Documents, numbers: Ints, reasons: Bytes) -> None:
        """Keeps those of the documents that are wanted. `numbers` must be sorted, and not empty."""
        for row in np.searchsorted(numbers, self._wanted_between(numbers[0], numbers[-1] + 1)).tolist():
            self.collected.append(make_example(documents, row, REASON_NAMES[reasons[row]], int(numbers[row])))

    def add_held_out(self, hashing: HashingStep, workers: Workers) -> None:
        """Reads the test sets and the valid file, if they hold wanted documents. No other pass reads them."""
        for part, (first, end) in zip(hashing.units, pairwise(hashing.first_numbers()), strict=True):
            if isinstance(part, HeldOutPart) and len(self._wanted_between(first, end)):
                for block in CleanReader(hashing.workspace, part, workers).map_edited(lambda block: block):
                    if len(block.left):
                        self.add(block.left, block.numbers + first, np.full(len(block.left), STAYS))

    def pairs(self) -> Iterator[Example]:
        """Yields an example for each drop, with the document that it matched. All parts must have been collected."""
        by_number = {example.key: example for example in self.collected}
        for number, reason, matched in self._drops.tolist():
            example = by_number[number]
            match = by_number[matched]
            if example.reason == REASON_NAMES[reason]:  # otherwise it was also dropped for a greater reason
                fields = ("matched_file", match.file), ("matched_line", match.line), ("matched_text", match.text)
                yield replace(example, extra_fields=fields)

    def _wanted_between(self, first: int, end: int) -> Ints:
        low, high = np.searchsorted(self._wanted, [first, end])
        return self._wanted[low:high]
