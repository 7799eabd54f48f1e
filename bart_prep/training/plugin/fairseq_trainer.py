"""A checkpoint's position within an epoch, kept right when the GPUs, the batch size or the data change.

fairseq records only how many batches each process has taken. With other processes or other batches, that number points
somewhere else. So a checkpoint also records the layout that it counts in. To resume in another layout, the samples
that have been seen are worked out from the old one, and the rest of the epoch is batched anew.

    2 processes took 1 batch each of   [3 4] [0 7] [1 5] [2 6]
    1 process with larger batches gets             [1 5 2 6]

Each such change adds a "leg" to the record: a layout, and the batches that each process took in it.

What every training gets, whatever its task: the log, a safe stop, and a position that survives other hardware.

fairseq-train has no hooks for these, so `install` puts this Trainer and these functions in the place of fairseq's.
"""

from __future__ import annotations

import atexit
import logging
import math
import os
import queue
import shutil
import threading
import time
import warnings
import zlib
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, trainer
from fairseq.data import data_utils
from fairseq.data.iterators import BackgroundConsumer
from fairseq.distributed import utils as distributed

from .bookkeeping import Bookkeeper
from .stopping import StopRequest, keeps_rising, shield_workers

# mypy: disable-error-code="import-not-found"


logger = logging.getLogger(__name__)

KEY = "bart_prep"  # in the state of fairseq's iterator


def record_of(cfg: Any) -> dict[str, Any]:
    """What the flags say of a position. A checkpoint from before the record holds its flags, and so has this much."""
    task, dataset = cfg.task, cfg.dataset
    cutting = None
    if getattr(task, "_name", None) == "bart_denoising":
        limits = (task.tokens_per_sample, dataset.max_tokens, task.max_source_positions, task.max_target_positions)
        cutting = [min(filter(None, limits)), str(task.sample_break_mode) != "eos"]
    layout = {
        "processes": cfg.distributed_training.distributed_world_size,
        "max_tokens": dataset.max_tokens,
        "max_sentences": dataset.batch_size,
        "multiple": dataset.required_batch_size_multiple,
        "update_freq": list(cfg.optimization.update_freq),
        "seed": cfg.common.seed,
    }
    return {"version": 1, "layout": layout, "cutting": cutting, "legs": [], "samples": None}


class IteratorState:
    """Takes over saving and loading the state of one of fairseq's EpochBatchIterators."""

    def __init__(self, iterator: Any, cfg: Any, task: Any) -> None:
        self._iterator, self._cfg, self._task = iterator, cfg, task
        self._legs: list[Any] = []
        iterator.state_dict, iterator.load_state_dict = self._state, self._load

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = type(self._iterator).state_dict(self._iterator)
        if state["iterations_in_epoch"]:
            state[KEY] = {**record_of(self._cfg), "legs": self._legs, "samples": self._samples()}
        return state

    def _load(self, state: dict[str, Any]) -> None:
        taken = state.get("iterations_in_epoch", 0)
        if taken and KEY in state:
            state = {**state, "iterations_in_epoch": self._convert(state[KEY], taken, state["epoch"], state["shuffle"])}
        type(self._iterator).load_state_dict(self._iterator, state)

    def _samples(self) -> int:
        """Changes when the epoch's samples do."""
        dataset = self._iterator.dataset
        sizes = getattr(dataset, "sizes", None)
        return zlib.crc32(np.ascontiguousarray(sizes, np.int64).data) if isinstance(sizes, np.ndarray) else len(dataset)

    def _convert(self, saved: dict[str, Any], taken: int, epoch: int, shuffle: bool) -> int:
        """Gives the iterator the epoch's remaining batches. Returns how many of them each process must skip."""
        now, legs = record_of(self._cfg), list(saved["legs"])
        moved = saved["layout"] != now["layout"]
        if saved["cutting"] != now["cutting"] or (moved and self._cfg.dataset.grouped_shuffling):
            old = saved["layout"]
            raise SystemExit(
                f"Error: the checkpoint is from the middle of epoch {epoch}, and these flags give other samples, so "
                f"its position would be lost. Finish the epoch as it began (-- --max-epoch {epoch}, with --max-tokens "
                f"{old['max_tokens']} and the same --tokens-per-sample), and change them after that."
            )
        if saved["samples"] not in (None, self._samples()):
            return _begin_again(epoch)
        if moved:
            legs, taken = [*legs, [saved["layout"], taken]], 0
        if not legs:
            return taken if taken < len(self._iterator) else _begin_again(epoch)
        left = np.zeros(len(self._iterator.dataset), bool)
        left[np.concatenate(self._iterator.frozen_batches)] = True
        for layout, count in legs:
            batches = self._batches(layout, left, epoch)
            if shuffle:
                with data_utils.numpy_seed(self._seed(layout, epoch) + epoch):
                    np.random.shuffle(batches)
            left[np.concatenate(batches[: count * layout["processes"]])] = False
        if not left.any():
            return _begin_again(epoch)
        if moved:
            logger.info(f"the batches have changed: epoch {epoch} goes on with its {left.sum():,} unseen samples")
        self._legs = legs
        self._iterator._frozen_batches = tuple(self._batches(now["layout"], left, epoch))
        self._task.dataset_to_epoch_iter.clear()  # or the next epoch would use these batches too
        return taken

    def _batches(self, layout: dict[str, Any], left: Any, epoch: int) -> list[Any]:
        """The batches that fairseq makes in this layout, of the samples that are left."""
        dataset = self._iterator.dataset
        with data_utils.numpy_seed(self._seed(layout, epoch)):
            order = dataset.ordered_indices()
        limits = layout["max_tokens"], layout["max_sentences"], layout["multiple"]
        return list(dataset.batch_by_size(order[left[order]], *limits))

    def _seed(self, layout: dict[str, Any], epoch: int) -> int:
        return int(layout["seed"]) + (epoch if self._cfg.dataset.update_ordered_indices_seed else 0)


def _begin_again(epoch: int) -> int:
    logger.warning(f"The data has changed since the checkpoint, so epoch {epoch} begins again.")
    return 0


# mypy: disable-error-code="import-not-found, misc"


_STOP = StopRequest()
_SCORES = "bart_prep_scores"  # in a checkpoint's extra state


class PluginTrainer(trainer.Trainer):
    def __init__(self, cfg: Any, task: Any, model: Any, *others: Any) -> None:
        if not (cfg.common.cpu or cfg.common.tpu or torch.cuda.is_available()):
            raise SystemExit(
                "Error: fairseq's PyTorch sees no GPU. Use a CUDA build on a machine with one, or pass: -- --cpu"
            )
        # fairseq 0.12.2 gives each encoder layer eight parameters that get no gradient, and pytorch_ddp would die.
        if any(name.endswith(".fc1_weight") for name, _ in model.named_parameters()):
            cfg.distributed_training.find_unused_parameters = True
        super().__init__(cfg, task, model, *others)
        _STOP.files.append(getattr(cfg.task, "stop_file", None))
        self.paired = getattr(cfg.task, "_name", None) != "bart_denoising"
        self.books = Bookkeeper(
            cfg.checkpoint.save_dir,
            "fairseq",
            _STOP,
            self._add_up,
            leads=self.is_data_parallel_master,
            paired=self.paired,
        )
        self.scores: dict[int, float] = {}  # of each validation, by its update; lower is better
        self.saved_update = 0

    @property
    def overfits(self) -> bool:
        return keeps_rising(list(self.scores.values()), self.cfg.checkpoint.patience)

    def load_checkpoint(self, *arguments: Any, **keywords: Any) -> Any:
        state, limits = super().load_checkpoint(*arguments, **keywords), self.cfg.optimization
        self.saved_update = update = self.get_num_updates()
        self.scores = dict(state.get(_SCORES, {})) if update else {}
        self.books.begin(update)
        if 0 < limits.max_update <= update or self.overfits:  # fairseq would make one more update each time
            limits.max_epoch = -1
        return state

    def get_train_iterator(self, *arguments: Any, **keywords: Any) -> Any:
        iterator = super().get_train_iterator(*arguments, **keywords)
        IteratorState(iterator, self.cfg, self.task)
        return iterator

    def begin_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        super().begin_epoch(epoch)

    def train_step(self, samples: Any, *arguments: Any, **keywords: Any) -> Any:
        pad, rate = self.task.target_dictionary.pad(), self.get_lr()
        for sample in filter(None, samples):
            self.books.count(sample["net_input"]["src_tokens"] != pad, sample["target"] != pad)
        stats = super().train_step(samples, *arguments, **keywords)
        if stats and "loss" in stats:  # there are none after an overflow
            self.books.add_loss(float(stats["loss"]) * math.log(2), float(stats["sample_size"]))
        self.books.end_update(self.get_num_updates(), self._epoch, rate)
        return stats

    def save_checkpoint(self, filename: str, extra_state: Any) -> Any:
        return super().save_checkpoint(filename, {**extra_state, _SCORES: self.scores})

    def _add_up(self, numbers: list[float]) -> list[float]:
        if self.data_parallel_world_size == 1:
            return numbers
        own = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        return list(distributed.all_reduce(own, self.data_parallel_process_group).tolist())


def _validate_and_save(stock: Any, cfg: Any, trainer: Any, task: Any, batches: Any, subsets: Any, ends: bool) -> Any:
    """Follows each update. A stop adds no validation, so it is quick, and changes neither the best nor the end."""
    update, books = trainer.get_num_updates(), trainer.books
    if ends and 0 < cfg.optimization.max_epoch <= batches.epoch:
        cfg.optimization.max_update = update  # so that fairseq validates and saves at this end too
    scores, done = stock(cfg, trainer, task, batches, subsets, ends)
    best = trainer.paired and update in trainer.scores and trainer.scores[update] == min(trainer.scores.values())
    if (books.save_due or best or trainer.overfits) and trainer.saved_update != update:
        checkpoint_utils.save_checkpoint(cfg.checkpoint, trainer, batches, scores[0])
    if update % cfg.common.log_interval == 0:
        books.write()
    return scores, done or books.stopping or trainer.overfits


def _valid_stats(stock: Any, cfg: Any, trainer: Any, stats: Any, *first_subset: bool) -> Any:
    if all(first_subset):
        sign = -1 if cfg.checkpoint.maximize_best_checkpoint_metric else 1
        trainer.scores[trainer.get_num_updates()] = sign * float(stats[cfg.checkpoint.best_checkpoint_metric])
        trainer.books.write(float(stats["loss"]) * math.log(2) if "loss" in stats else None)
    return stock(cfg, trainer, stats, *first_subset)


def _save(stock: Any, cfg: Any, trainer: Any, batches: Any, score: Any) -> None:
    trainer.books.write()
    if cfg.no_epoch_checkpoints:  # at an epoch's end, fairseq would leave out the numbered checkpoint
        batches = SimpleNamespace(epoch=batches.epoch, state_dict=batches.state_dict, end_of_epoch=lambda: False)
    try:
        stock(cfg, trainer, batches, score)
    except (OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise SystemExit(
            f"Error: a checkpoint could not be written to {cfg.save_dir}: {cause}. "
            "If the disk is full, free some space, and run the same command again."
        ) from None
    trainer.saved_update = trainer.get_num_updates()
    trainer.books.saved()


def _copy_whole(source: str, target: str, overwrite: bool = False) -> bool:
    """fairseq copies straight onto checkpoint_last.pt, so a kill would cut it short."""
    os.replace(shutil.copyfile(source, f"{target}.tmp"), target)
    return True


def _load(stock: Any, *arguments: Any, **keywords: Any) -> Any:
    state = stock(*arguments, **keywords)
    with suppress(KeyError, AttributeError, TypeError):  # a checkpoint to fine-tune from may hold only a model
        state["extra_state"]["train_iterator"].setdefault(KEY, record_of(state["cfg"]))
    return state


def _end_readers() -> None:
    """fairseq reads ahead in threads. One that is still inside torch when Python ends aborts a finished training."""
    deadline = time.monotonic() + 10
    for thread in threading.enumerate():
        if isinstance(thread, BackgroundConsumer):
            thread._max_len = 0
            while thread.is_alive() and time.monotonic() < deadline:
                with suppress(queue.Empty):
                    thread._queue.get(timeout=0.01)


def install(program: Any) -> None:
    """`program` is the module fairseq_cli.train."""
    program.Trainer = PluginTrainer
    program.validate_and_save = partial(_validate_and_save, program.validate_and_save)
    program.get_valid_stats = partial(_valid_stats, program.get_valid_stats)
    program.should_stop_early = lambda cfg, score: False  # it forgets the earlier scores at each restart
    checkpoint_utils.save_checkpoint = partial(_save, checkpoint_utils.save_checkpoint)
    checkpoint_utils.load_checkpoint_to_cpu = partial(_load, checkpoint_utils.load_checkpoint_to_cpu)
    checkpoint_utils.PathManager.copy = _copy_whole
    _STOP.listen()
    shield_workers(torch.utils.data.DataLoader)
    atexit.register(_end_readers)
    # Hydra says in some twenty lines that fairseq calls it in old ways, and a user can do nothing about that.
    warnings.filterwarnings("ignore", module=r"hydra\.")
    warnings.filterwarnings("ignore", message=r"\s*'config' is validated against ConfigStore")
