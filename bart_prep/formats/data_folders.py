"""Finding fairseq data folders, and the datasets in them."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list

_USUAL_NAME = re.compile(r"(train|valid|test)\d*(\..+)?\.bin")


def data_output(folder: Path) -> Output:
    return Output.in_folder(folder, "data")


@dataclass(frozen=True)
class Split:
    """One .bin and .idx, such as `train`, or `train.en-de.en` for one side of a language pair."""

    folder: Path
    name: str

    @property
    def prefix(self) -> Path:
        return self.folder / self.name

    @property
    def kind(self) -> str:
        return self.name.partition(".")[0]

    @property
    def language(self) -> str | None:
        parts = self.name.split(".", 2)
        return parts[2] if len(parts) == 3 else None

    @property
    def dictionary_path(self) -> Path:
        return self.folder / (f"dict.{self.language}.txt" if self.language else "dict.txt")


def splits_in(folder: Path) -> list[Split]:
    """Word alignments are stored in the same format, but are not text."""
    names = {name[:-4] for name in os.listdir(folder) if name.endswith(".idx") or _USUAL_NAME.fullmatch(name)}
    return [Split(folder, name) for name in sorted(names) if not name.startswith(".") and ".align." not in name]


def find_data_folders(paths: Paths) -> list[Path]:
    """The data folders at or below the paths, in training order."""
    found: list[Path] = []
    for path in map(Path, as_list(paths)):
        if not path.is_dir():
            raise DataError(f"{path} is not a folder. Name a fairseq data folder, or a folder above some.")
        below = list(_walk(path, set()))
        if not below:
            raise DataError(f"{path} holds no fairseq data (.bin and .idx files). Make some with `bart-prep run`.")
        found += below
    return list(dict.fromkeys(found))


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())
    output = data_output(folder)
    if splits_in(folder) or output.manifest_path.exists() or output.pending_path.exists():
        yield folder
    for path in sorted(folder.iterdir(), key=_natural):
        if path.is_dir() and not path.name.startswith(".") and path.resolve() not in seen:
            yield from _walk(path, seen)


def _natural(path: Path) -> list[str | int]:
    """So that shard2 comes before shard10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.name))]
