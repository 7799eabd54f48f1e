"""How a corpus is divided among units of work: small files go together, and tasks share a large one in slices.

A document's random numbers come from its position in its file. So before a slice is read, the `Index` step counts
the documents of the slices before it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.manifest import FileRecord, record_file
from bart_prep.base.output import Draft, Output, make_private_folder
from bart_prep.base.steps import FinishedUnit, Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.documents import InputFile
from bart_prep.corpus.read_counts import total_counts
from bart_prep.corpus.reader import Reader
from bart_prep.corpus.slices import Slice, slices_of
from bart_prep.corpus.sources import Corpus, as_input
from bart_prep.settings.declaration import recorded_settings

_MOST_FILES = 2000  # in a part, which keeps a reader for each


@dataclass(frozen=True, kw_only=True)
class Part(Unit):
    """A unit that reads neighbouring files of one source, or one slice of a file."""

    first: int  # the place of its first file in the corpus
    files: Sequence[InputFile]
    slice: Slice | None = None


class Counted(msgspec.Struct):
    lines: int = 0
    documents: int = 0


class Index(Step[Part, Counted]):
    """Counts each slice that has another after it, and takes the checksum of each file that has slices."""

    name, progress_label, result_type = "index", "Counting the documents of large files", Counted
    shareable = temporary = overlapping = True

    def __init__(self, corpus: Corpus, folder: Path, slice_size: int | None) -> None:
        """`slice_size` is None in a process that works alone. That still takes up what tasks have left."""
        self.corpus, self.folder, self._asked = corpus, folder, slice_size
        self._before: dict[tuple[int, int], Counted] = {}

    @cached_property
    def slice_size(self) -> int | None:
        with suppress(OSError, ValueError):
            return self._asked or int((self.folder / "slice-size").read_text())
        return None

    def begin(self) -> None:
        """Notes the size of the slices, for the process that finishes the job."""
        if self._asked:
            make_private_folder(self.folder)
            Output.in_folder(self.folder, "slice-size").write_atomically(
                self.folder / "slice-size", str(self._asked).encode()
            )

    def advise(self) -> None:
        for place, file in enumerate(self.corpus.files):
            if self.slice_size and place not in self._slices and file.size > 4 * self.slice_size:
                report.warn(
                    f"One task has to read all {report.format_size(file.size)} of {file.name}, which cannot be "
                    "cut into slices. To share it out, unpack it to text or JSON Lines, or split it into several files."
                )

    def parts(self, name: str, folder: Path, enough: float) -> Iterator[Part]:
        """The units of another step, less its own settings. Files go together until they hold `enough` bytes."""
        files, size, ends = [], 0, {*accumulate(self.corpus.file_counts), *self._slices}
        for place, file in enumerate(self.corpus.files):
            files.append(file)
            size += file.size
            if place in self._slices:
                yield from (self._part(name, folder, place, files, one) for one in self._slices[place])
            elif size >= enough or place + 1 in ends or len(files) == _MOST_FILES:
                yield self._part(name, folder, place + 1 - len(files), files)
            else:
                continue
            files, size = [], 0

    def readers(self, part: Part, workers: Workers, advance: report.Advance, **options: Any) -> list[Reader]:
        """One for each of the part's files. `complete` must have been called."""
        if part.slice:
            before = self.before(part)
            options |= {"part": part.slice, "documents_before": before.documents, "lines_before": before.lines}
        return [Reader(file, self.corpus.reading, workers, advance, **options) for file in part.files]

    def before(self, part: Part) -> Counted:
        """What lies before the part in its file."""
        return self._before[part.first, part.slice.number] if part.slice else Counted()

    def complete(self, parts: Sequence[Part], workers: Workers) -> None:
        """Counts what lies before the parts, where no task has done so yet."""
        self.begin()
        last = {part.first: part.slice.number for part in parts if part.slice}
        counts = [unit for unit in self.units if unit.slice and unit.slice.number < last.get(unit.first, 0)]
        self.run(workers, counts[::-1])
        self._before |= {(first, 0): Counted() for first in last}
        for unit in counts:
            assert unit.slice
            before, own = self.before(unit), self.results([unit])[0].result
            self._before[unit.first, unit.slice.number + 1] = Counted(
                before.lines + own.lines, before.documents + own.documents
            )

    def records(self, results: Sequence[FinishedUnit[Any, Any]], folder: Path) -> Iterator[FileRecord]:
        """Of all the files that another step's parts have read, for a manifest in `folder`."""
        whole = {unit.first: unit for unit in self.units if not unit.slice}
        for done in results:
            part = done.unit
            if part.slice and part.slice.number == 0:
                yield from (
                    one.rebased(self.folder, folder) for one in self.results([whole[part.first]])[0].manifest.inputs
                )
            yield from (one.rebased(part.output.folder, folder) for one in done.manifest.inputs)

    def expected_units(self) -> int:
        return len(self.units)

    def plan_units(self) -> list[Part]:
        units = []
        for place, slices in self._slices.items():
            for one in [*slices[:-1], None]:
                units.append(self._part(self.name, self.folder, place, [slices[0].file], one))
        return units

    def prepare(self, units: Sequence[Part], workers: Workers) -> None:
        self.begin()
        make_private_folder(self.folder)

    def write(
        self, unit: Part, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Counted, list[FileRecord]]:
        [file] = unit.files
        if unit.slice is None:
            record = record_file(file.path, self.folder)
            file.verify(record.checksum)
            advance(unit.size)
            return Counted(), [record]
        reader = Reader(file, self.corpus.reading, workers, advance, part=unit.slice, lines_before=None)
        documents = sum(reader.map(len))
        return Counted(reader.lines, documents), []

    @cached_property
    def _slices(self) -> dict[int, list[Slice]]:
        """By their places, for the files that are not read whole."""
        size = self.slice_size
        found = (slices_of(file, self.corpus.reading, size) for file in self.corpus.files) if size else ()
        return {place: slices for place, slices in enumerate(found) if len(slices) > 1}

    def _part(self, name: str, folder: Path, first: int, files: Sequence[InputFile], one: Slice | None = None) -> Part:
        file = files[0]
        settings = recorded_settings(file.reading or self.corpus.reading)
        settings |= {"source": file.source, "number": file.number}
        if one:  # a task cannot read all of the file to see that it is unchanged, so it goes by the time
            status = file.path.stat()
            settings["slice"] = [file.path.name, status.st_size, status.st_mtime_ns, one.start, one.end]
        return Part(
            name=f"{file.name} (slice {one.number + 1} of {one.count})" if one else _named(files),
            output=Output.in_folder(folder, f"{name}-{first:06d}" + (f"-{one.number:05d}" if one else "")),
            settings=settings,
            inputs=[] if one else list(map(as_input, files)),
            size=one.size if one else sum(each.size for each in files),
            first=first,
            files=list(files),
            slice=one,
        )


def _named(files: Sequence[InputFile]) -> str:
    return report.first_few([file.name for file in files], 3)


def records_of(part: Part, readers: Sequence[Reader]) -> list[FileRecord]:
    """The inputs for the part's own manifest."""
    return [] if part.slice else [reader.record(part.output.folder) for reader in readers]


def refuse_lost_files(results: Sequence[FinishedUnit[Any, Any]]) -> None:
    """The reader of a slice cannot tell whether errors have left anything of the whole file."""
    for _, group in groupby((done for done in results if done.unit.slice), lambda done: done.unit.first):
        own = list(group)
        total_counts(done.result for done in own).refuse_lost_file(own[0].unit.files[0])
