"""The sequences of a .bin and .idx in any order, from files that are mapped and not loaded.

Data folders as a source of samples, without fairseq.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bart_prep.base.errors import DataError, UsageError
from bart_prep.data.bin_idx import Dataset
from bart_prep.data.dictionary import MASK, Dictionary, as_loaded, tag_of
from bart_prep.data.folders import DataFolder
from bart_prep.denoising.noise import Noise
from bart_prep.denoising.samples import NoisedSamples, folder_of
from bart_prep.denoising.spelling import Array, Spelling


class MappedSequences:
    def __init__(self, prefix: Path) -> None:
        self._files = Dataset.open(prefix.absolute())

    def __getstate__(self) -> dict[str, Any]:
        """A loader's worker maps the files itself, and gets no copy of them."""
        return {"_files": self._files}

    def __len__(self) -> int:
        return self._files.sequences

    def __getitem__(self, row: int) -> Array:
        """The ids, with the final `</s>`."""
        start = int(self._offsets[row]) // self._files.dtype.itemsize
        return self._ids[start : start + int(self.sizes[row])]

    @cached_property
    def sizes(self) -> Array:
        return _mapped(self._files.index_path)[-12 * len(self) :][: 4 * len(self)].view(np.int32)

    @cached_property
    def _offsets(self) -> Array:
        return _mapped(self._files.index_path)[-8 * len(self) :].view(np.int64)

    @cached_property
    def _ids(self) -> Array:
        return _mapped(self._files.ids_path).view(self._files.dtype)


def _mapped(path: Path) -> Array:
    return np.asarray(np.memmap(path, np.uint8, "r"))  # a plain array is quicker to slice


@dataclass(frozen=True, kw_only=True)
class DenoisingSettings:
    """They mean what the flags of the plug-in's task mean, and have the same defaults."""

    seed: int = 1
    tokens_per_sample: int = 1024
    max_source_positions: int = 1024
    pack: bool = True
    mask: float = 0.0
    mask_length: str = "span-poisson"
    poisson_lambda: float = 3.0
    replace_length: int = 1
    mask_random: float = 0.0
    insert: float = 0.0
    permute_sentences: float = 0.0
    rotate: float = 0.0


class TextFolders:
    """`spelled` is their dictionary, with tokens in place of any numbers."""

    def __init__(
        self,
        folders: Sequence[Path],
        repeat_from: int,
        languages: Sequence[str],
        spelled: Dictionary,
        settings: DenoisingSettings,
        form: str = "",
    ) -> None:
        self._form = form
        self._folders, self._repeat_from, self._languages, self._settings = folders, repeat_from, languages, settings
        # Rows that the dictionary lacks are appended as fairseq appends them.
        self.symbols = symbols = as_loaded(spelled.symbols, languages)
        self._tags = tuple(symbols.index(tag_of(language)) for language in languages)
        self.limit = settings.tokens_per_sample
        if settings.tokens_per_sample < 3 + bool(languages):
            raise UsageError(f"A sample of {settings.tokens_per_sample} tokens has no room for text. Allow more.")
        if settings.seed < 0:
            raise UsageError(f"seed must be 0 or more, not {settings.seed}.")
        amounts = {name: value for name, value in vars(settings).items() if name in Noise.__dataclass_fields__}
        try:
            longest = settings.max_source_positions
            self._noise = Noise(symbols.index(MASK), len(symbols), longest, **amounts, tags=self._tags)
        except ValueError as error:
            raise UsageError(str(error)) from None
        try:
            self._spelling = Spelling(symbols)
        except ValueError as error:
            raise DataError(f"{folders[0] / 'dict.txt'}: {error}") from None

    def samples(self, split: str, epoch: int) -> NoisedSamples:
        """Only `train` moves from folder to folder. The other splits are the first folder's, as in fairseq."""
        folder = folder_of(epoch if split == "train" else 1, self._folders, self._repeat_from)
        prefixes = [folder / language / split for language in self._languages]
        if not prefixes or (len(prefixes) == 1 and not prefixes[0].parent.is_dir()):
            prefixes = [folder / split]
        settings, texts = self._settings, list(map(MappedSequences, prefixes))
        return NoisedSamples(
            texts,
            self._tags,
            self._spelling,
            self._noise,
            self.limit,
            pack=settings.pack,
            seed=settings.seed,
            form=self._form,
        )


def last_stage(folders: Sequence[Path]) -> int:
    """The first of the folders at the end that belong to one stage. Without stages, that is the very first."""
    manifests = (DataFolder.of(folder).outputs[0].manifest() for folder in folders)
    stages = [manifest.settings.get("stage") if manifest else None for manifest in manifests]
    return next((at + 1 for at in reversed(range(len(stages))) if stages[at] != stages[-1]), 0)
