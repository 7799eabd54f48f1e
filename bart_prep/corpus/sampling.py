"""A seeded sample of a corpus, spread over all of it.

Each document draws a lot by its position. A first pass, the survey, adds up the text under each lot, and the sample
is the lowest lots that fit the budget. So it depends on the text alone, not on how the files are encoded or packed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.manifest import FileRecord
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import PerThread, Workers
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read import sniffing, streams
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.files import InputFile
from bart_prep.corpus.read.reader import Reader, Tally
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.training import SampleSettings

T = TypeVar("T")

LOTS = 54 << 10  # a float's exponent and ten more bits: a sample is cut to 0.1% of its size, however small its share


class Sample:
    """With a `task`, only that task's share of the files is read."""

    def __init__(
        self,
        sources: Sequence[InputFile],
        reading: ReadSettings,
        settings: SampleSettings,
        workers: Workers,
        task: Task = ALONE,
    ) -> None:
        self._sources, self._reading, self._settings, self._workers = sources, reading, settings, workers
        self._mine = task.share(range(len(sources)))
        self._budget = round(settings.max_data_gb * 1e9)
        self._readers: dict[int, Reader] = {}
        self._taken: dict[int, int] = {}
        self._cutoff: int | None = None if self.needs_survey() else LOTS

    def at_most(self, gigabytes: float) -> "Sample":
        """Another sample of the same corpus, no larger than this one."""
        smaller = replace(self._settings, max_data_gb=min(self._settings.max_data_gb or gigabytes, gigabytes))
        return Sample(self._sources, self._reading, smaller, self._workers)

    def needs_survey(self) -> bool:
        """False where the files' sizes show that all the text fits."""
        if not self._settings.max_data_gb:
            return False
        total = 0
        for source in self._sources:
            with source.path.open("rb") as file:
                head = file.read(16)
            if streams.archive_kind(head) or sniffing.is_parquet(head):
                return True
            grows = self._reading != ReadSettings() or head[:1] in b"\xff\xfe\0"
            total += source.size * (3 if grows else 1)  # another encoding, or U+FFFD, may make three bytes of one
            if total > self._budget:
                return True
        return False

    def survey(self) -> Ints:
        """The bytes of text under each lot. The surveys of several tasks add up."""
        totals = PerThread(lambda: np.zeros(LOTS, np.int64))

        def read(file: int) -> None:
            def weigh(batch: Documents) -> None:
                np.add.at(totals.get(), self._lots(file, batch.positions), batch.texts.lengths)

            for _ in Reader(self._sources[file], self._reading, self._workers, advance).map(weigh):
                pass

        with report.progress("Measuring the corpus", self._size()) as advance:
            self._workers.each(read, self._mine)
        return sum(totals.drain(), np.zeros(LOTS, np.int64))

    def settle(self, survey: Ints) -> None:
        """Fixes the sample, from the survey of the whole corpus. It holds at least one document."""
        running = np.cumsum(survey)
        self._cutoff = int(max(np.searchsorted(running, self._budget, "right"), np.searchsorted(running, 1) + 1))

    def feed(self, label: str, work: Callable[[TextBatch], object]) -> None:
        """Calls `work` on every batch of the sample, on all threads and in any order."""

        def read(file: int) -> None:
            for _ in self._map(file, work, advance):
                pass

        self._prepare()
        with report.progress(label, self._size()) as advance:
            self._workers.each(read, self._mine)

    def in_order(self, label: str, work: Callable[[TextBatch], T]) -> Iterator[T]:
        self._prepare()
        with report.progress(label, self._size()) as advance:
            for file in self._mine:
                yield from self._map(file, work, advance)

    @property
    def text_bytes(self) -> int:
        """The size of the sample. Like the tally and the records, it is known once the sample has been read."""
        return sum(self._taken.values())

    def tally(self) -> Tally:
        return Tally.total(reader.tally.to_counts() for reader in self._readers.values())

    def require_text(self) -> None:
        self.tally().require_text(self._sources)

    def records(self, folder: Path) -> list[FileRecord]:
        return [self._readers[file].record(folder) for file in self._mine]

    def _prepare(self) -> None:
        if self._cutoff is None:
            self.settle(self.survey())

    def _size(self) -> int:
        return sum(self._sources[file].size for file in self._mine)

    def _lots(self, file: int, positions: Ints) -> Ints:
        keys = (position_keys(("sample", self._settings.seed, file), positions) >> np.uint64(11)) + np.uint64(1)
        return (keys.astype(np.float64).view(np.int64) >> 42) - (1023 << 10)

    def _map(self, file: int, work: Callable[[TextBatch], T], advance: report.Advance) -> Iterator[T]:
        def choose(documents: Documents) -> tuple[int, T]:
            batch = documents.texts
            if self._cutoff is not None and self._cutoff < LOTS:
                batch = batch[self._lots(file, documents.positions) < self._cutoff]
            return int(batch.lengths.sum()), work(batch)

        reader = self._readers[file] = Reader(self._sources[file], self._reading, self._workers, advance)
        self._taken[file] = 0
        for size, result in reader.map(choose):
            self._taken[file] += size
            yield result
