"""Turns a file's bytes into UTF-8 with line feeds: decompression, encodings and line ends.

Each stage takes an iterator of chunks of bytes and returns another, so that no file is ever held whole.
"""

import codecs
import re
import sys
from collections.abc import Iterator
from functools import cache
from itertools import chain
from typing import Any, BinaryIO

from bart_prep.base.errors import DataError

Chunks = Iterator[bytes]

HEAD_SIZE = 1 << 20  # this much of a file's start decides how it is read
SAMPLE_SIZE = 1 << 16  # most guesses look at less
_CHUNK_SIZE = 1 << 20  # the most that one call decompresses
_LONGEST_GZIP_HEADER = 80 << 10  # an extra field of 64 KiB, a name and a comment
_COMPRESSION_SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_BYTE_ORDER_MARKS = {  # UTF-32's begins with UTF-16's, so it comes first
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}

# With this handler, what cannot be decoded becomes the byte 0xFF. The check for UTF-8 then finds it on the right line.
codecs.register_error("bart-prep-mark", lambda error: ("\udcff", error.end))


def read_chunks(file: BinaryIO, size: int, start: int = 0, end: int = sys.maxsize) -> Chunks:
    """Yields the file's bytes from `start` to `end`, `size` at a time."""
    file.seek(start)
    while start < end and (chunk := file.read(min(size, end - start))):
        start += len(chunk)
        yield chunk


def split_chunks(chunks: Chunks, size: int) -> Chunks:
    """Yields the same bytes in chunks of at most `size`."""
    for chunk in chunks:
        for start in range(0, len(chunk), size):
            yield chunk[start : start + size]


def take_at_least(chunks: Chunks, size: int) -> bytes:
    """Takes whole chunks until they hold `size` bytes or the stream ends, and joins them."""
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        size -= len(chunk)
        if size <= 0:
            break
    return b"".join(taken)


def peek(chunks: Chunks, size: int) -> tuple[bytes, Chunks]:
    """Returns the first `size` bytes, and the whole stream again."""
    head = take_at_least(chunks, size)
    return head[:size], chain([head], chunks)


def compression_of(head: bytes) -> str | None:
    """Returns "gzip", "bzip2", "xz" or "zstd" if a file that begins with these bytes is compressed so."""
    match = _COMPRESSION_SIGNATURE.match(head)
    return match.lastgroup if match else None


def decompress(chunks: Chunks, compression: str, name: str) -> Chunks:
    """Yields the content of an archive of one or more members. `name` is for messages.

    Python's file objects end quietly at a damaged second member, so the members are joined here.
    """
    subject = f"{name}: the {compression} archive"
    decompressor = None
    for chunk in chunks:
        while chunk or (decompressor and not decompressor.needs_input):
            if decompressor is None:
                chunk = chunk.lstrip(b"\0")  # padding between members
                if not chunk:
                    break
                if len(chunk) < _LONGEST_GZIP_HEADER:  # isal misreads some headers that arrive in two parts
                    chunk += take_at_least(chunks, _LONGEST_GZIP_HEADER)
                decompressor = _new_decompressor(compression)
            try:
                text = decompressor.decompress(chunk, _CHUNK_SIZE)
            except MemoryError:
                raise
            except Exception as error:  # each library has an error class of its own
                raise DataError(f"{subject} is damaged ({error}). Copy or download it again.") from None
            yield text
            chunk = b""
            if decompressor.eof:
                chunk = decompressor.unused_data
                decompressor = None
    if decompressor is not None:
        raise DataError(f"{subject} is truncated. Copy or download it again.")


def _new_decompressor(method: str) -> Any:
    """Returns a decompressor for one member of an archive. Only the library of that method is imported."""
    if method == "gzip":
        from isal import igzip_lib

        return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)
    if method == "bzip2":
        import bz2

        return bz2.BZ2Decompressor()
    if method == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # Large corpora are often compressed with `zstd --long=31`.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31})


def strip_byte_order_mark(chunks: Chunks, encoding: str) -> tuple[str, Chunks]:
    """Returns the encoding that the mark names, or `encoding` if there is no mark, and the bytes after the mark."""
    head = take_at_least(chunks, 4)
    for mark, marked_encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return marked_encoding, chain([head.removeprefix(mark)], chunks)
    return encoding, chain([head], chunks)


def to_utf8(chunks: Chunks, encoding: str) -> Chunks:
    """Yields the text in UTF-8. What was not valid in `encoding` comes out as bytes that are not valid UTF-8."""
    if encoding == "utf-8":
        yield from chunks
        return
    for text in codecs.iterdecode(chunks, encoding, "bart-prep-mark"):
        try:
            yield text.encode(errors="surrogateescape")
        except UnicodeEncodeError:  # a few encodings, such as UTF-7, can spell a lone surrogate
            yield text.encode(errors="surrogatepass")


@cache
def can_decode_from_any_line(encoding: str) -> bool:
    """Says whether decoding can start after any byte 0x0A. It can in UTF-8, and where each byte is one character."""
    if encoding == "utf-8":
        return True
    new_decoder = codecs.getincrementaldecoder(encoding)
    for byte in range(256):
        character = new_decoder("bart-prep-mark").decode(bytes([byte]))
        if len(character) != 1 or (character == "\n") != (byte == 0x0A):
            return False
    return True


def cr_to_lf(chunks: Chunks) -> Chunks:
    """Yields the text with LF for each CR and each CRLF, also where a CRLF lies across two chunks."""
    after_cr = False
    for chunk in filter(None, chunks):
        text = chunk.removeprefix(b"\n") if after_cr else chunk
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        after_cr = chunk.endswith(b"\r")
