"""The text column of a Parquet file, as batches."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError


def read_column(file: BinaryIO, name: str, field: str, block_size: int) -> Iterator[tuple[TextBatch, Any, float]]:
    """(texts, which of them are null, the share of the file that they are) for each batch of rows."""
    try:
        import pyarrow
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError:
        raise DataError(f"{name} is a Parquet file, and reading one needs pyarrow: pip install pyarrow") from None
    try:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        keys = [field] if field in table.schema_arrow.names else field.split(".")
        _check_column(table.schema_arrow, keys, name)
        groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
        rows, size = table.metadata.num_rows, sum(group.total_byte_size for group in groups)
        batch_size = min(max(1, block_size * rows // max(size, 1)), 8192)
        for batch in table.iter_batches(batch_size, columns=[field], use_threads=False):
            column = batch.column(keys[0])
            for key in keys[1:]:
                column = pyarrow.compute.struct_field(column, [key])
            missing = column.is_null().to_numpy(zero_copy_only=False)
            column = column.cast(pyarrow.large_binary()).fill_null(b"")
            _, offsets, data = column.buffers()
            bounds = np.frombuffer(offsets, np.int64)[column.offset : column.offset + len(column) + 1]
            yield TextBatch.packed(data or b"", bounds), missing, len(column) / max(rows, 1)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        detail = " ".join(str(error).split())
        raise DataError(f"{name}: the Parquet file is truncated or damaged ({detail}). Copy it again.") from None


def _check_column(schema: Any, keys: list[str], name: str) -> None:
    from pyarrow import types

    fields, kind = list(schema), None
    for depth, key in enumerate(keys):
        kind = next((field.type for field in fields if field.name == key), None)
        if kind is None:
            present = ", ".join(".".join([*keys[:depth], field.name]) for field in fields) or ", ".join(schema.names)
            raise DataError(
                f'{name}: there is no field "{".".join(keys)}". The fields are: {present}. Pick with --text-field.'
            )
        fields = list(kind) if types.is_struct(kind) else []
    values = getattr(kind, "value_type", None) if types.is_dictionary(kind) else kind
    if "string" not in str(values).split("<")[0] and "binary" not in str(values).split("<")[0]:
        raise DataError(f'{name}: the field "{".".join(keys)}" is {kind}, not a string. Choose one with --text-field.')
