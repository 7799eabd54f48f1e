"""What a file is, judged by how it begins."""

import codecs
import json
import re

SAMPLE = 1 << 16
_CONTROL = bytes(byte for byte in range(32) if byte not in b"\t\n\v\f\r\x1b")
_PACKED = re.compile(rb"PK\x03\x04|%PDF-\d\.\d[\r\n]|7z\xbc\xaf|\x89PNG|\xff\xd8\xff|.{257}ustar(\0|  \0)", re.DOTALL)
_CONTAINERS = re.compile(  # these may hold so much text that their bytes alone do not give them away
    rb"\x80[\x02-\x05][\x95\]}(c]|\x93NUMPY|SQLite format 3\0|Obj\x01|ORC[\0-\x1f]|FEA1\0|\x04\x22\x4d\x18|\x89HDF"
    rb"|\xd0\xcf\x11\xe0|Rar!\x1a"
)
_PAGE = rb"(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(!doctype\s+html|html|head|body)[\s>]"
_PLACEHOLDERS = {
    rb"version https://(git-lfs|hawser)\.github\.com/spec/v1\r?\n(ext-.*\n)*oid ": "Git LFS (git lfs pull)",
    rb"(/|(\.\./)*\.git/)annex/objects/\S+\s*\Z": "git-annex (git annex get)",
}
_MARKUP = {
    rb"<doc\s+id=": "WikiExtractor's output",
    rb"WARC/[01]\.\d+\r?\n": "WARC",
    _PAGE: "HTML",
    rb"<\?xml\s|<!doctype\s|<[\w:]+\s[^<>]*xmlns[:=]": "XML",
}


def is_parquet(head: bytes) -> bool:
    return head.startswith((b"PAR1\x15", b"PAR1\0"))


def is_arrow(head: bytes) -> bool:
    """A file begins with its name, and a stream with a marker and the size of its schema, a multiple of eight."""
    return head.startswith(b"ARROW1\0\0") or (head[:4] == b"\xff" * 4 and head[7:8] == b"\0" and head[4] % 8 == 0)


def placeholder_of(head: bytes) -> str | None:
    """The tool and its command for fetching, if this is the stub of a file that was never fetched."""
    return next((tool for pattern, tool in _PLACEHOLDERS.items() if re.match(pattern, head[:1024])), None)


def markup_of(head: bytes) -> str | None:
    start = head[:4096].lstrip()
    return next((kind for pattern, kind in _MARKUP.items() if re.match(pattern, start, re.I | re.S)), None)


def unmarked_utf16(head: bytes) -> str | None:
    """The encoding, if this looks like UTF-16: the zero bytes of its ASCII characters all fall on one side."""
    head = head[:SAMPLE]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    if max(even, odd) < max(2, 4 * min(even, odd)) or not _decodes(head, encoding):
        return None
    text = head.decode(encoding, "ignore")
    if sum(map(text.count, _CONTROL.decode())) > len(text) // 100:
        return None
    return encoding if max(even, odd) > len(head) // 4 or ("\n" in text and not _is_plain_text(head)) else None


def is_binary(head: bytes) -> bool:
    return is_noise(head) or _is_container(head[:SAMPLE])


def _is_container(head: bytes) -> bool:
    """Text between binary lengths and offsets, which are mostly NULs. A text with holes has NULs and nothing else."""
    if _CONTAINERS.match(head) or is_arrow(head):
        return True
    if b"\0\0" not in head:
        return False
    numbers = re.findall(rb"[^\0]\0{2,7}(?!\0)", head)
    has_others = not _decodes(head, "utf-8") or _control_share(head.replace(b"\0", b"")) > 0
    return has_others and (len(numbers) >= 8 or bool(re.match(rb"[^\0]{1,3}\0{3,7}[^\0]", head)))


def is_noise(head: bytes) -> bool:
    """A stray NUL is text; many control characters are not."""
    head = head[:SAMPLE]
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


def is_json_array(head: bytes, named_json: bool) -> bool:
    """Whether it opens an array that is more than the first of several lines. Prose too may begin with a bracket."""
    head = head[:SAMPLE].lstrip()
    if not re.match(rb"\[" if named_json else rb'\[\s*\{\s*"[^"\n]*"\s*:', head):
        return False
    first, _, rest = head.partition(b"\n")
    return not (first.rstrip().endswith(b"]") and rest.strip() and _is_json(first))


def is_spread_object(head: bytes) -> bool:
    """Whether it begins with a JSON object that goes on over several lines."""
    return bool(re.match(rb'\s*\{\s*?\n\s*"[^"\n]*"\s*:|\s*\{\s*"[^"\n]*"\s*:\s*\[[ \r]*\n', head[:SAMPLE]))


def is_json_lines(head: bytes) -> bool:
    """Whether at least half of its first lines are JSON objects."""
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
