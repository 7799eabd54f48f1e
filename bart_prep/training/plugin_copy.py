"""Makes the copy of the plug-in that fairseq loads: this folder's modules, with those of `denoising` beside them."""

import re
from collections.abc import Mapping
from pathlib import Path

from bart_prep import denoising
from bart_prep.base.manifest import digest_of
from bart_prep.base.output import Output, lock_folder

# fairseq puts the plug-in's parent on sys.path, so that folder holds no other module, and the name is a rare one.
PLUGIN = Path("plugin", "bart_prep_fairseq")

_CARRIED = ("noise.py", "samples.py", "spelling.py")


def plugin_files() -> dict[str, bytes]:
    """By name. They import each other, and nothing of bart-prep."""
    paths = sorted(Path(__file__).with_name("plugin").glob("*.py"))
    paths += [Path(__file__).parents[1] / "model" / name for name in ("training_log.py", "unpickling.py")]
    paths += [Path(denoising.__file__).with_name(name) for name in _CARRIED]
    return {
        path.name: re.sub(rb"\nfrom bart_prep\.(denoising|model)\.?", b"\nfrom .", path.read_bytes()) for path in paths
    }


def write_plugin(folder: Path, extra: Mapping[str, bytes]) -> None:
    """Replaces a copy that differs. `extra` are further files to keep there, by name."""
    files = plugin_files() | dict(extra)
    output = Output.in_folder(folder, "plugin")
    settings = {name: digest_of(content) for name, content in files.items()}
    if output.up_to_date(settings):
        return
    with lock_folder(folder):
        if not output.up_to_date(settings):  # another process of the same training run may have been first
            with output.writing() as draft:
                for name, content in files.items():
                    draft.write(name, content)
                draft.commit(settings, [], {})
