"""Arrow files and streams, and the step from pyarrow's batches to ours, which Parquet takes too."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.corpus.read.parse.faults import Field
from bart_prep.corpus.read.parse.parsing import Rows
from bart_prep.corpus.read.streams import Chunks

FILE_MARK = b"ARROW1\0\0"
_END_MARK = b"\xff\xff\xff\xff\0\0\0\0"


@contextmanager
def using_pyarrow(name: str, format: str) -> Iterator[None]:
    """Puts pyarrow's errors into words for the user."""
    try:
        import pyarrow
    except ImportError:
        raise DataError(
            f'{name}: reading {format} needs pyarrow, which is the extra "parquet": pip install pyarrow'
        ) from None
    try:
        yield
    except MemoryError:
        raise DataError(
            f"{name}: out of memory while reading it. Give the job more, or write the file in smaller batches of rows."
        ) from None
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:  # the system's, and not pyarrow's
            raise
        detail = " ".join(str(error).split())
        if isinstance(error, NotImplementedError) or any(word in detail for word in ("not built", "mplemented")):
            raise DataError(
                f"{name}: pyarrow {pyarrow.__version__} lacks a feature that this {format} file uses ({detail}). "
                "Upgrade pyarrow, or write the file again with the default settings."
            ) from None
        raise DataError(f"{name}: the {format} file is truncated or damaged ({detail}). Copy it again.") from None


def file_rows(file: BinaryIO, name: str, fields: Sequence[Field], size: int) -> Iterator[tuple[Rows, float]]:
    """Blocks of an Arrow file that ends with a list of its batches, and the share of the file read after each."""
    with using_pyarrow(name, "Arrow"):
        import pyarrow.ipc

        reader = pyarrow.ipc.open_file(file, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
        paths = [path_of(reader.schema, field, name) for field in fields]
        for number in range(reader.num_record_batches):
            for rows in rows_of(reader.get_batch(number), paths, fields, size):
                yield rows, (number + 1) / reader.num_record_batches


def stream_rows(chunks: Chunks, name: str, fields: Sequence[Field], size: int) -> Iterator[Rows]:
    """Blocks of an Arrow stream, or of several that follow each other. A file holds a stream, and then its list."""
    with using_pyarrow(name, "Arrow"):
        import pyarrow.ipc

        stream = _Stream(chunks)
        if is_file := stream.ahead(8) == FILE_MARK:
            while stream.ahead(8) in (FILE_MARK, bytes(8)):
                stream.read(8)
            if stream.ahead(4) not in _END_MARK[:4]:  # Polars leaves out how the stream begins
                raise DataError(f"{name}: this Arrow file cannot be read while it is compressed. Unpack it first.")
        while stream.ahead(1):
            reader = pyarrow.ipc.open_stream(stream, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
            paths = [path_of(reader.schema, field, name) for field in fields]
            for batch in reader:
                yield from rows_of(batch, paths, fields, size)
            if stream.last != _END_MARK:  # pyarrow takes a file that is cut between two batches for whole
                raise pyarrow.ArrowInvalid("it has no end mark")
            while is_file and stream.read(size):
                pass


class _Stream:
    """Chunks as a file that pyarrow can read."""

    closed = False

    def __init__(self, chunks: Chunks) -> None:
        self.last = b""  # the last eight bytes that were read
        self._chunks, self._rest = chunks, memoryview(b"")

    def ahead(self, size: int) -> bytes:
        while len(self._rest) < size and (chunk := next(self._chunks, None)) is not None:
            self._rest = memoryview(bytes(self._rest) + chunk)
        return bytes(self._rest[:size])

    def read(self, size: int) -> bytes:
        parts = []
        while size > 0 and self.ahead(1):
            parts.append(self._rest[:size])
            self._rest, size = self._rest[size:], size - len(parts[-1])
        data = b"".join(parts)
        self.last = (self.last + data[-8:])[-8:]
        return data


def path_of(schema: Any, field: Field, name: str) -> list[str]:
    """The keys that lead to the field, once it is known to be there and to hold strings."""
    from pyarrow import types

    keys = [field.name] if field.name in schema.names else field.name.split(".")
    level = list(schema)
    for depth, key in enumerate(keys):
        kinds = [one.type for one in level if one.name == key]
        if not kinds:
            present = [".".join([*keys[:depth], one.name]) for one in level] or schema.names
            raise DataError(f"{name}: {field.missing(present)}.")
        if len(kinds) > 1:
            raise DataError(f'{name}: {len(kinds)} fields are named "{field.name}". Rename all but one.')
        level = list(kinds[0]) if types.is_struct(kinds[0]) else []
    values = str(kinds[0].value_type if types.is_dictionary(kinds[0]) else kinds[0]).split("<")[0]
    if "string" not in values and "binary" not in values:
        raise DataError(f'{name}: the field "{field.name}" is {kinds[0]}, not a string. Choose one with {field.flag}.')
    return keys


def column_at(batch: Any, keys: Sequence[str]) -> Any:
    column = batch.column(keys[0])
    column.validate()
    for key in keys[1:]:
        column = column.flatten()[column.type.get_field_index(key)]
    return column


def rows_of(batch: Any, paths: Sequence[Sequence[str]], fields: Sequence[Field], size: int) -> Iterator[Rows]:
    """The batch in blocks of about `size` bytes, whatever its own size and however often it repeats a value."""
    columns, nulls = zip(*(texts_of(column_at(batch, keys)) for keys in paths), strict=True)
    ends = np.cumsum(sum(column.lengths + 1 for column in columns))
    total = int(ends[-1]) if len(ends) else 0
    cuts = np.searchsorted(ends, np.arange(0, total, max(total // max(round(total / size), 1) + 1, 1)), "right")
    for start, end in pairwise([*np.unique(cuts).tolist(), len(ends)]):
        rows = Rows([column[start:end].compact() for column in columns], end - start)
        for field, missing in reversed(list(zip(fields, nulls, strict=True))):
            here = missing[np.searchsorted(missing, start) : np.searchsorted(missing, end)] - start
            rows.faults |= dict.fromkeys(here.tolist(), field.not_a_string("null"))
        yield rows


def texts_of(column: Any) -> tuple[TextBatch, Ints]:
    """The column's values without a copy, and the rows that are null."""
    import pyarrow

    if pyarrow.types.is_dictionary(column.type):
        values, null_values = texts_of(column.dictionary)
        indices = _numbers(column.indices, np.dtype(str(column.type.index_type))).astype(np.int64)
        nulls = _nulls(column.indices)
        indices[nulls] = 0
        if ((indices < 0) | (indices >= max(len(values), 1))).any():
            raise pyarrow.ArrowInvalid("an index lies outside its dictionary")
        if not len(values):
            return TextBatch.of([b""] * len(column)), np.arange(len(column))
        return values[indices], np.union1d(nulls, np.flatnonzero(np.isin(indices, null_values)))
    # As bytes, so that pyarrow checks the offsets and leaves bad UTF-8 to us.
    if "string" in str(column.type):
        column = column.view(getattr(pyarrow, str(column.type).replace("string", "binary"))())
    column.validate(full=True)
    if str(column.type) not in ("binary", "large_binary"):
        column = column.cast(pyarrow.large_binary())
    if not len(column):
        return TextBatch.of([]), _nulls(column)
    offsets = _numbers(column, np.dtype("int32" if str(column.type) == "binary" else "int64"), extra=1)
    return TextBatch.packed(column.buffers()[2] or b"", offsets.astype(np.int64)), _nulls(column)


# pyarrow's own conversions to NumPy import pandas, which takes longer than reading most files.
def _numbers(column: Any, dtype: "np.dtype[Any]", extra: int = 0) -> Any:
    return np.frombuffer(column.buffers()[1] or b"", dtype, len(column) + extra, column.offset * dtype.itemsize)


def _nulls(column: Any) -> Ints:
    if not column.null_count:
        return np.empty(0, np.int64)
    valid = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return np.flatnonzero(valid[column.offset : column.offset + len(column)] == 0)
