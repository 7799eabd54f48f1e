"""What we keep in the Trainer's folders in order to resume, and which of those folders stay. It needs no torch.

Tells the Trainer when to validate, save and stop, and keeps the position, the log and the checkpoints.
"""

import json
import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from transformers import TrainerCallback

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.model.checkpoints import CHECKSUMS, TRAINER_STATE, WEIGHTS, TrainerFolder, result_of, trainer_folders
from bart_prep.model.training_plan import Plan
from bart_prep.training.plugin.bookkeeping import Bookkeeper
from bart_prep.training.plugin.stopping import StopRequest, keeps_rising
from bart_prep.training.trainer_arguments import Arguments
from bart_prep.training.trainer_samples import BatchOrder, BatchPosition, SplitBatches, digest_of_sizes

KEY = "bart_prep"  # in the `stateful_callbacks` of trainer_state.json


@dataclass(frozen=True)
class Resumption:
    position: BatchPosition
    sampling: dict[str, int]  # the seed, and the length of a sample of text
    architecture: dict[str, str | bool]
    version: int = 1

    @classmethod
    def read(cls, folder: TrainerFolder) -> "Resumption":
        try:
            kept = folder.state["stateful_callbacks"][KEY]
            if kept["version"] != cls.version:
                raise UsageError(f"{folder.path} is from a later bart-prep. Upgrade to resume from it.")
            return msgspec.convert(kept, cls)
        except (msgspec.DecodeError, KeyError, TypeError):
            raise DataError(
                f"{folder.path} is not a whole checkpoint of bart-prep's. Remove it to start again, or pass it to "
                "--from and choose another --save-dir."
            ) from None

    def position_in(self, train: SplitBatches, sampling: dict[str, int], *, give_up: bool) -> BatchPosition:
        """Where to go on. `give_up` is the user's wish to start the next folder whatever is left of this one."""
        position = self.position
        if give_up:
            return BatchPosition(position.epoch + 1)
        before, now = (one.get("tokens-per-sample") for one in (self.sampling, sampling))
        if before != now:
            raise UsageError(
                "The checkpoint's place in the data depends on tokens-per-sample (or max-tokens, where that is less), "
                f"which was {before} and is now {now}. Change it back, or go on with the next data folder: "
                "-- --ignore_data_skip"
            )
        if digest_of_sizes(train.sizes_of(position.epoch)) != position.digest:
            report.warn(f"The data has changed since the checkpoint, so epoch {position.epoch} begins again.")
            return BatchPosition(position.epoch)
        return replace(position, seed=self.sampling["seed"]) if position.seed is None else position

    def at(self, position: BatchPosition) -> Any:
        """For JSON."""
        return msgspec.to_builtins(replace(self, position=position))


def prune(save_dir: Path, most: int) -> None:
    """Keeps the newest checkpoint and the best, and then the newest others until there are so many."""
    folders = trainer_folders(save_dir)
    needed = {folders[0], min(folders, key=lambda one: one.valid_loss)}
    for folder in [one for one in folders if one not in needed][max(0, most - len(needed)) :]:
        (folder.path / TRAINER_STATE).unlink(missing_ok=True)  # first, so that a kill leaves no half that counts
        shutil.rmtree(folder.path)


def withdraw_result(save_dir: Path) -> None:
    """A training that goes on leaves the model of its earlier stop behind."""
    for path in (save_dir / "config.json", *save_dir.glob(WEIGHTS)):
        path.unlink(missing_ok=True)


def publish_result(save_dir: Path) -> None:
    """Makes the save dir itself a model for `from_pretrained`. config.json, which marks it as one, comes last."""
    result = result_of(save_dir)
    if result is None or result == save_dir:
        return
    withdraw_result(save_dir)
    draft = save_dir / ".model.tmp"
    for path in result.iterdir():
        if path.name not in (TRAINER_STATE, CHECKSUMS, "config.json") and not path.match("*.pt*") and path.is_file():
            shutil.copyfile(path, draft).replace(save_dir / path.name)
    config = json.loads((result / "config.json").read_bytes()) | {"use_cache": True}  # the Trainer turns it off
    draft.write_text(json.dumps(config, indent=2) + "\n")
    draft.replace(save_dir / "config.json")


_LOWEST_LOSS_SCALE = 1e-4  # as in fairseq
_FP16_ADVICE = "Pass -- --fp16 false, or lower the learning rate"


def valid_losses(history: Iterable[dict[str, Any]]) -> list[float]:
    return [row["eval_loss"] for row in history if "eval_loss" in row]


class Steering(TrainerCallback):
    accelerator: Any  # the Trainer's

    def __init__(
        self, order: BatchOrder, resumption: Resumption, plan: Plan, arguments: Arguments, args: Any, stop: StopRequest
    ) -> None:
        self._order, self._resumption, self._plan, self._kept = order, resumption, plan, arguments.checkpoints_kept
        self._save_dir, self._first, self._applied, self._rate = Path(args.output_dir), 0, False, 0.0
        self._tuning = plan.command == "finetune"
        self.books = Bookkeeper(
            self._save_dir, "transformers", stop, self._add_up, leads=args.process_index == 0, paired=self._tuning
        )

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        """A resumed Trainer would keep the checkpoint's intervals and learning rate, whatever it is given now."""
        self._first = state.global_step
        state.compute_steps(args, args.max_steps)
        state.best_model_checkpoint = state.best_global_step = None
        schedule = parts["lr_scheduler"]
        if self._first and isinstance(schedule, torch.optim.lr_scheduler.LambdaLR):
            schedule.base_lrs = [args.learning_rate] * len(schedule.base_lrs)
            schedule.last_epoch -= 1
            schedule.step()
        self._scale = self.accelerator.scaler.get_scale() if self.accelerator.scaler is not None else 1.0
        self.books.begin(self._first)

    def on_step_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._rate = float(parts["optimizer"].param_groups[0]["lr"])

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        update = state.global_step
        position = self._order.position_after((update - self._first) * args.gradient_accumulation_steps)
        state.stateful_callbacks[KEY] = self._resumption.at(position)
        self.books.end_update(update, position.epoch, self._rate)
        if update >= state.max_steps:
            control.should_save, control.should_evaluate = True, args.eval_strategy != "no"
        control.should_save |= self.books.save_due
        control.should_training_stop |= self.books.stopping
        control.should_log |= control.should_save or control.should_evaluate
        if control.should_log and not all(weight.isfinite().all() for weight in parts["model"].parameters()):
            raise _diverged(update, "some weights are NaN or infinite", "Lower the learning rate")
        if self.accelerator.scaler is not None:
            self._watch_overflows(update, last=update >= state.max_steps)

    def _watch_overflows(self, update: int, *, last: bool) -> None:
        """fp16 skips an update that overflows, so the weights never show it. Only the loss scale does, by falling."""
        scale = self.accelerator.scaler.get_scale()
        self._applied |= scale >= self._scale
        self._scale = scale
        if scale < _LOWEST_LOSS_SCALE or (last and not self._applied and not self._first):
            raise _diverged(update, "every update overflows in fp16", _FP16_ADVICE)

    def on_log(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        logs = parts["logs"]
        if "loss" in logs:
            self.books.add_loss(logs["loss"], 1)
            if not control.should_evaluate:
                self.books.write()

    def on_evaluate(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        losses = valid_losses(state.log_history)
        if not math.isfinite(losses[-1]):
            advice = _FP16_ADVICE if args.fp16 else "Lower the learning rate"
            raise _diverged(state.global_step, f"the valid loss is {losses[-1]}", advice)
        self.books.write(losses[-1])
        overfits = keeps_rising(losses, self._plan.patience)
        control.should_training_stop |= overfits
        control.should_save |= overfits or (
            self._tuning and state.global_step > self._first and losses[-1] == min(losses)
        )

    def on_save(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self.accelerator.wait_for_everyone()  # each process writes its own random state
        if args.should_save:
            TrainerFolder(self._save_dir / f"checkpoint-{state.global_step}").seal()
            if self._kept:
                prune(self._save_dir, self._kept)
        self.books.saved()

    def _add_up(self, numbers: list[float]) -> list[float]:
        if self.accelerator.num_processes == 1:
            return numbers
        own = torch.tensor(numbers, dtype=torch.float64, device=self.accelerator.device)
        return list(self.accelerator.reduce(own, "sum").tolist())


def _diverged(update: int, sign: str, advice: str) -> DataError:
    return DataError(
        f"Training diverged: by update {update:,} {sign}. {advice}. "
        "The same command then resumes from the last checkpoint."
    )
