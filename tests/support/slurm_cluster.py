"""A real SLURM cluster of two nodes on this machine. A test module gets it by importing the fixture `slurm`."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from support import ROOT, require

SCRIPTS = ROOT / "scripts/slurm"
MAX_ARRAY_SIZE = 10  # so small that a test can have more shards than that
_CLUSTER = ROOT / ".ci/local-slurm.sh"
_PAUSE = """
import os, sys, time

def pause(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith({file!r}) and not os.path.lexists({mark!r}):
        os.symlink(str(os.getpid()), {mark!r})
        time.sleep(600)

sys.addaudithook(pause)
"""


@pytest.fixture(scope="session")
def slurm():
    """The environment for sbatch and squeue, with this Python's bart-prep on PATH. Nodes n1 and n2 have 4 CPUs each."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
    require(all(shutil.which(name, path=path) for name in ("slurmctld", "munged")), "the packages slurm-wlm and munge")
    require(os.geteuid() == 0, "root, to start a SLURM cluster")
    foreign = ("SLURM_", "SBATCH_", "SQUEUE_", "SCANCEL_", "BART_PREP_CONTAINER")
    env = {name: value for name, value in os.environ.items() if not name.startswith(foreign)} | {"PATH": path}
    # munge wants every folder above its socket to be open to all, which pytest's are not.
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
    folder.chmod(0o755)
    shape = {"LOCAL_SLURM_NODES": "2", "LOCAL_SLURM_CPUS": "4", "LOCAL_SLURM_EXTRA": f"MaxArraySize={MAX_ARRAY_SIZE}"}
    started = subprocess.run([_CLUSTER, "start", folder], env=env | shape, capture_output=True, text=True)
    assert started.returncode == 0, started.stderr
    try:
        yield env | {"SLURM_CONF": started.stdout.strip()}
    finally:
        subprocess.run([_CLUSTER, "stop", folder], env=env, check=True)
        shutil.rmtree(folder)


def call(env, *command, cwd=None, status=0):
    done = subprocess.run(list(map(str, command)), env=env, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def sbatch(env, *arguments, cwd):
    """Submits a job from a folder, which gets its logs. Returns the job's id."""
    return call(env, "sbatch", "--parsable", *arguments, cwd=cwd).stdout.strip()


def tasks_of(env, job):
    """The state and the node of each task of a job, by an id such as 12_3."""
    lines = call(env, "squeue", "-h", "-r", "-t", "all", "-j", job, "-o", "%i|%T|%N").stdout.splitlines()
    return {id: (state, node) for id, state, node in (line.split("|") for line in lines)}


def until(condition, seconds=240):
    """Waits for something true, and returns it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the cluster never got there"
        time.sleep(0.1)
    return result


def ended(env, job):
    """Waits for a job's end, which `sbatch --wait` is slow to notice. Returns the states of its tasks, sorted."""
    until(lambda: not call(env, "squeue", "-h", "-j", job).stdout)
    return sorted(state for state, _ in tasks_of(env, job).values())


def pausing(env, folder, file):
    """An environment in which the first process that is about to put a file in place hangs instead.

    Returns it, and a function that waits for that moment and gives the process's id.
    """
    mark = folder / "paused"
    (folder / "sitecustomize.py").write_text(_PAUSE.format(file=file, mark=str(mark)))
    return env | {"PYTHONPATH": str(folder)}, lambda: until(lambda: mark.is_symlink() and int(os.readlink(mark)))
