"""What can be wrong with one document, and how it is put to the user.

One field of a JSON object, by Python's parser. It takes the few records that the kernel gives up on.

From a block of whole lines or rows to documents. The kernels take the good ones; the few others are judged here.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, Ints, TextBatch, offsets_of
from bart_prep.corpus import _json
from bart_prep.corpus._lines import BLANK, GOOD, SUSPECT, all_filled, is_sound, judge, padded, split_lines
from bart_prep.corpus.line_groups import Grouping
from bart_prep.settings.corpus_settings import ReadSettings

SKIP_ADVICE = "to drop such lines, --on-error skip."


class Field(NamedTuple):
    """A field or column to read."""

    name: str
    flag: str = "--text-field"  # how the user chooses another
    optional: bool = False  # any value does, as text, and one that is missing is empty

    def missing(self, present: Sequence[str], noun: str = "field") -> str:
        names = report.first_few([report.escape_controls(name[:60], keep="") for name in present], 30) or "none"
        return f'there is no {noun} "{self.name}". The {noun}s are: {names}. Choose one with {self.flag}'

    def not_a_string(self, kind: object, inside: Sequence[str] = ()) -> "Fault":
        choice = f"one of {report.first_few(inside, 30)}" if inside else "another"
        message = f'the field "{self.name}" is {kind}, not a string. Choose {choice} with {self.flag}; {SKIP_ADVICE}'
        return Fault("not a string", message)


class Fault(NamedTuple):
    """What is wrong with one line or row."""

    reason: str  # under which it is counted
    message: str
    mended: bytes | None = None  # the text with U+FFFD put in, where that helps


class Stop(Exception):
    """A fault that ends the reading, at a line of the block that is being parsed, counted from 0."""

    def __init__(self, message: str, line: int = 0) -> None:
        self.message, self.line = message, line


def too_large(limit: int, line: int = 0, advice: str = "Check --documents, or raise") -> Stop:
    return Stop(f"this document is larger than {limit:,} bytes. {advice} --max-document-size.", line)


def fault_in_text(text: bytes, encoding: str, *, allow_nul: bool = False) -> Fault | None:
    """`text` should be UTF-8 by now; `encoding` is what the file was read as."""
    if b"\0\0\0\0" in text and not allow_nul:
        return Fault("binary data", "this line holds binary data (NUL bytes). To drop such lines, --on-error skip.")
    try:
        text.decode()
    except UnicodeDecodeError as error:
        problem = f"this line is not valid {encoding}. Pass the right --encoding"
        if encoding == "utf-8":
            problem = f"byte 0x{text[error.start]:02x} is not UTF-8. If the file is Latin-1, pass --encoding latin-1"
        return Fault(f"invalid {encoding.upper()}", f"{problem}; {SKIP_ADVICE}", text.decode(errors="replace").encode())
    return None


_SURROGATE = re.compile("[\ud800-\udfff]")
_TYPES = {type(None): "null", bool: "a boolean", list: "a list", dict: "an object", str: "a string"}


def field_of(record: str, field: Field, *, in_array: bool) -> bytes | Fault:
    record = record.removeprefix("\ufeff")  # left by joining files with `cat`
    if not record.strip():
        return b""
    try:
        value = json.loads(record, parse_int=float)
    except json.JSONDecodeError as error:
        return _broken(record, error.msg.removesuffix(" at") + f", column {error.colno}" * (not in_array), in_array)
    except RecursionError:
        return _broken(record, "too deep", in_array)
    if not isinstance(value, dict):
        advice = "Make each item an object" if in_array else "Write one object a line (jq -c '.[]' does that to a list)"
        subject = "item" if in_array else "line"
        return Fault(
            "not a JSON object", f"this {subject} is {_kind(value)}, not a JSON object. {advice}; {SKIP_ADVICE}"
        )
    text = _follow(value, field)
    if isinstance(text, Fault):
        return text
    if isinstance(text, list) and all(isinstance(sentence, str) for sentence in text):
        text = " ".join(text)
    if not isinstance(text, str):
        return field.not_a_string(_kind(text), leaves(text, f"{field.name}.") if isinstance(text, dict) else ())
    if lone := _SURROGATE.search(text):
        return Fault(
            "lone surrogate",
            f"\\u{ord(lone[0]):04x} is a lone surrogate, half of a character. To put U+FFFD there, pass "
            f"--on-error replace; {SKIP_ADVICE}",
            _SURROGATE.sub("\ufffd", text).encode(),
        )
    return text.encode()


def value_of(record: bytes, field: Field) -> bytes:
    """An optional field, as it is spelled."""
    try:
        value = _follow(json.loads(record.decode("utf-8-sig", "replace"), parse_int=str, parse_float=str), field)
    except (ValueError, RecursionError, TypeError, AttributeError):  # the text field's reading reports it
        return b""
    return (str(value).lower() if isinstance(value, bool) else value if isinstance(value, str) else "").encode(
        errors="replace"
    )


def leaves(record: dict[str, Any], prefix: str = "") -> list[str]:
    """The names of an object's fields, with a.b for those of an object inside."""
    inside = {key: value for key, value in record.items() if isinstance(value, dict) and value and len(prefix) < 99}
    return [
        name for key in record for name in (leaves(inside[key], f"{prefix}{key}.") if key in inside else [prefix + key])
    ]


def _kind(value: Any) -> str:
    return _TYPES.get(type(value), "a number")


def _broken(record: str, detail: str, in_array: bool) -> Fault:
    if in_array:
        return Fault("broken JSON", f"this item is not valid JSON ({detail}). To drop such items, --on-error skip.")
    hint = " (for an array, pass --input-format json)" if record.lstrip().startswith("[") else ""
    return Fault(
        "broken JSON",
        f"this line is not valid JSON ({detail}). JSON Lines has one whole object on each line{hint}. "
        f"If the file is prose, pass --input-format text; {SKIP_ADVICE}",
    )


def _follow(record: dict[str, Any], field: Field) -> Any:
    value: Any = record
    keys = field.name.split(".")
    for depth, key in enumerate(keys):
        if not isinstance(value, dict) or key not in value:
            if field.name in record:  # a key with a dot in it
                return record[field.name]
            level, depth = (value, depth) if isinstance(value, dict) else (record, 0)
            present = leaves(level, "".join(f"{key}." for key in keys[:depth]))
            return Fault("missing field", f"{field.missing(present)}; {SKIP_ADVICE}")
        value = value[key]
    return value


PADDING = 16  # line feeds beyond a block's end, for the kernels to run into
_DROPPED = 3


@dataclass
class Rows:
    """A block of a file, as its format divides it. JSON has one column, of whole objects."""

    columns: list[TextBatch]
    lines: int  # that the block takes up; in Parquet and Arrow, rows
    starts: Ints | None = None  # the line of the block where each row starts, unless that is its number
    faults: dict[int, Fault] = field(default_factory=dict)
    empty: Ints | None = None  # the rows that have nothing in any column, read or not
    left_out: Counter[str] = field(default_factory=Counter)  # lines that are part of the format, such as titles
    items_before: int | None = None  # in a JSON array, which may be all on one line


@dataclass
class Parsed:
    columns: list[TextBatch]
    starts: Ints  # the line of the block where each document starts
    lines: int
    skipped: Mapping[str, int]
    replaced: Mapping[str, int]
    lost: int  # how many of the skipped had errors
    unjoined: TextBatch | None = None  # each document's lines, where several make one


Block = Callable[[], Parsed]


@dataclass
class Parser:
    """Stops at the first fault that the settings do not let pass."""

    settings: ReadSettings
    format: str
    fields: Sequence[Field]
    encoding: str = "utf-8"
    exact: bool = False  # the file is a shard: every line is a document, byte for byte
    keep_lines: bool = False  # a blank or skipped document stays, so that the others keep their places
    keep_empty: bool = False  # a record stays although a field of it is blank
    grouping: Grouping = field(default_factory=Grouping)

    def parse_lines(self, parts: Sequence[bytes | memoryview]) -> Parsed:
        return self.parse_padded(padded(parts))

    def parse_padded(self, data: Bytes) -> Parsed:
        lines = TextBatch(data, *split_lines(data, strip_cr=not self.exact))
        sound, documents = is_sound(data), self.grouping.documents
        if sound and self.format == "text" and len(data) <= self.settings.max_document_size:  # the usual cases, quickly
            if documents == "lines" and all_filled(lines):
                return Parsed([lines], np.arange(len(lines)), len(lines), {}, {}, 0)
            if documents == "file" and all_filled(whole := TextBatch(data, lines.starts[:1], lines.ends[-1:])):
                return Parsed([self.grouping.join(whole)], whole.starts, len(lines), {}, {}, 0, whole)
        return self.parse(Rows([lines], len(lines)), sound)

    def parse(self, rows: Rows, sound: bool = False) -> Parsed:
        """`sound` says that the texts are known to be UTF-8 with no NUL."""
        faults: dict[int, Fault] = {}
        for row, fault in rows.faults.items():
            self._note(fault, row, faults)
        if self.format in ("json", "jsonl"):
            verdicts = judge(rows.columns[0], sound)
            rows.empty = np.flatnonzero(verdicts == BLANK)
            checked = [self._extract(rows.columns[0], verdicts, field, faults) for field in self.fields]
        else:
            checked = [
                self._check(column, sound or field.optional, faults)
                for column, field in zip(rows.columns, self.fields, strict=True)
            ]
        return self._finish(rows, [texts for texts, _ in checked], checked[0][1], faults)

    def _note(self, fault: Fault, row: int, faults: dict[int, Fault]) -> bytes:
        """Keeps a row's first fault, or the first that cannot be mended. Returns the text to go on with."""
        if self.settings.on_error != "replace" or self.exact:
            fault = fault._replace(mended=None)
        if row not in faults or (fault.mended is None and faults[row].mended is not None):
            faults[row] = fault
        return fault.mended or b""

    def _check(self, texts: TextBatch, sound: bool, faults: dict[int, Fault]) -> tuple[TextBatch, Bytes]:
        verdicts, mended = judge(texts, sound), {}
        for row in () if sound else np.flatnonzero(verdicts == SUSPECT).tolist():
            verdicts[row] = GOOD
            if fault := fault_in_text(texts.bytes_at(row), self.encoding, allow_nul=self.exact):
                mended[row] = self._note(fault, row, faults)
        return texts.replace(mended), verdicts

    def _extract(
        self, records: TextBatch, verdicts: Bytes, field: Field, faults: dict[int, Fault]
    ) -> tuple[TextBatch, Bytes]:
        data, starts, ends, given_up = _json.extract(records, TextBatch.of(field.name.split(".")), field.optional)
        slow = {}
        for row in np.flatnonzero((given_up & (verdicts == GOOD)) | (verdicts == SUSPECT)).tolist():
            text = (value_of if field.optional else self._read_record)(records.bytes_at(row), field)
            slow[row] = self._note(text, row, faults) if isinstance(text, Fault) else text
        texts = TextBatch(data, starts, ends).replace(slow)
        return texts, judge(texts, sound=True)

    def _read_record(self, record: bytes, field: Field) -> bytes | Fault:
        fault = fault_in_text(record, self.encoding, allow_nul=self.exact)
        if fault and (fault.mended is None or self.settings.on_error != "replace"):
            return fault
        text = field_of(record.decode(errors="replace"), field, in_array=self.format == "json")
        return fault._replace(mended=text) if fault and isinstance(text, bytes) else text

    def _finish(self, rows: Rows, columns: list[TextBatch], verdicts: Bytes, faults: dict[int, Fault]) -> Parsed:
        starts = np.arange(len(verdicts)) if rows.starts is None else rows.starts
        if faults and (self.settings.on_error == "fail" or self.exact):
            row = min(faults)
            item = "" if rows.items_before is None else f"item {rows.items_before + row + 1:,}: "
            raise Stop(item + faults[row].message, int(starts[row]))
        dropped = sorted(row for row, fault in faults.items() if fault.mended is None)
        if self.keep_empty:
            verdicts[:] = GOOD
            verdicts[[] if rows.empty is None else rows.empty] = BLANK
        if dropped:
            verdicts[dropped] = _DROPPED
        skipped, unjoined = rows.left_out, None
        if self.grouping.documents != "lines":
            unjoined, starts, dropped = _groups(columns[0], verdicts, self.grouping.documents == "file")
            columns = [self.grouping.join(unjoined)]
        elif self.keep_lines:
            columns = [column.replace(dict.fromkeys(dropped, b"")) for column in columns]
        elif verdicts.any():
            kept = np.flatnonzero(verdicts == GOOD)
            columns, starts = [column[kept] for column in columns], starts[kept]
            skipped += Counter(blank=int(np.count_nonzero(verdicts == BLANK)))
        for column in () if self.exact else columns:
            if len(column.data) <= self.settings.max_document_size:
                continue
            if (large := column.lengths > self.settings.max_document_size).any():
                raise too_large(self.settings.max_document_size, int(starts[large.argmax()]))
        skipped.update(faults[row].reason for row in dropped)
        replaced = Counter(fault.reason for fault in faults.values() if fault.mended is not None) if faults else {}
        return Parsed(columns, starts, rows.lines, skipped, replaced, len(dropped), unjoined)


def stop(error: Stop) -> Parsed:
    """A block that fails. The reader then names the line, which it knows once the blocks before are parsed."""
    raise error


def _groups(lines: TextBatch, verdicts: Bytes, whole: bool) -> tuple[TextBatch, Ints, list[int]]:
    """The runs of lines between blank lines, the row where each starts, and the first bad row of each that is lost.

    If `whole`, all the lines are one run.
    """
    group_of = np.zeros(len(lines), np.int64) if whole else (verdicts == BLANK).cumsum()
    kept, first_bad = verdicts == GOOD, []
    if whole and kept.any():
        kept[kept.argmax() :] = True
    if len(bad_rows := (verdicts == _DROPPED).nonzero()[0]):
        lost, firsts = np.unique(group_of[bad_rows], return_index=True)
        kept, first_bad = kept & ~np.isin(group_of, lost), bad_rows[firsts].tolist()
    rows = kept.nonzero()[0]
    edges = np.concatenate([[-1], group_of[rows], [-1]])
    bounds = (edges[1:] != edges[:-1]).nonzero()[0]
    return joined(lines[rows], bounds, b"\n"), rows[bounds[:-1]], first_bad


def joined(parts: TextBatch, bounds: Ints, separator: bytes) -> TextBatch:
    """Text number i is the parts from `bounds[i]` up to `bounds[i + 1]`."""
    offsets = offsets_of(parts.lengths + 1)[bounds]
    return TextBatch(parts.join(separator), offsets[:-1], np.maximum(offsets[1:] - 1, offsets[:-1]))
