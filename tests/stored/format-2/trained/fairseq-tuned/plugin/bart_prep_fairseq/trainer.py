# mypy: disable-error-code="import-not-found, misc"
"""What every training gets, whatever its task: the log, a safe stop, and a position that survives other hardware.

fairseq-train has no hooks for these, so `install` puts this Trainer and these functions in the place of fairseq's.
"""

from __future__ import annotations

import atexit
import math
import os
import queue
import shutil
import threading
import time
import warnings
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from fairseq import checkpoint_utils, trainer
from fairseq.data.iterators import BackgroundConsumer
from fairseq.distributed import utils as distributed

from . import position
from .bookkeeping import Bookkeeper
from .stopping import StopRequest, keeps_rising, shield_workers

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
        position.IteratorState(iterator, self.cfg, self.task)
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
        state["extra_state"]["train_iterator"].setdefault(position.KEY, position.record_of(state["cfg"]))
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
