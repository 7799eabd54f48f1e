# mypy: disable-error-code="import-not-found, misc"
"""What every training gets, whatever its task: a log, a stop file, and a position that survives other hardware.

fairseq-train has no hooks for these, so `install` puts this Trainer in the place of fairseq's.
"""

from __future__ import annotations

import atexit
import logging
import os
import queue
import threading
import time
import warnings
from contextlib import suppress
from functools import wraps
from typing import Any

import torch
from fairseq import checkpoint_utils, trainer
from fairseq.data.iterators import BackgroundConsumer
from fairseq.distributed import utils as distributed

from . import position, training_log

logger = logging.getLogger(__name__)


class Trainer(trainer.Trainer):
    def __init__(self, cfg: Any, task: Any, model: Any, *others: Any) -> None:
        if not (cfg.common.cpu or cfg.common.tpu or torch.cuda.is_available()):
            raise SystemExit(
                "Error: fairseq's PyTorch sees no GPU. Use a CUDA build on a machine with one, or pass: -- --cpu"
            )
        # fairseq 0.12.2 gives each encoder layer eight parameters that get no gradient, and pytorch_ddp would die.
        if any(name.endswith(".fc1_weight") for name, _ in model.named_parameters()):
            cfg.distributed_training.find_unused_parameters = True
        super().__init__(cfg, task, model, *others)
        self._stop_file = getattr(cfg.task, "stop_file", None) or os.environ.get("BART_PREP_STOP_FILE")
        self._unlogged: list[tuple[float, float]] = []  # the loss and the size of each update since the last line

    def load_checkpoint(self, *arguments: Any, **keywords: Any) -> Any:
        state, limits = super().load_checkpoint(*arguments, **keywords), self.cfg.optimization
        if 0 < limits.max_update <= self.get_num_updates():  # fairseq would make one more update each time
            logger.info(f"the training has had its {self.get_num_updates():,} updates; to go on, raise --max-update")
            limits.max_epoch = -1
        return state

    def get_train_iterator(self, *arguments: Any, **keywords: Any) -> Any:
        iterator = super().get_train_iterator(*arguments, **keywords)
        position.Position(iterator, self.cfg, self.task)
        return iterator

    def train_step(self, *arguments: Any, **keywords: Any) -> Any:
        stats = super().train_step(*arguments, **keywords)
        if stats and "loss" in stats:  # there are none after an overflow
            self._unlogged.append((float(stats["loss"]), float(stats["sample_size"])))
            if self.get_num_updates() % self.cfg.common.log_interval == 0:
                self.log()
        if self._stop_file and self._any_process(os.path.exists(self._stop_file)):
            logger.info(f"stopping, since {self._stop_file} exists")
            self.cfg.optimization.stop_time_hours = 1e-12  # the only way to make the training loop save and stop
        return stats

    def save_checkpoint(self, *arguments: Any, **keywords: Any) -> Any:
        self.log()
        return super().save_checkpoint(*arguments, **keywords)

    def log(self, **losses: float) -> None:
        if tokens := sum(size for _, size in self._unlogged):
            losses["train_loss"] = sum(loss * size for loss, size in self._unlogged) / tokens
        self._unlogged = []
        if losses and self.is_data_parallel_master:
            training_log.append(self.cfg.checkpoint.save_dir, "fairseq", self.get_num_updates(), **losses)

    def _any_process(self, answer: bool) -> bool:
        """The nodes may see a new file at different times, and must still stop at the same update."""
        if self.data_parallel_world_size == 1:
            return answer
        votes = torch.tensor([float(answer)], device=self.device)
        return bool(distributed.all_reduce(votes, self.data_parallel_process_group).item())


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
    get_valid_stats, load_checkpoint_to_cpu = program.get_valid_stats, checkpoint_utils.load_checkpoint_to_cpu

    @wraps(get_valid_stats)
    def logging_valid_loss(cfg: Any, trainer: Any, stats: Any, *others: Any) -> Any:
        first_subset = all(others)
        if isinstance(trainer, Trainer) and first_subset and "loss" in stats:
            trainer.log(valid_loss=float(stats["loss"]))
        return get_valid_stats(cfg, trainer, stats, *others)

    @wraps(load_checkpoint_to_cpu)
    def adding_position(*arguments: Any, **keywords: Any) -> Any:
        state = load_checkpoint_to_cpu(*arguments, **keywords)
        with suppress(KeyError, AttributeError, TypeError):  # a checkpoint to fine-tune from may hold only a model
            state["extra_state"]["train_iterator"].setdefault(position.KEY, position.record_of(state["cfg"]))
        return state

    program.Trainer, program.get_valid_stats = Trainer, logging_valid_loss
    checkpoint_utils.load_checkpoint_to_cpu = adding_position
    atexit.register(_end_readers)
    # Hydra says in some twenty lines that fairseq calls it in old ways, and a user can do nothing about that.
    warnings.filterwarnings("ignore", module=r"hydra\.")
    warnings.filterwarnings("ignore", message=r"\s*'config' is validated against ConfigStore")
