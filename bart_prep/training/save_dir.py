"""A save dir: what a training resumes from, and the dictionary and tokenizer that it keeps. It needs no torch."""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of, record_file
from bart_prep.base.output import Output, lock_folder
from bart_prep.data.dictionary import MASK, Dictionary
from bart_prep.model import checkpoints as saved
from bart_prep.model import training_log
from bart_prep.model.checkpoints import LAST_CHECKPOINT, TrainerFolder
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import files_of, load_tokenizer, tokenizer_output
from bart_prep.training.recipe import Flags

_REGISTER = ".save-dirs"  # in the data's folder: a small file for each save dir, so that trainings need no lock
_SET_ASIDE = "set-aside"
_FLAGS_THAT_READ = ("restore-file", "finetune-from-model", "continue-once")
_TRANSFORMERS_CHECKPOINT = re.compile(r"checkpoint-\d+")
_HUGGING_FACE_WEIGHTS = re.compile(r"model.*\.safetensors|pytorch_model.*\.bin")


def models_in(folder: Path) -> dict[str, list[Path]]:
    """The checkpoints and other weights that lie directly in the folder, by the engine whose format they have."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    patterns = (_TRANSFORMERS_CHECKPOINT, _HUGGING_FACE_WEIGHTS)
    return {
        "fairseq": [path for path in paths if path.suffix == ".pt"],
        "transformers": [path for path in paths if any(pattern.fullmatch(path.name) for pattern in patterns)],
    }


def engine_in(folder: Path) -> str | None:
    """The one whose checkpoints are here."""
    return "fairseq" if saved.fairseq_files(folder) else "transformers" if saved.trainer_folders(folder) else None


@dataclass(frozen=True)
class Holdings:
    checkpoint: Path | None  # the one to resume from
    damaged: list[Path]  # those that would have come before it

    @classmethod
    def of(cls, folder: Path, engine: str, flags: Flags, *, verify: bool) -> "Holdings":
        """Refuses a model that the engine would ignore. It changes nothing."""
        ours = (folder / training_log.NAME).exists()
        if engine == "transformers":
            paths = [one.path for one in saved.trainer_folders(folder)]
            found, damaged = saved.first_whole(
                paths, lambda path: not verify or TrainerFolder(path).is_whole(to_resume=True)
            )
            unfinished = ours and len(damaged) == 1 and not TrainerFolder(damaged[0]).state
        elif flags.get("restore-file") or flags.get("checkpoint-suffix"):  # the user tells fairseq what to read
            last = folder / f"checkpoint_last{flags.get('checkpoint-suffix') or ''}.pt"
            named = flags.get("restore-file") and models_in(folder)[engine]
            found, damaged = Path(str(flags["restore-file"])) if named else last if last.exists() else None, []
            unfinished = False
        else:
            paths = saved.fairseq_files(folder) if ours or (folder / LAST_CHECKPOINT).exists() else []
            found, damaged = saved.first_whole(paths, lambda path: not verify or saved.is_whole_archive(path))
            unfinished = False
        if damaged and not found and not unfinished:
            raise DataError(f"{damaged[0]} is damaged, and no whole checkpoint is beside it. Remove it to start again.")
        if damaged:
            going_on = f"Resuming from {found.name} instead" if found else "Starting again"
            report.warn(f"{damaged[0]} is damaged or unfinished. {going_on}.")
        if not found:
            _refuse_ignored(folder, engine, flags, damaged)
        return cls(found, damaged)

    def mend(self, folder: Path, engine: str, flags: Flags) -> None:
        """fairseq resumes from checkpoint_last.pt, and other programs read that too."""
        with lock_folder(folder):
            for path in self.damaged:
                set_aside(path)
            last, own_choice = folder / LAST_CHECKPOINT, flags.get("restore-file") or flags.get("checkpoint-suffix")
            if engine == "fairseq" and self.checkpoint and not own_choice and not last.exists():
                shutil.copyfile(self.checkpoint, last.with_suffix(".pt.tmp")).replace(last)


def set_aside(checkpoint: Path) -> None:
    """Moves it out of the engines' sight. It replaces only an earlier one of the same name."""
    if checkpoint.exists():
        place = checkpoint.parent / _SET_ASIDE / checkpoint.name
        place.parent.mkdir(exist_ok=True)
        shutil.rmtree(place, ignore_errors=True)
        checkpoint.replace(place)
        report.say(f"Moved {checkpoint.name} to {place.parent}, which you may delete.")


def _refuse_ignored(folder: Path, engine: str, flags: Flags, damaged: list[Path]) -> None:
    models = models_in(folder)
    read = [Path(name).resolve() for flag in _FLAGS_THAT_READ if isinstance(name := flags.get(flag), str)]
    ignored = [
        path for paths in models.values() for path in paths if path.resolve() not in read and path not in damaged
    ]
    if ignored:
        model, other = ignored[0] if models["fairseq"] else folder, engine_in(folder)
        advice = f"To start from it, pass --from {model} and another --save-dir"
        if other and other != engine:
            advice += f"; to resume it, --engine {other}"
        elif engine == "fairseq" and model.name.startswith("checkpoint") and model.is_file():
            advice += f"; to resume it, copy it to {LAST_CHECKPOINT}"
        raise DataError(f"{folder} holds a model ({ignored[0].name}) that --engine {engine} would ignore. {advice}.")


def refuse_other_symbols(folder: Path, dictionary: Path) -> None:
    """Either engine would resume with any dictionary of the same size."""
    kept = folder / "dict.txt"
    earlier = Dictionary.read(kept).symbols if kept.exists() else []
    if earlier != [*Dictionary.read(dictionary).symbols, MASK][: len(earlier)]:
        raise DataError(
            f"The checkpoints in {folder} belong to {kept}, and {dictionary} has other symbols. "
            "Choose another --save-dir."
        )


def furnish(folder: Path, dictionary: Path, tokenizer: Tokenizer | None, *, resuming: bool) -> None:
    """Keeps copies of the dictionary and the tokenizer; those beside a checkpoint stay. Any process may call it."""
    with lock_folder(folder):
        kept, content = folder / "dict.txt", dictionary.read_bytes()
        if not kept.exists() or not (resuming or kept.read_bytes() == content):
            with Output.for_file(kept).writing() as draft:
                draft.write(kept.name, content)
                draft.commit({}, [], {})
        output = tokenizer_output(folder / "tokenizer")
        if tokenizer is None:
            if not resuming and (manifest := output.manifest()) and manifest.settings.get("kept"):
                output.remove()  # it is from an earlier training, which saved nothing
            return
        if output.folder.is_dir() and not output.pending_path.exists():
            manifest = output.manifest()
            if resuming or tokenizer.path.resolve().parent == output.folder.resolve():
                return
            if not (manifest and manifest.settings.get("kept")):
                if load_tokenizer(output.folder).digest == tokenizer.digest:
                    return
                raise DataError(f"{output.folder} is not the data's tokenizer. Choose another --save-dir.")
        files = files_of(tokenizer.path)
        if not output.up_to_date({"kept": True}, list(files.values())):
            with output.writing() as draft:
                for name, path in files.items():
                    draft.write(name, path.read_bytes())
                draft.commit({"kept": True}, [record_file(path, output.folder) for path in files.values()], {})


def register(save_dir: Path, data: Path) -> None:
    """Notes beside the data where it is trained to, for `checkpoints_of`. Read-only data cannot change anyway."""
    out = next((level.parent for level in (data, *data.parents[:1]) if level.name == "data-bin"), data)
    note = {"version": 1, "save_dir": str(save_dir), "relative": os.path.relpath(save_dir, out)}
    path = out / _REGISTER / f"{digest_of(note['relative'])}.json"
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        Output.for_file(path).write_atomically(path, json.dumps(note).encode())


def checkpoints_of(out: Path) -> list[Path]:
    """The save dirs that hold a model which was trained on the data in OUT."""
    return [folder for folder in save_dirs_of(out) if any(models_in(folder).values())]


def save_dirs_of(out: Path) -> list[Path]:
    """Those of all trainings on the data in OUT, which may have saved nothing yet, or be gone."""
    folders = [out / "checkpoints"]
    for path in sorted((out / _REGISTER).glob("*.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads(path.read_bytes())
            # OUT may have moved, with its save dirs or without them.
            folders += [Path(os.path.abspath(out / note["relative"])), Path(note["save_dir"])]
    distinct = {folder.resolve(): folder for folder in reversed(folders)}
    return list(reversed(distinct.values()))
