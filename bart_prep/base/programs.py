"""Commands that start outside programs: anything in a Singularity or Apptainer image, and the programs of fairseq.

fairseq runs as a subprocess, from an environment or an image of its own.
"""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError

# The image has its own of these, and the host's would hide them.
_SYSTEM_FOLDERS = ("/", "/bin", "/dev", "/etc", "/lib", "/opt", "/proc", "/sys", "/usr", "/var")

_HOW_TO_GET_FAIRSEQ = (
    "To get fairseq: micromamba create -p ./fairseq-env -c conda-forge fairseq=0.12.3 'numpy<2' (conda works too), "
    "then pass --fairseq-env ./fairseq-env or set BART_PREP_FAIRSEQ_ENV. --container IMAGE.sif uses an image instead."
)
# An image may hold several Pythons, and the first on its PATH need not be fairseq's.
_FAIRSEQS_PYTHON = (
    'python=$(dirname "$(readlink -f "$(command -v fairseq-train)")")/python; '
    '[ -x "$python" ] || python=python3; exec "$python" "$@"'
)


def in_container(image: Path, paths: Iterable[Path], *, gpus: bool = False) -> list[str]:
    """Returns the words to put before a command so that it runs in the image, in the current folder.

    The command will see `paths`, which need not exist yet.
    """
    if not image.exists():
        raise DataError(f"The container image {image} does not exist. Build it from singularity/, or check the path.")
    program = "apptainer" if shutil.which("apptainer") and not shutil.which("singularity") else "singularity"
    binds = [word for folder in folders_to_bind([Path.cwd(), *paths]) for word in _bind_options(folder)]
    return [program, "exec", *(["--nv"] if gpus else []), *binds, "--pwd", str(Path.cwd()), str(image.absolute())]


def folders_to_bind(paths: Iterable[Path]) -> list[Path]:
    """Returns the fewest existing folders that hold the paths, both as they are spelled and where their links lead."""
    folders = set()
    for path in paths:
        for spelling in (Path(os.path.abspath(path)), path.resolve()):
            folders.add(next(level for level in (spelling, *spelling.parents) if level.is_dir()))
    folders -= set(map(Path, _SYSTEM_FOLDERS))
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _bind_options(folder: Path) -> list[str]:
    """Returns the options that bind one folder.

    --bind splits at commas and colons, and misreads a name with several escaped ones. --mount takes CSV, so it can
    quote them, but it needs Singularity 3.9.
    """
    if set(str(folder)).isdisjoint(",:"):
        return ["--bind", str(folder)]
    quoted = str(folder).replace('"', '""')
    return ["--mount", f'type=bind,"source={quoted}","destination={quoted}"']


@dataclass(frozen=True)
class Fairseq:
    """Where to find fairseq. With neither an environment nor a container, BART_PREP_FAIRSEQ_ENV is tried, then PATH."""

    env: Path | None = None
    container: Path | None = None
    optional: bool = False  # for a command that is only shown: where none was named and none is found, just warn
    alternative: str = ""  # a sentence on how to do without fairseq, for when it is not found

    def __post_init__(self) -> None:
        if self.env and self.container:
            raise UsageError("Give --fairseq-env or --container, not both.")

    def command(self, program: str, paths: Iterable[Path] = (), *, gpus: bool = False) -> list[str]:
        """Returns the words that start a program, such as fairseq-train or fairseq's python. It will see `paths`."""
        if self.container:
            words = ["sh", "-c", _FAIRSEQS_PYTHON, program] if program == "python" else [program]
            return [*in_container(self.container, paths, gpus=gpus), *words]
        env = self.env or os.environ.get("BART_PREP_FAIRSEQ_ENV")
        found = shutil.which("fairseq-train" if program == "python" else program, path=env and Path(env, "bin"))
        advice = f"{_HOW_TO_GET_FAIRSEQ} {self.alternative}".strip()
        if found is None and self.optional and not env:
            report.warn(f"There is no {program} on PATH. {advice}")
            return [program]
        if found is None:
            place = f"in {Path(env, 'bin')}" if env else "on PATH"
            raise DataError(f"There is no {'fairseq' if program == 'python' else program} {place}. {advice}")
        return _python_of(Path(found)) if program == "python" else [str(Path(found).absolute())]


def _python_of(script: Path) -> list[str]:
    """Returns the Python beside the script; or, as after `pip install --user`, the one that its first line names."""
    beside = script.resolve().with_name("python")
    if beside.exists():
        return [str(beside)]
    with script.open("rb") as file:
        return os.fsdecode(file.readline().removeprefix(b"#!")).split()
