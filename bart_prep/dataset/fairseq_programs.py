"""Finding fairseq's programs. They run as subprocesses, from an environment or an image of their own."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base.container import in_container
from bart_prep.base.errors import DataError, UsageError

_HOW_TO_GET_IT = (
    "To get fairseq: micromamba create -p ./fairseq-env -c conda-forge fairseq=0.12.3 'numpy<2' (conda works too), "
    "then pass --fairseq-env ./fairseq-env or set BART_PREP_FAIRSEQ_ENV. --container IMAGE.sif uses an image instead."
)


@dataclass(frozen=True)
class Fairseq:
    """With neither an environment nor a container, BART_PREP_FAIRSEQ_ENV is tried, and then PATH."""

    env: Path | None = None
    container: Path | None = None

    def __post_init__(self) -> None:
        if self.env and self.container:
            raise UsageError("Give --fairseq-env or --container, not both.")

    def command(self, program: str, paths: Iterable[Path] = (), *, gpus: bool = False) -> list[str]:
        """The words that start a program, such as fairseq-train or fairseq's own python. It needs to see `paths`."""
        if self.container:
            return [*in_container(self.container, paths, gpus=gpus), program]
        env = self.env or os.environ.get("BART_PREP_FAIRSEQ_ENV")
        found = shutil.which("fairseq-train" if program == "python" else program, path=env and Path(env, "bin"))
        if found is None:
            place = f"in {Path(env, 'bin')}" if env else "on PATH"
            raise DataError(f"There is no {'fairseq' if program == 'python' else program} {place}. {_HOW_TO_GET_IT}")
        return [str(Path(found).absolute().with_name(program))]
