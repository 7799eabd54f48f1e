# mypy: disable-error-code="import-not-found"
"""A checkpoint's position within an epoch, kept right when the GPUs, the batch size or the data change.

fairseq records only how many batches each process has taken. With other processes or other batches, that number points
somewhere else. So a checkpoint also records the layout that it counts in. To resume in another layout, the samples
that have been seen are worked out from the old one, and the rest of the epoch is batched anew.

    2 processes took 1 batch each of   [3 4] [0 7] [1 5] [2 6]
    1 process with larger batches gets             [1 5 2 6]

Each such change adds a "leg" to the record: a layout, and the batches that each process took in it.
"""

from __future__ import annotations

import logging
import zlib
from typing import Any

import numpy as np
from fairseq.data import data_utils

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
