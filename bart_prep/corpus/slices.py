"""Cuts a large file into slices that tasks read apart. Together they give exactly the documents of the whole file."""

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import BinaryIO

from bart_prep.base.errors import DataError
from bart_prep.corpus import arrow_files, streams
from bart_prep.corpus.blocks import last_cut
from bart_prep.corpus.documents import InputFile
from bart_prep.corpus.formats import documents_of, identify
from bart_prep.settings.corpus_settings import ReadSettings

_WINDOWS = (64 << 10, 8 << 20)  # how far back to look for the end of a document, at first and at most


@dataclass(frozen=True)
class Slice:
    """Some of a file. `start` and `end` count bytes, or row groups in a Parquet file of several slices."""

    file: InputFile
    number: int
    count: int  # of the file's slices
    start: int
    end: int
    size: int  # its bytes of the file; in Parquet an estimate. The sizes of a file's slices add up to the file's.

    @property
    def whole(self) -> bool:
        return self.count == 1


def slices_of(file: InputFile, reading: ReadSettings, size: int) -> list[Slice]:
    """Slices of at most `size` bytes, except where a document or a row group is larger or the file cannot be cut."""
    total = file.size
    ranges = []
    if total > size:
        try:
            ranges = _ranges(file, file.reading or reading, size, total)
        except DataError:  # the reader will report it
            ranges = []
    if len(ranges) < 2:
        ranges = [(0, total, total)]
    return [Slice(file, number, len(ranges), *fields) for number, fields in enumerate(ranges)]


def lines_before(part: Slice, format: str) -> int:
    """Reads all that lies before the slice, so this is for naming the line of an error."""
    with part.file.path.open("rb") as stream:
        if format == "parquet":
            return sum(rows for rows, _ in arrow_files.row_groups(stream, part.file.name)[: part.start])
        return sum(chunk.count(b"\n") for chunk in streams.chunks_of(stream, streams.HEAD, 0, part.start))


def _ranges(file: InputFile, reading: ReadSettings, size: int, total: int) -> list[tuple[int, int, int]]:
    with file.path.open("rb") as stream:
        content = identify(file, reading, streams.chunks_of(stream, streams.HEAD))
        if content.format == "parquet":
            return _by_row_group([weight for _, weight in arrow_files.row_groups(stream, file.name)], size, total)
        documents = documents_of(file, reading, content).documents
        if not content.cuttable or documents == "file":
            return []
        at_blank_line = documents == "blank-line"
        cuts, limit = [0], size
        while limit < total:
            cut = _cut_before(stream, max(cuts[-1], limit - size), limit, at_blank_line, content.encoding)
            cuts += [cut] if cut else []
            limit = (cut or limit) + size
    return [(start, end, end - start) for start, end in pairwise([*cuts, total])]


def _cut_before(stream: BinaryIO, low: int, high: int, at_blank_line: bool, encoding: str) -> int:
    """The last place after `low` and up to `high` where a document ends; 0 if none is near."""
    for window in _WINDOWS:
        start = max(low, high - window)
        base = stream.seek(max(0, start - 64))  # a blank line is known by the line feed before it
        if cut := last_cut(stream.read(high - base), start - base, high - base, at_blank_line, encoding):
            return base + cut
    return 0


def _by_row_group(weights: list[int], size: int, total: int) -> list[tuple[int, int, int]]:
    """The file's bytes are dealt to the groups by their weights."""
    whole = max(sum(weights), 1)
    offsets = [total * weight // whole for weight in accumulate(weights, initial=0)]
    cuts = [0]
    for group in range(1, len(weights)):
        cuts += [group] if offsets[group + 1] - offsets[cuts[-1]] > size else []
    return [(start, end, offsets[end] - offsets[start]) for start, end in pairwise([*cuts, len(weights)])]
