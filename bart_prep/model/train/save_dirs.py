"""A save dir: which models it holds, and the dictionary and tokenizer that are kept beside them. It needs no torch."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of, record_of
from bart_prep.base.output import Output, taking_turns
from bart_prep.formats.dictionary import MASK, Dictionary
from bart_prep.model.plugin.training_log import progress_of
from bart_prep.tokenizer.kinds.interface import Tokenizer
from bart_prep.tokenizer.kinds.loading import files_of, tokenizer_output

_REGISTER = ".save-dirs"  # in the data's folder: a small file for each save dir, so that trainings need no lock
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


def check(folder: Path, engine: str, dictionary: Path) -> bool:
    """Whether the engine will resume here. Refuses a model that it would ignore, or read with other symbols."""
    models = models_in(folder)
    if engine == "fairseq":
        resuming = any(path.name.startswith("checkpoint") for path in models[engine])
    else:
        resuming = any(path.is_dir() for path in models[engine])
    if not resuming and (ignored := [*models["fairseq"], *models["transformers"]]):
        progress = progress_of(folder)
        other = progress.engine if progress and progress.engine != engine else None
        raise DataError(
            f"{folder} holds a model ({ignored[0].name}) that --engine {engine} would ignore. To train it further, "
            f"pass --from {folder} and another --save-dir"
            + (f", or resume it with --engine {other}." if other else ".")
        )
    kept = folder / "dict.txt"
    if resuming and kept.exists():  # either engine would take any dictionary of the same size
        earlier, symbols = Dictionary.read(kept).symbols, [*Dictionary.read(dictionary).symbols, MASK]
        if earlier != symbols[: len(earlier)]:
            raise DataError(
                f"The checkpoints in {folder} belong to {kept}, and {dictionary} has other symbols. "
                "Choose another --save-dir."
            )
    return resuming


def furnish(folder: Path, dictionary: Path, tokenizer: Tokenizer | None) -> None:
    """Keeps copies of the dictionary and the tokenizer. Every process of a training may call it."""
    with taking_turns(folder):
        kept, content = Output.single(folder / "dict.txt"), dictionary.read_bytes()
        if not (folder / "dict.txt").exists() or (folder / "dict.txt").read_bytes() != content:
            kept.put(folder / "dict.txt", content)
        output = tokenizer_output(folder / "tokenizer")
        if tokenizer is None or tokenizer.path.resolve().parent == output.folder.resolve():
            return
        files = files_of(tokenizer.path)
        if not output.current({"copied": True}, list(files.values())):
            with output.writing() as draft:
                for name, path in files.items():
                    draft.write(name, path.read_bytes())
                draft.commit({"copied": True}, [record_of(path, output.folder) for path in files.values()], {})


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
