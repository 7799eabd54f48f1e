"""Finding a model's files and keeping trained weights safe. Nothing here needs torch."""

from importlib.util import find_spec
from pathlib import Path

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.output import Output
from bart_prep.base.paths import PathLike

LAST_CHECKPOINT = "checkpoint_last.pt"


def require_packages(command: str, *packages: str) -> None:
    if missing := [package for package in packages if find_spec(package) is None]:
        raise UsageError(
            f"{command} needs {' and '.join(missing)}, from bart-prep[export]: pip install {' '.join(missing)}"
        )


def locate_checkpoint(name: PathLike) -> Path:
    path = Path(name)
    if path.is_dir() and not (path / LAST_CHECKPOINT).is_file():
        raise DataError(f"{path} holds no {LAST_CHECKPOINT}. Name a .pt file, or the --save-dir of the training.")
    if not path.exists():
        raise DataError(f"The checkpoint {path} does not exist. Check the path.")
    return path / LAST_CHECKPOINT if path.is_dir() else path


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
