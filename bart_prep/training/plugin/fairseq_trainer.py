# mypy: disable-error-code="import-not-found, misc"
"""Adds to fairseq-train what every training needs, whatever its task.

That is the training log, a stop that saves first, early stopping that survives a restart, checkpoints that a kill
cannot cut short, and a position in the epoch that survives other hardware. fairseq-train has no hooks for these, so
`install` puts a Trainer and some functions in the place of fairseq's. A function that wraps one of fairseq's gets that
as its first argument, `stock`.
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
from fairseq import checkpoint_utils
from fairseq.data.iterators import BackgroundConsumer
from fairseq.distributed import utils as distributed
from fairseq.trainer import Trainer

from .bookkeeping import Bookkeeper, advise_smaller_batch
from .epoch_position import POSITION_KEY, IteratorState, is_denoising, make_position_record
from .stopping import StopRequest, keeps_rising, shield_workers

_STOP_REQUEST = StopRequest()
_SCORES_KEY = "bart_prep_scores"  # the key of `PluginTrainer.scores` in a checkpoint's extra state
_NATS_PER_BIT = math.log(2)  # fairseq reports losses in bits


class PluginTrainer(Trainer):
    """fairseq's Trainer, which also reports each update to a `Bookkeeper`, and remembers each validation's score."""

    def __init__(self, cfg: Any, task: Any, model: Any, *others: Any) -> None:
        if not (cfg.common.cpu or cfg.common.tpu or torch.cuda.is_available()):
            raise SystemExit(
                "Error: fairseq's PyTorch sees no GPU. Use a CUDA build on a machine with one, or pass: -- --cpu"
            )
        # fairseq 0.12.2 gives each encoder layer eight parameters that get no gradient, and pytorch_ddp would die.
        if any(name.endswith(".fc1_weight") for name, _ in model.named_parameters()):
            cfg.distributed_training.find_unused_parameters = True
        super().__init__(cfg, task, model, *others)
        _STOP_REQUEST.files.append(getattr(cfg.task, "stop_file", None))
        self.bookkeeper = Bookkeeper(
            cfg.checkpoint.save_dir,
            "fairseq",
            _STOP_REQUEST,
            self._sum_over_processes,
            writes_log=self.is_data_parallel_master,
            paired=not is_denoising(cfg),
        )
        self.scores: dict[int, float] = {}  # each validation's score, by its update; lower is better
        self.saved_update = 0  # the update of the latest checkpoint

    @property
    def overfits(self) -> bool:
        """Whether the validations have been getting worse for longer than --patience allows."""
        return keeps_rising(list(self.scores.values()), self.cfg.checkpoint.patience)

    def load_checkpoint(self, *arguments: Any, **keywords: Any) -> Any:
        extra_state = super().load_checkpoint(*arguments, **keywords)
        self.saved_update = update = self.get_num_updates()
        self.scores = dict(extra_state.get(_SCORES_KEY, {})) if update else {}
        self.bookkeeper.begin(update, self.cfg.dataset.max_tokens)
        if 0 < self.cfg.optimization.max_update <= update or self.overfits:
            # The training is over, yet fairseq would make one more update at each start. This lets no epoch begin.
            self.cfg.optimization.max_epoch = -1
        return extra_state

    def get_train_iterator(self, *arguments: Any, **keywords: Any) -> Any:
        iterator = super().get_train_iterator(*arguments, **keywords)
        IteratorState(iterator, self.cfg, self.task)  # it attaches itself to the iterator
        return iterator

    def begin_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        super().begin_epoch(epoch)

    def train_step(self, samples: Any, *unused: Any) -> Any:
        pad = self.task.target_dictionary.pad()
        for batch in filter(None, samples):
            self.bookkeeper.count_batch(batch["net_input"]["src_tokens"] != pad, batch["target"] != pad)
        learning_rate = self.get_lr()  # the step changes it
        stats = super().train_step(samples, raise_oom=True)  # fairseq would skip the update, and go on
        if stats and "loss" in stats:  # there are none after an overflow
            self.bookkeeper.add_loss(float(stats["loss"]) * _NATS_PER_BIT, float(stats["sample_size"]))
        self.bookkeeper.end_update(self.get_num_updates(), self._epoch, learning_rate)
        return stats

    def save_checkpoint(self, filename: str, extra_state: Any) -> Any:
        return super().save_checkpoint(filename, {**extra_state, _SCORES_KEY: self.scores})

    def _sum_over_processes(self, numbers: list[float]) -> list[float]:
        if self.data_parallel_world_size == 1:
            return numbers
        tensor = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        return list(distributed.all_reduce(tensor, self.data_parallel_process_group).tolist())


def _train_one_epoch(stock: Any, cfg: Any, *others: Any) -> Any:
    """Trains and validates. A GPU that runs out of memory ends the training with advice."""
    try:
        return stock(cfg, *others)
    except RuntimeError as error:
        if "out of memory" not in str(error):  # older versions of PyTorch have no class for it
            raise
        advice = advise_smaller_batch(cfg.dataset.max_tokens, cfg.dataset.batch_size, "--max-tokens", "--batch-size")
        raise SystemExit(f"Error: {advice}") from None


def _validate_and_save(
    stock: Any, cfg: Any, trainer: PluginTrainer, task: Any, iterator: Any, valid_subsets: Any, end_of_epoch: bool
) -> Any:
    """Runs after each update. Returns the valid scores, and whether to stop.

    Beyond fairseq's own schedule, it saves before a stop, when a save is overdue, and at a fine-tuning's best score. A
    stop adds no validation, so it is quick, and changes neither which checkpoint is best nor where the training ends.
    """
    update = trainer.get_num_updates()
    bookkeeper = trainer.bookkeeper
    if end_of_epoch and 0 < cfg.optimization.max_epoch <= iterator.epoch:
        cfg.optimization.max_update = update  # so that fairseq validates and saves at this end too
    valid_scores, finished = stock(cfg, trainer, task, iterator, valid_subsets, end_of_epoch)
    scores = trainer.scores
    is_best = update in scores and scores[update] == min(scores.values()) and not is_denoising(cfg)
    if (bookkeeper.should_save or is_best or trainer.overfits) and trainer.saved_update != update:
        checkpoint_utils.save_checkpoint(cfg.checkpoint, trainer, iterator, valid_scores[0])
    if update % cfg.common.log_interval == 0:
        bookkeeper.write_row()
    return valid_scores, finished or bookkeeper.should_stop or trainer.overfits


def _record_validation(stock: Any, cfg: Any, trainer: PluginTrainer, stats: Any, *is_first_subset: bool) -> Any:
    """Notes the score of the first valid subset, and logs its loss.

    `is_first_subset` holds one value, or none with a version of fairseq that does not pass it.
    """
    if all(is_first_subset):
        sign = -1 if cfg.checkpoint.maximize_best_checkpoint_metric else 1
        trainer.scores[trainer.get_num_updates()] = sign * float(stats[cfg.checkpoint.best_checkpoint_metric])
        trainer.bookkeeper.write_row(float(stats["loss"]) * _NATS_PER_BIT if "loss" in stats else None)
    return stock(cfg, trainer, stats, *is_first_subset)


def _save_checkpoint(stock: Any, cfg: Any, trainer: PluginTrainer, iterator: Any, score: Any) -> None:
    """Logs the update and saves it. A failure to write ends the training with advice, and not with a traceback."""
    trainer.bookkeeper.write_row()
    if cfg.no_epoch_checkpoints:  # at an epoch's end, fairseq would leave out the numbered checkpoint
        iterator = SimpleNamespace(epoch=iterator.epoch, state_dict=iterator.state_dict, end_of_epoch=lambda: False)
    try:
        stock(cfg, trainer, iterator, score)
    except (OSError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise SystemExit(
            f"Error: a checkpoint could not be written to {cfg.save_dir}: {cause}. "
            "If the disk is full, free some space, and run the same command again."
        ) from None
    trainer.saved_update = trainer.get_num_updates()
    trainer.bookkeeper.note_save()


def _copy_atomically(source: str, target: str, overwrite: bool = False) -> bool:
    """Copies a checkpoint. fairseq would copy straight onto checkpoint_last.pt, where a kill could cut it short."""
    os.replace(shutil.copyfile(source, f"{target}.tmp"), target)
    return True


def _load_checkpoint(stock: Any, *arguments: Any, **keywords: Any) -> Any:
    """Loads a checkpoint. One without a record of its position gets the record that follows from its flags."""
    state = stock(*arguments, **keywords)
    with suppress(KeyError, AttributeError, TypeError):  # a checkpoint to fine-tune from may hold only a model
        state["extra_state"]["train_iterator"].setdefault(POSITION_KEY, make_position_record(state["cfg"]))
    return state


def _stop_reader_threads() -> None:
    """Ends the threads in which fairseq reads ahead. One that is inside torch as Python exits aborts the process."""
    deadline = time.monotonic() + 10
    for thread in threading.enumerate():
        if isinstance(thread, BackgroundConsumer):
            thread._max_len = 0
            while thread.is_alive() and time.monotonic() < deadline:
                with suppress(queue.Empty):
                    thread._queue.get(timeout=0.01)


def install(program: Any) -> None:
    """Puts all of the above in place. `program` is the module fairseq_cli.train."""
    program.Trainer = PluginTrainer
    program.train = partial(_train_one_epoch, program.train)
    program.validate_and_save = partial(_validate_and_save, program.validate_and_save)
    program.get_valid_stats = partial(_record_validation, program.get_valid_stats)
    program.should_stop_early = lambda cfg, score: False  # fairseq's own rule forgets the scores at each restart
    checkpoint_utils.save_checkpoint = partial(_save_checkpoint, checkpoint_utils.save_checkpoint)
    checkpoint_utils.load_checkpoint_to_cpu = partial(_load_checkpoint, checkpoint_utils.load_checkpoint_to_cpu)
    checkpoint_utils.PathManager.copy = _copy_atomically
    _STOP_REQUEST.listen()
    shield_workers(torch.utils.data.DataLoader)
    atexit.register(_stop_reader_threads)
    # Hydra says in some twenty lines that fairseq calls it in old ways, and a user can do nothing about that.
    warnings.filterwarnings("ignore", module=r"hydra\.")
    warnings.filterwarnings("ignore", message=r"\s*'config' is validated against ConfigStore")
