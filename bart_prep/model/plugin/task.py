# mypy: disable-error-code="import-not-found, misc, untyped-decorator, valid-type"
# ruff: noqa: RUF009 (`_flag` makes a field)
"""The task and its dataset, as fairseq sees them."""

import logging
import os
from dataclasses import dataclass, field, fields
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

from bart_prep.denoising.noise import Noise
from bart_prep.denoising.packing import Samples
from bart_prep.denoising.spelling import EOS, PAD, Spelling

logger = logging.getLogger(__name__)

# fairseq's checkpoints hold an argparse.Namespace, so without this, torch 2.6 and later refuse to resume from them.
if "TORCH_FORCE_WEIGHTS_ONLY_LOAD" not in os.environ:
    os.environ.setdefault("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")

_BreakMode = ChoiceEnum(["complete", "complete_doc", "eos"])
_MaskLength = ChoiceEnum(["subword", "word", "span-poisson"])


def _flag(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


def _stop(message: str) -> NoReturn:
    raise SystemExit(f"Error: {message}")


@dataclass
class BartDenoisingConfig(FairseqDataclass):
    """The noise is off by default: its amounts are the recipe's business."""

    data: str = _flag(MISSING, "data folders joined by colons, or a file with one on each line; an epoch reads one")
    repeat_from: int = _flag(0, "after the last folder, go on with this one, counted from 0")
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
    seed: int = II("common.seed")
    cpu: bool = II("common.cpu")
    tpu: bool = II("common.tpu")
    max_tokens: Optional[int] = II("dataset.max_tokens")  # noqa: UP045 (evaluated, also on Python 3.8)
    disable_validation: bool = II("dataset.disable_validation")
    save_dir: str = II("checkpoint.save_dir")


class NoisedDataset(FairseqDataset):
    """A sample's noise depends on the seed, the epoch and its index alone, so a resumed run sees the same."""

    def __init__(self, samples: Samples, spelling: Spelling, noise: Noise, seed: int) -> None:
        self.samples, self.spelling, self.noise, self.seed = samples, spelling, noise, seed
        self.sizes, self.epoch = samples.sizes, 1

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> "dict[str, Any]":
        target = self.samples[index]
        random = np.random.default_rng([self.seed, self.epoch, int(index)])
        source = self.noise(target, self.spelling.starts(target), random)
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
        _check_flags(cfg)
        listed = os.path.isfile(cfg.data)
        text = os.fsdecode(Path(cfg.data).read_bytes()) if listed else cfg.data
        self.folders = [folder for folder in text.split("\n" if listed else os.pathsep) if folder]
        self.dictionary_path = Path(self.folders[0], "dict.txt")
        self.dictionary = Dictionary.load(str(self.dictionary_path))
        self.mask_idx = self.dictionary.add_symbol("<mask>")
        try:
            self.spelling = Spelling(self.dictionary.symbols)
        except ValueError as error:
            _stop(f"{self.dictionary_path}: {error}")
        self._begun = False

    @property
    def source_dictionary(self) -> Any:
        return self.dictionary

    target_dictionary = source_dictionary

    def max_positions(self) -> "tuple[int, int]":
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    def has_sharded_data(self, split: str) -> bool:
        return len(self.folders) > 1

    def folder_of(self, epoch: int) -> str:
        if epoch <= len(self.folders):
            return str(self.folders[epoch - 1])
        repeated = self.folders[self.cfg.repeat_from :] or self.folders[-1:]
        return str(repeated[(epoch - 1 - len(self.folders)) % len(repeated)])

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **unused: Any) -> None:
        cfg, path = self.cfg, os.path.join(self.folder_of(epoch), split)
        sequences = data_utils.load_indexed_dataset(path, self.dictionary, combine=combine)
        if sequences is None:
            if split == "valid" and cfg.disable_validation:  # fairseq asks for it all the same
                return
            _stop(f"{path}.bin does not exist. Check the data with `bart-prep check`.")
        limit = min(cfg.tokens_per_sample, cfg.max_tokens or cfg.tokens_per_sample, *self.max_positions())
        if limit < 3:
            _stop(f"A sample of {limit} tokens has no room for text. Raise --tokens-per-sample and --max-tokens.")
        samples = Samples(sequences, self.spelling, limit, pack=str(cfg.sample_break_mode) != "eos")
        logger.info(f"epoch {epoch}: {len(samples):,} samples from {path}")
        if samples.cut_sequences:
            logger.info(f"cut up {samples.cut_sequences:,} sequences that do not fit a sample of {limit:,} tokens")
        amounts = {one.name: getattr(cfg, one.name) for one in fields(Noise) if one.name in _CONFIG_NAMES}
        amounts["mask_length"] = str(cfg.mask_length)
        noise = Noise(self.mask_idx, len(self.dictionary), cfg.max_source_positions, **amounts)
        self.datasets[split] = NoisedDataset(samples, self.spelling, noise, cfg.seed)

    def build_dataset_for_inference(self, src_tokens: Any, src_lengths: Any, **unused: Any) -> Any:
        return LanguagePairDataset(src_tokens, src_lengths, self.dictionary, left_pad_source=False, shuffle=False)

    def build_criterion(self, *arguments: Any, **keywords: Any) -> Any:
        """Training calls this before it needs a GPU, while merely loading a model does not call it."""
        if not (self.cfg.cpu or self.cfg.tpu or torch.cuda.is_available()):
            _stop("fairseq's PyTorch sees no GPU. Use a CUDA build on a machine with one, or pass: -- --cpu")
        return super().build_criterion(*arguments, **keywords)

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

    def train_step(self, *arguments: Any, **keywords: Any) -> Any:
        loss, sample_size, log = super().train_step(*arguments, **keywords)
        if self.cfg.stop_file:  # fairseq sums the log over all processes, so they stop at the same update
            log["stop"] = int(os.path.exists(self.cfg.stop_file))
        return loss, sample_size, log

    def reduce_metrics(self, logging_outputs: Any, criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        if any(log.get("stop") for log in logging_outputs):
            logger.info(f"stopping, since {self.cfg.stop_file} exists")
            # A task has no other way to make the training loop save and stop.
            self.cfg._get_root().optimization.stop_time_hours = 1e-12


_CONFIG_NAMES = {one.name for one in fields(BartDenoisingConfig)}


def _check_flags(cfg: Any) -> None:
    for name in ("mask", "mask_random", "insert", "permute_sentences", "rotate"):
        if not 0 <= getattr(cfg, name) <= 1:
            _stop(f"--{name.replace('_', '-')} must be from 0 to 1, not {getattr(cfg, name)}.")
    if cfg.replace_length not in (-1, 0, 1):
        _stop(f"--replace-length must be -1, 0 or 1, not {cfg.replace_length}.")
    if not cfg.poisson_lambda > 0:
        _stop(f"--poisson-lambda must be above 0, not {cfg.poisson_lambda}.")
