"""The checked data of a training: folders of text to pretrain on, or one folder of pairs to fine-tune on."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.dataset.check.checking import check
from bart_prep.denoising.spelling import Spelling
from bart_prep.denoising.text_folders import last_stage
from bart_prep.formats.data_folders import DataFolder
from bart_prep.formats.dictionary import Dictionary, lists_ids
from bart_prep.formats.recognizing import mapping_of
from bart_prep.model.train.recipe import FINETUNING, PRETRAINING
from bart_prep.tokenizer.kinds.interface import Tokenizer

_ERRORS_SHOWN = 10


@dataclass(frozen=True)
class TextData:
    command: ClassVar = "pretrain"
    recipes: ClassVar = PRETRAINING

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
        layouts = list(map(DataFolder.of, folders))
        for layout in layouts:
            if layout.kind == "pairs" or not layout.has("train"):
                raise DataError(
                    f"{layout.path} has no train.bin. Pretraining takes text, as `bart-prep run` or "
                    "`preprocess --only-source` writes it. For pairs, use `bart-prep finetune`."
                )
        first = layouts[0]
        return cls(Path(os.path.abspath(out)), folders, last_stage(folders), _has_valid(first), first.languages)

    def spelled(self, tokenizer: Tokenizer | None) -> Dictionary:
        """The dictionary with tokens in place of any numbers, which tells the noise where words start."""
        dictionary = Dictionary.read(self.dictionary)
        if lists_ids(dictionary.symbols):
            if tokenizer is None:
                raise DataError(
                    f"{self.dictionary} lists a tokenizer's ids as numbers, so its symbols do not show where words "
                    "start. Name that tokenizer with --tokenizer."
                )
            tokens = mapping_of(self.dictionary, tokenizer).token_symbols
            dictionary = Dictionary(tokens[: len(dictionary)], dictionary.counts)
        try:
            Spelling(dictionary.symbols, dictionary.counts)
        except ValueError as error:
            raise DataError(f"{self.dictionary}: {error}") from None
        return dictionary


@dataclass(frozen=True)
class PairData:
    command: ClassVar = "finetune"
    recipes: ClassVar = FINETUNING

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
        layout = DataFolder.of(folder)
        training = [split for split in layout.splits if split.name.startswith("train.")]
        if layout.kind != "pairs" or len(training) < 2:
            raise DataError(f"{folder} holds no training pairs. Make them with `bart-prep pairs`.")
        if others or len(training) > 2:
            raise DataError(f"{data} holds several sets of pairs, and finetune takes one. Give each its own folder.")
        source, target = layout.languages
        pairs = cls(folder, source, target, _has_valid(layout))
        other = folder / f"dict.{target}.txt"
        if Dictionary.read(other).symbols != Dictionary.read(pairs.dictionary).symbols:
            raise DataError(
                f"{other} differs from {pairs.dictionary}, and BART has one vocabulary for both sides. "
                "Make the pairs with `bart-prep pairs`, or with `preprocess --joined-dictionary`."
            )
        return pairs


def _checked_folders(data: Path) -> list[Path]:
    result = check(data, quick=True)
    if not result.ok:
        shown = "".join(f"\n  {error}" for error in result.errors[:_ERRORS_SHOWN])
        more = len(result.errors) - _ERRORS_SHOWN
        raise DataError(f"{data} fails `bart-prep check --quick`:{shown}" + (f"\n  and {more:,} more" * (more > 0)))
    return [Path(os.path.abspath(folder)) for folder in result.folders]


def _has_valid(folder: DataFolder) -> bool:
    if not folder.has("valid"):
        report.warn(f"{folder.path} has no valid split, so training will not validate.")
    return folder.has("valid")
