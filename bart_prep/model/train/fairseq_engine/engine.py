"""Builds the fairseq-train command of a training."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.fairseq_programs import Fairseq
from bart_prep.model.train.fairseq_engine.tasks import refuse_long_pairs, task_of
from bart_prep.model.train.launching import local_gpus
from bart_prep.model.train.recipe import Flags, Recipe, flags_among, words_of
from bart_prep.model.train.start import starting_checkpoint
from bart_prep.model.train.training import Training

# A container must see what these name.
_INPUT_FLAGS = ("user-dir", "restore-file", "finetune-from-model", "continue-once", "stop-file")
_OUTPUT_FLAGS = ("save-dir", "tensorboard-logdir", "log-file", "aim-repo")


@dataclass(frozen=True)
class FairseqTraining:
    training: Training
    recipe: Recipe  # with every flag that fairseq gets
    arguments: list[str]
    plugin: Path

    @classmethod
    def prepare(cls, training: Training) -> "FairseqTraining":
        """Writes the copy of the plug-in that the command needs."""
        given = flags_among(training.words)
        _refuse_bf16(training.recipe.flags | given)
        plugin, argument, ours = task_of(training)
        ours = {"user-dir": str(plugin), **ours, "disable-validation": not training.data.has_valid}
        recipe = Recipe(training.recipe.tokens_per_update, ours | training.recipe.flags)
        recipe = recipe.under({"save-dir": str(training.save_dir)}).under(given)
        refuse_long_pairs(training, recipe)
        derived = _scaled(recipe) | _starting(training, recipe.flags) | _resuming(recipe.flags)
        recipe = recipe.under({name: value for name, value in derived.items() if not recipe.flags.get(name)})
        flags = {name: value for name, value in recipe.flags.items() if name not in given}
        return cls(training, recipe, [argument, *words_of(flags), *training.words], plugin)

    def command(self, fairseq: Fairseq, program: str = "fairseq-train", *first: str) -> list[str]:
        flags = self.recipe.flags
        named = [Path(value) for name in _INPUT_FLAGS + _OUTPUT_FLAGS if isinstance(value := flags.get(name), str)]
        paths = [self.training.data.out, *self.training.data.folders, *named]
        gpus = program == "fairseq-train" and not flags.get("cpu")
        return [*fairseq.command(program, paths, gpus=gpus), *first, *self.arguments]

    def announce(self) -> None:
        recipe, flags = self.recipe, self.recipe.flags
        devices = recipe.count("distributed-world-size") or 1
        if not flags.get("cpu") and devices == 1 and not local_gpus():
            report.warn(
                "No GPU is visible here, so the command is for one. For N GPUs add: -- --distributed-world-size N; "
                "for the CPU: -- --cpu"
            )
        where = "the CPU" if flags.get("cpu") else report.plural(devices, "GPU")
        batches = str(flags["update-freq"])
        tokens = devices * int(batches) * recipe.batch_tokens() if batches.isdecimal() else 0
        size = f", with up to {tokens:,} tokens in an update" if tokens else ""
        training = self.training
        origin = f" It starts from {training.start.name}." if training.start else ""
        report.say(
            f"{report.plural(len(training.data.folders), 'data folder')} on {where}{size}. "
            f"Checkpoints go to {flags['save-dir']}.{' It resumes from there.' if training.resuming else origin}"
        )


def _refuse_bf16(flags: Flags) -> None:
    for name in ("bf16", "memory-efficient-bf16"):
        if flags.get(name) and not flags.get("tpu"):
            raise UsageError(
                f"fairseq takes --{name} to mean that it runs on a TPU, and cannot train in bf16 on GPUs. "
                "Leave it out to train in fp16, or pass --engine transformers, which uses bf16 where the GPU has it."
            )


def _scaled(recipe: Recipe) -> Flags:
    """The flags that follow from the hardware. A CPU is for trying things out, so there each batch is an update."""
    cpu, launched = recipe.flags.get("cpu"), os.environ.get("WORLD_SIZE", "")
    found = int(launched) if launched.isdecimal() else 0 if cpu else local_gpus()
    devices = recipe.count("distributed-world-size") or found or 1
    batches = 1 if cpu else max(1, round(recipe.tokens_per_update / (devices * recipe.batch_tokens())))
    shared_cpus = cpu and (devices > 1 or launched)  # fairseq's default backends need GPUs
    return {
        "distributed-world-size": str(devices),
        "distributed-backend": "gloo" if shared_cpus else False,
        "ddp-backend": "legacy_ddp" if shared_cpus else False,
        "update-freq": str(batches),
    }


def _starting(training: Training, flags: Flags) -> Flags:
    """fairseq reads this model only while there is no checkpoint_last.pt, so the same command also resumes."""
    if training.start is None or training.resuming:
        return {}
    for name in ("restore-file", "finetune-from-model", "continue-once"):
        if flags.get(name):
            raise UsageError(f"--from and --{name} both name the model to start from. Leave one out.")
    return {"finetune-from-model": str(starting_checkpoint(training.save_dir))}


def _resuming(flags: Flags) -> Flags:
    """fairseq resumes from checkpoint_last.pt by itself. But it writes that by copying, so a kill can cut it short."""
    last = Path(str(flags["save-dir"]), "checkpoint_last.pt")
    if flags.get("restore-file") or not last.exists() or zipfile.is_zipfile(last):
        return {}
    whole = [path for path in last.parent.glob("checkpoint*.pt") if zipfile.is_zipfile(path)]
    if not whole:
        raise DataError(f"{last} is damaged, and no other checkpoint is beside it. Remove it to start again.")
    newest = max(whole, key=lambda path: path.stat().st_mtime_ns)
    report.warn(f"{last} is cut short. Resuming from {newest.name} instead.")
    return {"restore-file": os.path.abspath(newest)}
