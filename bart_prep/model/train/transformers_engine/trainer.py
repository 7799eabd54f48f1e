# mypy: disable-error-code="no-untyped-call"
"""transformers' `Trainer` with batches of so many tokens, and with fairseq's loss and weight decay."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import EvalLoopOutput

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.denoising.dataset import IGNORED
from bart_prep.model.plugin import training_log
from bart_prep.model.train.transformers_engine.batches import BatchOrder, BatchSize, cut
from bart_prep.model.train.transformers_engine.checkpoints import KEY, Resumption


class RecipeTrainer(Trainer):
    """Its `train_dataset` and `eval_dataset` are `Split`s."""

    def __init__(self, order: BatchOrder, valid_size: BatchSize, schedule_length: int, **stock: Any) -> None:
        super().__init__(**stock, compute_loss_func=self._loss)
        self._order, self._valid_size, self._schedule_length = order, valid_size, schedule_length

    def get_train_dataloader(self) -> Any:
        return self._loader(self.train_dataset, self._order)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        split: Any = self.eval_dataset
        sizes = split.sizes_of(1)
        batches = cut(np.arange(len(sizes)), sizes, self._valid_size)
        return self._loader(split, [(1, batch) for batch in batches[self.args.process_index :: self.args.world_size]])

    def _loader(self, split: Any, keys: Iterable[Any]) -> Any:
        return DataLoader(
            split,
            batch_size=None,
            sampler=keys,
            num_workers=self.args.dataloader_num_workers,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            pin_memory=self.args.dataloader_pin_memory,
            generator=torch.Generator(),  # or it would draw from dropout's, and a resumed run would differ
        )

    def get_decay_parameter_names(self, model: Any) -> list[str]:
        return [name for name, _ in model.named_parameters()]

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        length = max(self._schedule_length, self.args.get_warmup_steps(self._schedule_length) + 1)
        return super().create_scheduler(length, optimizer)

    def _loss(self, outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
        """The batch's sum, over the tokens of the whole update. The model's own mean would weigh all batches alike."""
        logits = outputs["logits"].flatten(0, 1).float()
        # fairseq spreads the smoothing over the wrong tokens only, and PyTorch over all.
        smoothing = self.args.label_smoothing_factor * logits.shape[1] / (logits.shape[1] - 1)
        total = torch.nn.functional.cross_entropy(logits, labels.flatten(), reduction="sum", label_smoothing=smoothing)
        return total if num_items_in_batch is None else total / num_items_in_batch

    def evaluation_loop(self, dataloader: Any, description: str, *unused: Any, **keywords: Any) -> EvalLoopOutput:
        """The loss per token. The stock loop takes the mean over samples, and needs batches of one size."""
        model: Any = self.model
        sums = torch.zeros(3, dtype=torch.float64, device=self.args.device)
        model.eval()
        with torch.no_grad():
            for batch in map(self._prepare_inputs, dataloader):
                labels = batch.pop("labels")
                sums[0] += self._loss(model(**batch), labels)
                sums[1] += (labels != IGNORED).sum()
                sums[2] += len(labels)
        loss, tokens, samples = self.accelerator.reduce(sums, "sum").tolist()
        return EvalLoopOutput(np.zeros(0), None, {"eval_loss": loss / tokens}, int(samples))


class Bookkeeping(TrainerCallback):
    """Keeps the position and the training log, and saves when the training ends or is told to stop."""

    def __init__(self, order: BatchOrder, resumption: Resumption) -> None:
        self._order, self._resumption, self._first = order, resumption, 0
        self._stop_file = os.environ.get("BART_PREP_STOP_FILE")

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        """A resumed Trainer would keep the checkpoint's intervals and learning rate, whatever it is given now."""
        self._first = state.global_step
        state.compute_steps(args, args.max_steps)
        schedule = parts["lr_scheduler"]
        if self._first and isinstance(schedule, torch.optim.lr_scheduler.LambdaLR):
            schedule.base_lrs = [args.learning_rate] * len(schedule.base_lrs)
            schedule.last_epoch -= 1
            schedule.step()

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        if state.global_step >= state.max_steps:
            control.should_log = control.should_save = True
            control.should_evaluate = args.eval_strategy != "no"
        elif self._told_to_stop(args):
            report.say(f"Stopping, since {self._stop_file} exists.")
            control.should_log = control.should_save = control.should_training_stop = True
        if control.should_save:
            control.should_log = True
        if control.should_log and not all(weight.isfinite().all() for weight in parts["model"].parameters()):
            raise DataError(
                f"Training diverged: by update {state.global_step:,} some weights are NaN or infinite. "
                "Lower the learning rate. The same command then resumes from the last checkpoint."
            )
        batches = (state.global_step - self._first) * args.gradient_accumulation_steps
        state.stateful_callbacks[KEY] = self._resumption.at(self._order.position_after(batches))

    def on_log(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        logs, update = parts["logs"], state.global_step
        if not state.is_world_process_zero:
            return
        if "loss" in logs:
            training_log.append(Path(args.output_dir), "transformers", update, train_loss=logs["loss"])
            epoch = state.stateful_callbacks[KEY]["position"]["epoch"]
            report.say(
                f"Update {update:,} of {state.max_steps:,}: epoch {epoch:,}, loss {logs['loss']:.3f}, "
                f"learning rate {logs['learning_rate']:.3g}"
            )
        if "eval_loss" in logs:
            training_log.append(Path(args.output_dir), "transformers", update, valid_loss=logs["eval_loss"])
            report.say(f"Update {update:,}: valid loss {logs['eval_loss']:.3f}")

    def _told_to_stop(self, args: Any) -> bool:
        """All processes agree, though they may not all see the file yet."""
        if not self._stop_file:
            return False
        seen = torch.tensor(int(os.path.exists(self._stop_file)), device=args.device)
        if args.world_size > 1:
            torch.distributed.all_reduce(seen)
        return bool(seen)
