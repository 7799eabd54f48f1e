"""What a file is, judged by how it begins."""

import codecs
import json
import re

_SAMPLE = 1 << 16
_CONTROL = bytes(byte for byte in range(32) if byte not in b"\t\n\v\f\r\x1b")
_PACKED = re.compile(rb"PK\x03\x04|%PDF-\d\.\d[\r\n]|7z\xbc\xaf|\x89PNG|\xff\xd8\xff|.{257}ustar(\0|  \0)", re.DOTALL)
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def is_parquet(head: bytes) -> bool:
    return head.startswith((b"PAR1\x15", b"PAR1\0"))


def unmarked_utf16(head: bytes) -> str | None:
    """The encoding, if this looks like UTF-16: the zero bytes of its ASCII characters all fall on one side."""
    head = head[:_SAMPLE]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    if max(even, odd) < max(2, 4 * min(even, odd)) or not _decodes(head, encoding):
        return None
    text = head.decode(encoding, "ignore")
    if sum(map(text.count, _CONTROL.decode())) > len(text) // 100:
        return None
    return encoding if max(even, odd) > len(head) // 4 or ("\n" in text and not _is_plain_text(head)) else None


def is_binary(head: bytes) -> bool:
    """A stray NUL is text; many control characters are not."""
    head = head[:_SAMPLE]
    return bool(_PACKED.match(head)) or (0 in head and _control_share(head) > 0.1 and len(head) > 32)


def _control_share(head: bytes) -> float:
    share = 1 - len(head.translate(None, _CONTROL)) / max(len(head), 1)
    return share if _decodes(head, "utf-8") else 2.5 * share  # random bytes are 10% control characters


def _is_plain_text(head: bytes) -> bool:
    return _decodes(head, "utf-8") and _control_share(head) < 0.05


def _decodes(head: bytes, encoding: str) -> bool:
    try:
        codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeDecodeError:
        return False
    return True


def is_json_lines(head: bytes, suffix: str) -> bool:
    """By its suffix, or else if at least half of its first lines are JSON objects."""
    if suffix.lower() in _JSON_SUFFIXES:
        return True
    lines = [line for line in map(bytes.strip, head.lstrip().split(b"\n", 40)[:40]) if line][:20]
    if len(lines) == 1 and len(head) >= _SAMPLE:  # one record may be longer than the head
        return bool(re.match(rb'\{\s*"[^"]*"\s*:', lines[0]))
    objects = sum(map(_is_object, lines))
    return objects > 0 and 2 * objects >= len(lines) and (2 * objects > len(lines) or lines[-1].startswith(b"{"))


def _is_object(line: bytes) -> bool:
    try:
        return line.startswith(b"{") and isinstance(json.loads(line.decode(errors="replace")), dict)
    except (ValueError, RecursionError):
        return False
