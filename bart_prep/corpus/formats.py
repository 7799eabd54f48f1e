"""What a file holds, judged by its name and its first bytes. It is read as that, or refused.

The names of a table's fields, as far as its beginning shows them.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.corpus import arrow_files, csv_files, streams, tmx
from bart_prep.corpus import streams as sniffing
from bart_prep.corpus.csv_files import apparent_columns, tabbed_rows
from bart_prep.corpus.documents import COMPRESSED, InputFile
from bart_prep.corpus.line_groups import Grouping, grouping_of
from bart_prep.corpus.parsing import leaves
from bart_prep.corpus.streams import HEAD
from bart_prep.settings.corpus_settings import ReadSettings

FORMAT_NAMES = {
    "text": "plain text",
    "jsonl": "JSON Lines",
    "json": "JSON",
    "csv": "CSV",
    "tsv": "TSV",
    "parquet": "Parquet",
    "arrow": "Arrow",
    "tmx": "TMX",
}
_BY_SUFFIX = {f".{format}": format for format in FORMAT_NAMES if format != "text"}
_BY_SUFFIX |= {".ndjson": "jsonl", ".arrows": "arrow", ".feather": "arrow"}
_COMPRESSIONS = {".gz": "gzip", ".tgz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd", ".zstd": "zstd"}
_ARCHIVES = {".zip": (0, b"PK"), ".7z": (0, b"7z"), ".rar": (0, b"Rar!"), ".tar": (257, b"ustar")}  # where, and what
_EXTRACTING = {
    "WikiExtractor": "WikiExtractor's output. Run WikiExtractor with --json",
    "JSON": "JSON that goes on over several lines. Make it JSON Lines with jq -c",
}
_SMALL = 64 << 10


class Content(NamedTuple):
    format: str  # as --input-format names it, or "binary"
    chunks: streams.Chunks  # decompressed; and as UTF-8, unless the format is a binary one
    head: bytes = b""  # the first of those bytes
    encoding: str = "utf-8"
    compressed: bool = False
    cuttable: bool = False  # a line starts after each byte 0x0A of the file as it is stored


def promised_format(file: InputFile) -> str | None:
    """The format of table that the file's name stands for."""
    return _BY_SUFFIX.get(file.suffix)


def identify(file: InputFile, settings: ReadSettings, chunks: streams.Chunks, head_size: int = streams.HEAD) -> Content:
    """`chunks` are the file's bytes. Only about the first `head_size` are taken before the content's are."""
    if file.recorded:
        return Content("jsonl" if file.path.suffix == ".jsonl" else "text", chunks, cuttable=True)
    asked = settings.input_format
    table = promised_format(file) if asked != "text" else None
    promised = table if asked == "auto" else None
    stored, chunks = streams.peek(chunks, 4096)
    if asked in ("auto", "parquet") and sniffing.is_parquet(stored):
        return Content("parquet", chunks)
    _check_download(file, stored, asked)
    compressed = streams.archive_kind(stored) is not None
    start, chunks = streams.peek(streams.decompressed(chunks, file.name), 4096) if compressed else (stored, chunks)
    if asked in ("auto", "arrow") and sniffing.is_arrow(start):
        return Content("arrow", chunks, start, compressed=compressed)
    if sniffing.is_parquet(start) or (compressed and streams.archive_kind(start)):
        raise DataError(
            f"{file.name}:1: this is an archive or a Parquet file inside an archive. Unpack it once first."
            if compressed
            else f"{file.name}:1: this is a Parquet file, not {FORMAT_NAMES[asked]}. Leave out --input-format."
        )
    if (expected := promised or asked) in ("parquet", "arrow"):
        raise _not_as_promised(file, FORMAT_NAMES[expected], start)
    encoding, chunks = streams.as_utf8(chunks, settings.encoding)
    if encoding in ("utf-16", "utf-32"):
        raise DataError(f"{file.name} has no byte order mark. Pass --encoding {encoding}-le or {encoding}-be.")
    head, chunks = streams.peek(chunks, head_size)
    binary, markup = sniffing.is_binary(head), sniffing.markup_of(head)
    if table and (binary or (markup and (table != "tmx" or markup == "HTML"))):
        raise _not_as_promised(file, FORMAT_NAMES[table], head)
    if binary:
        return Content("binary", chunks, head, encoding, compressed)
    if returns := streams.ends_lines_with_returns(head):
        head, chunks = streams.peek(streams.returns_as_feeds(chunks), head_size)
    format: str = asked
    if asked == "auto":
        format = "tmx" if markup == "TMX" else _text_format(file, head, promised, settings.text_field)
    cuttable = format in ("text", "jsonl") and not (compressed or returns) and streams.starts_anywhere(encoding)
    return Content(format, chunks, head, encoding, compressed, cuttable)


def _text_format(file: InputFile, head: bytes, promised: str | None, field: str) -> str:
    if promised in ("csv", "tsv", "tmx"):
        return promised
    if sniffing.is_json_array(head, named_json=promised is not None):
        return "json"
    if promised and sniffing.is_spread_object(head):
        raise DataError(
            f"{file.name}:1: this JSON object goes on over several lines, but bart-prep reads JSON Lines or an array "
            "of objects. Convert it with jq -c . (or jq -c '.KEY[]' if the records are under KEY), or leave it out."
        )
    if promised or sniffing.is_json_lines(head):
        return "jsonl"
    if field.isdecimal() and tabbed_rows(head):
        return "tsv"
    return "csv" if field.encode(errors="replace") in head[:4096] and field in apparent_columns(head)[0] else "text"


def documents_of(file: InputFile, settings: ReadSettings, content: Content) -> Grouping:
    """How plain text is read. Any file can be read as that, so this stops at one that is plainly something else."""
    head = content.head
    if content.format != "text" or file.recorded:
        return Grouping()
    if settings.input_format != "text":
        as_text = "to read it as it is, pass --input-format text."
        if markup := sniffing.markup_of(head) or ("JSON" if sniffing.is_spread_object(head) else None):
            advice = _EXTRACTING.get(markup, f"{markup}. Extract the text with a tool such as datatrove or trafilatura")
            raise DataError(f"{file.name} looks like {advice}; {as_text}")
        names, rows = apparent_columns(head)
        if rows >= (5 if settings.text_field == "text" else 1):
            raise DataError(
                f"{file.name} looks like a table with the columns {report.first_few(names, 30)}. "
                f"Choose one with --text-field; {as_text}"
            )
        if len(cells := tabbed_rows(head)) >= 5:
            longest = max(range(len(cells[0])), key=lambda column: sum(len(row[column]) for row in cells))
            raise DataError(
                f"{file.name} looks like a table of {len(cells[0])} columns with tabs between them. "
                f"Choose one by its number, such as --text-field {longest + 1}; {as_text}"
            )
    return grouping_of(head, settings.documents, file.name)


def _check_download(file: InputFile, stored: bytes, asked: str) -> None:
    if asked != "text" and (tool := sniffing.placeholder_of(stored)):
        raise DataError(f"{file.name} is only a placeholder for a file that was never fetched. Fetch it with {tool}.")
    suffix = file.name[file.name.rfind(".") :].lower()
    if (
        (suffix not in _COMPRESSIONS and suffix not in _ARCHIVES)
        or streams.archive_kind(stored)
        or sniffing.is_parquet(stored)
    ):
        return
    if suffix in _COMPRESSIONS:
        raise _not_as_promised(file, _COMPRESSIONS[suffix], stored)
    if suffix in _ARCHIVES and not stored.startswith(_ARCHIVES[suffix][1], _ARCHIVES[suffix][0]):
        raise _not_as_promised(file, f"a {suffix[1:]} archive", stored)


def _not_as_promised(file: InputFile, promise: str, head: bytes) -> DataError:
    if sniffing.is_binary(head):
        found = "holds other binary data, or UTF-16 that needs --encoding"
    elif markup := sniffing.markup_of(head):
        found = f"holds {markup}, perhaps a server's error page"
    else:
        found = f"begins with {head[:40].decode(errors='replace')!r}" if head else "is empty"
    return DataError(f"{file.name} is not {promise}: it {found}. Download it again, or rename it if the name is wrong.")


@contextmanager
def glance(file: InputFile, settings: ReadSettings, size: int = sniffing.SAMPLE) -> Iterator[Content]:
    """The content, from as little of the file as will do."""
    with file.path.open("rb") as stream:
        yield identify(file, file.reading or settings, streams.chunks_of(stream, size), size)


def is_packed(file: InputFile) -> bool:
    """Whether its text may be much larger than the file. Arrow may be compressed inside, as Parquet is."""
    if file.size < _SMALL:  # its name will do
        return file.name.lower().endswith(COMPRESSED) or promised_format(file) in ("parquet", "arrow")
    with file.path.open("rb") as stream:
        head = stream.read(16)
    return bool(streams.archive_kind(head)) or sniffing.is_parquet(head) or sniffing.is_arrow(head)


def field_names(file: InputFile, settings: ReadSettings) -> tuple[str, list[str]]:
    """The file's format, and names such as translation.de. A table without a header has "1", "2" and so on."""
    with glance(file, settings, HEAD) as content:
        format, head, names = content.format, content.head, []
        if format in ("json", "jsonl"):
            with suppress(ValueError, RecursionError):  # the reader will report it
                names = leaves(json.JSONDecoder().raw_decode(head.decode(errors="replace"), head.index(b"{"))[0])
        elif format in ("csv", "tsv"):
            names = csv_files.first_names(head, format)
        elif format == "tmx":
            names = tmx.languages_in(head, file.name, content.encoding)
        elif format == "arrow" and (content.compressed or not head.startswith(arrow_files.FILE_MARK)):
            names = arrow_files.stream_names(content.chunks, file.name)
        elif format in ("parquet", "arrow"):
            with file.path.open("rb") as stream:
                names = (arrow_files.parquet_names if format == "parquet" else arrow_files.arrow_names)(
                    stream, file.name
                )
    return format, names
