"""The names of a table's fields, as far as its beginning shows them."""

import json
from contextlib import suppress

from bart_prep.corpus.read.content import glance
from bart_prep.corpus.read.input_file import InputFile
from bart_prep.corpus.read.parse.json_records import leaves
from bart_prep.corpus.read.streams import HEAD
from bart_prep.corpus.read.tables import arrow, header, tmx
from bart_prep.settings.reading import ReadSettings


def field_names(file: InputFile, settings: ReadSettings) -> tuple[str, list[str]]:
    """The file's format, and names such as translation.de. A table without a header has "1", "2" and so on."""
    with glance(file, settings, HEAD) as content:
        format, head, names = content.format, content.head, []
        if format in ("json", "jsonl"):
            with suppress(ValueError, RecursionError):  # the reader will report it
                names = leaves(json.JSONDecoder().raw_decode(head.decode(errors="replace"), head.index(b"{"))[0])
        elif format in ("csv", "tsv"):
            names = header.first_names(head, format)
        elif format == "tmx":
            names = tmx.languages_in(head, file.name, content.encoding)
        elif format == "arrow" and (content.compressed or not head.startswith(arrow.FILE_MARK)):
            names = arrow.stream_names(content.chunks, file.name)
        elif format in ("parquet", "arrow"):
            with file.path.open("rb") as stream:
                names = (arrow.parquet_names if format == "parquet" else arrow.arrow_names)(stream, file.name)
    return format, names
