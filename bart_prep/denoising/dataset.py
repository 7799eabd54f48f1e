"""BART's denoising for PyTorch's `DataLoader` and transformers' `Trainer`. Only `collate` needs torch."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.data.dictionary import PAD, Dictionary, find_language, languages_in, lists_ids
from bart_prep.data.folders import DataFolder, find_data_folders
from bart_prep.data.id_mapping import mapping_of
from bart_prep.data.model_description import NO_TAG
from bart_prep.denoising.samples import folder_of
from bart_prep.denoising.text_folders import DenoisingSettings, TextFolders, last_stage
from bart_prep.tokenizer.loading import load_tokenizer

if TYPE_CHECKING:
    import torch

IGNORED = -100  # the label that PyTorch leaves out of a loss


class DenoisingDataset:
    """One epoch's samples, the same that `pretrain` trains on. A sample has `input_ids` and `labels`.

    `data` is what `run` wrote, or any data folders. `epoch` counts from 1: each epoch reads the next folder, and has
    new noise. The arguments from `tokens_per_sample` on are the flags of a recipe, with the base recipe's values.
    `pack=False` gives each document its own sample. Only a dictionary of numbers needs `tokenizer`.
    `form` is for a published model that frames a text otherwise, as mBART-50 does with `TAG TEXT </s>`.
    `language` stands in for `run --language`.
    """

    def __init__(
        self,
        data: Paths,
        *,
        split: str = "train",
        epoch: int = 1,
        seed: int = 1,
        tokenizer: PathLike | None = None,
        form: str = "",
        language: str | None = None,
        pack: bool = True,
        tokens_per_sample: int = 1024,
        max_source_positions: int | None = None,
        mask: float = 0.3,
        mask_length: Literal["span-poisson", "word", "subword"] = "span-poisson",
        poisson_lambda: float = 3.0,
        replace_length: int = 1,
        mask_random: float = 0.0,
        insert: float = 0.0,
        permute_sentences: float = 1.0,
        rotate: float = 0.0,
    ) -> None:
        if epoch < 1:
            raise UsageError(f"epoch counts from 1, so it cannot be {epoch}.")
        longest = max_source_positions or max(tokens_per_sample, DenoisingSettings.max_source_positions)
        settings = DenoisingSettings(
            seed=seed,
            pack=pack,
            tokens_per_sample=min(tokens_per_sample, longest),
            max_source_positions=longest,
            mask=mask,
            mask_length=mask_length,
            poisson_lambda=poisson_lambda,
            replace_length=replace_length,
            mask_random=mask_random,
            insert=insert,
            permute_sentences=permute_sentences,
            rotate=rotate,
        )
        folders = _folders_of(data)
        first = DataFolder.of(folders[0])
        if first.kind == "pairs":
            raise DataError(f"{first.path} holds pairs. Denoising takes plain text, as `bart-prep run` writes it.")
        if not first.has(split):
            kinds = ", ".join(sorted({one.kind for one in first.splits})) or "none"
            raise DataError(f"{first.path} has no split named {split}. It has: {kinds}.")
        repeat_from, spelled = last_stage(folders), _spelled(first, tokenizer)
        named = [one for one in ([language] if language else first.text_languages) if one != NO_TAG]
        languages = first.languages or [find_language(one, languages_in(spelled.symbols)) or one for one in named]
        text = TextFolders(folders, repeat_from, languages, spelled, settings, form)
        if split == "train":
            _require_alike(first, DataFolder.of(folder_of(epoch, folders, repeat_from)))
        self._samples, self._epoch = text.samples(split, epoch), epoch
        self.vocab_size: int = len(text.symbols)  # the rows that a model needs
        self.sizes: NDArray[np.int64] = self._samples.sizes  # the length of each sample's labels

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> dict[str, NDArray[np.int64]]:
        source, target = self._samples.sample(range(len(self))[index], self._epoch)
        return {"input_ids": source, "labels": target}


def collate(samples: Sequence[Mapping[str, NDArray[np.int64]]]) -> "dict[str, torch.Tensor]":
    """A padded batch for a BART or an mBART: `input_ids`, `attention_mask`, `decoder_input_ids` and `labels`.

    The decoder starts from each label's last token, which is `</s>` or the language's tag.
    """
    import torch

    sources, targets = ([sample[name] for sample in samples] for name in ("input_ids", "labels"))
    batch = {
        "input_ids": _padded(sources, PAD),
        "attention_mask": _padded([np.ones(len(source), np.int64) for source in sources], 0),
        "decoder_input_ids": _padded([np.roll(target, 1) for target in targets], PAD),
        "labels": _padded(targets, IGNORED),
    }
    return {name: torch.from_numpy(rows) for name, rows in batch.items()}


def _padded(rows: Sequence[NDArray[np.int64]], filler: int) -> NDArray[np.int64]:
    table = np.full((len(rows), max(map(len, rows))), filler, np.int64)
    for place, row in zip(table, rows, strict=True):
        place[: len(row)] = row
    return table


def _folders_of(data: Paths) -> list[Path]:
    paths = [path / "data-bin" if (path / "data-bin").is_dir() else path for path in map(Path, as_list(data))]
    if not paths:
        raise UsageError("Name at least one data folder.")
    return find_data_folders(paths)


def _require_alike(first: DataFolder, later: DataFolder) -> None:
    """Or the later folder's ids would stand for other tokens, or one of its languages would be left out."""
    if later == first:
        return
    if later.languages != first.languages:
        raise DataError(f"{later.path} has other languages than {first.path}. Name folders that belong together.")
    if Dictionary.read(later.path / "dict.txt").symbols != Dictionary.read(first.path / "dict.txt").symbols:
        raise DataError(f"{later.path} has another dict.txt than {first.path}. Name folders that belong together.")


def _spelled(folder: DataFolder, tokenizer: PathLike | None) -> Dictionary:
    path = folder.path / "dict.txt"
    dictionary = Dictionary.read(path)
    if not lists_ids(dictionary.symbols):
        return dictionary
    loaded = load_tokenizer(tokenizer) if tokenizer else folder.tokenizer()
    if loaded is None:
        raise DataError(f"{path} lists numbers in place of tokens. Name the tokenizer that they are the ids of.")
    return Dictionary(mapping_of(path, loaded).token_symbols[: len(dictionary)], dictionary.counts)
