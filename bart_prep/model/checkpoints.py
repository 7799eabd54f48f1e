"""The checkpoints in a save dir: which are whole, and which one is the training's result. Nothing here needs torch.

Finding a model's files and keeping trained weights safe. Nothing here needs torch.
"""

import filecmp
import json
import math
import re
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import Manifest, read_manifest, record_file
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike
from bart_prep.model import training_log
from bart_prep.tokenizer.auto_tokenizer import COMPANIONS, TAGGED_CLASS

LAST_CHECKPOINT = "checkpoint_last.pt"
TRAINER_STATE = "trainer_state.json"  # the Trainer writes it last
CHECKSUMS = "manifest-checkpoint.json"
WEIGHTS = "model*.safetensors"
_NEEDED = ("config.json", WEIGHTS, "optimizer.pt", "scheduler.pt")


@dataclass(frozen=True)
class TrainerFolder:
    """SAVE_DIR/checkpoint-N, as transformers' Trainer writes it."""

    path: Path

    @property
    def update(self) -> int:
        return int(self.path.name.partition("-")[2])

    @property
    def state(self) -> dict[str, Any]:
        """Empty if the save was cut short."""
        try:
            return dict(json.loads((self.path / TRAINER_STATE).read_bytes()))
        except (OSError, ValueError, TypeError):
            return {}

    @property
    def valid_loss(self) -> float:
        """Infinite if this update was not validated."""
        own = (row for row in self.state.get("log_history", ()) if row["step"] == self.update)
        return float(next((row["eval_loss"] for row in own if "eval_loss" in row), math.inf))

    def seal(self) -> None:
        files = [record_file(path, self.path) for path in sorted(self.path.iterdir()) if path.is_file()]
        manifest = Manifest(settings={}, inputs=[], outputs=files, counts={})
        Output(self.path, CHECKSUMS).write_atomically(self.path / CHECKSUMS, manifest.to_bytes())

    def is_whole(self, *, to_resume: bool) -> bool:
        """To use the model, only the weights must be. An earlier release wrote no checksums."""
        needed = _NEEDED if to_resume else _NEEDED[:2]
        if not self.state or not all(any(self.path.glob(pattern)) for pattern in needed):
            return False
        try:
            if (self.path / CHECKSUMS).exists():
                manifest = read_manifest(self.path / CHECKSUMS)
                files = (
                    [one for one in manifest.outputs if to_resume or Path(one.path).match(WEIGHTS)] if manifest else []
                )
                return bool(files) and all(file.has_checksum(self.path / file.path) for file in files)
            archives = self.path.glob("*.pt*") if to_resume else ()
            return all(map(is_whole_archive, archives)) and all(map(_has_its_length, self.path.glob(WEIGHTS)))
        except (OSError, ValueError, KeyError):
            return False


def trainer_folders(save_dir: Path) -> list[TrainerFolder]:
    """The newest first."""
    numbered = (path for path in save_dir.glob("checkpoint-*") if path.name.partition("-")[2].isdecimal())
    return sorted(map(TrainerFolder, filter(Path.is_dir, numbered)), key=lambda one: -one.update)


def fairseq_files(save_dir: Path) -> list[Path]:
    """The newest first."""
    paths = save_dir.glob("checkpoint*.pt")
    return sorted(paths, key=lambda path: (path.name == LAST_CHECKPOINT, path.stat().st_mtime_ns), reverse=True)


def is_whole_archive(path: Path) -> bool:
    """torch.save writes a zip archive, with a checksum of each part. torch.load does not look at them."""
    status = path.stat()
    return _verifies(path, (status.st_ino, status.st_size, status.st_ctime_ns))


def first_whole(paths: Iterable[Path], is_whole: Callable[[Path], bool]) -> tuple[Path | None, list[Path]]:
    """It, and the damaged ones before it."""
    damaged: list[Path] = []
    for path in paths:
        if is_whole(path):
            return path, damaged
        damaged.append(path)
    return None, damaged


def result_of(save_dir: Path) -> Path | None:
    """The best checkpoint of a fine-tuning, or the newest of a pretraining. None if no training has saved one here."""
    if not (save_dir / training_log.NAME).is_file():
        return None
    start = Output.in_folder(save_dir / "start", "start").manifest()
    tuned = start is not None and start.settings.get("command") == "finetune"
    if folders := [one for one in trainer_folders(save_dir) if one.state]:  # another may be being written
        paths = [one.path for one in sorted(folders, key=lambda one: one.valid_loss if tuned else 0)]
        found, damaged = first_whole(paths, lambda path: TrainerFolder(path).is_whole(to_resume=False))
    else:
        paths = sorted(fairseq_files(save_dir), key=lambda path: not (tuned and path.name == "checkpoint_best.pt"))
        found, damaged = first_whole(paths, is_whole_archive)
    if damaged and not found and not (save_dir / "config.json").is_file():
        raise DataError(f"{damaged[0]} is damaged, and no whole checkpoint is beside it. Train the model again.")
    if damaged and found:
        report.warn(f"{damaged[0]} is damaged. Using {found.name} instead.")
    return save_dir if found and _has_copy_of(save_dir, found) else found


def _has_copy_of(save_dir: Path, checkpoint: Path) -> bool:
    names = [path.name for path in checkpoint.glob(WEIGHTS)]
    same = filecmp.cmpfiles(save_dir, checkpoint, names, shallow=False)[0]
    return bool(names) and same == names and (save_dir / "config.json").is_file()


@lru_cache(maxsize=64)
def _verifies(path: Path, state: tuple[int, ...]) -> bool:
    with path.open("rb") as file:
        try:
            return zipfile.ZipFile(file).testzip() is None
        except Exception:  # a damaged archive fails in any way at all
            return False


def _has_its_length(weights: Path) -> bool:
    with weights.open("rb") as file:
        size = weights.stat().st_size
        header = json.loads(file.read(min(size, int.from_bytes(file.read(8), "little"))))
        ends = (tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__")
        return bool(file.tell() + max(ends) == size)


_RELEASED_CHECKPOINT = "model.pt"  # in the folders of Meta's models
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")  # transformers prefers the first
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model")
_BESIDE_TOKENIZER = (*COMPANIONS, "merges.txt", "dict.txt", TAGGED_CLASS)
_OTHER_FILES = ("config.json", "generation_config.json", "*.index.json", *_BESIDE_TOKENIZER)


def require_packages(command: str, *packages: str, extra: str = "export") -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise UsageError(
            f"{command} needs {' and '.join(missing)}, from bart-prep[{extra}]: pip install {' '.join(missing)}"
        )


def locate_model(name: PathLike) -> Path:
    """A fairseq checkpoint's file, or a Hugging Face model's folder. One on the Hub is downloaded."""
    path = Path(name)
    if found := result_of(path) or _model_at(path):
        return found
    if path.exists():
        raise DataError(
            f"{path} holds no {LAST_CHECKPOINT} and no config.json. "
            "Name a .pt file, the --save-dir of a training, or a Hugging Face model."
        )
    if _is_hub_name(name):
        return _download(str(name))
    raise DataError(f"The model {path} does not exist. Check the path.")


def names_a_model(name: PathLike) -> bool:
    """Whether it is a model and not just a tokenizer. Of those on the Hub, only a BART or an MBart counts."""
    path = Path(name)
    if _is_hub_name(name):
        from huggingface_hub import hf_hub_download

        with suppress(Exception):  # loading it as a tokenizer will say what is wrong
            config = json.loads(Path(hf_hub_download(str(name), "config.json")).read_bytes())
            return config["model_type"] in ("bart", "mbart")
        return False
    if not path.is_dir():
        return path.suffix == ".pt"
    found = _model_at(path)
    return found is not None and (found.is_file() or any(any(found.glob(weights)) for weights in _WEIGHT_FILES))


def _model_at(path: Path) -> Path | None:
    if (path / "config.json").is_file():
        return path
    files = filter(Path.is_file, (path, path / LAST_CHECKPOINT, path / _RELEASED_CHECKPOINT))
    return next(files, None) or next((one.path for one in trainer_folders(path) if one.state), None)


def _is_hub_name(name: PathLike) -> bool:
    return bool(_HUB_NAME.fullmatch(str(name))) and Path(name).suffix != ".pt" and not Path(name).parent.exists()


def _download(name: str) -> Path:
    """Without a network, the client gives whatever part of the model is in the cache."""
    from huggingface_hub import snapshot_download

    from bart_prep.tokenizer.hub import explained, is_reachable

    for weights in _WEIGHT_FILES:
        try:
            folder = Path(snapshot_download(name, allow_patterns=[weights, *_TOKENIZER_FILES, *_OTHER_FILES]))
        except Exception as error:  # what the Hub's client raises depends on its HTTP library
            raise DataError(
                f"The model {name} does not exist here, and could not be had from the Hugging Face Hub"
                f"{explained(name, error)}"
            ) from None
        if _is_whole(folder, weights):
            return folder
    if not is_reachable(name):
        raise DataError(
            f"The Hugging Face Hub cannot be reached, and only a part of {name} is in the cache. "
            f"On a machine that has a network and shares the cache, run: hf download {name}"
        )
    raise DataError(f"{name} on the Hugging Face Hub lacks weights for PyTorch, a config.json or a tokenizer.")


def _is_whole(folder: Path, weights: str) -> bool:
    """Large weights come in parts, named as in model-00001-of-00003.safetensors."""
    found = list(folder.glob(weights))
    parts = max((int(count) for path in found for count in re.findall(r"-of-(\d+)", path.name)), default=1)
    return len(found) >= parts and (folder / "config.json").is_file() and has_tokenizer(folder)


def files_of_folder(folder: Path) -> list[Path]:
    """The files that make up a Hugging Face model."""
    return sorted({path for kind in (*_WEIGHT_FILES, *_TOKENIZER_FILES, *_OTHER_FILES) for path in folder.glob(kind)})


def tokenizer_files_in(folder: Path) -> list[Path]:
    return sorted({path for kind in (*_TOKENIZER_FILES, *_BESIDE_TOKENIZER) for path in folder.glob(kind)})


def has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES)


def tokenizer_beside(checkpoint: Path) -> Path | None:
    """The tokenizer that training keeps with its checkpoints."""
    folder = checkpoint.parent / "tokenizer"
    return folder if folder.is_dir() else None
