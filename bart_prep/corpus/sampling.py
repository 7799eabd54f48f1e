"""A seeded sample of a corpus, spread over all of it.

Each document gets a random number from the seed and its position, which puts it in one of many lots. A first pass, the
survey, adds up the text in each lot, and the sample is the lowest lots that fit the budget. So it depends on the text
alone, not on how the files are encoded or packed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.manifest import FileRecord
from bart_prep.base.workers import PerThread, Workers
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.files import InputFile
from bart_prep.corpus.formats import is_packed
from bart_prep.corpus.parts import Index, Part
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read_counts import ReadCounts, total_counts
from bart_prep.corpus.reader import Reader
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.tokenizer_settings import SampleSettings

T = TypeVar("T")

LOTS = 54 << 10  # a float's exponent and ten more bits: a sample is cut to 0.1% of its size, however small its share


class TrainingText(Protocol):
    """What a tokenizer learns from: a `Sample` of files, or the head of the shuffle."""

    def feed(self, label: str, work: Callable[[TextBatch], object]) -> None: ...
    def in_order(self, label: str, work: Callable[[TextBatch], T]) -> Iterator[T]: ...
    def at_most(self, gigabytes: float) -> "TrainingText": ...
    def require_text(self) -> None: ...
    @property
    def text_bytes(self) -> int: ...


@dataclass(frozen=True)
class Within:
    """One part of the corpus, as a unit of a step reads it."""

    index: Index
    part: Part
    advance: report.Advance
    cutoff: int = LOTS  # from the survey of the whole corpus


class Sample:
    def __init__(
        self,
        files: Sequence[InputFile],
        reading: ReadSettings,
        settings: SampleSettings,
        workers: Workers,
        within: Within | None = None,
    ) -> None:
        self._files, self._reading, self._settings, self._workers = files, reading, settings, workers
        self._within, self._cutoff = within, within.cutoff if within else None
        self._taken: dict[int, int] = {}
        self.readers: list[Reader] = []

    def at_most(self, gigabytes: float) -> "Sample":
        """Another sample of the same corpus, no larger than this one."""
        smaller = replace(self._settings, max_data_gb=min(self._settings.max_data_gb or gigabytes, gigabytes))
        return Sample(self._files, self._reading, smaller, self._workers)

    def survey(self) -> Ints:
        """The bytes of text in each lot. The surveys of several parts add up."""
        totals = PerThread(lambda: np.zeros(LOTS, np.int64))

        def read(file: int) -> None:
            def weigh(batch: Documents) -> None:
                np.add.at(totals.get(), self._lots(file, batch.positions), batch.texts.lengths)

            for _ in self.readers[file].map(weigh):
                pass

        with self._progress("Measuring the corpus") as advance:
            self._workers.map_streams(read, self._open(advance))
        return sum(totals.drain(), np.zeros(LOTS, np.int64))

    def feed(self, label: str, work: Callable[[TextBatch], object]) -> None:
        """Calls `work` on every batch of the sample, on all threads and in any order."""

        def read(file: int) -> None:
            for _ in self._map(file, work):
                pass

        self._settle()
        with self._progress(label) as advance:
            self._workers.map_streams(read, self._open(advance))

    def in_order(self, label: str, work: Callable[[TextBatch], T]) -> Iterator[T]:
        self._settle()
        with self._progress(label) as advance:
            for file in self._open(advance):
                yield from self._map(file, work)

    @property
    def text_bytes(self) -> int:
        """The size of the sample. Like the tally and the records, it is known once the sample has been read."""
        return sum(self._taken.values())

    def counts(self) -> ReadCounts:
        return total_counts(reader.counts for reader in self.readers)

    def require_text(self) -> None:
        self.counts().require_text(self._files)

    def records(self, folder: Path) -> list[FileRecord]:
        return [reader.record(folder) for reader in self.readers]

    def _settle(self) -> None:
        if self._cutoff is None:
            surveyed = needs_survey(self._files, self._reading, self._settings)
            self._cutoff = cutoff_for(self.survey(), self._settings) if surveyed else LOTS

    def _progress(self, label: str) -> AbstractContextManager[report.Advance]:
        outer = self._within.advance if self._within else None
        return report.progress(label, sum(file.size for file in self._files), outer)

    def _open(self, advance: report.Advance) -> range:
        """Begins a pass. Returns the readers' numbers."""
        if self._within:
            self.readers = self._within.index.readers(self._within.part, self._workers, advance)
        else:
            self.readers = [Reader(file, self._reading, self._workers, advance) for file in self._files]
        return range(len(self.readers))

    def _lots(self, file: int, positions: Ints) -> Ints:
        place = file + (self._within.part.first if self._within else 0)
        keys = (position_keys(("sample", self._settings.seed, place), positions) >> np.uint64(11)) + np.uint64(1)
        return (keys.astype(np.float64).view(np.int64) >> 42) - (1023 << 10)

    def _map(self, file: int, work: Callable[[TextBatch], T]) -> Iterator[T]:
        def choose(documents: Documents) -> tuple[int, T]:
            batch = documents.texts
            if self._cutoff is not None and self._cutoff < LOTS:
                batch = batch[self._lots(file, documents.positions) < self._cutoff]
            return int(batch.lengths.sum()), work(batch)

        self._taken[file] = 0
        for size, result in self.readers[file].map(choose):
            self._taken[file] += size
            yield result


def needs_survey(files: Sequence[InputFile], reading: ReadSettings, settings: SampleSettings) -> bool:
    """False where the files' sizes show that all the text fits."""
    size = 0
    for file in files if settings.max_data_gb else ():
        with file.path.open("rb") as stream:
            grows = reading != ReadSettings() or stream.read(1) in b"\xff\xfe\0"
        size += file.size * (3 if grows else 1)  # another encoding, or U+FFFD, may make three bytes of one
        if size > round(settings.max_data_gb * 1e9) or is_packed(file):
            return True
    return False


def cutoff_for(survey: Ints, settings: SampleSettings) -> int:
    """The first lot that is not in the sample, from the survey of the whole corpus. At least one document is."""
    running, budget = np.cumsum(survey), round(settings.max_data_gb * 1e9)
    return int(max(np.searchsorted(running, budget, "right"), np.searchsorted(running, 1) + 1))
