"""`--max-line-repeats`: the two steps that find the lines which too many documents hold.

A line is counted in all sources that have the setting, and each of them applies its own limit.
"""

from collections.abc import Iterator

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ints
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft
from bart_prep.base.workers import Workers
from bart_prep.cleaning._groups import NUMBER, Groups
from bart_prep.cleaning.cleaner import CleanedBlock, CleanReader
from bart_prep.cleaning.editing import Lines
from bart_prep.cleaning.hash_index import GroupingStep, HashingStep, RowSource, RowsWritten
from bart_prep.cleaning.hash_rows import NUMBER_STEP, line_rows
from bart_prep.corpus.parts import Part, part_input_records


class HashLines(HashingStep):
    """Writes a hash row for each line that is not blank."""

    name = "lines"
    progress_label = "Listing the lines"

    def plan_units(self) -> list[Part]:
        return [part for part in self.workspace.parts(self.name) if part.settings.get("max_line_repeats")]

    def write(
        self, unit: Part, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[RowsWritten, list[FileRecord]]:
        def hash_block(block: CleanedBlock) -> tuple[Ints, int]:
            lines = Lines.of(block.left)
            return line_rows(lines), len(lines.texts)

        reader = CleanReader(self.workspace, unit, workers, advance, self.run_bytes)
        writer = self.open_writer(unit, draft)
        lines_before = 0
        for rows, line_count in reader.map_edited(hash_block):
            rows[:, NUMBER] += NUMBER_STEP * lines_before
            writer.add(rows)
            lines_before += line_count
        return RowsWritten(lines_before, writer.flush()), part_input_records(unit, reader.readers)


class FindRepeatedLines(GroupingStep):
    """Counts the documents that hold each line, and then drops the lines that are over their source's limit."""

    name = "repeats"
    progress_label = "Counting the lines"

    def locate_parts(self) -> None:
        super().locate_parts()
        self._limits = np.array([part.settings["max_line_repeats"] for part in self.hashing.units])

    def find_drops(self, read_rows: RowSource, groups: Groups) -> Iterator[Ints]:
        for rows in read_rows():
            groups.count(rows)
        for rows in read_rows():
            numbers = rows[:, NUMBER] // NUMBER_STEP
            limit = self._limits[self.parts_of(numbers[:1])]  # the rows of a batch are all of one part
            repeated = numbers[groups.counts_of(rows) > limit]
            # There is only one reason, and no other line to show as the match.
            yield np.column_stack([repeated, np.ones_like(repeated), repeated])
