"""The first half of finding repeats: a pass over the corpus that lists each line or document as rows.

The second half of finding repeats: from a listing's rows to verdicts on its lines or documents.

Each unit takes a range of buckets, in pieces whose distinct keys fit in memory. Their copies need not fit, since the
rows stream past the table. A verdict is a number times eight, plus a reason from 1 on. They lie in sorted runs.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Ints, offsets_of
from bart_prep.base.manifest import FileRecord, digest_of
from bart_prep.base.output import Draft, Output
from bart_prep.base.steps import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.cleaning._groups import Groups
from bart_prep.cleaning.hash_rows import BUCKETS, SECTION, RowPlace, RowRun, RowWriter
from bart_prep.corpus.parts import Part
from bart_prep.corpus.workspace import Workspace

PartKey = tuple[int, int]
_SHORT_RUN = 4 << 20


def key_of(part: Part) -> PartKey:
    """The same for the units of different steps that read the same text."""
    return part.first, part.slice.number if part.slice else 0


class RowsWritten(msgspec.Struct):
    numbered: int  # the part's lines or documents, also those that have no row
    runs: list[RowPlace]
    kept_bytes: int = 0


class Listing(Step[Part, RowsWritten]):
    """Lines or documents are numbered through all its units."""

    result_type = RowsWritten
    shareable = temporary = True

    def __init__(self, space: Workspace) -> None:
        self.space, self.follows = space, [space.index]

    def expected_units(self) -> int:
        return len(list(self.space.parts(self.name)))

    def discard_work(self) -> None:
        self.space.give_up()

    def prepare(self, units: Sequence[Part], workers: Workers) -> None:
        self.space.begin()
        self.max_parallel_units = self.space.streams
        self.space.index.complete(units, workers)
        # Short runs stay in the processor's cache, but each costs the next step a seek. So they grow with the corpus.
        wanted = max(_SHORT_RUN, self.space.corpus.size // 300)
        self.run_bytes = min(wanted, self.space.memory(len(units), workers) // 4) + 1

    def writer(self, unit: Part, draft: Draft) -> RowWriter:
        return RowWriter(draft.open(f"{unit.output.kind}.rows"), self.run_bytes)

    def first_numbers(self) -> list[int]:
        """Of each unit, and then the total."""
        return list(offsets_of([done.result.numbered for done in self.results()]).tolist())

    def firsts_by_part(self) -> dict[PartKey, int]:
        return dict(zip(map(key_of, self.units), self.first_numbers(), strict=False))

    def runs(self) -> Iterator[RowRun]:
        for done, first in zip(self.results(), self.first_numbers(), strict=False):
            path = done.unit.output.folder / f"{done.unit.output.kind}.rows"
            yield from (RowRun(path, place, first) for place in done.result.runs)

    def digest(self) -> str:
        """Of all that the next step depends on. The units' settings say which source and limit each has."""
        manifests = [done.manifest for done in self.results()]
        return digest_of([(one.content_digest(), one.counts, one.settings) for one in manifests])


_WINDOW_BITS = 20  # verdicts are looked up for 2**20 neighbouring numbers at a time
_MOST_READ = 1 << 16  # rows at a time
Stream = Callable[[], Iterator[Ints]]  # a piece's rows, those of one key in the order of their numbers


@dataclass(frozen=True, kw_only=True)
class Buckets(Unit):
    low: int
    high: int


class Judged(msgspec.Struct):
    runs: list[int]  # their lengths
    sample: list[tuple[int, int]]  # some verdicts, each with the number of what it matched


class Judging(Step[Buckets, Judged]):
    result_type = Judged
    shareable = temporary = verify_checksums = True

    def __init__(self, listing: Listing) -> None:
        self.listing, self.space, self.follows = listing, listing.space, [listing]

    @abstractmethod
    def judge(self, rows: Stream, groups: Groups) -> Iterator[tuple[Ints, Ints]]:
        """Verdicts, and the numbers that they matched."""

    def sample(self, pairs: Ints) -> Ints:
        """Those of the (verdict, match) pairs to keep as examples."""
        return pairs[:0]

    def expected_units(self) -> int:
        return min(max(self.listing.expected_units(), 4), 256)

    def plan_units(self) -> list[Buckets]:
        settings, sections = {"listed": self.listing.digest()}, _ranges(0, BUCKETS // SECTION, self.expected_units())
        return [
            Buckets(
                name=f"buckets {low} to {high - 1}",
                output=Output.in_folder(self.space.scratch, f"{self.name}-{low}-{high}"),
                settings=settings,
                size=high - low,
                low=low,
                high=high,
            )
            for low, high in ((low * SECTION, high * SECTION) for low, high in sections)
        ]

    def digest(self) -> str:
        return digest_of([(done.manifest.content_digest(), done.result.sample) for done in self.results()])

    def prepare(self, units: Sequence[Buckets], workers: Workers) -> None:
        self.space.begin()
        self.max_parallel_units = self.space.streams
        self._runs, self._memory = list(self.listing.runs()), self.space.memory(len(units), workers)

    def write(
        self, unit: Buckets, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Judged, list[FileRecord]]:
        file, runs = draft.open(f"{unit.output.kind}.verdicts"), []
        waiting, count, sample = [np.empty(0, np.int64)], 0, np.empty((0, 2), np.int64)

        def flush() -> None:
            verdicts = np.concatenate(waiting)
            verdicts.sort()
            file.write(verdicts)
            runs.extend([len(verdicts)] * bool(len(verdicts)))
            del waiting[1:]

        for width in sorted({run.place.width for run in self._runs}):
            for verdicts, matched in self._judged(unit, width):
                waiting.append(verdicts)
                sample = self.sample(np.concatenate([sample, np.stack([verdicts, matched], axis=1)]))
                count += len(verdicts)
                if 64 * count > self._memory:
                    flush()
                    count = 0
        flush()
        advance(unit.size)
        return Judged(runs, [(verdict, matched) for verdict, matched in sample.tolist()]), []

    def _judged(self, unit: Buckets, width: int) -> Iterator[tuple[Ints, Ints]]:
        runs = [run for run in self._runs if run.place.width == width]
        expected = sum(run.place.rows for run in runs) * unit.size // BUCKETS
        most = max(self._memory // (40 * width), 16)  # a table has room to spare, and may have to grow
        at_once = min(most // 8, _MOST_READ)
        for run in runs:
            run.verify(unit.low, unit.high, at_once)
        pieces = _ranges(unit.low, unit.high, expected // most + 1)
        for low, high in pieces:
            spans = [(run, run.between(low, high)) for run in runs]

            def rows(spans: Sequence[tuple[RowRun, range]] = spans) -> Iterator[Ints]:
                return (rows for run, span in spans for rows in run.read(span, at_once))

            yield from self.judge(rows, Groups(width, expected // len(pieces), low, high))


class Verdicts:
    """Looks up the verdicts of a step. Any thread may ask."""

    def __init__(self, step: Judging) -> None:
        self._runs = [
            (done.unit.output.folder / f"{done.unit.output.kind}.verdicts", 8 * start, end - start)
            for done in step.results()
            for start, end in pairwise(offsets_of(done.result.runs).tolist())
        ]
        self._window = lru_cache(maxsize=2 * step.space.streams + 2)(self._load)

    def reasons(self, first: int, count: int) -> Bytes:
        """For so many numbers from `first` on: the greatest reason given, or 0."""
        windows = range(first >> _WINDOW_BITS, (first + count >> _WINDOW_BITS) + 1)
        pieces = (self._window(one)[max(first - (one << _WINDOW_BITS), 0) :][:count] for one in windows)
        return np.concatenate(list(pieces))[:count]

    def _load(self, window: int) -> Bytes:
        reasons, first = np.zeros(1 << _WINDOW_BITS, np.uint8), window << _WINDOW_BITS
        for path, offset, count in self._runs:
            run = np.asarray(np.memmap(path, np.int64, "r", offset, count))
            verdicts = run[slice(*np.searchsorted(run, [8 * first, 8 * (first + len(reasons))]))]
            np.maximum.at(reasons, (verdicts >> 3) - first, (verdicts & 7).astype(np.uint8))
        return reasons


def _ranges(low: int, high: int, count: int) -> list[tuple[int, int]]:
    count = min(count, high - low)
    return list(pairwise(low + (high - low) * step // count for step in range(count + 1)))
