"""Samples of dropped documents, for people to read.

Each document has a random number that depends only on where it is. A sample keeps those with the smallest numbers, so
it is the same in whatever order, and in however many parts, the documents come.
"""

import json
import re
import threading
from collections.abc import Iterable
from itertools import groupby

import msgspec
import numpy as np

from bart_prep.base.batch import TextBatch
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read.documents import Documents

SAMPLE_SIZE = 50  # for each source and reason
MOST_CHARACTERS = 1000
# Terminal controls, what some programs take for a line end, and the bytes of a file name that is not UTF-8.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


class Example(msgspec.Struct, frozen=True, order=True):
    """One document of a sample. A list of them can be kept in a manifest."""

    reason: str
    source: str
    key: int
    file: str
    line: int
    size: int  # the bytes of the whole document
    text: str  # its start


class DroppedSample:
    """Up to `size` documents for each source and reason. Any number of threads may add to one."""

    def __init__(self, examples: Iterable[Example] = (), size: int = SAMPLE_SIZE) -> None:
        """To merge samples, pass all of their examples."""
        self._size, self._lock = size, threading.Lock()
        self._kept: dict[tuple[str, str], list[Example]] = {}
        self._keep(examples)

    def add(self, documents: Documents, reason: str, source: str = "", file_number: int = 0) -> None:
        """`file_number` is the place of the documents' file among the source's."""
        keys = position_keys(("dropped", source, file_number), documents.positions)
        kept = self._kept.get((reason, source), [])
        rows = np.flatnonzero(keys < np.uint64(kept[-1].key)) if len(kept) == self._size else np.arange(len(keys))
        rows = rows[np.argsort(keys[rows])[: self._size]]
        texts, lines = documents.texts[rows], documents.lines[rows].tolist()
        self._keep(
            Example(reason, source, key, documents.file.name, lines[row], size, start_of(texts, row))
            for row, (key, size) in enumerate(zip(keys[rows].tolist(), texts.lengths.tolist(), strict=True))
        )

    def examples(self) -> list[Example]:
        with self._lock:
            return [example for group in sorted(self._kept) for example in self._kept[group]]

    def _keep(self, examples: Iterable[Example]) -> None:
        for group, more in groupby(examples, lambda example: (example.reason, example.source)):
            with self._lock:
                self._kept[group] = sorted({*self._kept.get(group, []), *more})[: self._size]


def start_of(texts: TextBatch, row: int, characters: int = MOST_CHARACTERS) -> str:
    start = texts.starts[row]
    head = texts.data[start : min(texts.ends[row], start + 4 * characters)]
    return head.tobytes().decode(errors="ignore")[:characters]


def dropped_files(examples: Iterable[Example]) -> dict[str, bytes]:
    """The merged examples as JSON Lines, by file name: too-short.jsonl, or pattern.jsonl for "pattern: x"."""
    files: dict[str, bytes] = {}
    merged = DroppedSample(examples).examples()
    for one in sorted(merged, key=lambda one: (one.reason, one.source, one.file, one.line)):
        name = "-".join(re.findall(r"\w+", one.reason.partition(":")[0].lower())) + ".jsonl"
        record = {"reason": one.reason, "source": one.source, "file": one.file, "line": one.line}
        line = json.dumps(record | {"bytes": one.size, "text": one.text}, ensure_ascii=False)
        files[name] = files.get(name, b"") + _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line).encode() + b"\n"
    return files
