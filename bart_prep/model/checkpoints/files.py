"""Finding a model's files and keeping trained weights safe. Nothing here needs torch."""

import json
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike

LAST_CHECKPOINT = "checkpoint_last.pt"
_RELEASED_CHECKPOINT = "model.pt"  # in the folders of Meta's models
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")  # transformers prefers the first
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model")
_OTHER_FILES = (
    "*config.json",
    "*.index.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "dict.txt",
)


def require_packages(command: str, *packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise UsageError(
            f"{command} needs {' and '.join(missing)}, from bart-prep[export]: pip install {' '.join(missing)}"
        )


def locate_checkpoint(name: PathLike) -> Path:
    path = Path(name)
    if not path.exists():
        raise DataError(f"The checkpoint {path} does not exist. Check the path.")
    if found := _checkpoint_at(path):
        return found
    raise DataError(f"{path} holds no {LAST_CHECKPOINT}. Name a .pt file, or the --save-dir of the training.")


def _checkpoint_at(path: Path) -> Path | None:
    return next((one for one in (path, path / LAST_CHECKPOINT, path / _RELEASED_CHECKPOINT) if one.is_file()), None)


def locate_model(name: PathLike) -> Path:
    """A fairseq checkpoint's file, or a Hugging Face model's folder. One on the Hub is downloaded."""
    path = Path(name)
    if found := _model_at(path):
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
    # While transformers trains, there are only its numbered folders. It writes trainer_state.json last.
    saved = {one.parent.name.partition("-")[2]: one.parent for one in path.glob("checkpoint-*/trainer_state.json")}
    return _checkpoint_at(path) or saved.get(max(filter(str.isdecimal, saved), key=int, default=""))


def _is_hub_name(name: PathLike) -> bool:
    return bool(_HUB_NAME.fullmatch(str(name))) and Path(name).suffix != ".pt" and not Path(name).parent.exists()


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    from bart_prep.tokenizer.kinds.hub import explained

    for weights in _WEIGHT_FILES:
        try:
            folder = Path(snapshot_download(name, allow_patterns=[weights, *_TOKENIZER_FILES, *_OTHER_FILES]))
        except Exception as error:  # what the Hub's client raises depends on its HTTP library
            raise DataError(
                f"The model {name} does not exist here, and could not be had from the Hugging Face Hub"
                f"{explained(name, error)}"
            ) from None
        if any(folder.glob(weights)):
            return folder
    raise DataError(f"{name} on the Hugging Face Hub has no weights for PyTorch. Name a model that has.")


def files_of_folder(folder: Path) -> list[Path]:
    """The files that make up a Hugging Face model."""
    return sorted({path for kind in (*_WEIGHT_FILES, *_TOKENIZER_FILES, *_OTHER_FILES) for path in folder.glob(kind)})


def has_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES)


def tokenizer_beside(checkpoint: Path) -> Path | None:
    """The tokenizer that training keeps with its checkpoints."""
    folder = checkpoint.parent / "tokenizer"
    return folder if folder.is_dir() else None


def check_untouched(output: Output) -> None:
    """Training saves over the files that it started from, and then they are no longer ours to replace."""
    manifest = output.manifest()
    for file in manifest.outputs if manifest else ():
        path = output.folder / file.path
        if path.exists() and not file.matches(path, output.folder):
            raise DataError(
                f"{path} has changed since this command wrote it, perhaps by training. "
                "Move it away, or choose another output."
            )
