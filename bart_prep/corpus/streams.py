"""What a file is, judged by how it begins.

From a file's bytes to UTF-8 with line feeds. Each stage takes chunks of bytes and gives chunks of bytes.
"""

import codecs
import json
import re
import sys
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from typing import Any, BinaryIO

from bart_prep.base.errors import DataError

SAMPLE = 1 << 16
_MAGIC = re.compile(
    rb"PK\x03\x04|%PDF-\d\.\d[\r\n]|7z\xbc\xaf|Rar!\x1a|\x89PNG|\xff\xd8\xff|.{257}ustar(\0|  \0)|\xd0\xcf\x11\xe0"
    rb"|\x80[\x02-\x05][\x95\]}(c]|\x93NUMPY|SQLite format 3\0|Obj\x01|ORC[\0-\x08]|FEA1\0|\x04\x22\x4d\x18|\x89HDF"
    rb"|\0{8}",
    re.DOTALL,
)
_PLACEHOLDER = re.compile(
    rb"(?P<lfs>version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n(ext-.*\n)*oid )"
    rb"|(/|(\.\./)*\.git/)annex/objects/\S+\s*\Z"
)
_SPREAD_OBJECT = re.compile(rb'\s*\{\s*?\n\s*"[^"\n]*"\s*:|\s*\{\s*"[^"\n]*"\s*:\s*\[[ \r]*\n')
_MARKUP = re.compile(
    rb"\s*(?:(?P<WikiExtractor><doc\s+id=)|(?P<WARC>WARC/[01]\.\d+\r?\n)"
    rb"|(?P<TMX>(<[?!][^>]*>\s*)*<tmx[\s>])"
    rb"|(?P<HTML>(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype\s+html|html|head|body)[\s>])"
    rb"|(?P<XML><\?xml\s|<!doctype\s|<[\w:]+\s[^<>]*xmlns[:=]))",
    re.IGNORECASE | re.DOTALL,
)


def is_parquet(head: bytes) -> bool:
    return head.startswith((b"PAR1\x15", b"PAR1\0"))


def is_arrow(head: bytes) -> bool:
    """A file begins with its name, and a stream with a marker and the size of its schema, a multiple of eight."""
    return head.startswith(b"ARROW1\0\0") or (head[:4] == b"\xff" * 4 and head[7:8] == b"\0" and head[4] % 8 == 0)


def placeholder_of(head: bytes) -> str | None:
    """The tool and its command for fetching, if this is the stub of a file that was never fetched."""
    match = _PLACEHOLDER.match(head, 0, 1024)
    return None if not match else "Git LFS (git lfs pull)" if match["lfs"] else "git-annex (git annex get)"


def markup_of(head: bytes) -> str | None:
    match = _MARKUP.match(head, 0, 4096)
    return match.lastgroup if match else None


def is_binary(head: bytes) -> bool:
    """It begins as a known binary format does, or has NULs in four or more places and one for every 1,000 bytes."""
    head = head[:SAMPLE]
    if _MAGIC.match(head) or is_arrow(head):
        return True
    return 0 in head and len(re.findall(rb"\0+", head)) >= max(4, len(head) / 1000)


def is_json_array(head: bytes, named_json: bool) -> bool:
    """Whether it opens an array that is more than the first of several lines. Prose too may begin with a bracket."""
    head = head[:SAMPLE].lstrip()
    if not head.startswith(b"[") or not re.match(rb"\[" if named_json else rb'\[\s*\{\s*"[^"\n]*"\s*:', head):
        return False
    first, _, rest = head.partition(b"\n")
    return not (first.rstrip().endswith(b"]") and rest.strip() and _is_json(first))


def is_spread_object(head: bytes) -> bool:
    """Whether it begins with a JSON object that goes on over several lines."""
    return bool(_SPREAD_OBJECT.match(head, 0, SAMPLE))


def is_json_lines(head: bytes) -> bool:
    """Whether at least half of its first lines are JSON objects."""
    if b"{" not in head:
        return False
    lines = [line for line in map(bytes.strip, head.lstrip().split(b"\n", 40)[:40]) if line][:20]
    if len(lines) == 1 and len(head) >= SAMPLE:  # one record may be longer than the head
        return bool(re.match(rb'\{\s*"[^"]*"\s*:', lines[0]))
    objects = sum(line.startswith(b"{") and _is_json(line) for line in lines)
    return objects > 0 and 2 * objects >= len(lines) and (2 * objects > len(lines) or lines[-1].startswith(b"{"))


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True


Chunks = Iterator[bytes]

HEAD = 1 << 20
_CHUNK = 1 << 20
_LONGEST_HEADER = 80 << 10  # of a gzip member: an extra field of 64 KiB, a name and a comment
_BYTE_ORDER_MARKS = (  # UTF-32's begins with UTF-16's, so it comes first
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
# What cannot be decoded becomes the byte 0xFF, which the check for UTF-8 then finds on the right line.
codecs.register_error("bart-prep-mark", lambda error: ("\udcff", error.end))


def _gzip() -> Any:
    from isal import igzip_lib

    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)


def _bzip2() -> Any:
    import bz2

    return bz2.BZ2Decompressor()


def _xz() -> Any:
    import lzma

    return lzma.LZMADecompressor(lzma.FORMAT_XZ)


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # Large corpora are often packed with `zstd --long=31`.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})


_DECOMPRESSORS = {"gzip": _gzip, "bzip2": _bzip2, "xz": _xz, "zstd": _zstd}
_ARCHIVE = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)


def chunks_of(file: BinaryIO, size: int, start: int = 0, end: int = sys.maxsize) -> Chunks:
    file.seek(start)
    while start < end and (chunk := file.read(min(size, end - start))):
        start += len(chunk)
        yield chunk


def peek(chunks: Chunks, size: int) -> tuple[bytes, Chunks]:
    """The first `size` bytes, and the whole stream again."""
    taken, missing = [], size
    for chunk in chunks:
        taken.append(chunk)
        if (missing := missing - len(chunk)) <= 0:
            break
    head = b"".join(taken)
    return head[:size], chain([head], chunks)


def after(chunks: Chunks, size: int) -> Chunks:
    for chunk in chunks:
        yield chunk[size:]
        size = max(0, size - len(chunk))


def archive_kind(head: bytes) -> str | None:
    match = _ARCHIVE.match(head)
    return match.lastgroup if match else None


def decompressed(chunks: Chunks, name: str) -> Chunks:
    head, chunks = peek(chunks, 16)
    kind = archive_kind(head)
    return _members(chunks, _DECOMPRESSORS[kind], f"{name}: the {kind} archive") if kind else chunks


def _members(chunks: Chunks, new_decompressor: Callable[[], Any], what: str) -> Chunks:
    """The standard file objects end quietly at a damaged second member, so the members are joined here."""
    decompressor = None
    for chunk in chunks:
        while chunk or (decompressor and not decompressor.needs_input):
            if decompressor is None:
                if not (chunk := chunk.lstrip(b"\0")):  # padding between members
                    break
                # isal misreads some gzip headers that arrive in two parts.
                while len(chunk) < _LONGEST_HEADER and (more := next(chunks, b"")):
                    chunk += more
                decompressor = new_decompressor()
            try:
                text = decompressor.decompress(chunk, _CHUNK)
            except MemoryError:
                raise
            except Exception as error:  # each library has an error class of its own
                raise DataError(f"{what} is damaged ({error}). Copy or download it again.") from None
            yield text
            chunk = b""
            if decompressor.eof:
                chunk, decompressor = decompressor.unused_data, None
    if decompressor is not None:
        raise DataError(f"{what} is truncated. Copy or download it again.")


def as_utf8(chunks: Chunks, encoding: str) -> tuple[str, Chunks]:
    """The encoding that the text was in, and the text without its byte order mark, which overrides `encoding`."""
    head, chunks = peek(chunks, 4)
    for mark, marked_encoding in _BYTE_ORDER_MARKS if not head.isascii() else ():
        if head.startswith(mark):
            encoding, chunks = marked_encoding, chain([next(chunks)[len(mark) :]], chunks)
            break
    return encoding, chunks if encoding == "utf-8" else transcoded(chunks, encoding)


@cache
def starts_anywhere(encoding: str) -> bool:
    """Whether decoding can start after any byte 0x0A: so in UTF-8, and where each byte is a character of its own."""
    if encoding == "utf-8":
        return True
    decoder = codecs.getincrementaldecoder(encoding)
    characters = [decoder("bart-prep-mark").decode(bytes([byte])) for byte in range(256)]
    return all(len(one) == 1 and (one == "\n") == (byte == 10) for byte, one in enumerate(characters))


def transcoded(chunks: Chunks, encoding: str) -> Chunks:
    if encoding == "utf-8":
        yield from chunks
        return
    for text in codecs.iterdecode(chunks, encoding, "bart-prep-mark"):
        try:
            yield text.encode(errors="surrogateescape")
        except UnicodeEncodeError:  # a few encodings, such as UTF-7, can spell a lone surrogate
            yield text.encode(errors="surrogatepass")


def ends_lines_with_returns(head: bytes) -> bool:
    """So it is taken for a file whose head has carriage returns and no line feed."""
    return b"\n" not in head and b"\r" in head[: HEAD - 1]


def returns_as_feeds(chunks: Chunks) -> Chunks:
    after_return = False
    for chunk in filter(None, chunks):
        yield (chunk.removeprefix(b"\n") if after_return else chunk).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        after_return = chunk.endswith(b"\r")
