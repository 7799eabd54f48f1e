"""Samples of dropped documents, for people to read.

Each document has a random number that depends only on where it is. A sample keeps those with the smallest numbers, so
it is the same in whatever order, and in however many parts, the documents come.

What cleaning has taken from one source.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from bart_prep.base.batch import TextBatch
from bart_prep.base.report import json_line
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read_counts import Amount, by_reason

SAMPLE_SIZE = 50  # for each source and reason
MOST_CHARACTERS, BEFORE_MARK = 1000, 30
Find = Callable[[str, str], tuple[int, int]]  # from a text and a reason to the span that shows the reason


class Example(msgspec.Struct, frozen=True, order=True):
    """One document of a sample. A list of them can be kept in a manifest."""

    reason: str
    source: str
    key: int
    file: str
    line: int
    size: int  # the bytes of the whole document
    text: str  # its start
    more: tuple[tuple[str, str | int], ...] = ()  # what is shown beside it, by key
    mark: tuple[int, int] = (0, 0)


class DroppedSample:
    """Up to `size` documents for each source and reason. Any number of threads may add to one."""

    def __init__(self, examples: Iterable[Example] = (), size: int = SAMPLE_SIZE, find: Find | None = None) -> None:
        """To merge samples, pass all of their examples. With `find`, an example shows the place that it finds."""
        self._size, self._find, self._lock = size, find, threading.Lock()
        self._kept: dict[tuple[str, str], list[Example]] = {}
        self._keep(examples)

    def add(self, documents: Documents, reason: str, beside: str = "") -> None:
        """`beside` is the key under which to show the documents' second column."""
        file = documents.file
        keys = position_keys((reason, file.source, file.number), documents.positions)
        kept = self._kept.get((reason, file.source), [])
        rows = np.flatnonzero(keys < np.uint64(kept[-1].key)) if len(kept) == self._size else np.arange(len(keys))
        examples = []
        for row in rows[np.argsort(keys[rows])[: self._size]].tolist():
            one = example_of(documents, row, reason, int(keys[row]))
            if self._find:
                text = documents.texts.bytes_at(row).decode()
                start, end = self._find(text, reason)
                skip = max(start - BEFORE_MARK, 0)
                one = replace(
                    one, file=file.name, text=text[skip : skip + MOST_CHARACTERS], mark=(start - skip, end - skip)
                )
            more = ((beside, start_of(documents.others[0], row)),) if beside else ()
            examples.append(replace(one, more=more))
        self._keep(examples)

    def examples(self) -> list[Example]:
        with self._lock:
            return [example for group in sorted(self._kept) for example in self._kept[group]]

    def _keep(self, examples: Iterable[Example]) -> None:
        for group, more in groupby(examples, lambda example: (example.reason, example.source)):
            with self._lock:
                self._kept[group] = sorted({*self._kept.get(group, []), *more})[: self._size]


def example_of(documents: Documents, row: int, reason: str, key: int) -> Example:
    file, texts = documents.file, documents.texts
    size = int(texts.ends[row] - texts.starts[row])
    return Example(
        reason, file.source, key, usual_name(file.name), int(documents.lines[row]), size, start_of(texts, row)
    )


def start_of(texts: TextBatch, row: int, characters: int = MOST_CHARACTERS) -> str:
    start = texts.starts[row]
    head = texts.data[start : min(texts.ends[row], start + 4 * characters)]
    return head.tobytes().decode(errors="ignore")[:characters]


def usual_name(name: str) -> str:
    """The same however the path was typed: from the current folder if it lies below that, else absolute."""
    path = Path(os.path.abspath(name))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def dropped_files(examples: Iterable[Example]) -> dict[str, bytes]:
    """The merged examples as JSON Lines, by file name: too-short.jsonl, or pattern.jsonl for "pattern: x"."""
    files: dict[str, bytes] = {}
    merged = DroppedSample(examples).examples()
    for one in sorted(merged, key=lambda one: (one.reason, one.source, one.file, one.line)):
        name = "-".join(re.findall(r"\w+", one.reason.partition(":")[0].lower())) + ".jsonl"
        record = {"reason": one.reason, "source": one.source, "file": one.file, "line": one.line}
        line = json_line(record | {"bytes": one.size, "text": one.text} | dict(one.more))
        files[name] = files.get(name, b"") + f"{line}\n".encode()
    return files


class Ledger:
    """Any number of threads may add. `changed` has the documents that were edited, and the bytes that they lost."""

    def __init__(self, sample: DroppedSample | None = None) -> None:
        self.dropped: dict[str, Amount] = {}
        self.changed: dict[str, Amount] = {}
        self.sample, self._lock = sample or DroppedSample(), threading.Lock()

    def drop(self, documents: Documents, reason: str, beside: str = "", *, sampled: bool = True) -> None:
        if sampled:
            self.sample.add(documents, reason, beside)
        amount = Amount(len(documents), int(documents.texts.lengths.sum()))
        with self._lock:
            self.dropped = by_reason([self.dropped, {reason: amount}])

    def change(self, parts: Documents, reason: str, lost_bytes: int, beside: str = "") -> None:
        """The texts of `parts` are just the lines that were changed or removed."""
        self.sample.add(parts, reason, beside)
        with self._lock:
            self.changed = by_reason([self.changed, {reason: Amount(len(parts), lost_bytes)}])
