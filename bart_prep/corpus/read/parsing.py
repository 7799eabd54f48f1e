"""From a block of whole lines to documents. The kernels take the good lines; the few others are judged here."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bart_prep.base.batch import Bytes, Ints, TextBatch, offsets_of
from bart_prep.corpus.read import _json
from bart_prep.corpus.read._lines import BLANK, GOOD, SUSPECT, is_sound, judge, split_lines
from bart_prep.settings.reading import ReadSettings

_DROPPED = 3
_SURROGATE = re.compile("[\ud800-\udfff]")
_JSON_TYPES = {type(None): "null", bool: "a boolean", list: "a list", dict: "an object", str: "a string"}


class Fault(Exception):
    """What is wrong with one line. `mended` is the line with U+FFFD put in, where that helps."""

    def __init__(self, reason: str, message: str, mended: bytes | None = None) -> None:
        self.reason, self.message, self.mended = reason, message, mended
        self.row = 0


@dataclass
class Parsed:
    documents: TextBatch = field(default_factory=lambda: TextBatch.of([]))
    rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # the line of the block where each starts
    lines: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    replaced: Counter[str] = field(default_factory=Counter)


def too_large(limit: int, row: int = 0) -> Fault:
    fault = Fault(
        "too large",
        f"this document is larger than {limit:,} bytes. If the file really has so few line ends, raise "
        "--max-document-size.",
    )
    fault.row = row
    return fault


@dataclass(frozen=True)
class Parser:
    """Raises the first `Fault` that the settings do not let pass."""

    settings: ReadSettings
    format: str
    encoding: str = "utf-8"
    exact: bool = False  # the file is a shard: every line is a document, byte for byte
    keep_lines: bool = False

    @property
    def joins_lines(self) -> bool:
        return self.settings.documents == "blank-line" and self.format == "text" and not self.exact

    def parse_block(self, parts: list[memoryview]) -> Parsed:
        padded = np.concatenate([np.frombuffer(part, np.uint8) for part in (*parts, memoryview(b"\n" * 16))])
        data = padded[:-16]
        lines = TextBatch(data, *split_lines(data, strip_cr=not self.exact))
        verdicts = judge(lines, sound=is_sound(data))
        parsed = Parsed(lines=len(lines))
        if self.format == "jsonl":
            return self._finish(parsed, *self._extract(lines, verdicts, parsed))
        return self._finish(parsed, self._mend(lines, verdicts, parsed), verdicts)

    def parse_column(self, texts: TextBatch, missing: Any) -> Parsed:
        """`missing` marks the rows that are null."""
        parsed, verdicts = Parsed(lines=len(texts)), judge(texts, sound=False)
        verdicts[missing] = SUSPECT
        return self._finish(parsed, self._mend(texts, verdicts, parsed, missing), verdicts)

    def _mend(self, lines: TextBatch, verdicts: Bytes, parsed: Parsed, missing: Any = None) -> TextBatch:
        mended = {}
        for row in np.flatnonzero(verdicts == SUSPECT).tolist():
            try:
                if missing is not None and missing[row]:
                    raise self._not_a_string(None)
                self._check_text(lines.one(row))
                verdicts[row] = GOOD
            except Fault as fault:
                text = self._handle(fault, row, parsed)
                mended[row], verdicts[row] = text or b"", _DROPPED if text is None else GOOD
        return lines.replace(mended)

    def _extract(self, lines: TextBatch, verdicts: Bytes, parsed: Parsed) -> tuple[TextBatch, Bytes]:
        path = "text" if self.exact else self.settings.text_field
        data, starts, ends, given_up = _json.extract(lines, TextBatch.of(path.split(".")))
        slow: dict[int, bytes | None] = {}
        for row in np.flatnonzero((given_up & (verdicts == GOOD)) | (verdicts == SUSPECT)).tolist():
            slow[row] = self._read_record(lines.one(row), path, row, parsed)
        texts = TextBatch(data, starts, ends).replace({row: text or b"" for row, text in slow.items()})
        verdicts = judge(texts, sound=True)
        verdicts[[row for row, text in slow.items() if text is None]] = _DROPPED
        return texts, verdicts

    def _read_record(self, line: bytes, path: str, row: int, parsed: Parsed) -> bytes | None:
        try:
            try:
                self._check_text(line)
            except Fault as fault:
                if fault.mended is not None and self.settings.on_error == "replace":
                    fault.mended = self._field_of(fault.mended.decode(), path)
                raise
            return self._field_of(line.decode(), path)
        except Fault as fault:
            return self._handle(fault, row, parsed)

    def _handle(self, fault: Fault, row: int, parsed: Parsed) -> bytes | None:
        if self.settings.on_error == "fail" or self.exact:
            fault.row = row
            raise fault
        if self.settings.on_error == "replace" and fault.mended is not None:
            parsed.replaced[fault.reason] += 1
            return fault.mended
        parsed.skipped[fault.reason] += 1
        return None

    def _check_text(self, line: bytes) -> None:
        if b"\0\0\0\0" in line and not self.exact:
            raise Fault("binary data", "this line holds binary data (NUL bytes). To drop such lines, --on-error skip.")
        try:
            line.decode()
        except UnicodeDecodeError as error:
            problem = f"this line is not valid {self.encoding}. Pass the right --encoding"
            if self.encoding == "utf-8":
                problem = (
                    f"byte 0x{line[error.start]:02x} is not UTF-8. If the file is Latin-1, pass --encoding latin-1"
                )
            message = f"{problem}; to drop such lines, --on-error skip."
            raise Fault(f"invalid {self.encoding.upper()}", message, line.decode(errors="replace").encode()) from None

    def _field_of(self, line: str, path: str) -> bytes:
        line = line.removeprefix("\ufeff")  # left by joining files with `cat`
        if not line.strip():
            return b""
        try:
            value = json.loads(line, parse_int=float)
        except (ValueError, RecursionError) as error:
            hint = " (jq -c '.[]' makes that of a list)" if line.lstrip().startswith("[") else ""
            detail = f"{error.msg.removesuffix(' at')}, column {error.colno}" if hasattr(error, "msg") else "too deep"  # type: ignore[union-attr]
            raise Fault(
                "broken JSON",
                f"this line is not valid JSON ({detail}). JSON Lines has one whole object on each line{hint}. "
                "If the file is prose, pass --input-format text; to drop such lines, --on-error skip.",
            ) from None
        if not isinstance(value, dict):
            raise Fault(
                "not a JSON object",
                f"this line is {_JSON_TYPES.get(type(value), 'a number')}, not a JSON object. Write one object a line "
                "(jq -c '.[]' does that to a list); to drop such lines, --on-error skip.",
            )
        text = self._follow(value, path)
        if not isinstance(text, str):
            raise self._not_a_string(text)
        if lone := _SURROGATE.search(text):
            raise Fault(
                "lone surrogate",
                f"\\u{ord(lone[0]):04x} is a lone surrogate, half of a character. To put U+FFFD there, pass "
                "--on-error replace; to drop such lines, --on-error skip.",
                _SURROGATE.sub("\ufffd", text).encode(),
            )
        return text.encode()

    def _follow(self, record: dict[str, Any], path: str) -> Any:
        value: Any = record
        keys = path.split(".")
        for depth, key in enumerate(keys):
            if not isinstance(value, dict) or key not in value:
                if path in record:  # a key with a dot in it
                    return record[path]
                level, depth = (value, depth) if isinstance(value, dict) else (record, 0)
                fields = ", ".join(".".join([*keys[:depth], ascii(name)[1:-1]]) for name in list(level)[:30])
                raise Fault(
                    "missing field",
                    f'there is no field "{path}". The fields are: {fields or "none"}. Choose one with --text-field; '
                    "to drop such lines, --on-error skip.",
                )
            value = value[key]
        return value

    def _not_a_string(self, value: Any) -> Fault:
        return Fault(
            "not a string",
            f'the field "{self.settings.text_field}" is {_JSON_TYPES.get(type(value), "a number")}, not a string. '
            "Choose another with --text-field; to drop such lines, --on-error skip.",
        )

    def _finish(self, parsed: Parsed, texts: TextBatch, verdicts: Bytes) -> Parsed:
        if self.joins_lines:
            parsed.documents, rows = _paragraphs(texts, verdicts, parsed)
        elif self.keep_lines or not verdicts.any():
            parsed.documents, rows = texts, np.arange(len(texts))
        else:
            rows = np.flatnonzero(verdicts == GOOD)
            parsed.documents = texts[rows]
            parsed.skipped += Counter(blank=int(np.count_nonzero(verdicts == BLANK)))
        parsed.rows = rows
        large = parsed.documents.lengths > self.settings.max_document_size
        if large.any() and not self.exact:
            raise too_large(self.settings.max_document_size, int(rows[large.argmax()]))
        return parsed


def _paragraphs(lines: TextBatch, verdicts: Bytes, parsed: Parsed) -> tuple[TextBatch, Any]:
    """The runs of lines between blank lines, and the row where each starts. A bad line takes its document with it."""
    document_of = np.cumsum(verdicts == BLANK)
    bad_lines = document_of[verdicts == _DROPPED]
    # The count is of documents, so one with several bad lines counts once.
    for _ in range(len(bad_lines) - len(np.unique(bad_lines))):
        parsed.skipped -= Counter([parsed.skipped.most_common(1)[0][0]])
    rows = np.flatnonzero((verdicts == GOOD) & ~np.isin(document_of, bad_lines))
    kept = lines[rows]
    firsts = np.flatnonzero(np.diff(document_of[rows], prepend=-1))
    offsets = offsets_of(kept.lengths + 1)[np.append(firsts, len(rows))]
    return TextBatch(kept.join(b" "), offsets[:-1], offsets[1:] - 1), rows[firsts]
