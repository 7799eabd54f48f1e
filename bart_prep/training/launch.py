"""Starting the processes of a training, and finding out how many there are. Both engines use this."""

import os
import re
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

from bart_prep.base.errors import DataError
from bart_prep.base.programs import Fairseq
from bart_prep.training.plugin.stopping import SIGNAL_FILE_VARIABLE, StopRequest

# The command that starts this bart-prep. With `python -m`, a clone of bart-prep in the current folder would be
# imported, and its kernels are not compiled.
BART_PREP = [
    sys.executable,
    "-c",
    f"import sys; sys.path = [*filter(None, sys.path), {str(Path(__file__).parents[2])!r}]; "
    "from bart_prep.cli import main; main()",
]
# Prints what `list_gpus` returns, in a Python that has no bart-prep.
_LIST_GPUS = """
from torch import cuda
if cuda.is_available():
    cuda.init()
    print("GPUs:", *(cuda.get_device_properties(gpu).total_memory for gpu in range(cuda.device_count())))
"""


class Devices(NamedTuple):
    """What a training runs on."""

    count: int  # type: ignore[assignment]  # the number of processes
    on_cpu: bool
    memory: int  # the bytes of the smallest visible GPU, or 0 if none is known

    @classmethod
    def among(cls, gpus: Sequence[int], *, on_cpu: bool) -> "Devices":
        """Counts as many processes as a launcher has started, else one for each GPU. `gpus` is from `list_gpus`."""
        launched = os.environ.get("WORLD_SIZE", "")
        count = int(launched) if launched.isdecimal() else len(gpus)
        return cls(count or 1, on_cpu, min(gpus, default=0))


def list_gpus() -> list[int]:
    """Returns the bytes of memory of each GPU that this Python's PyTorch can use."""
    from torch import cuda

    if not cuda.is_available():
        return []
    # Until CUDA is initialised, PyTorch counts cards and not their MIG instances.
    cuda.init()  # type: ignore[no-untyped-call, unused-ignore]
    return [cuda.get_device_properties(gpu).total_memory for gpu in range(cuda.device_count())]


def list_fairseqs_gpus(fairseq: Fairseq) -> list[int]:
    """Does as `list_gpus`, with fairseq's PyTorch. A fairseq that is missing or broken has none."""
    try:
        python = replace(fairseq, optional=False).command("python", gpus=True)
        answer = subprocess.run([*python, "-c", _LIST_GPUS], capture_output=True, stdin=subprocess.DEVNULL).stdout
    except (DataError, OSError):
        return []
    sizes = re.search(rb"GPUs:([ \d]*)", answer)  # a container may print a banner
    return list(map(int, sizes[1].split())) if sizes else []


def run_training_processes(
    command: Sequence[str],
    ranks: int,
    save_dir: Path,
    stop: StopRequest,
    *,
    output: IO[bytes] | None = None,
    while_waiting: Callable[[], None] = lambda: None,
) -> int:
    """Runs the command once for each rank, and returns the exit status as a shell would.

    Once a rank has failed the others are killed, since they would wait for it in their next collective. A signal to
    this process is passed on through a file, which asks the training to save and stop.

    Each rank's input is a pipe that nothing is written to. Its end tells the rank that this process has been killed.
    """
    relay = save_dir / f".stop-{uuid.uuid4().hex}"
    processes = []
    with ExitStack() as stack:
        stack.callback(relay.unlink, missing_ok=True)
        for variables in _variables_of_ranks(ranks):
            environment = os.environ | variables | {SIGNAL_FILE_VARIABLE: str(relay)}
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=environment)
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            if stop.signal:
                relay.touch()
            while_waiting()
            time.sleep(0.1)
    while_waiting()
    status = next(filter(None, statuses), 0)
    return status if status >= 0 else 128 - status


def _variables_of_ranks(ranks: int) -> list[dict[str, str]]:
    """Returns the variables by which each rank finds the others, as torchrun would set them. A lone one needs none."""
    if ranks == 1:
        return [{}]
    with socket.create_server(("127.0.0.1", 0)) as server:
        address, free_port = server.getsockname()
    shared = {
        "MASTER_ADDR": address,
        "MASTER_PORT": str(free_port),
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
    }
    return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]


def is_launched() -> bool:
    """Returns whether a launcher has started this process, as one rank of a training."""
    return "WORLD_SIZE" in os.environ


def is_first_process() -> bool:
    """Returns whether this process is alone, or is the first of those that a launcher has started."""
    return os.environ.get("RANK", "0") == "0"


def is_leader() -> bool:
    """Returns whether this is the one process of its training that claims and prepares the save dir, and speaks."""
    return is_first_process() and SIGNAL_FILE_VARIABLE not in os.environ
