"""transformers' `Trainer` with batches of so many tokens, and with fairseq's loss and weight decay.

One process of a training: puts the model, the data and the Trainer together, and trains.
"""

import gc
import logging
import math
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer
from transformers.trainer_utils import EvalLoopOutput

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.denoising.dataset import IGNORED
from bart_prep.model import architecture
from bart_prep.model.checkpoints import TrainerFolder, trainer_folders
from bart_prep.model.to_transformers import new_model
from bart_prep.model.training_log import rewind
from bart_prep.model.transformers_models import load_model, load_model_tokenizer
from bart_prep.training.batching import BatchSize, cut
from bart_prep.training.plugin.stopping import StopRequest, keeps_rising, shield_workers
from bart_prep.training.recipe import Flags
from bart_prep.training.save_dir import set_aside
from bart_prep.training.starting_model import Start
from bart_prep.training.trainer_arguments import Arguments
from bart_prep.training.trainer_callback import Resumption, Steering, publish_result, valid_losses, withdraw_result
from bart_prep.training.trainer_samples import (
    BatchOrder,
    BatchPosition,
    FixedShapes,
    PairFolder,
    SplitBatches,
    positions_of,
    text_of,
)
from bart_prep.training.training_data import PairData
from bart_prep.training.training_run import Training

# mypy: disable-error-code="no-untyped-call"


class _Loader(DataLoader[Any]):
    pass


shield_workers(_Loader)


class RecipeTrainer(Trainer):
    """A key of its `train_dataset` or `eval_dataset` gives a whole batch."""

    def __init__(
        self, order: BatchOrder, valid_size: BatchSize, schedule_length: int, steering: Steering, **stock: Any
    ) -> None:
        super().__init__(**stock, compute_loss_func=self._loss, callbacks=[steering])
        self._order, self._valid_size, self._schedule_length = order, valid_size, schedule_length
        self._steering, steering.accelerator = steering, self.accelerator
        self.remove_callback(PrinterCallback)
        if self.args.torch_compile and order.size.widths:  # one static graph for each of the few shapes
            torch._dynamo.config.automatic_dynamic_shapes = False
            torch._dynamo.config.cache_size_limit = 64

    def training_step(self, model: Any, inputs: Any, *others: Any, **keywords: Any) -> Any:
        self._steering.books.count(inputs["attention_mask"], inputs["labels"] != IGNORED)
        return super().training_step(model, inputs, *others, **keywords)

    def _save_checkpoint(self, *arguments: Any, **keywords: Any) -> None:
        try:
            super()._save_checkpoint(*arguments, **keywords)
        except (OSError, RuntimeError, SafetensorError) as error:  # each library has its own for a full disk
            folder, cause = Path(str(self.args.output_dir), f"checkpoint-{self.state.global_step}"), str(error)
            shutil.rmtree(folder, ignore_errors=True)
            raise DataError(
                f"{folder} could not be written: {cause.splitlines()[0]}. "
                "If the disk is full, free some space, and run the same command again."
            ) from None

    def _load_scaler(self, checkpoint: Any) -> None:
        """Only fp16 has one, and a training may resume on another kind of GPU."""
        if self.accelerator.scaler is not None:
            super()._load_scaler(checkpoint)

    def get_train_dataloader(self) -> Any:
        return self._loader(self.train_dataset, self._order)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        split: Any = self.eval_dataset
        sizes = split.sizes_of(1)
        batches = cut(np.arange(len(sizes)), sizes, self._valid_size)
        return self._loader(split, [(1, batch) for batch in batches[self.args.process_index :: self.args.world_size]])

    def _loader(self, split: Any, keys: Iterable[Any]) -> Any:
        return _Loader(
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


# The Trainer says these of tied weights, of intervals that we then change, and of checkpoints a second apart.
_FALSE_ALARMS = ("There were missing keys", "Warning: The following arguments do not match", "mtime may not be")


def train(training: Training, arguments: Arguments, stop: StopRequest) -> None:
    gc.set_threshold(700)  # Python's own. The command line raises it, and garbage here can hold a GPU's memory.
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call, unused-ignore]
    for name in ("trainer", "trainer_utils"):
        logging.getLogger(f"transformers.{name}").addFilter(
            lambda record: not str(record.msg).startswith(_FALSE_ALARMS)
        )
    args, plan = _training_arguments(training, arguments), training.plan
    if arguments.unused:
        report.warn(f"--engine transformers has no use for the recipe's {', '.join(arguments.unused)}.")
    named = args.resume_from_checkpoint or "true"
    path = training.holdings.checkpoint if named.lower() == "true" else Path(named)
    checkpoint = TrainerFolder(path) if path else None
    resumption = Resumption.read(checkpoint) if checkpoint else None
    transformers.set_seed(args.seed)
    model, tokenizer = _resumed_model(training, path, resumption) if path and resumption else _first_model(training)
    train_split, valid_split, sampling = _splits(training, arguments, model.config)

    position, state = BatchPosition(), checkpoint.state if checkpoint else {}
    if resumption:
        position = resumption.position_in(train_split, sampling, give_up=bool(arguments.given.get("ignore_data_skip")))
    size, done = BatchSize(plan.max_tokens, plan.batch_size, plan.widths), state.get("global_step", 0)
    order = BatchOrder(train_split.sizes_of, size, arguments.seed, position, args.process_index, args.world_size)
    args.max_steps = _last_update(training, order, done, args.world_size * args.gradient_accumulation_steps)
    if args.should_save:
        rewind(training.save_dir, done)
    if done < args.max_steps and not keeps_rising(valid_losses(state.get("log_history", ())), plan.patience):
        if args.should_save:
            withdraw_result(training.save_dir)
            for later in (one for one in trainer_folders(training.save_dir) if one.update > done):
                set_aside(later.path)  # the user has named an earlier one
        valid_samples = arguments.given.get("per_device_eval_batch_size")
        positions = model.config.max_position_embeddings
        trainer = RecipeTrainer(
            order,
            BatchSize(None, valid_samples) if valid_samples else size._replace(widths=()),
            max(plan.updates, args.max_steps if "max_steps" in arguments.given else 0),
            Steering(order, Resumption(position, sampling, _architecture(training)), plan, arguments, args, stop),
            model=model,
            processing_class=tokenizer,
            args=args,
            train_dataset=FixedShapes.of(train_split, size, positions) if size.widths else train_split,
            eval_dataset=valid_split,
        )
        trainer.train(str(path) if path else None)
    if args.should_save:
        publish_result(training.save_dir)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _training_arguments(training: Training, arguments: Arguments) -> Any:
    """Making them joins this process to the others."""
    wants_cpu = training.recipe.flags.get("cpu")
    gpu = not wants_cpu and torch.cuda.is_available()
    if not gpu and not wants_cpu:
        report.warn("PyTorch sees no GPU, so this trains on the CPU. That suits only a tiny model.")
    bf16 = gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    values = arguments.for_trainer(training.plan, gpu=gpu, bf16=bf16)
    values["output_dir"] = str(training.save_dir)
    try:
        return transformers.TrainingArguments(**values)
    except ValueError as error:
        raise UsageError(f"transformers refuses these arguments: {error}") from None


def _with_dropouts(flags: Flags) -> Flags:
    """As with fairseq, a rate that the recipe does not name is not taken from the model."""
    options = architecture.with_defaults(architecture.options_of(flags))
    return flags | {name.replace("_", "-"): str(options.get(name) or 0) for name in architecture.DROPOUTS}


def _architecture(training: Training) -> dict[str, str | bool]:
    return architecture.flags_of(architecture.with_defaults(architecture.options_of(training.recipe.flags)))


def _first_model(training: Training) -> tuple[Any, Any]:
    if training.start:
        # The processes of a launcher have only its record.
        start = training.start
        model = start.model or Start.open(start.name, training.data, training.tokenizer, training.recipe.name).model
        assert model
        return model.to_transformers(training.framing, _with_dropouts(training.recipe.flags))
    if training.tokenizer is None:
        raise DataError("A transformers model needs the data's tokenizer, which is not known. Pass --tokenizer.")
    return new_model(training.recipe.flags, training.data.dictionary, training.tokenizer, training.framing)


def _resumed_model(training: Training, checkpoint: Path, resumption: Resumption) -> tuple[Any, Any]:
    saved = resumption.architecture
    for name, value in {} if training.start else _architecture(training).items():
        if saved.get(name, value) != value:
            raise UsageError(
                f"{checkpoint} holds another model than the recipe describes: its {name} is {saved[name]}, "
                f"not {value}. Resume with the same --config and --from, or choose another --save-dir."
            )
    options = architecture.options_of(training.recipe.flags)
    rates = {name: float(options[name]) for name in architecture.DROPOUTS if name in options}
    model = load_model(checkpoint)
    if any(getattr(model.config, name) != rate for name, rate in rates.items()):
        model = type(model).from_pretrained(checkpoint, **rates)
    return model, load_model_tokenizer(checkpoint)


def _splits(
    training: Training, arguments: Arguments, config: Any
) -> tuple[SplitBatches, SplitBatches | None, dict[str, int]]:
    """The train and valid splits, and the settings that decide which samples an epoch has and in what order."""
    data, sampling = training.data, {"seed": arguments.seed}
    names = ["train", "valid"][: 1 + data.has_valid]
    if isinstance(data, PairData):
        positions = positions_of(arguments, config.max_position_embeddings)
        pairs = PairFolder(data, training.framing, positions)
        for name in names:
            if count := pairs.samples(name, 1).too_long:
                report.warn(
                    f"Left out {report.plural(count, f'{name} pair')} with more than {min(positions):,} tokens on one "
                    "side. `bart-prep pairs --max-length` cuts them."
                )
        rows, splits = len(pairs.symbols), [SplitBatches(name, pairs.samples) for name in names]
    else:
        text = text_of(training, arguments, config.max_position_embeddings)
        sampling["tokens-per-sample"] = text.limit
        rows, splits = len(text.symbols), [SplitBatches(name, text.samples) for name in names]
    if rows > config.vocab_size:
        raise DataError(
            f"{data.dictionary} makes {rows:,} tokens, and the model in {training.save_dir} has {config.vocab_size:,}. "
            "Extend it with `bart-prep extend-model`, then pass that model to --from and choose another --save-dir."
        )
    return splits[0], splits[1] if splits[1:] else None, sampling


def _last_update(training: Training, order: BatchOrder, done: int, batches_per_update: int) -> int:
    """The plan can only estimate where a number of epochs ends."""
    limits = [training.recipe.value("max-update", int, 0)]
    if epochs := training.recipe.value("max-epoch", float, 0.0):
        limits.append(done + math.ceil(order.batches_until(epochs) / batches_per_update))
    return min((limit for limit in limits if limit > 0), default=training.plan.last_update)
