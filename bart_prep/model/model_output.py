"""What the commands that write a model share: they never replace trained weights."""

from collections.abc import Sequence
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.base.output import Output

WEIGHTS_FILE = "model.safetensors"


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
