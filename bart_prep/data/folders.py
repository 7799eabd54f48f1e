"""Finding fairseq data folders, and the datasets in them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bart_prep.base.errors import DataError
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list
from bart_prep.data.dictionary import language_of, tag_of
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import load_tokenizer, tokenizer_output

_USUAL_NAME = re.compile(r"(train|valid|test)\d*(\..+)?\.bin")


def data_output(folder: Path) -> Output:
    return Output.in_folder(folder, "data")


@dataclass(frozen=True)
class Split:
    """One .bin and .idx: `train`, `train.en-de.en` for one side of a pair, or `sv/train` for one of many languages."""

    folder: Path
    name: str

    @property
    def prefix(self) -> Path:
        return self.folder / self.name

    @property
    def kind(self) -> str:
        """`train`, `valid`, `valid1` and so on."""
        return self.prefix.name.partition(".")[0]

    @property
    def side(self) -> str | None:
        """The language of this side of a pair."""
        parts = self.prefix.name.split(".", 2)
        return parts[2] if len(parts) == 3 else None

    @property
    def pair(self) -> tuple[str, str] | None:
        """The source and target languages, either of which may have a hyphen in it."""
        if self.side is None:
            return None
        both = self.prefix.name.split(".", 2)[1]
        if both.startswith(f"{self.side}-"):
            return self.side, both.removeprefix(f"{self.side}-")
        return both.removesuffix(f"-{self.side}"), self.side

    @property
    def language(self) -> str | None:
        return self.side or self.name.rpartition("/")[0] or None

    @property
    def dictionary_path(self) -> Path:
        return self.folder / (f"dict.{self.side}.txt" if self.side else "dict.txt")


@dataclass(frozen=True)
class DataFolder:
    """What fairseq-train takes as one data folder.

    plain         dict.txt      train.bin
    multilingual  dict.txt      sv/train.bin         en/train.bin
    pairs         dict.en.txt   dict.de.txt          train.en-de.en.bin   train.en-de.de.bin
    """

    path: Path
    kind: Literal["plain", "multilingual", "pairs"]
    languages: tuple[str, ...]  # the subfolders, sorted as fairseq sorts them; or the source and the target
    splits: tuple[Split, ...]

    @classmethod
    def of(cls, path: Path) -> "DataFolder":
        if languages := _language_folders(path):
            splits = (Split(path, f"{one}/{split.name}") for one in languages for split in _own_splits(path / one))
            return cls(path, "multilingual", languages, tuple(splits))
        own = tuple(_own_splits(path))
        pair = next(filter(None, (split.pair for split in sorted(own, key=lambda one: one.kind != "train"))), ())
        return cls(path, "pairs" if pair else "plain", pair, own)

    @property
    def dictionary_paths(self) -> list[Path]:
        """The one dictionary; or the source's, and the target's if there is a target."""
        if self.kind != "pairs":
            return [self.path / "dict.txt"]
        sides = {split.side for split in self.splits}
        return [self.path / f"dict.{language}.txt" for language in self.languages if language in sides]

    @property
    def outputs(self) -> list[Output]:
        """Where its manifests are, if bart-prep wrote it."""
        if self.kind != "multilingual":
            return [data_output(self.path)]
        return [*(data_output(self.path / one) for one in self.languages), Output.for_file(self.path / "dict.txt")]

    @property
    def text_languages(self) -> tuple[str, ...]:
        """Those of the subfolders, or else what `run --language` said."""
        above = self.path.resolve().parent
        job = Output.in_folder(above.parent, "run").manifest() if above.name == "data-bin" else None
        named = job.settings.get("running", {}).get("language") if job else None
        return self.languages or ((named,) if named else ())

    def has(self, kind: str) -> bool:
        """Whether there is a `train`, `valid` or `test` split."""
        return any(split.kind == kind for split in self.splits)

    def tokenizer(self) -> Tokenizer | None:
        """The one that the folder keeps, that `run` put beside the data, or that `encode` was given."""
        output = self.outputs[0]
        manifest = output.manifest()
        nearby = [level / "tokenizer" for level in output.folder.resolve().parents[: 2 + (output.folder != self.path)]]
        candidates = [self.path, *(path for path in nearby if tokenizer_output(path).manifest())]
        if manifest and isinstance(recorded := manifest.counts.get("tokenizer_path"), str):
            candidates.insert(0, output.folder / recorded)
        for path in filter(os.path.exists, candidates):
            with suppress(DataError):  # it holds none, or a damaged one
                tokenizer = load_tokenizer(path)
                if manifest is None or manifest.settings.get("tokenizer", tokenizer.digest) == tokenizer.digest:
                    return tokenizer
        return None


def splits_in(folder: Path) -> list[Split]:
    return list(DataFolder.of(folder).splits)


def _own_splits(folder: Path) -> list[Split]:
    """Word alignments are stored in the same format, but are not text."""
    names = {name[:-4] for name in os.listdir(folder) if name.endswith(".idx") or _USUAL_NAME.fullmatch(name)}
    return [Split(folder, name) for name in sorted(names) if not name.startswith(".") and ".align." not in name]


def _holds_data(folder: Path) -> bool:
    output = data_output(folder)
    return bool(_own_splits(folder)) or output.manifest_path.exists() or output.pending_path.exists()


def _language_folders(folder: Path) -> tuple[str, ...]:
    """A folder of shards has the same shape, but there each has a dict.txt, and no tag is named after one."""
    if _holds_data(folder):
        return ()
    names = sorted(one.name for one in folder.iterdir() if language_of(tag_of(one.name)) and one.is_dir())
    names = [name for name in names if _holds_data(folder / name)]
    dictionaries = [path for path in (folder / name / "dict.txt" for name in ("", *names)) if path.is_file()]
    if not names or not dictionaries:
        return ()
    if dictionaries == [folder / "dict.txt"] and not any(name.startswith("shard") for name in names):
        return tuple(names)
    rows = b"\n" + dictionaries[0].read_bytes()
    return tuple(names) if any(f"\n{tag_of(name)} ".encode() in rows for name in names[:100]) else ()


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
    if _language_folders(folder):
        yield folder
        return
    if _holds_data(folder):
        yield folder
    for path in sorted(folder.iterdir(), key=_natural):
        if path.is_dir() and not path.name.startswith(".") and path.resolve() not in seen:
            yield from _walk(path, seen)


def _natural(path: Path) -> list[str | int]:
    """So that shard2 comes before shard10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.name))]
