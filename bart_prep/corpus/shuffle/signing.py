"""The pass before the shuffle, for finding duplicates and for weighing languages: it lists each document's signature.

A signature is a 128-bit hash of the text. A run is as many rows as fit in memory, sorted by their bucket, which is the
signature's first 16 bits. In a file it lies as the buckets, padded to 8 bytes, and then the rows. A row is four 64-bit
numbers: the signature's halves, the document's number in its part, and its size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ints
from bart_prep.base.manifest import FileRecord
from bart_prep.base.options import recorded
from bart_prep.base.output import Draft, DraftFile, Output
from bart_prep.base.steps.step import Step
from bart_prep.base.workers import Workers
from bart_prep.corpus.clean.filters import Filters
from bart_prep.corpus.clean.signatures import signatures
from bart_prep.corpus.parts import Part, records_of
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.reader import Tally
from bart_prep.corpus.shuffle.workspace import Workspace

HIGH, LOW, NUMBER, SIZE = range(4)
BUCKETS = 1 << 16
VALID, EXCLUDED = -2, -1  # `first` in the parts of the files that are not trained on, and the numbers in their rows
ROW_MEMORY = 120  # what a row costs while it is being sorted
_SHORT_RUN = 1 << 17


class Signed(msgspec.Struct):
    documents: int  # also those that the filters drop, which have a number and no row
    kept_bytes: int
    runs: list[tuple[int, int]]  # where each starts, and its rows


class Sign(Step[Part, Signed]):
    name, label, result_type = "sign", "Reading the corpus a first time", Signed
    shared = interim = True

    def __init__(self, space: Workspace) -> None:
        self._space, self.follows = space, [space.index]
        self._normalized = space.settings.dedup == "normalized"

    def units(self) -> list[Part]:
        """The files that are not trained on come first."""
        space, corpus = self._space, self._space.corpus
        own = {"normalized": self._normalized, "rows": compares(space)}
        others = [
            Part(
                name=", ".join(file.name for file in files),
                output=Output.in_folder(space.scratch, f"sign{kind}"),
                settings=own | recorded(corpus.reading),
                inputs=[file.path for file in files],
                first=kind,
                files=files,
            )
            for kind, files in ((VALID, corpus.valid_files), (EXCLUDED, corpus.excluded_files))
            if files
        ]
        return others + [replace(part, settings=part.settings | own | more) for part, more in space.parts(self.name)]

    def expected_units(self) -> int:
        return len(self.units())

    def streams(self) -> int:
        return self._space.streams

    def give_up(self) -> None:
        self._space.give_up()

    def prepare(self, units: Sequence[Part], workers: Workers) -> None:
        self._space.begin()
        self._space.index.complete(units, workers)
        # Short runs stay in the processor's cache, but each costs the next step a seek. So they grow with the corpus.
        wanted = max(_SHORT_RUN, sum(file.size for file in self._space.corpus.files) // 10_000)
        self._most_rows = max(1, min(wanted, self._space.memory(len(units), workers) // ROW_MEMORY))

    def write(
        self, unit: Part, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Signed, list[FileRecord]]:
        corpus, file, result = self._space.corpus, draft.open(f"{unit.output.kind}.rows"), Signed(0, 0, [])
        source = corpus.sources[corpus.number_of(unit.files[0])] if unit.first >= 0 else None
        filters = Filters(corpus.filtering_of(source)) if source else None
        readers = self._space.index.readers(unit, workers, advance, block_size=self._most_rows * 16)
        waiting: list[Ints] = []
        count = 0
        with corpus.naming_source(unit.files[0]):
            for reader in readers:
                for rows, documents in reader.map(partial(self._rows, filters)):
                    rows[:, NUMBER] += result.documents
                    result.documents += documents
                    result.kept_bytes += int(rows[:, SIZE].sum())
                    if compares(self._space):
                        waiting.append(rows)
                        count += len(rows)
                    if count >= self._most_rows:
                        result.runs.append(_write_run(file, waiting))
                        count = 0
        if count:
            result.runs.append(_write_run(file, waiting))
        if source is None:
            Tally.total(reader.tally.to_counts() for reader in readers).require_text(unit.files)
        return result, records_of(unit, readers)

    def _rows(self, filters: Filters | None, documents: Documents) -> tuple[Ints, int]:
        texts, numbers = documents.texts, np.arange(len(documents))
        if filters and filters.active:
            numbers = np.flatnonzero(filters.judge(texts) == 0)
            texts = texts[numbers]
        rows = np.empty((len(texts), 4), np.int64)
        if compares(self._space):
            rows[:, :NUMBER] = signatures(texts, self._normalized).view(np.int64)
        rows[:, NUMBER], rows[:, SIZE] = numbers, texts.lengths
        return rows, len(documents)


def compares(space: Workspace) -> bool:
    """Whether documents are dropped for being equal to others."""
    settings = space.settings
    return bool(settings.dedup != "none" or settings.exclude or (settings.valid and space.mixed))


def _write_run(file: DraftFile, waiting: list[Ints]) -> tuple[int, int]:
    start, rows = file.size, np.concatenate(waiting)
    waiting.clear()
    buckets = (rows[:, HIGH] >> 48).astype(np.uint16)
    order = np.argsort(buckets, kind="stable")
    file.write(buckets[order])
    file.write(bytes(-file.size % 8))
    file.write(rows.take(order, axis=0))
    return start, len(rows)


def rows_between(path: Path, run: tuple[int, int], low: int, high: int, most: int) -> Iterator[Ints]:
    """A run's rows with buckets from `low` to before `high`, at most `most` at a time."""
    start, count = run
    buckets = np.memmap(path, np.uint16, "r", start, count)
    first, last = (int(buckets.searchsorted(np.uint16(one))) if one < BUCKETS else count for one in (low, high))
    for at in range(first, last, most):
        offset = start + -(-count // 4) * 8 + 32 * at
        yield np.fromfile(path, np.int64, 4 * min(most, last - at), offset=offset).reshape(-1, 4)
