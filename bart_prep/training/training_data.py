"""Pairs to validate on, where the data has no valid split. The save dir gets a copy of the data with one.

The checked data of a training: folders of text to pretrain on, or one folder of pairs to fine-tune on.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import xxhash

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, digest_of, record_file
from bart_prep.base.output import lock_folder
from bart_prep.base.workers import Workers
from bart_prep.data.bin_idx import Dataset, DatasetWriter
from bart_prep.data.check import check
from bart_prep.data.dictionary import Dictionary, lists_ids
from bart_prep.data.folders import DataFolder, data_output
from bart_prep.data.id_mapping import mapping_of
from bart_prep.denoising.spelling import Array, Spelling
from bart_prep.denoising.text_folders import MappedSequences, last_stage
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.training.recipe import FINETUNING, PRETRAINING

FOLDER = ".held-out"
_MOST, _ONE_IN = 1000, 20


def chosen(prefix: Path) -> Array:
    """For each of these sources, whether it is held out. Its text decides, so no copy of it is trained on."""
    sources = MappedSequences(prefix)
    keys = np.array([xxhash.xxh3_64_intdigest(sources[row].data) for row in range(len(sources))], np.uint64)
    wanted = min(_MOST, len(sources) // _ONE_IN)
    distinct, counts = np.unique(keys, return_counts=True)
    fitting = counts <= wanted
    return np.isin(keys, distinct[fitting][np.cumsum(counts[fitting]) <= wanted])


def write(folder: Path, sides: Sequence[Path], dictionaries: Sequence[Path], held: Array) -> None:
    """`sides` are the prefixes of the two sides of the training pairs."""
    datasets = list(map(Dataset.open, sides))
    inputs = [*dictionaries, *(path for one in datasets for path in (one.ids_path, one.index_path))]
    output, settings = data_output(folder), {"held": digest_of(held.tobytes())}
    with lock_folder(folder):
        if output.up_to_date(settings, inputs):
            return
        with output.writing(inputs) as draft:
            for path in dict.fromkeys(dictionaries):
                draft.write(path.name, path.read_bytes())
            for prefix, dataset in zip(sides, datasets, strict=True):
                for split, rows in (("train", ~held), ("valid", held)):
                    with DatasetWriter(draft, split + prefix.name.removeprefix("train"), dataset.dtype.type) as writer:
                        for first, ids, sizes in dataset.batches():
                            taken = rows[first : first + len(sizes)]
                            writer.add(ids[np.repeat(taken, sizes)], sizes[taken])
            draft.commit(settings, [record_file(path, folder) for path in inputs], {})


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
        return cls(Path(os.path.abspath(out)), folders, last_stage(folders), first.has("valid"), first.text_languages)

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
            Spelling(dictionary.symbols)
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
    copy: Path | None = None  # where the engine reads them, if some are held out
    held: Array | None = field(default=None, compare=False)  # for each training pair in `out`, whether it is

    @property
    def folders(self) -> list[Path]:
        return [self.copy or self.out]

    @property
    def held_out(self) -> int:
        return 0 if self.held is None else int(self.held.sum())

    @property
    def dictionary(self) -> Path:
        return self.out / f"dict.{self.source}.txt"

    def prefix(self, split: str, side: str) -> Path:
        """The path of a .bin and an .idx, without the ending."""
        return self.folders[0] / f"{split}.{self.source}-{self.target}.{side}"

    def sizes(self, split: str) -> list[Array]:
        """The lengths of the sources, and those of the targets."""
        if self.held is None:
            return [MappedSequences(prefix).sizes for prefix in self._sides(split)]
        return [MappedSequences(prefix).sizes[self.held == (split == "valid")] for prefix in self._sides("train")]

    def holding_out(self, save_dir: Path) -> "PairData":
        """With some of the training pairs as a valid split, if there are enough. `write_copy` then stores them."""
        held = chosen(self._sides("train")[0])
        return replace(self, has_valid=True, copy=save_dir / FOLDER, held=held) if held.any() else self

    def write_copy(self) -> None:
        if self.copy and self.held is not None:
            dictionaries = [self.dictionary, self.out / f"dict.{self.target}.txt"]
            write(self.copy, self._sides("train"), dictionaries, self.held)

    def _sides(self, split: str) -> list[Path]:
        return [self.out / self.prefix(split, side).name for side in (self.source, self.target)]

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
        pairs = cls(folder, source, target, layout.has("valid"))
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


def verify(data: TextData | PairData) -> None:
    """Reads all the data once, since a file can be damaged and keep its size and time."""
    folders = data.folders if isinstance(data, TextData) else [data.out]
    outputs = (output for folder in folders for output in DataFolder.of(folder).outputs)
    files = [(one.folder, file) for one in outputs if (manifest := one.manifest()) for file in manifest.outputs]
    with Workers() as workers, report.progress("Verifying the data", sum(file.size for _, file in files)) as advance:

        def compare(entry: tuple[Path, FileRecord]) -> None:
            folder, file = entry
            if not file.has_checksum(folder / file.path):
                raise DataError(
                    f"{folder / file.path} is damaged: its checksum differs from the manifest's. "
                    "Delete it, and write the data again."
                )
            advance(file.size)

        workers.map_streams(compare, files)
