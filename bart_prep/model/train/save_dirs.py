"""A save dir: which models it holds, and the dictionary and tokenizer that are kept beside them. It needs no torch."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.base.folders import taking_turns
from bart_prep.base.manifest import digest_of, record_of
from bart_prep.base.output import Output
from bart_prep.formats.dictionary import MASK, Dictionary
from bart_prep.model.plugin.training_log import progress_of
from bart_prep.model.train.recipe import Flags
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.loading import files_of, load_tokenizer, tokenizer_output

_REGISTER = ".save-dirs"  # in the data's folder: a small file for each save dir, so that trainings need no lock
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


def check(folder: Path, engine: str, dictionary: Path, flags: Flags) -> bool:
    """Whether the engine will resume here. Refuses a model that it would ignore, or read with other symbols."""
    models = models_in(folder)
    if engine == "fairseq":
        last = f"checkpoint_last{flags.get('checkpoint-suffix') or ''}.pt"
        resuming = (folder / last).exists() or bool(models[engine] and flags.get("restore-file"))
    else:
        resuming = any(path.is_dir() for path in models[engine])
    read = [Path(name).resolve() for flag in _FLAGS_THAT_READ if isinstance(name := flags.get(flag), str)]
    ignored = [path for paths in models.values() for path in paths if path.resolve() not in read]
    if ignored and not resuming:
        progress, model = progress_of(folder), ignored[0] if models["fairseq"] else folder
        advice = f"To start from it, pass --from {model} and another --save-dir"
        if progress and progress.engine != engine:
            advice += f"; to resume it, --engine {progress.engine}"
        elif engine == "fairseq" and model.name.startswith("checkpoint") and model.is_file():
            advice += f"; to resume it, copy it to {last}"
        raise DataError(f"{folder} holds a model ({ignored[0].name}) that --engine {engine} would ignore. {advice}.")
    kept = folder / "dict.txt"
    if resuming and kept.exists():  # either engine would take any dictionary of the same size
        earlier, symbols = Dictionary.read(kept).symbols, [*Dictionary.read(dictionary).symbols, MASK]
        if earlier != symbols[: len(earlier)]:
            raise DataError(
                f"The checkpoints in {folder} belong to {kept}, and {dictionary} has other symbols. "
                "Choose another --save-dir."
            )
    return resuming


def furnish(folder: Path, dictionary: Path, tokenizer: Tokenizer | None, *, resuming: bool) -> None:
    """Keeps copies of the dictionary and the tokenizer; those beside a checkpoint stay. Any process may call it."""
    with taking_turns(folder):
        kept, content = folder / "dict.txt", dictionary.read_bytes()
        if not kept.exists() or not (resuming or kept.read_bytes() == content):
            with Output.single(kept).writing() as draft:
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
        if not output.current({"kept": True}, list(files.values())):
            with output.writing() as draft:
                for name, path in files.items():
                    draft.write(name, path.read_bytes())
                draft.commit({"kept": True}, [record_of(path, output.folder) for path in files.values()], {})


def register(save_dir: Path, data: Path) -> None:
    """Notes beside the data where it is trained to, for `checkpoints_of`. Read-only data cannot change anyway."""
    out = next((level.parent for level in (data, *data.parents[:1]) if level.name == "data-bin"), data)
    note = {"version": 1, "save_dir": str(save_dir), "relative": os.path.relpath(save_dir, out)}
    path = out / _REGISTER / f"{digest_of(note['relative'])}.json"
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        Output.single(path).put(path, json.dumps(note).encode())


def checkpoints_of(out: Path) -> list[Path]:
    """The save dirs that hold a model which was trained on the data in OUT."""
    folders = [out / "checkpoints"]
    for path in sorted((out / _REGISTER).glob("*.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            note = json.loads(path.read_bytes())
            # OUT may have moved, with its save dirs or without them.
            folders += [Path(os.path.abspath(out / note["relative"])), Path(note["save_dir"])]
    distinct = {folder.resolve(): folder for folder in reversed(folders)}
    return [folder for folder in reversed(distinct.values()) if any(models_in(folder).values())]
