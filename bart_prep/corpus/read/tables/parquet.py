"""Parquet files, a row group at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from bart_prep.corpus.read.parse.faults import Field
from bart_prep.corpus.read.parse.parsing import Rows
from bart_prep.corpus.read.tables.arrow import column_at, path_of, rows_of, texts_of, using_pyarrow

_MOST_ROWS = 8192
_MOST_BYTES = 32 << 20  # of a batch in which every row repeats the longest value
_LONGEST_ASSUMED = 512 << 10


def row_groups(file: BinaryIO, name: str) -> list[tuple[int, int]]:
    """The rows and the stored bytes of each."""
    with using_pyarrow(name, "Parquet"):
        metadata = _open(file).metadata
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return [(group.num_rows, sum(chunk.total_compressed_size for chunk in _chunks(group))) for group in groups]


def parquet_rows(
    file: BinaryIO, name: str, fields: Sequence[Field], size: int, groups: Sequence[int] | None = None
) -> Iterator[tuple[Rows, float]]:
    """Blocks of about `size` bytes, and the share of the rows that has been read after each."""
    with using_pyarrow(name, "Parquet"):
        table = _open(file)
        paths = [path_of(table.schema_arrow, field, name) for field in fields]
        columns = {field.name: path for field, path in zip(fields, paths, strict=True)}
        dictionaries = _open(file, metadata=table.metadata, read_dictionary=list(columns))
        groups = range(table.num_row_groups) if groups is None else groups
        done, total = 0, sum(table.metadata.row_group(group).num_rows for group in groups)
        for group in groups:
            batch_size = _batch_size(dictionaries, group, columns, size)
            for batch in table.iter_batches(batch_size, [group], list(columns), use_threads=False):
                for rows in rows_of(batch, paths, fields, size):
                    done += rows.lines
                    yield rows, done / max(total, done)
        if done != total:
            raise OSError(f"it has {done:,} rows, and says that it has {total:,}")


def _open(file: BinaryIO, **options: Any) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **options)


def _chunks(group: Any) -> Iterator[Any]:
    return map(group.column, range(group.num_columns))


def _batch_size(dictionaries: Any, group: int, columns: dict[str, list[str]], size: int) -> int:
    """A repeated value is stored once, so a few bytes may stand for gigabytes. The longest one limits the batch."""
    metadata = dictionaries.metadata.row_group(group)
    chunks = [chunk for chunk in _chunks(metadata) if chunk.path_in_schema in columns]
    rows = min(size * metadata.num_rows // max(sum(chunk.total_uncompressed_size for chunk in chunks), 1), _MOST_ROWS)
    for chunk in chunks:
        longest = chunk.total_uncompressed_size
        if rows * longest <= _MOST_BYTES:
            continue
        if any(encoding.startswith("DELTA") for encoding in chunk.encodings):  # a value may repeat the one before it
            rows = min(rows, _MOST_BYTES // min(longest, _LONGEST_ASSUMED))
        elif any("DICTIONARY" in encoding for encoding in chunk.encodings):
            rows = min(rows, _MOST_BYTES // _longest_entry(dictionaries, group, columns[chunk.path_in_schema]))
    return int(max(rows, 1))


def _longest_entry(dictionaries: Any, group: int, keys: list[str]) -> int:
    """The first batch that has a value comes with the whole dictionary."""
    for batch in dictionaries.iter_batches(64, [group], [".".join(keys)], use_threads=False):
        column = column_at(batch, keys)
        if column.null_count < len(column):
            return int(texts_of(getattr(column, "dictionary", column))[0].lengths.max(initial=1))
    return 1
