"""From the documents' signatures to the list of those that repeat an earlier one, a test set's or a valid one.

Documents are numbered through the whole corpus. Each unit takes a range of buckets, and writes sorted runs of verdicts.
A verdict is a document's number times four, plus its reason.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Ints, offsets_of
from bart_prep.base.manifest import FileRecord, digest_of
from bart_prep.base.output import Draft, Output
from bart_prep.base.steps.step import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.shuffle.signing import BUCKETS, HIGH, NUMBER, ROW_MEMORY, SIZE, Sign, rows_between
from bart_prep.corpus.shuffle.workspace import Workspace

COPY_OF_VALID = "copy of a valid document"
REASONS = (COPY_OF_VALID, "excluded", "duplicate")  # reason 1, 2 and 3; 0 keeps
_WINDOW_BITS = 20  # verdicts are looked up for 2**20 neighbouring documents at a time


@dataclass(frozen=True, kw_only=True)
class Buckets(Unit):
    low: int
    high: int


class Judged(msgspec.Struct):
    runs: list[int]  # their lengths
    dropped_bytes: list[int]  # for each source


class Dedup(Step[Buckets, Judged]):
    name, label, result_type = "dedup", "Finding duplicates", Judged
    shared = interim = True

    def __init__(self, space: Workspace, sign: Sign) -> None:
        self._space, self._sign, self.follows = space, sign, [sign]

    def expected_units(self) -> int:
        return min(max(len(self._sign.units()), 4), 256)

    def units(self) -> list[Buckets]:
        signed = digest_of([(one.manifest.content_digest(), one.manifest.counts) for one in self._sign.results()])
        sources = [part.files[0].source for part in self._sign.units()]
        settings = {"signed": signed, "sources": digest_of(sources), "dedup": self._space.settings.dedup}
        return [
            Buckets(
                name=f"buckets {low} to {high - 1}",
                output=Output.in_folder(self._space.scratch, f"dedup-{low}-{high}"),
                settings=settings,
                size=high - low,
                low=low,
                high=high,
            )
            for low, high in _ranges(0, BUCKETS, self.expected_units())
        ]

    def streams(self) -> int:
        return self._space.streams

    def first_numbers(self) -> list[int]:
        """The number of the first document in each part of the corpus, and then the total."""
        pairs = zip(self._sign.units(), self._sign.results(), strict=True)
        return list(offsets_of([one.result.documents for part, one in pairs if part.first >= 0]).tolist())

    def prepare(self, units: Sequence[Buckets], workers: Workers) -> None:
        corpus, numbers = self._space.corpus, iter(self.first_numbers())
        self._runs: list[tuple[Path, tuple[int, int], int]] = []
        starts: dict[int, int] = {}
        for part, signed in zip(self._sign.units(), self._sign.results(), strict=True):
            first = next(numbers) if part.first >= 0 else part.first
            path = part.output.folder / signed.manifest.outputs[0].path
            self._runs += [(path, run, first) for run in signed.result.runs]
            if first >= 0:
                starts.setdefault(corpus.number_of(part.files[0]), first)
        self._source_starts = np.array(list(starts.values()))
        self._most_rows = max(16, self._space.memory(len(units), workers) // ROW_MEMORY)

    def write(
        self, unit: Buckets, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Judged, list[FileRecord]]:
        file, runs = draft.open(f"{unit.output.kind}.verdicts"), []
        dropped = np.zeros(len(self._source_starts), np.int64)
        rows = sum(run[1] for _, run, _ in self._runs) * unit.size // BUCKETS
        for low, high in _ranges(unit.low, unit.high, 2 * rows // self._most_rows + 1):
            for verdicts, sizes in self._verdicts(low, high):
                np.add.at(dropped, np.searchsorted(self._source_starts, verdicts >> 2, "right") - 1, sizes)
                file.write(np.sort(verdicts))
                runs += [len(verdicts)] if len(verdicts) else []
            advance(high - low)
        return Judged(runs, dropped.tolist()), []

    def _verdicts(self, low: int, high: int) -> Iterator[tuple[Ints, Ints]]:
        """The distinct signatures of the range fit in memory. Its copies need not, so they are weeded out on the way.

        Equal rows come in the order of their numbers, so the first that is seen is the one that stays.
        """
        waiting, count, firsts = [np.empty((0, 4), np.int64)], 0, 0
        for path, run, first in self._runs:
            for rows in rows_between(path, run, low, high, self._most_rows // 4):
                rows[:, NUMBER] = first if first < 0 else rows[:, NUMBER] + first
                waiting.append(rows)
                count += len(rows)
                if count > max(self._most_rows, 2 * firsts):
                    rows = np.concatenate(waiting)
                    copies, verdicts = self._judge(rows)
                    yield verdicts
                    waiting = [np.delete(rows, copies, axis=0)]
                    count = firsts = len(waiting[0])
        yield self._judge(np.concatenate(waiting))[1]

    def _judge(self, rows: Ints) -> tuple[Ints, tuple[Ints, Ints]]:
        """Which rows repeat one with a smaller number; and the verdicts and sizes of those that this drops."""
        highs = np.ascontiguousarray(rows[:, HIGH])
        order = np.argsort(highs)
        same = np.diff(highs[order]) == 0
        order = order[np.append(same, False)[: len(order)] | np.append(False, same)[: len(order)]]
        order = order[np.lexsort(rows.take(order, axis=0).T[NUMBER::-1])]
        ordered = rows.take(order, axis=0)
        is_copy = np.append(False, (ordered[1:, :NUMBER] == ordered[:-1, :NUMBER]).all(axis=1))[: len(order)]
        originals = ordered[np.maximum.accumulate(np.where(is_copy, 0, np.arange(len(order)))), NUMBER]
        dropped = is_copy & (ordered[:, NUMBER] >= 0) & ((originals < 0) | (self._space.settings.dedup != "none"))
        verdicts = ordered[:, NUMBER] * 4 + np.minimum(originals, 0) + 3
        return order[is_copy], (verdicts[dropped], ordered[dropped, SIZE])


class Verdicts:
    """Looks up why documents are dropped. Any thread may ask."""

    def __init__(self, dedup: Dedup) -> None:
        self._runs = [
            (unit.output.folder / judged.manifest.outputs[0].path, 8 * start, end - start)
            for unit, judged in zip(dedup.units(), dedup.results(), strict=True)
            for start, end in pairwise(offsets_of(judged.result.runs).tolist())
        ]
        self._window = lru_cache(maxsize=16)(self._load)

    def reasons(self, first: int, count: int) -> Bytes:
        """For so many documents from the number `first` on: 0, or 1 + the reason's place in REASONS."""
        windows = range(first >> _WINDOW_BITS, (first + count >> _WINDOW_BITS) + 1)
        pieces = (self._window(one)[max(first - (one << _WINDOW_BITS), 0) :][:count] for one in windows)
        return np.concatenate(list(pieces))[:count]

    def _load(self, window: int) -> Bytes:
        reasons, first = np.zeros(1 << _WINDOW_BITS, np.uint8), window << _WINDOW_BITS
        for path, offset, count in self._runs:
            run = np.asarray(np.memmap(path, np.int64, "r", offset, count))
            verdicts = run[slice(*np.searchsorted(run, [4 * first, 4 * (first + len(reasons))]))]
            reasons[(verdicts >> 2) - first] = verdicts & 3
        return reasons


def _ranges(low: int, high: int, count: int) -> list[tuple[int, int]]:
    count = min(count, high - low)
    return list(pairwise(low + (high - low) * step // count for step in range(count + 1)))
