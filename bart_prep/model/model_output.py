"""What the commands that write a model share: they never replace trained weights, nor another command's tokenizer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Output

WEIGHTS_FILE = "model.safetensors"
# Part of the settings of `extend-model` and `trim`. Raise it when a correction changes what they write. Their earlier
# results are then written again, unless they have changed since.
METHOD = {"method": 3}


def refuse_replacing(output: Output, names: Sequence[str], inputs: Sequence[Path]) -> None:
    """Refuses to replace an input, someone else's file among the `names`, or a file of the output that has changed.

    Training saves over the files that it started from, and then they are no longer ours to replace. Call this before
    the long work and again before the commit, since a fairseq-train that the user started takes no lock.
    """
    if manifest := output.manifest():
        for file in manifest.outputs:
            path = output.folder / file.path
            if path.exists() and not file.matches(path, output.folder):
                raise changed_file_error(path)
    output.refuse_overwrite(names, inputs)


def changed_file_error(path: Path) -> DataError:
    return DataError(
        f"{path} has changed since this command wrote it, perhaps by training. Move it away, or choose another output."
    )


def save_dir_tokenizer(save_dir: Path) -> Output:
    """Returns the tokenizer/ of a resized checkpoint. It is an output of its own, with the checkpoint's inputs."""
    return Output.in_folder(save_dir / "tokenizer", "resized-tokenizer")


def write_save_dir_tokenizer(
    save_dir: Path, files: dict[str, bytes], settings: dict[str, Any], inputs: list[Path], records: list[FileRecord]
) -> None:
    """Writes `save_dir_tokenizer`. The settings, the inputs and their records are those of the checkpoint."""
    output = save_dir_tokenizer(save_dir)
    output.refuse_overwrite(files)
    with output.writing(inputs) as draft:
        draft.write_all(files)
        draft.commit(settings, [record.rebased(save_dir, output.folder) for record in records], {})
