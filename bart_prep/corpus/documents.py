"""The two things that later steps see of a corpus: an input file, and a batch of its documents."""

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

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")
FROM_STRINGS = "strings"
_SUFFIX = re.compile(r"\.[^./]*\Z")


class FileStatus(msgspec.Struct, frozen=True):
    """What the file system said about a file when it was found. It saves system calls, and shows a later change."""

    real_path: str
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, path: Path | str) -> "FileStatus":
        status = os.stat(path)
        return cls(os.path.realpath(path), status.st_size, status.st_mtime_ns)


class InputFile(msgspec.Struct, frozen=True):
    """One file of a corpus."""

    location: Path | str  # a string takes less memory, where there are many files
    name: str  # for messages, and for naming outputs
    shard_record: FileRecord | None = None  # set if `shard` wrote the file, which is then read exactly as it is
    epoch: int = 0  # of a shard
    source: str = ""  # the name of its [[source]]
    number: int = 0  # its place among that source's files
    reading: ReadSettings | None = None  # its source's settings, which replace the command's
    language: str | None = None
    split: str | None = None  # train, valid, test, a name that the dataset chose, or one of those in splits.py
    status: FileStatus | None = None
    from_python: str = ""  # if it is our copy of `Texts`: whether those were "strings" or "records"
    # For plain text that is too short to show its layout: what `layouts.measure_source` finds in its source.
    source_layout: Callable[[], tuple[str | None, bool]] | None = None
    needs_documents: bool = False  # doubt about its layout stops the command; otherwise a document is then a line

    @property
    def path(self) -> Path:
        return Path(self.location)

    @property
    def real_path(self) -> str:
        """The path with links resolved, which tells whether two names mean one file."""
        return self.status.real_path if self.status else os.path.realpath(self.location)

    @property
    def uncompressed_name(self) -> Path:
        """The file's name without its folder and without a compression suffix."""
        return Path(strip_compression_suffix(os.path.basename(self.name)))

    @property
    def suffix(self) -> str:
        """The suffix that names the format, in lower case: ".csv" for a.CSV.gz."""
        match = _SUFFIX.search(strip_compression_suffix(self.name))
        return match[0].lower() if match else ""

    @property
    def size(self) -> int:
        return self.status.size if self.status else os.path.getsize(self.location)

    def verify_shard(self, checksum: str | None = None) -> None:
        """Refuses a shard that differs from its manifest. A caller that has just read it passes the `checksum`."""
        if self.shard_record and not self.shard_record.has_checksum(self.path, checksum):
            invalidate(self.path)
            raise DamagedFileError(self.path)


def strip_compression_suffix(name: str) -> str:
    return os.path.splitext(name)[0] if name.lower().endswith(COMPRESSION_SUFFIXES) else name


@dataclass(frozen=True)
class Documents:
    """A batch of one file's documents, which knows where each of them came from.

    A document's random numbers depend on its position. Leaving one out changes the position of no other.
    """

    texts: TextBatch
    file: InputFile
    positions: Ints  # among the file's documents, from 0
    lines: Ints  # the line where each starts, or its row in Parquet and Arrow, from 1
    other_fields: tuple[TextBatch, ...] = ()  # the fields after the first, where several are read
    unjoined: TextBatch | None = None  # where a document is several lines of a text file, those lines
    join_lines: Callable[[TextBatch], TextBatch] | None = None  # the function that turns `unjoined` into `texts`
    turn: int = 0  # the block's number in its reader's pass, for `SharedFile.write_in_turn`

    @property
    def columns(self) -> tuple[TextBatch, ...]:
        return (self.texts, *self.other_fields)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, rows: Any) -> "Documents":
        """Returns the documents at a slice, an index array or a mask."""
        other_fields = tuple(column[rows] for column in self.other_fields)
        unjoined = None if self.unjoined is None else self.unjoined[rows]
        return Documents(
            self.texts[rows], self.file, self.positions[rows], self.lines[rows], other_fields, unjoined, self.join_lines
        )
