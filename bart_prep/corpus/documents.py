"""One file of a corpus.

A batch of documents that knows where each one came from.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.batch import Ints, TextBatch
from bart_prep.base.manifest import DamagedFileError, FileRecord, invalidate
from bart_prep.settings.corpus_settings import ReadSettings

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zstd")
_SUFFIX = re.compile(r"\.[^./]*\Z")


class Listed(msgspec.Struct, frozen=True):
    """What was learned of a file when it was found, so that nobody has to ask again."""

    real: str
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, path: Path) -> "Listed":
        status = path.stat()
        return cls(os.path.realpath(path), status.st_size, status.st_mtime_ns)


class InputFile(msgspec.Struct, frozen=True):
    location: Path | str  # a string costs less, where there are many
    name: str  # for messages, and for naming outputs
    recorded: FileRecord | None = None  # set if `shard` wrote the file, which is then read exactly as it is
    epoch: int = 0
    source: str = ""  # the name of its [[source]]
    number: int = 0  # its place among that source's files
    reading: ReadSettings | None = None  # its source's own settings, which replace the command's
    language: str | None = None
    split: str | None = None  # in a folder that has splits: train, valid, test, or a name of the dataset's own
    listed: Listed | None = None

    @property
    def path(self) -> Path:
        return Path(self.location)

    def verify(self, checksum: str | None = None) -> None:
        """A shard must be what its manifest says. Whoever has just read it gives its `checksum`."""
        if self.recorded and not self.recorded.has_checksum(self.path, checksum):
            invalidate(self.path)
            raise DamagedFileError(self.path)

    @property
    def plain_name(self) -> Path:
        """The file's name without a compression suffix."""
        return Path(plain(os.path.basename(self.name)))

    @property
    def suffix(self) -> str:
        """That of its plain name, in lower case."""
        match = _SUFFIX.search(plain(self.name))
        return match[0].lower() if match else ""

    @property
    def size(self) -> int:
        return self.listed.size if self.listed else self.path.stat().st_size

    @property
    def real(self) -> str:
        """Its path with links resolved, which tells whether two names mean one file."""
        return self.listed.real if self.listed else os.path.realpath(self.path)


def plain(name: str) -> str:
    return os.path.splitext(name)[0] if name.lower().endswith(COMPRESSED) else name


@dataclass(frozen=True)
class Documents:
    """Some of one file's documents. Leaving one out changes no other's position, so no other's random numbers."""

    texts: TextBatch
    file: InputFile
    positions: Ints  # among the file's documents, from 0
    lines: Ints  # the line where each starts, or its row in a table, from 1
    others: tuple[TextBatch, ...] = ()  # where several fields are read, those after the first
    unjoined: TextBatch | None = None  # where a document is several lines of a text file, those lines
    join: Callable[[TextBatch], TextBatch] | None = None  # what makes `texts` of `unjoined`
    turn: int = 0  # the block's number in its reader's pass, for `SharedFile.put`

    @property
    def columns(self) -> tuple[TextBatch, ...]:
        return (self.texts, *self.others)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: Any) -> "Documents":
        """The documents at a slice, an index array or a mask."""
        others = tuple(column[rows] for column in self.others)
        unjoined = None if self.unjoined is None else self.unjoined[rows]
        return Documents(
            self.texts[rows], self.file, self.positions[rows], self.lines[rows], others, unjoined, self.join
        )
