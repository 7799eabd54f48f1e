"""What fairseq-train reads from OUT: the checked data folders, and a copy of the plug-in."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.dataset.check.checking import check
from bart_prep.denoising.spelling import Spelling
from bart_prep.formats.data_folders import data_output
from bart_prep.formats.dictionary import Dictionary
from bart_prep.model.plugin.copying import PLUGIN, write_plugin

_LONGEST_ARGUMENT = 100_000  # Linux takes 128 KiB in one, and `bash -c` needs the whole command to fit
_ERRORS_SHOWN = 10


@dataclass(frozen=True)
class TrainingData:
    out: Path  # absolute, as are the folders
    folders: list[Path]  # in training order
    argument: str  # names the folders to the plug-in
    repeat_from: int  # the folder that follows the last
    has_valid: bool

    @property
    def plugin(self) -> Path:
        return self.out / PLUGIN

    @classmethod
    def prepare(cls, out: Path) -> "TrainingData":
        folders = [Path(os.path.abspath(folder)) for folder in _checked_folders(out)]
        out = Path(os.path.abspath(out))
        files = {}
        argument = os.pathsep.join(map(str, folders))
        if len(os.fsencode(argument)) > _LONGEST_ARGUMENT or argument.count(os.pathsep) >= len(folders):
            files["folders.txt"] = b"".join(os.fsencode(folder) + b"\n" for folder in folders)
            argument = str(out / PLUGIN / "folders.txt")
        write_plugin(out / PLUGIN, files)
        has_valid = (folders[0] / "valid.idx").exists()
        if not has_valid:
            report.warn(f"{folders[0]} has no valid split, so training will not validate.")
        return cls(out, folders, argument, _last_stage(folders), has_valid)


def _checked_folders(out: Path) -> list[Path]:
    data = out / "data-bin" if (out / "data-bin").is_dir() else out
    result = check(data, quick=True)
    if not result.ok:
        shown = "".join(f"\n  {error}" for error in result.errors[:_ERRORS_SHOWN])
        more = len(result.errors) - _ERRORS_SHOWN
        raise DataError(f"{data} fails `bart-prep check --quick`:{shown}" + (f"\n  and {more:,} more" * (more > 0)))
    for folder in result.folders:
        if not (folder / "train.idx").exists():
            raise DataError(
                f"{folder} has no train.bin. Pretraining takes one language's text, as `bart-prep run` or "
                "`preprocess --only-source` writes it."
            )
    dictionary = result.folders[0] / "dict.txt"
    try:
        Spelling(Dictionary.read(dictionary).symbols)
    except ValueError as error:
        raise DataError(f"{dictionary}: {error}") from None
    return result.folders


def _last_stage(folders: Sequence[Path]) -> int:
    """The first of the folders at the end that share one stage. Without stages, that is the very first."""
    manifests = (data_output(folder).manifest() for folder in folders)
    stages = [manifest.settings.get("stage") if manifest else None for manifest in manifests]
    return next((at + 1 for at in reversed(range(len(stages))) if stages[at] != stages[-1]), 0)
