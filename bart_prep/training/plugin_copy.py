"""Writes the copy of the plug-in that fairseq loads with --user-dir.

fairseq runs in an environment of its own, without bart-prep. So the copy is a small package that holds the plug-in and
the modules that it needs, byte for byte and in the same folders as here:

    bart_prep_fairseq/__init__.py, preview.py
    bart_prep_fairseq/denoising/noise.py, ...
    bart_prep_fairseq/model/training_log.py, ...
    bart_prep_fairseq/training/plugin/fairseq_tasks.py, ...

The copied modules keep to Python 3.8. Of bart-prep they import only each other, with relative imports, which are valid
in both places.
"""

from itertools import groupby
from os.path import basename, dirname
from pathlib import Path

from bart_prep.base.manifest import digest_of
from bart_prep.base.output import Output, lock_folder

# fairseq puts the plug-in's parent on sys.path, so that folder holds no other module, and the name is a rare one.
PLUGIN_FOLDER = Path("plugin", "bart_prep_fairseq")

_PACKAGE = Path(__file__).parents[1]
_COPIED_MODULES = (
    "denoising/noise.py",
    "denoising/samples.py",
    "denoising/spelling.py",
    "model/training_log.py",
    "model/unpickling.py",
    "training/plugin/bookkeeping.py",
    "training/plugin/epoch_position.py",
    "training/plugin/fairseq_tasks.py",
    "training/plugin/fairseq_trainer.py",
    "training/plugin/safe_loading.py",
    "training/plugin/stopping.py",
)
# The copy's __init__.py, which is all that fairseq imports. Importing fairseq_tasks registers the tasks.
_ENTRY_POINT = b'''"""bart-prep's plug-in for fairseq. bart-prep wrote this copy, and replaces it if it is edited."""

import sys

from .training.plugin import fairseq_tasks, fairseq_trainer, safe_loading

safe_loading.install()
if "fairseq_cli.train" in sys.modules:
    fairseq_trainer.install(sys.modules["fairseq_cli.train"])
'''


def plugin_files() -> dict[str, bytes]:
    """Returns the content of each file of the copy, by its path within the copy. The files at the top come last."""
    files = {path: (_PACKAGE / path).read_bytes() for path in _COPIED_MODULES}
    files["preview.py"] = (_PACKAGE / "training/plugin/preview.py").read_bytes()
    files["__init__.py"] = _ENTRY_POINT
    return files


def write_plugin(folder: Path, extra: dict[str, bytes]) -> None:
    """Writes the copy into `folder`, unless it is there already. `extra` has more files for its top, by name.

    The top is written last, so the copy of an earlier release keeps working until the new one is whole.
    """
    files = plugin_files() | extra
    for subfolder, paths in groupby(files, dirname):
        _write_folder(folder / subfolder, {basename(path): files[path] for path in paths})


def _write_folder(folder: Path, files: dict[str, bytes]) -> None:
    """Writes one folder of the copy if it differs, and deletes the files that only an earlier copy had there."""
    output = Output.in_folder(folder, "plugin")
    digests = {name: digest_of(content) for name, content in files.items()}
    if output.up_to_date(digests):
        return
    with lock_folder(folder):
        if not output.up_to_date(digests):  # another process of the same training may have been first
            output.write_files(files, digests)
