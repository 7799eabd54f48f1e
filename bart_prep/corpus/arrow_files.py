"""Arrow files and streams, and the step from pyarrow's batches to ours, which Parquet takes too.

Parquet files, a row group at a time.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.corpus.parsing import Field, Rows, joined
from bart_prep.corpus.streams import Chunks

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
        is_file = stream.skip_file_mark(name)
        while stream.ahead(1):
            reader = pyarrow.ipc.open_stream(stream, options=pyarrow.ipc.IpcReadOptions(use_threads=False))
            paths = [path_of(reader.schema, field, name) for field in fields]
            for batch in reader:
                yield from rows_of(batch, paths, fields, size)
            # The end mark is optional in a stream. pyarrow also ends quietly inside the length of a message.
            if stream.position % 8 or (is_file and stream.last != _END_MARK):
                raise pyarrow.ArrowInvalid("it ends too early")
            while is_file and stream.read(size):
                pass


def arrow_names(file: BinaryIO, name: str) -> list[str]:
    with using_pyarrow(name, "Arrow"):
        import pyarrow.ipc

        return leaves(pyarrow.ipc.open_file(file).schema)


def stream_names(chunks: Chunks, name: str) -> list[str]:
    with using_pyarrow(name, "Arrow"):
        import pyarrow.ipc

        stream = _Stream(chunks)
        stream.skip_file_mark(name)
        return leaves(pyarrow.ipc.open_stream(stream).schema)


class _Stream:
    """Chunks as a file that pyarrow can read."""

    closed = False

    def __init__(self, chunks: Chunks) -> None:
        self.position, self.last = 0, b""  # the last eight bytes that were read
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
        self.position, self.last = self.position + len(data), (self.last + data[-8:])[-8:]
        return data

    def skip_file_mark(self, name: str) -> bool:
        if is_file := self.ahead(8) == FILE_MARK:
            while self.ahead(8) in (FILE_MARK, bytes(8)):
                self.read(8)
            if self.ahead(4) not in _END_MARK[:4]:  # Polars leaves out how the stream begins
                raise DataError(f"{name}: this Arrow file cannot be read while it is compressed. Unpack it first.")
        return is_file


def leaves(fields: Any, prefix: str = "") -> list[str]:
    """The names of a schema's fields, with a.b for those inside a struct."""
    inside = ((prefix + one.name, one.type if str(one.type).startswith("struct") else None) for one in fields)
    return [leaf for name, kind in inside for leaf in (leaves(kind, f"{name}.") if kind else [name])]


def path_of(schema: Any, field: Field, name: str) -> list[str]:
    """The keys that lead to the field, once it is known to hold texts. An optional one that is missing has none."""
    from pyarrow import types

    keys = [field.name] if field.name in schema.names else field.name.split(".")
    level = list(schema)
    for key in keys:
        kinds = [one.type for one in level if one.name == key]
        if field.optional and len(kinds) != 1:
            return []
        if not kinds:
            raise DataError(f"{name}: {field.missing(leaves(schema))}.")
        if len(kinds) > 1:
            raise DataError(f'{name}: {len(kinds)} fields are named "{field.name}". Rename all but one.')
        level = list(kinds[0]) if types.is_struct(kinds[0]) else []
    if field.optional:
        return [] if types.is_nested(kinds[0]) else keys
    values = str(kinds[0].value_type if types.is_dictionary(kinds[0]) or _is_list(kinds[0]) else kinds[0]).split("<")[0]
    if "string" not in values and "binary" not in values and values != "null":
        choice = f"one of {', '.join(leaves(level, f'{field.name}.'))}" if level else "another"
        raise DataError(
            f'{name}: the field "{field.name}" is {kinds[0]}, not a string. Choose {choice} with {field.flag}.'
        )
    return keys


def _is_list(kind: Any) -> bool:
    return str(kind).startswith(("list<", "large_list<"))


def column_at(batch: Any, keys: Sequence[str]) -> Any:
    column = batch.column(keys[0])
    column.validate()
    for key in keys[1:]:
        column = column.flatten()[column.type.get_field_index(key)]
    return column


def rows_of(batch: Any, paths: Sequence[Sequence[str]], fields: Sequence[Field], size: int) -> Iterator[Rows]:
    """The batch in blocks of about `size` bytes, whatever its own size and however often it repeats a value."""
    columns, nulls = zip(*map(partial(_column, batch), paths, fields), strict=True)
    ends = np.cumsum(sum(column.lengths + 1 for column in columns))
    total = int(ends[-1]) if len(ends) else 0
    cuts = np.searchsorted(ends, np.arange(0, total, max(total // max(round(total / size), 1) + 1, 1)), "right")
    for start, end in pairwise([*np.unique(cuts).tolist(), len(ends)]):
        rows = Rows([column[start:end].compact() for column in columns], end - start)
        for field, missing in reversed(list(zip(fields, nulls, strict=True))):
            here = missing[np.searchsorted(missing, start) : np.searchsorted(missing, end)] - start
            rows.faults |= dict.fromkeys(here.tolist(), field.not_a_string("null"))
        yield rows


def _column(batch: Any, keys: Sequence[str], field: Field) -> tuple[TextBatch, Ints]:
    nothing = np.zeros(batch.num_rows, np.int64)
    column = column_at(batch, keys) if keys else None
    if column is None or str(column.type) == "null":  # the type that writers give a column with no value at all
        return TextBatch(np.empty(0, np.uint8), nothing, nothing), nothing[:0]
    if not field.optional:
        return texts_of(column)
    texts, nulls = texts_of(column if "binary" in str(column.type) else column.cast("large_string"))
    return texts.replace(dict.fromkeys(nulls.tolist(), b"")), nothing[:0]


def texts_of(column: Any) -> tuple[TextBatch, Ints]:
    """The column's values without a copy, and the rows that are null."""
    import pyarrow

    if str(column.type) == "null":
        return TextBatch.of([b""] * len(column)), np.arange(len(column))
    if _is_list(column.type):  # of sentences
        bounds = _numbers(column, np.dtype(str(column.offsets.type)), extra=1) if len(column) else np.zeros(1, int)
        if (np.diff(bounds, prepend=0, append=len(column.values)) < 0).any():
            raise pyarrow.ArrowInvalid("a list lies outside its values")
        return joined(texts_of(column.values[bounds[0] : bounds[-1]])[0], bounds - bounds[0], b" "), _nulls(column)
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
    return TextBatch.from_offsets(column.buffers()[2] or b"", offsets.astype(np.int64)), _nulls(column)


# pyarrow's own conversions to NumPy import pandas, which takes longer than reading most files.
def _numbers(column: Any, dtype: "np.dtype[Any]", extra: int = 0) -> Any:
    return np.frombuffer(column.buffers()[1] or b"", dtype, len(column) + extra, column.offset * dtype.itemsize)


def _nulls(column: Any) -> Ints:
    if not column.null_count:
        return np.empty(0, np.int64)
    valid = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return np.flatnonzero(valid[column.offset : column.offset + len(column)] == 0)


_MOST_ROWS = 8192
_MOST_BYTES = 32 << 20  # of a batch in which every row repeats the longest value
_LONGEST_ASSUMED = 512 << 10  # where a value may repeat the one before it, and there is no dictionary to tell


def row_groups(file: BinaryIO, name: str) -> list[tuple[int, int]]:
    """The rows of each, and its bytes before compression."""
    with using_pyarrow(name, "Parquet"):
        metadata = _open(file).metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return [(group.num_rows, max(group.total_byte_size, 1)) for group in groups]


def parquet_names(file: BinaryIO, name: str) -> list[str]:
    with using_pyarrow(name, "Parquet"):
        return leaves(_open(file).schema_arrow)


def parquet_rows(
    file: BinaryIO, name: str, fields: Sequence[Field], size: int, groups: Sequence[int] | None = None
) -> Iterator[tuple[Rows, float]]:
    """Blocks of about `size` bytes, and the share of the rows that has been read after each."""
    with using_pyarrow(name, "Parquet"):
        table = _open(file)
        groups = range(table.num_row_groups) if groups is None else groups
        done, total = 0, sum(table.metadata.row_group(group).num_rows for group in groups)
        if _is_all_null(table, fields[0], name):
            yield Rows([TextBatch.of([])] * len(fields), total, left_out=+Counter(null=total)), 1.0
            return
        paths = [path_of(table.schema_arrow, field, name) for field in fields]
        columns = list(dict.fromkeys(".".join(keys) for keys in paths if keys))
        stored = [path for column in columns for path in _leaves_of(table, column)]
        dictionaries = _open(file, metadata=table.metadata, read_dictionary=stored)
        for group in groups:
            batch_size = _batch_size(table, dictionaries, group, list(filter(None, paths)), size)
            for batch in table.iter_batches(batch_size, [group], columns, use_threads=False):
                for rows in rows_of(batch, paths, fields, size):
                    done += rows.lines
                    yield rows, done / max(total, done)
        if done != total:
            raise OSError(f"it has {done:,} rows, and says that it has {total:,}")


def _open(file: BinaryIO, **options: Any) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **options)


def _is_all_null(table: Any, field: Field, name: str) -> bool:
    """Such a part of a dataset has no text to lose. Its writer may have given the column any type."""
    keys = [field.name] if field.name in table.schema_arrow.names else path_of(table.schema_arrow, field, name)
    columns = (column_at(batch, keys) for batch in table.iter_batches(64, columns=[field.name], use_threads=False))
    return table.schema_arrow.names.count(keys[0]) == 1 and all(one.null_count == len(one) for one in columns)


def _batch_size(table: Any, dictionaries: Any, group: int, paths: Sequence[list[str]], size: int) -> int:
    """A repeated value is stored once, so a few bytes may stand for gigabytes. The longest one limits the batch."""
    metadata = table.metadata.row_group(group)
    rows = min(size * metadata.num_rows // max(metadata.total_byte_size, 1), _MOST_ROWS)
    for keys in paths if rows * metadata.total_byte_size > _MOST_BYTES else ():
        try:
            longest = _longest_entry(dictionaries, group, keys)
        except (NotImplementedError, OSError):  # pyarrow gives no dictionary of the delta encodings
            longest = _LONGEST_ASSUMED if "DELTA_BYTE_ARRAY" in _encodings(table, group, ".".join(keys)) else 1
        rows = min(rows, _MOST_BYTES // longest)
    return int(max(rows, 1))


def _longest_entry(dictionaries: Any, group: int, keys: list[str]) -> int:
    """The first batch that has a value comes with the whole dictionary."""
    for batch in dictionaries.iter_batches(64, [group], [".".join(keys)], use_threads=False):
        column = column_at(batch, keys)
        if column.null_count < len(column):
            if not hasattr(column, "dictionary") and "string" not in str(column.type):  # such as a number
                return 1
            return int(texts_of(getattr(column, "dictionary", column))[0].lengths.max(initial=1))
    return 1


def _encodings(table: Any, group: int, path: str) -> Sequence[str]:
    # Asking for a column's metadata aborts the process if that is damaged. Reading a row first raises an error.
    next(table.iter_batches(1, [group], [path], use_threads=False))
    return list(table.metadata.row_group(group).column(min(_leaves_of(table, path).values())).encodings)


def _leaves_of(table: Any, name: str) -> dict[str, int]:
    """Where a field is stored, and the number of that column. A list's values lie at a path below its name."""
    paths = {table.schema.column(number).path: number for number in range(len(table.schema))}
    return {path: number for path, number in paths.items() if f"{path}.".startswith(f"{name}.")}
