"""The fairseq task for each kind of data: text or pairs. Both are the plug-in's.

Builds the fairseq-train command of a training.

Runs fairseq's programs. Their output goes to a file, and only their warnings and errors reach the user.
"""

import json
import os
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.data.bin_idx import Dataset
from bart_prep.data.dictionary import Dictionary
from bart_prep.model.checkpoints import LAST_CHECKPOINT
from bart_prep.training.launch import local_gpus, run_to_end
from bart_prep.training.plugin.stopping import StopRequest
from bart_prep.training.plugin_copy import PLUGIN, write_plugin
from bart_prep.training.recipe import Flags, Recipe, flags_among, words_of
from bart_prep.training.starting_model import starting_checkpoint
from bart_prep.training.training_data import PairData, TextData
from bart_prep.training.training_run import Training

_LONGEST_ARGUMENT = 100_000  # Linux takes 128 KiB in one, and `bash -c` needs the whole command to fit


def task_of(training: Training) -> tuple[Path, str, Flags]:
    """Writes a copy of the plug-in. Returns its folder, the argument that names the data, and the task's flags."""
    data = training.data
    return _denoising(training, data) if isinstance(data, TextData) else _translation(training, data)


def _denoising(training: Training, data: TextData) -> tuple[Path, str, Flags]:
    writable = all(os.access(path, os.W_OK) for path in (data.out, data.out / PLUGIN) if path.exists())
    plugin, files = (data.out if writable else training.save_dir) / PLUGIN, {}
    flags: Flags = {
        "task": "bart_denoising",
        "repeat-from": str(data.repeat_from) if data.repeat_from else False,
        "langs": ",".join(training.languages) or False,
        "form": training.framing.form,
    }
    argument = os.pathsep.join(map(str, data.folders))
    if len(os.fsencode(argument)) > _LONGEST_ARGUMENT or argument.count(os.pathsep) >= len(data.folders):
        files["folders.txt"] = b"".join(os.fsencode(folder) + b"\n" for folder in data.folders)
        argument = str(plugin / "folders.txt")
    if training.spelled and training.spelled.symbols != Dictionary.read(data.dictionary).symbols:
        files["spelled-dict.txt"] = training.spelled.to_bytes()
        flags["spelled-dict"] = str(plugin / "spelled-dict.txt")
    write_plugin(plugin, files)
    return plugin, argument, flags


def _translation(training: Training, data: PairData) -> tuple[Path, str, Flags]:
    if os.pathsep in str(folder := data.folders[0]):
        raise DataError(f"fairseq would split the path {folder} at its colon. Move the folder, or link to it.")
    plugin = training.save_dir / PLUGIN
    write_plugin(plugin, {})
    flags: Flags = {
        "task": "bart_pairs",
        "form": training.framing.form,
        "source-tag": training.framing.source_language or False,
        "target-tag": training.framing.target_language or False,
        "source-lang": data.source,
        "target-lang": data.target,
        "valid-subset": False if data.has_valid else "train",  # fairseq loads it even with --disable-validation
        "langs": ",".join(training.languages) or False,
    }
    return plugin, str(folder), flags


def refuse_long_pairs(training: Training, recipe: Recipe) -> None:
    """fairseq would leave out such a training pair, and crash on a valid one when it first validates."""
    data, flags = training.data, recipe.flags
    if not isinstance(data, PairData) or flags.get("skip-invalid-size-inputs-valid-test"):
        return
    for role, side in (("source", data.source), ("target", data.target)):
        positions = recipe.count(f"max-{role}-positions") or 1024
        limit = min(positions, recipe.count("max-tokens") or positions)
        if role == "source" and flags.get("truncate-source") and limit == positions:
            continue
        more = sum(map(len, training.framing.around(None, target=role == "target"))) - 1  # the stored </s>
        for split in ("train", "valid")[: 1 + data.has_valid]:
            dataset = Dataset.open(data.prefix(split, side))
            if long := sum(int((sizes + more > limit).sum()) for _, _, sizes in dataset.batches()):
                cause = "--max-tokens allows in a batch" if limit < positions else "the model has positions for"
                raise DataError(
                    f"{dataset.ids_path} has {report.plural(long, role)} of more than the {limit:,} tokens that "
                    f"{cause}. Make the pairs with --max-length {limit - 3}, or have fairseq leave those out with: "
                    "-- --skip-invalid-size-inputs-valid-test"
                )


# A container must see what these name.
_INPUT_FLAGS = ("user-dir", "restore-file", "finetune-from-model", "continue-once", "stop-file")
_OUTPUT_FLAGS = ("save-dir", "tensorboard-logdir", "log-file", "aim-repo")
_NEVER = "1000000000"


@dataclass(frozen=True)
class FairseqCommand:
    training: Training
    flags: Flags  # every one that fairseq gets
    arguments: list[str]
    plugin: Path

    @classmethod
    def prepare(cls, training: Training) -> "FairseqCommand":
        """Writes the copy of the plug-in that the command needs."""
        recipe, words = training.recipe, training.request.words
        _refuse_bf16(recipe.flags)
        plugin, argument, task = task_of(training)
        refuse_long_pairs(training, recipe)
        flags = {"user-dir": str(plugin), **task, "disable-validation": not training.data.has_valid}
        flags |= recipe.filled(_layout(training) | _origin(training)).flags | {"save-dir": str(training.save_dir)}
        ours = {name: value for name, value in flags.items() if name not in flags_among(words)}
        return cls(training, flags, [argument, *words_of(ours), *words], plugin)

    def words(self, program: str = "fairseq-train", *first: str) -> list[str]:
        flags, data = self.flags, self.training.data
        named = [Path(value) for name in _INPUT_FLAGS + _OUTPUT_FLAGS if isinstance(value := flags.get(name), str)]
        gpus = program == "fairseq-train" and not flags.get("cpu")
        start = self.training.request.fairseq.command(program, [data.out, *data.folders, *named], gpus=gpus)
        return [*start, *first, *self.arguments]


def _refuse_bf16(flags: Flags) -> None:
    for name in ("bf16", "memory-efficient-bf16"):
        if flags.get(name) and not flags.get("tpu"):
            raise UsageError(
                f"fairseq takes --{name} to mean that it runs on a TPU, and cannot train in bf16 on GPUs. "
                "Leave it out to train in fp16, or pass --engine transformers, which uses bf16 where the GPU has it."
            )


def _layout(training: Training) -> Flags:
    """fairseq would also validate and save after each data folder, however small, and not only when the plan says."""
    plan = training.plan
    shared_cpus = plan.on_cpu and (plan.devices > 1 or "WORLD_SIZE" in os.environ)  # the default backends need GPUs
    each_epoch = _NEVER if training.recipe.flags.get("no-epoch-checkpoints") else False
    return {
        "distributed-world-size": str(plan.devices),
        "distributed-backend": "gloo" if shared_cpus else False,
        "ddp-backend": "legacy_ddp" if shared_cpus else False,
        "save-interval": each_epoch,
        "validate-interval": each_epoch,
    }


def _origin(training: Training) -> Flags:
    """fairseq reads a first model only while there is no checkpoint_last.pt, so the same command also resumes."""
    checkpoint = training.holdings.checkpoint
    if checkpoint:  # a dry run has not mended the save dir
        stands_in = training.request.dry_run and not checkpoint.name.startswith(Path(LAST_CHECKPOINT).stem)
        return {"restore-file": str(checkpoint)} if stands_in else {}
    if training.start is None:
        return {}
    for name in ("restore-file", "finetune-from-model", "continue-once"):
        if training.recipe.flags.get(name):
            raise UsageError(f"--from and --{name} both name the model to start from. Leave one out.")
    return {"finetune-from-model": str(starting_checkpoint(training.save_dir))}


_WARNING = re.compile(r"\| WARNING \| (?!py\.warnings)\S+ \| (\w.*)")
_ERROR = re.compile(r"^(?:Error|\S+: error): (.*)", re.MULTILINE)  # the plug-in's, or argparse's


def command(training: Training) -> list[str]:
    plan = training.plan
    if not (training.request.settled or plan.on_cpu) and plan.devices == 1 and not local_gpus():
        report.warn(
            "No GPU is visible here, so the plan is for one. For N GPUs add: -- --distributed-world-size N; "
            "for the CPU: -- --cpu"
        )
    return FairseqCommand.prepare(training).words()


def run(training: Training, stop: StopRequest) -> int:
    rank = os.environ.get("RANK", "0")
    path, words = (
        training.save_dir / f"fairseq{'' if rank == '0' else f'-{rank}'}.log",
        FairseqCommand.prepare(training).words(),
    )
    report.say(f"fairseq's own output goes to {path}")
    with path.open("ab") as output, path.open(errors="replace") as log:
        output.write(f"=== {shlex.join(words)}\n".encode(errors="replace"))
        output.flush()
        log.seek(0, os.SEEK_END)
        latest, shown = "", set()

        def pass_on_warnings() -> None:
            nonlocal latest
            latest = latest[-20_000:] + log.read()
            for warning in _WARNING.findall(latest.rpartition("\n")[0]):
                if warning not in shown:
                    shown.add(warning)
                    report.warn(warning)

        status = run_to_end(words, training.save_dir, stop, output=output, meanwhile=pass_on_warnings)
    if status and stop.signal and status == 128 + stop.signal:  # it had not yet begun to train
        return status
    if status:
        error = DataError(f"{_cause(latest)}\nfairseq-train ended with status {status}. Its output is in {path}")
        error.exit_status = status
        raise error
    return 0


def preview(training: Training, count: int) -> list[tuple[str, str, int, int]]:
    """From the task itself, in fairseq's environment."""
    prepared = FairseqCommand.prepare(training)
    words = prepared.words("python", str(prepared.plugin / "preview.py"), str(count))
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if done.returncode:
        problem = UsageError if done.returncode == 2 else DataError
        raise problem(f"fairseq could not load the task: {_cause(done.stderr)}")
    return list(map(tuple, json.loads(done.stdout.splitlines()[-1])))


def _cause(output: str) -> str:
    """A message that is meant for the user, or else the line that ends a traceback."""
    causes = _ERROR.findall(output) or re.findall(r"^[\w.]*(?:Error|Exception)\b.*", output, re.MULTILINE)
    return str(causes[-1]) if causes else "fairseq gave no cause. It may have been killed for lack of memory."
