"""SLURM's own programs. sacct is not among them, since a cluster need not keep accounts."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from bart_prep.base.errors import DataError

# These would change what the programs print, or turn every job into an array.
_INTERFERING = ("SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_ERROR", "SLURM_ARRAY_")
_SUBMIT_LIMIT = re.compile(r"MaxSubmitJob|GrpSubmitJob|temporarily unable to accept job", re.IGNORECASE)


class TooManyJobs(DataError):
    """The site allows no more jobs in the queue."""


def available() -> bool:
    return shutil.which("sbatch") is not None


def submit(options: Sequence[str], script: str) -> str:
    """Returns the job's id."""
    return _call(["sbatch", "--parsable", *options], script).split()[-1].partition(";")[0]


def cancel(ids: Sequence[str]) -> None:
    _call(["scancel", *ids])


def states(names: Mapping[str, str]) -> dict[str, str]:
    """The states of the tasks that SLURM remembers, by ids such as 12_3. `names` has each job's name by its id."""
    if not names or not available():
        return {}
    try:
        lines = _call(["squeue", "-h", "-r", "-a", "-t", "all", "-j", ",".join(names), "-o", "%i|%T|%j"]).splitlines()
    except DataError as error:
        if "Invalid job id" in str(error):  # what it says of a lone job that it has forgotten
            return {}
        raise
    rows = (line.split("|", 2) for line in lines)
    # Ids are used again, in time and on other clusters.
    return {id: state for id, state, name in rows if names.get(id.partition("_")[0]) == name}


def array_limit() -> int | None:
    """The most tasks that an array may have, if the cluster says."""
    try:
        config = _call(["scontrol", "show", "config"])
    except (DataError, FileNotFoundError):
        return None
    return min(map(int, re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)([1-9]\d*)", config)), default=None)


def _call(command: Sequence[str], text: str = "") -> str:
    env = {name: value for name, value in os.environ.items() if not name.startswith(_INTERFERING)}
    done = subprocess.run(command, input=os.fsencode(text), capture_output=True, env=env)
    if done.returncode:
        reason = os.fsdecode(done.stderr).strip()
        raise (TooManyJobs if _SUBMIT_LIMIT.search(reason) else DataError)(f"{command[0]} failed: {reason}")
    return os.fsdecode(done.stdout)
