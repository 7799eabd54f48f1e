# mypy: disable-error-code="import-not-found, misc, untyped-decorator, valid-type"
# ruff: noqa: RUF009 (`_flag` makes a field)
"""The task and its dataset, as fairseq sees them."""

import logging
import os
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Optional

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset, LanguagePairDataset, data_utils
from fairseq.data.denoising_dataset import collate
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.distributed.utils import get_global_rank
from fairseq.tasks import FairseqTask, register_task
from omegaconf import II, MISSING

from .noise import MASK_LENGTHS, Noise
from .samples import NoisedSamples, folder_of
from .spelling import EOS, PAD, Spelling

logger = logging.getLogger(__name__)

_BreakMode = ChoiceEnum(["complete", "complete_doc", "eos"])
_MaskLength = ChoiceEnum(list(MASK_LENGTHS))


def _flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def _stop(message: str) -> NoReturn:
    raise SystemExit(f"Error: {message}")


@dataclass
class BartDenoisingConfig(FairseqDataclass):
    """The noise is off by default: its amounts are the recipe's business."""

    data: str = _flag(MISSING, "data folders joined by colons, or a file with one on each line; an epoch reads one")
    repeat_from: int = _flag(0, "after the last folder, go on with this one, counted from 0")
    langs: str = _flag("", "languages joined by commas: each is in FOLDER/LANG, and its samples have the tag [LANG]")
    form: str = _flag("", "what the encoder reads, if that is not: <s> TEXT </s>, and TAG with --langs")
    spelled_dict: str = _flag("", "for a dictionary of numbers, one that has the tokens themselves in the same rows")
    stop_file: str = _flag("", "save a checkpoint and stop once this file exists")
    tokens_per_sample: int = _flag(1024, "the most tokens in a sample, with its <s> and </s>")
    sample_break_mode: _BreakMode = _flag("complete", "eos gives each document a sample; the others pack them")
    mask: float = _flag(0.0, "the share of the words to cover with spans")
    mask_length: _MaskLength = _flag("span-poisson", "what one span covers")
    poisson_lambda: float = _flag(3.0, "the mean number of words in a span")
    replace_length: int = _flag(1, "the masks in place of a span: 0, 1, or -1 for one for each token")
    mask_random: float = _flag(0.0, "the share of the masks that are random tokens instead")
    insert: float = _flag(0.0, "insert this many more masks for each token")
    permute_sentences: float = _flag(0.0, "the share of each document's sentences to shuffle")
    rotate: float = _flag(0.0, "the share of the samples whose documents begin at a random word")
    permute: float = _flag(0.0, "has no effect, as in fairseq's own denoising task")
    max_source_positions: int = _flag(1024, "the most tokens in an input")
    max_target_positions: int = _flag(1024, "the most tokens in a target")
    # fairseq 0.12.2 would keep its loader's workers, and they would never learn that a new epoch has begun.
    reuse_dataloader: bool = False
    seed: int = II("common.seed")
    max_tokens: Optional[int] = II("dataset.max_tokens")  # noqa: UP045 (evaluated, also on Python 3.8)
    disable_validation: bool = II("dataset.disable_validation")
    save_dir: str = II("checkpoint.save_dir")


class NoisedDataset(FairseqDataset):
    def __init__(self, samples: NoisedSamples) -> None:
        self.samples, self.sizes, self.epoch = samples, samples.sizes, 1

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> "dict[str, Any]":
        source, target = self.samples.sample(index, self.epoch)
        return {"id": index, "source": torch.from_numpy(source), "target": torch.from_numpy(target)}

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def collater(self, samples: Any, pad_to_length: Any = None) -> Any:
        return collate(samples, PAD, EOS, None, pad_to_length=pad_to_length)

    def size(self, index: Any) -> Any:
        return self.sizes[index]

    num_tokens = num_tokens_vec = size

    def ordered_indices(self) -> Any:
        """By size, so that batches need little padding. fairseq seeds this, and shuffles the batches."""
        indices = np.random.permutation(len(self))
        return indices[np.argsort(self.sizes[indices], kind="stable")]


@register_task("bart_denoising", dataclass=BartDenoisingConfig)
class BartDenoisingTask(FairseqTask):
    """BART's denoising, with the words and sentences of the dictionary's own vocabulary."""

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        listed = os.path.isfile(cfg.data)
        text = os.fsdecode(Path(cfg.data).read_bytes()) if listed else cfg.data
        self.folders = [folder for folder in text.split("\n" if listed else os.pathsep) if folder]
        self.dictionary_path = Path(self.folders[0], "dict.txt")
        self.dictionary = Dictionary.load(str(self.dictionary_path))
        self.languages = [language for language in cfg.langs.split(",") if language]
        self.tags = tuple(self.dictionary.add_symbol(f"[{language}]") for language in self.languages)
        self.mask_idx = self.dictionary.add_symbol("<mask>")
        amounts = {one.name: getattr(cfg, one.name) for one in fields(Noise) if one.name in _CONFIG_NAMES}
        amounts["mask_length"] = str(cfg.mask_length)
        try:
            self.noise = Noise(self.mask_idx, len(self.dictionary), cfg.max_source_positions, **amounts, tags=self.tags)
        except ValueError as error:
            name, _, problem = str(error).partition(" ")
            _stop(f"--{name.replace('_', '-')} {problem}")
        self._begun = False

    @cached_property
    def spelling(self) -> Spelling:
        """Only training needs it, so a model loads without the file that --spelled-dict names."""
        path = self.cfg.spelled_dict or str(self.dictionary_path)
        symbols = Dictionary.load(path).symbols if self.cfg.spelled_dict else self.dictionary.symbols
        try:
            return Spelling([*symbols, *self.dictionary.symbols[len(symbols) :]])
        except ValueError as error:
            _stop(f"{path}: {error}")

    @property
    def source_dictionary(self) -> Any:
        return self.dictionary

    target_dictionary = source_dictionary

    def max_positions(self) -> "tuple[int, int]":
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def has_sharded_data(self, split: str) -> bool:
        return len(self.folders) > 1

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **unused: Any) -> None:
        cfg, folder = self.cfg, folder_of(epoch, self.folders, self.cfg.repeat_from)
        paths = [os.path.join(folder, language, split) for language in self.languages]
        if not paths or (len(paths) == 1 and not os.path.isdir(os.path.dirname(paths[0]))):
            paths = [os.path.join(folder, split)]
        texts = [data_utils.load_indexed_dataset(path, self.dictionary, combine=combine) for path in paths]
        if None in texts:
            if split == "valid" and cfg.disable_validation:  # fairseq asks for it all the same
                return
            _stop(f"{paths[texts.index(None)]}.bin does not exist. Check the data with `bart-prep check`.")
        limit = min(cfg.tokens_per_sample, cfg.max_tokens or cfg.tokens_per_sample, *self.max_positions())
        if limit < 3 + bool(self.tags):
            _stop(f"A sample of {limit} tokens has no room for text. Raise --tokens-per-sample and --max-tokens.")
        pack = str(cfg.sample_break_mode) != "eos"
        samples = NoisedSamples(
            texts, self.tags, self.spelling, self.noise, limit, pack=pack, seed=cfg.seed, form=cfg.form
        )
        for path, packed in zip(paths, samples.packed):  # noqa: B905 (Python 3.8)
            logger.info(f"epoch {epoch}: {len(packed):,} samples from {path}")
            if packed.cut_sequences:
                logger.info(f"cut up {packed.cut_sequences:,} sequences that do not fit a sample of {limit:,} tokens")
        self.datasets[split] = NoisedDataset(samples)

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, **unused: Any) -> Any:
        return LanguagePairDataset(src_tokens, src_lengths, self.dictionary, left_pad_source=False, shuffle=False)

    def begin_epoch(self, epoch: int, model: Any) -> None:
        if not self._begun and get_global_rank() == 0:
            self._keep_dictionary(Path(self.cfg.save_dir, "dict.txt"))
        self._begun = True

    def _keep_dictionary(self, kept: Path) -> None:
        """fairseq would resume with any dictionary of the same size, and read every id as another token."""
        earlier = Dictionary.load(str(kept)).symbols if kept.exists() else []
        if earlier != self.dictionary.symbols[: len(earlier)]:
            _stop(
                f"The checkpoints in {kept.parent} belong to {kept}, and {self.dictionary_path} has other symbols. "
                "Choose another --save-dir."
            )
        if len(earlier) < len(self.dictionary):  # there is none yet, or the vocabulary has been extended
            temporary = kept.with_name(f".dict.txt.{os.getpid()}.tmp")
            temporary.write_bytes(self.dictionary_path.read_bytes())
            temporary.replace(kept)


_CONFIG_NAMES = {one.name for one in fields(BartDenoisingConfig)}
