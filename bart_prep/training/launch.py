"""Starting the processes of a training, and finding out how many there are. Both engines use this."""

import os
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from itertools import takewhile
from pathlib import Path
from typing import IO

from bart_prep.training.plugin.stopping import SIGNAL_FILE_VARIABLE, StopRequest, signals_blocked

# The command that starts this bart-prep. With `python -m`, a clone of bart-prep in the current folder would be
# imported, and its kernels are not compiled.
BART_PREP = [
    sys.executable,
    "-c",
    f"import sys; sys.path = [*filter(None, sys.path), {str(Path(__file__).parents[2])!r}]; "
    "from bart_prep.cli import main; main()",
]


def run_training_process(
    command: Sequence[str],
    save_dir: Path,
    stop: StopRequest,
    *,
    output: IO[bytes] | None = None,
    while_waiting: Callable[[], None] = lambda: None,
    block_signals: bool = False,
) -> int:
    """Runs the command to its end, and returns its exit status as a shell would.

    A signal to this process is passed on through a file, which asks the training to save and stop. `block_signals`
    keeps all signals from the command itself. That is for a launcher, which would kill the training before it saves.
    """
    relay = save_dir / f".stop-{uuid.uuid4().hex}"
    with signals_blocked() if block_signals else nullcontext():
        process = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | {SIGNAL_FILE_VARIABLE: str(relay)}
        )
    try:
        while process.poll() is None:
            if stop.signal:
                relay.touch()
            while_waiting()
            time.sleep(0.1)
    finally:
        process.kill()
        relay.unlink(missing_ok=True)
    while_waiting()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


def is_first_process() -> bool:
    """Returns whether this process is alone, or is the first of those that a launcher has started."""
    return os.environ.get("RANK", "0") == "0"


def count_processes(*, on_cpu: bool) -> int:
    """Returns how many processes train: as many as a launcher has started, else one for each GPU."""
    launched = os.environ.get("WORLD_SIZE", "")
    if launched.isdecimal():
        return int(launched) or 1
    return 1 if on_cpu else count_gpus() or 1


def count_gpus() -> int:
    """Returns the number of GPUs that this process may use, without importing torch."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:  # CUDA ignores an entry that is no device, such as -1, and all after it
        entries = visible.replace(" ", "").split(",")
        return len(list(takewhile(lambda entry: entry.isdecimal() or entry.startswith(("GPU-", "MIG-")), entries)))
    with suppress(OSError, subprocess.SubprocessError):  # there may be no nvidia-smi
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
        return sum(line.startswith("GPU ") for line in listing.splitlines())
    return 0
