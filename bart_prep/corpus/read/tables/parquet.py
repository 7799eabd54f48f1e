"""Parquet files, a row group at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from bart_prep.base.batch import TextBatch
from bart_prep.corpus.read.parse.faults import Field
from bart_prep.corpus.read.parse.parsing import Rows
from bart_prep.corpus.read.tables.arrow import column_at, leaves, path_of, rows_of, texts_of, using_pyarrow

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
