"""One file of a corpus."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.manifest import FileRecord
from bart_prep.settings.reading import ReadSettings

COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zstd")
_MOST_NAMED = 3


class Warnings:
    """Warns once about a file, however often it is read, and names only the first few files with the same trouble."""

    _lock = threading.Lock()

    def __init__(self) -> None:
        self._named: dict[str, set[str]] = defaultdict(set)

    def warn(self, name: str, trouble: str) -> None:
        with self._lock:
            named = self._named[trouble]
            if name not in named and len(named) < _MOST_NAMED:
                named.add(name)
                last = " Further files like it will not be named." if len(named) == _MOST_NAMED else ""
                report.warn(f"{name} {trouble}{last}")


@dataclass(frozen=True)
class InputFile:
    path: Path
    name: str  # for messages, and for naming outputs
    recorded: FileRecord | None = None  # set if `shard` wrote the file, which is then read exactly as it is
    epoch: int = 0
    source: str = ""  # the name of its [[source]]
    number: int = 0  # its place among that source's files
    reading: ReadSettings | None = None  # its source's own settings, which replace the command's
    language: str | None = None
    warnings: Warnings = field(default_factory=Warnings, compare=False, repr=False)  # shared by a corpus's files

    @property
    def plain_name(self) -> Path:
        """The file's name without a compression suffix."""
        name = Path(Path(self.name).name)
        return Path(name.stem) if name.suffix.lower() in COMPRESSED else name

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def warn(self, trouble: str) -> None:
        """`trouble` continues a sentence that begins with the file's name."""
        self.warnings.warn(self.name, trouble)
