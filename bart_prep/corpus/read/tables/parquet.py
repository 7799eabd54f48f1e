"""Parquet files, a row group at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from bart_prep.corpus.read.parse.faults import Field
from bart_prep.corpus.read.parse.parsing import Rows
from bart_prep.corpus.read.tables.arrow import column_at, path_of, rows_of, texts_of, using_pyarrow

_MOST_ROWS = 8192
_MOST_BYTES = 32 << 20  # of a batch in which every row repeats the longest value
_LONGEST_ASSUMED = 512 << 10  # where a value may repeat the one before it, and there is no dictionary to tell


def row_groups(file: BinaryIO, name: str) -> list[tuple[int, int]]:
    """The rows of each, and its bytes before compression."""
    with using_pyarrow(name, "Parquet"):
        metadata = _open(file).metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return [(group.num_rows, max(group.total_byte_size, 1)) for group in groups]


def parquet_rows(
    file: BinaryIO, name: str, fields: Sequence[Field], size: int, groups: Sequence[int] | None = None
) -> Iterator[tuple[Rows, float]]:
    """Blocks of about `size` bytes, and the share of the rows that has been read after each."""
    with using_pyarrow(name, "Parquet"):
        table = _open(file)
        paths = [path_of(table.schema_arrow, field, name) for field in fields]
        columns = list(dict.fromkeys(field.name for field in fields))
        dictionaries = _open(file, metadata=table.metadata, read_dictionary=columns)
        groups = range(table.num_row_groups) if groups is None else groups
        done, total = 0, sum(table.metadata.row_group(group).num_rows for group in groups)
        for group in groups:
            batch_size = _batch_size(table, dictionaries, group, paths, size)
            for batch in table.iter_batches(batch_size, [group], columns, use_threads=False):
                for rows in rows_of(batch, paths, fields, size):
                    done += rows.lines
                    yield rows, done / max(total, done)
        if done != total:
            raise OSError(f"it has {done:,} rows, and says that it has {total:,}")


def _open(file: BinaryIO, **options: Any) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **options)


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
            return int(texts_of(getattr(column, "dictionary", column))[0].lengths.max(initial=1))
    return 1


def _encodings(table: Any, group: int, path: str) -> Sequence[str]:
    # Asking for a column's metadata aborts the process if that is damaged. Reading a row first raises an error.
    next(table.iter_batches(1, [group], [path], use_threads=False))
    paths = [table.schema.column(number).path for number in range(len(table.schema))]
    return list(table.metadata.row_group(group).column(paths.index(path)).encodings)
