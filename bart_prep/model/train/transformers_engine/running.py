"""One process of a training: puts the model, the data and the Trainer together, and trains."""

import gc
import logging
import math
import os
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.model.checkpoints.pretrained import load_model, load_model_tokenizer
from bart_prep.model.convert import architecture
from bart_prep.model.convert.to_hugging_face import new_model
from bart_prep.model.train.data import PairData
from bart_prep.model.train.start import Start
from bart_prep.model.train.training import Training
from bart_prep.model.train.transformers_engine.arguments import Arguments
from bart_prep.model.train.transformers_engine.batches import BatchOrder, Position
from bart_prep.model.train.transformers_engine.checkpoints import Checkpoint, Resumption
from bart_prep.model.train.transformers_engine.sources import PairFolder, Split, positions_of, text_of
from bart_prep.model.train.transformers_engine.trainer import Bookkeeping, RecipeTrainer

# The Trainer says these of tied weights, of intervals that we then change, and of checkpoints a second apart.
_FALSE_ALARMS = ("There were missing keys", "Warning: The following arguments do not match", "mtime may not be")


def train(training: Training, arguments: Arguments) -> None:
    gc.set_threshold(700)  # Python's own. The command line raises it, and garbage here can hold a GPU's memory.
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    for name in ("trainer", "trainer_utils"):
        logging.getLogger(f"transformers.{name}").addFilter(
            lambda record: not str(record.msg).startswith(_FALSE_ALARMS)
        )
    args = _training_arguments(training, arguments)
    if args.process_index:
        report.LOGGER.setLevel(logging.ERROR)
    if arguments.unused:
        report.warn(f"--engine transformers has no use for the recipe's {', '.join(arguments.unused)}.")
    named = args.resume_from_checkpoint or "true"
    checkpoint = Checkpoint.newest(training.save_dir) if named.lower() == "true" else Checkpoint.read(Path(named))
    transformers.set_seed(args.seed)
    model, tokenizer = _resumed_model(training, checkpoint) if checkpoint else _first_model(training)
    train_split, valid_split, sampling = _splits(training, arguments, model.config)

    position, done = Position(), checkpoint.update if checkpoint else 0
    if checkpoint:
        give_up = bool(arguments.given.get("ignore_data_skip"))
        position = checkpoint.resumption.position_in(train_split, sampling, give_up=give_up)
    size = arguments.batch_size("train")
    order = BatchOrder(train_split.sizes_of, size, arguments.seed, position, args.process_index, args.world_size)
    args.max_steps = _last_update(arguments, order, done, args.world_size * args.gradient_accumulation_steps)
    trainer = RecipeTrainer(
        order,
        arguments.batch_size("eval"),
        arguments.schedule_length(args.max_steps),
        model=model,
        processing_class=tokenizer,
        args=args,
        train_dataset=train_split,
        eval_dataset=valid_split,
        callbacks=[Bookkeeping(order, Resumption(position, sampling, _architecture(training)))],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    if done < args.max_steps:
        _announce(training, args, model, checkpoint)
        trainer.train(str(checkpoint.folder) if checkpoint else None)
    else:
        report.say(f"The training has had its {done:,} updates already. To go on, raise -- --max_steps.")
    _save_result(trainer, training.save_dir)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _training_arguments(training: Training, arguments: Arguments) -> Any:
    """Making them joins this process to the others."""
    gpu = torch.cuda.is_available() and not arguments.wants_cpu
    if not gpu and not arguments.wants_cpu and os.environ.get("RANK", "0") == "0":
        report.warn("PyTorch sees no GPU, so this trains on the CPU. That suits only a tiny model.")
    values = arguments.for_trainer(
        processes=int(os.environ.get("WORLD_SIZE", "1")),
        gpu=gpu,
        bf16=gpu and torch.cuda.is_bf16_supported(including_emulation=False),
        has_valid=training.data.has_valid,
    )
    values["output_dir"] = str(training.save_dir)
    try:
        return transformers.TrainingArguments(**values)
    except ValueError as error:
        raise UsageError(f"transformers refuses these arguments: {error}") from None


def _architecture(training: Training) -> dict[str, str | bool]:
    return architecture.flags_of(architecture.with_defaults(architecture.options_of(training.recipe.flags)))


def _first_model(training: Training) -> tuple[Any, Any]:
    if training.start:
        # It has not been read if the save dir holds a checkpoint, though that turned out to be unfinished.
        model = training.start.model or Start.open(training.start.name, training.data, training.tokenizer).model
        assert model
        return model.to_transformers(training.framing, training.recipe.flags)
    if training.tokenizer is None:
        raise DataError("A transformers model needs the data's tokenizer, which is not known. Pass --tokenizer.")
    return new_model(training.recipe.flags, training.data.dictionary, training.tokenizer, training.framing)


def _resumed_model(training: Training, checkpoint: Checkpoint) -> tuple[Any, Any]:
    saved = checkpoint.resumption.architecture
    for name, value in {} if training.start else _architecture(training).items():
        if saved.get(name, value) != value:
            raise UsageError(
                f"{checkpoint.folder} holds another model than the recipe describes: its {name} is {saved[name]}, "
                f"not {value}. Resume with the same --config and --from, or choose another --save-dir."
            )
    options = architecture.options_of(training.recipe.flags)
    rates = {name: float(options[name]) for name in architecture.DROPOUTS if name in options}
    model = load_model(checkpoint.folder)
    if any(getattr(model.config, name) != rate for name, rate in rates.items()):
        model = type(model).from_pretrained(checkpoint.folder, **rates)
    return model, load_model_tokenizer(checkpoint.folder)


def _splits(training: Training, arguments: Arguments, config: Any) -> tuple[Split, Split | None, dict[str, int]]:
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
        rows, splits = len(pairs.symbols), [Split(name, pairs.samples) for name in names]
    else:
        text = text_of(training, arguments, config.max_position_embeddings)
        sampling["tokens-per-sample"] = text.limit
        rows, splits = len(text.symbols), [Split(name, text.samples) for name in names]
    if rows > config.vocab_size:
        raise DataError(
            f"{data.dictionary} makes {rows:,} tokens, and the model in {training.save_dir} has {config.vocab_size:,}. "
            "Extend it with `bart-prep extend-model`, then pass that model to --from and choose another --save-dir."
        )
    return splits[0], splits[1] if splits[1:] else None, sampling


def _last_update(arguments: Arguments, order: BatchOrder, done: int, batches_per_update: int) -> int:
    limits = [arguments.updates] if arguments.updates else []
    if arguments.epochs:
        limits.append(done + math.ceil(order.batches_until(arguments.epochs) / batches_per_update))
    if not limits:
        raise UsageError("The training has no end. Put max-update or max-epoch in the recipe, or pass -- --max_steps.")
    return min(limits)


def _announce(training: Training, args: Any, model: Any, checkpoint: Checkpoint | None) -> None:
    where = report.plural(args.world_size, "GPU") if args.device.type == "cuda" else "the CPU"
    precision = "bf16" if args.bf16 else "fp16" if args.fp16 else "fp32"
    batches = args.world_size * args.gradient_accumulation_steps
    report.say(
        f"Training {model.num_parameters():,} parameters on {where} in {precision}, with {batches:,} "
        f"batch{'es' * (batches > 1)} in an update. Checkpoints go to {training.save_dir}."
    )
    if checkpoint:
        report.say(f"Resuming from {checkpoint.folder.name}.")


def _save_result(trainer: Any, save_dir: Path) -> None:
    """No file in the save dir is ever half written, and config.json, which marks it as a model, comes last."""
    draft = save_dir / ".model.tmp"
    trainer.model.config.use_cache = True  # the Trainer turns it off
    trainer.save_model(str(draft))
    if trainer.is_world_process_zero():
        for path in sorted(draft.iterdir(), key=lambda path: path.name == "config.json"):
            path.replace(save_dir / path.name)
        shutil.rmtree(draft)
        report.say(f"The model is in {save_dir}.")
