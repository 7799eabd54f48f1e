"""The `pretrain` command: builds the fairseq-train command for a folder of data, and runs it."""

import os
import shutil
import subprocess
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.fairseq_programs import Fairseq
from bart_prep.model.train.data import TrainingData
from bart_prep.model.train.recipe import Flags, Recipe, flags_among, words_of

# A container must see what these name.
_INPUT_FLAGS = ("user-dir", "restore-file", "finetune-from-model", "continue-once", "stop-file")
_OUTPUT_FLAGS = ("save-dir", "tensorboard-logdir", "log-file", "aim-repo")


@dataclass(frozen=True)
class Pretraining:
    data: TrainingData
    recipe: Recipe  # with every flag that fairseq gets
    arguments: list[str]

    @classmethod
    def prepare(
        cls, folder: Path, *, save_dir: Path | None = None, config: Path | None = None, words: Sequence[str] = ()
    ) -> "Pretraining":
        """Checks the data, and puts the plug-in beside it. `words` are the user's own arguments for fairseq."""
        chosen, given = Recipe.load(config), flags_among(words)
        data = TrainingData.prepare(folder)
        ours: Flags = {
            "user-dir": str(data.plugin),
            "task": "bart_denoising",
            "save-dir": os.path.abspath(folder / "checkpoints"),
            "repeat-from": str(data.repeat_from) if data.repeat_from else False,
            "disable-validation": not data.has_valid,
        }
        recipe = Recipe(chosen.tokens_per_update, ours | chosen.flags)
        recipe = recipe.under({"save-dir": os.path.abspath(save_dir)} if save_dir else {}).under(given)
        derived = _scaled(recipe) | _resuming(recipe.flags)
        recipe = recipe.under({name: value for name, value in derived.items() if not recipe.flags.get(name)})
        flags = {name: value for name, value in recipe.flags.items() if name not in given}
        return cls(data, recipe, [data.argument, *words_of(flags), *words])

    def command(self, fairseq: Fairseq, program: str = "fairseq-train", *first: str) -> list[str]:
        flags = self.recipe.flags
        named = [Path(value) for name in _INPUT_FLAGS + _OUTPUT_FLAGS if isinstance(value := flags.get(name), str)]
        paths = [self.data.out, *self.data.folders, *named]
        gpus = program == "fairseq-train" and not flags.get("cpu")
        return [*fairseq.command(program, paths, gpus=gpus), *first, *self.arguments]

    def announce(self) -> None:
        recipe, flags = self.recipe, self.recipe.flags
        devices = recipe.count("distributed-world-size") or 1
        if not flags.get("cpu") and devices == 1 and not _local_gpus():
            report.warn(
                "No GPU is visible here, so the command is for one. For N GPUs add: -- --distributed-world-size N; "
                "for the CPU: -- --cpu"
            )
        where = "the CPU" if flags.get("cpu") else report.plural(devices, "GPU")
        batches = str(flags["update-freq"])
        tokens = devices * int(batches) * recipe.batch_tokens() if batches.isdecimal() else 0
        size = f", with up to {tokens:,} tokens in an update" if tokens else ""
        report.say(
            f"{report.plural(len(self.data.folders), 'data folder')} on {where}{size}. "
            f"Checkpoints go to {flags['save-dir']}."
        )

    def run(self, fairseq: Fairseq) -> int:
        """Trains, and returns fairseq's exit status. Its log goes to this process's stdout."""
        process = subprocess.Popen(self.command(fairseq))
        try:
            status = process.wait()
        finally:  # if this process is told to end, fairseq must not live on
            process.terminate()
            process.wait()
        return status if status >= 0 else 128 - status


def _scaled(recipe: Recipe) -> Flags:
    """The flags that follow from the hardware. A CPU is for trying things out, so there each batch is an update."""
    cpu, launched = recipe.flags.get("cpu"), os.environ.get("WORLD_SIZE", "")
    found = int(launched) if launched.isdecimal() else 0 if cpu else _local_gpus()
    devices = recipe.count("distributed-world-size") or found or 1
    batches = 1 if cpu else max(1, round(recipe.tokens_per_update / (devices * recipe.batch_tokens())))
    shared_cpus = cpu and (devices > 1 or launched)  # fairseq's default backends need GPUs
    return {
        "distributed-world-size": str(devices),
        "distributed-backend": "gloo" if shared_cpus else False,
        "ddp-backend": "legacy_ddp" if shared_cpus else False,
        "update-freq": str(batches),
    }


def _local_gpus() -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:  # CUDA ignores an entry that is no device, such as -1, and all after it
        entries = [*visible.replace(" ", "").split(","), ""]
        return next(at for at, one in enumerate(entries) if not (one.isdecimal() or one.startswith(("GPU-", "MIG-"))))
    if shutil.which("nvidia-smi"):
        with suppress(subprocess.SubprocessError):
            listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
            return sum(line.startswith("GPU ") for line in listing.splitlines())
    return 0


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
