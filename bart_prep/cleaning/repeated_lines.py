"""`--max-line-repeats`: the two steps that find the lines which too many documents hold.

A line is counted in all sources that have the setting, and each of them applies its own limit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ints
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft
from bart_prep.base.workers import Workers
from bart_prep.cleaning._groups import NUMBER, Groups
from bart_prep.cleaning.cleaner import Cleaned, CleanPass, Repeats, filtering_of
from bart_prep.cleaning.editing import Lines
from bart_prep.cleaning.hash_index import Buckets, Judging, Listing, RowsWritten, Stream, Verdicts, key_of
from bart_prep.cleaning.hash_rows import line_rows
from bart_prep.corpus.parts import Part, records_of


class ListLines(Listing):
    name, progress_label = "lines", "Listing the lines"

    def plan_units(self) -> list[Part]:
        parts = self.space.parts(self.name)
        return [replace(part, settings=part.settings | more) for part, more in parts if more.get("max_line_repeats")]

    def write(
        self, unit: Part, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[RowsWritten, list[FileRecord]]:
        def listed(block: Cleaned) -> tuple[Ints, int]:
            lines = Lines.of(block.left)
            return line_rows(lines), len(lines.texts)

        reading, writer = CleanPass(self.space, unit, workers, advance, self.run_bytes), self.writer(unit, draft)
        lines = 0
        for rows, count in reading.edited(listed):
            rows[:, NUMBER] += 2 * lines
            writer.add(rows)
            lines += count
        return RowsWritten(lines, writer.flush()), records_of(unit, reading.readers)


class FindRepeats(Judging):
    name, progress_label = "repeats", "Counting the lines"

    def prepare(self, units: Sequence[Buckets], workers: Workers) -> None:
        super().prepare(units, workers)
        self._firsts = np.array(self.listing.first_numbers())
        self._limits = np.array([filtering_of(self.space, part).max_line_repeats for part in self.listing.units])

    def judge(self, rows: Stream, groups: Groups) -> Iterator[tuple[Ints, Ints]]:
        for some in rows():
            groups.count(some)
        for some in rows():  # all of one part
            limit = self._limits[np.searchsorted(self._firsts, some[0, NUMBER] // 2, "right") - 1]
            numbers = some[groups.counts_of(some) > limit, NUMBER] // 2
            yield 8 * numbers + 1, numbers


class RepeatedLines:
    """What the steps have found, for the later passes."""

    def __init__(self, step: FindRepeats) -> None:
        self._verdicts, self._firsts = Verdicts(step), step.listing.firsts_by_part()

    def of(self, part: Part) -> Repeats | None:
        first = self._firsts.get(key_of(part))
        return None if first is None else lambda number, count: self._verdicts.reasons(first + number, count)
