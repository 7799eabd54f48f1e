"""The checked data of a training: folders of text to pretrain on, or one folder of pairs to fine-tune on."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.dataset.check.checking import check
from bart_prep.dataset.decoding import _tokenizer_of
from bart_prep.denoising.spelling import Spelling
from bart_prep.formats.data_folders import data_output, splits_in
from bart_prep.formats.dictionary import Dictionary
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.loading import load_tokenizer

_ERRORS_SHOWN = 10


@dataclass(frozen=True)
class TextData:
    out: Path  # absolute, as are the folders
    folders: list[Path]  # in training order
    repeat_from: int  # the folder that follows the last
    has_valid: bool
    languages: tuple[str, ...]  # none for untagged text

    @property
    def dictionary(self) -> Path:
        return self.folders[0] / "dict.txt"

    @classmethod
    def open(cls, out: Path) -> "TextData":
        folders = _checked_folders(out / "data-bin" if (out / "data-bin").is_dir() else out)
        for folder in folders:
            if not (folder / "train.idx").exists():
                raise DataError(
                    f"{folder} has no train.bin. Pretraining takes text, as `bart-prep run` or "
                    "`preprocess --only-source` writes it. For pairs, use `bart-prep finetune`."
                )
        has_valid = _has_valid(folders[0], "valid")
        return cls(Path(os.path.abspath(out)), folders, _last_stage(folders), has_valid, ())

    def spelled(self, tokenizer: Tokenizer | None) -> Dictionary:
        """The dictionary whose symbols tell the noise where words start."""
        dictionary = Dictionary.read(self.dictionary)
        try:
            Spelling(dictionary.symbols)
        except ValueError as error:
            raise DataError(f"{self.dictionary}: {error}") from None
        return dictionary


@dataclass(frozen=True)
class PairData:
    out: Path  # the folder, absolute
    source: str  # the sides' names in the files' names
    target: str
    has_valid: bool

    @property
    def folders(self) -> list[Path]:
        return [self.out]

    @property
    def dictionary(self) -> Path:
        return self.out / f"dict.{self.source}.txt"

    def prefix(self, split: str, side: str) -> Path:
        """The path of a .bin and an .idx, without the ending."""
        return self.out / f"{split}.{self.source}-{self.target}.{side}"

    @classmethod
    def open(cls, data: Path) -> "PairData":
        folder, *others = _checked_folders(data)
        directions: dict[str, set[str]] = {}
        for split in splits_in(folder):
            if split.kind == "train" and split.language:
                directions.setdefault(split.name.split(".")[1], set()).add(split.language)
        found = [(a, b) for name, sides in directions.items() for a in sides for b in sides if name == f"{a}-{b}"]
        if not found:
            raise DataError(f"{folder} holds no training pairs. Make them with `bart-prep pairs`.")
        if others or len(found) > 1:
            raise DataError(f"{data} holds several sets of pairs, and finetune takes one. Give each its own folder.")
        source, target = found[0]
        pairs = cls(folder, source, target, _has_valid(folder, f"valid.{source}-{target}.{target}"))
        other = folder / f"dict.{target}.txt"
        if Dictionary.read(other).symbols != Dictionary.read(pairs.dictionary).symbols:
            raise DataError(
                f"{other} differs from {pairs.dictionary}, and BART has one vocabulary for both sides. "
                "Make the pairs with `bart-prep pairs`, or with `preprocess --joined-dictionary`."
            )
        return pairs


def tokenizer_of(data: TextData | PairData, name: str | None) -> Tokenizer | None:
    """The tokenizer that the user named, else the one that made the data, if that can be found."""
    if name:
        return load_tokenizer(name)
    try:
        return _tokenizer_of(data.folders[0])
    except UsageError:
        return None


def _checked_folders(data: Path) -> list[Path]:
    result = check(data, quick=True)
    if not result.ok:
        shown = "".join(f"\n  {error}" for error in result.errors[:_ERRORS_SHOWN])
        more = len(result.errors) - _ERRORS_SHOWN
        raise DataError(f"{data} fails `bart-prep check --quick`:{shown}" + (f"\n  and {more:,} more" * (more > 0)))
    return [Path(os.path.abspath(folder)) for folder in result.folders]


def _has_valid(folder: Path, name: str) -> bool:
    if not (found := (folder / f"{name}.idx").exists()):
        report.warn(f"{folder} has no valid split, so training will not validate.")
    return found


def _last_stage(folders: Sequence[Path]) -> int:
    """The first of the folders at the end that share one stage. Without stages, that is the very first."""
    manifests = (data_output(folder).manifest() for folder in folders)
    stages = [manifest.settings.get("stage") if manifest else None for manifest in manifests]
    return next((at + 1 for at in reversed(range(len(stages))) if stages[at] != stages[-1]), 0)
