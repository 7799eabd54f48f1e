"""Cuts a large file into slices that tasks read apart. Together they give exactly the documents of the whole file."""

from itertools import accumulate, pairwise
from typing import BinaryIO, NamedTuple

from bart_prep.base.errors import DataError
from bart_prep.corpus.arrow_files import parquet_row_groups
from bart_prep.corpus.documents import InputFile
from bart_prep.corpus.formats import open_content
from bart_prep.corpus.layouts import choose_layout
from bart_prep.corpus.line_groups import Layout
from bart_prep.corpus.streams import HEAD_SIZE, read_chunks
from bart_prep.settings.corpus_settings import ReadSettings

# How far back to look for the end of a document, at first and at most. `split_into_ranges` would go on to read all of
# a range, and a slice is too large for that.
_SEARCH_WINDOWS = (64 << 10, 8 << 20)


class Slice(NamedTuple):
    """A stretch of a file. `start` and `end` count bytes, or in Parquet row groups."""

    file: InputFile
    number: int
    start: int
    end: int
    size: int  # in bytes, which in Parquet is an estimate. The sizes of a file's slices add up to the file's size.


def cut_into_slices(file: InputFile, reading: ReadSettings, size: int) -> list[Slice]:
    """Returns slices of at most `size` bytes, except where a document or a row group is larger.

    Returns none if the file has to be read whole, because it is small enough or cannot be cut.
    """
    if file.size <= size:
        return []
    try:
        with open_content(file, reading) as (stream, content):
            if content.format == "parquet":
                slices = _slice_parquet(file, stream, size)
            elif content.cuttable:
                layout = choose_layout(file, file.reading or reading, stream, content)
                slices = _slice_text(file, stream, size, layout, content.encoding)
            else:
                return []
    except DataError:  # the reader will report it
        return []
    return slices if len(slices) > 1 else []


def count_lines_before(file_slice: Slice, format: str) -> int:
    """Counts the lines or rows before a slice. It reads all that text, so it is only for naming an error's line."""
    with file_slice.file.path.open("rb") as stream:
        if format == "parquet":
            groups = parquet_row_groups(stream, file_slice.file.name)
            return sum(group.num_rows for group in groups[: file_slice.start])
        return sum(chunk.count(b"\n") for chunk in read_chunks(stream, HEAD_SIZE, 0, file_slice.start))


def _slice_text(file: InputFile, stream: BinaryIO, size: int, layout: Layout, encoding: str) -> list[Slice]:
    cuts = [0]
    limit = size
    while limit < file.size:
        for window in _SEARCH_WINDOWS:
            start = limit - min(window, size)
            base = stream.seek(max(0, start - 64))  # a blank line is known by the line feed before it
            if cut := layout.find_last_cut(stream.read(limit - base), start - base, limit - base, encoding):
                limit = base + cut
                cuts.append(limit)
                break
        limit += size
    ranges = pairwise([*cuts, file.size])
    return [Slice(file, number, start, end, end - start) for number, (start, end) in enumerate(ranges)]


def _slice_parquet(file: InputFile, stream: BinaryIO, size: int) -> list[Slice]:
    """Cuts between row groups. The file's bytes are shared among them in proportion to their uncompressed sizes."""
    weights = [max(group.total_byte_size, 1) for group in parquet_row_groups(stream, file.name)]
    total_weight = max(sum(weights), 1)
    offsets = [file.size * weight // total_weight for weight in accumulate(weights, initial=0)]
    cuts = [0]
    for group in range(1, len(weights)):
        if offsets[group + 1] - offsets[cuts[-1]] > size:
            cuts.append(group)
    ranges = pairwise([*cuts, len(weights)])
    return [
        Slice(file, number, start, end, offsets[end] - offsets[start]) for number, (start, end) in enumerate(ranges)
    ]
