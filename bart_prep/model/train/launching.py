"""What both engines need to start their processes."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress


def run_to_end(command: Sequence[str]) -> int:
    """Runs the command on this process's stdout, and returns its exit status as a shell would."""
    process = subprocess.Popen(command)
    try:
        status = process.wait()
    finally:  # if this process is told to end, the training must not live on
        process.terminate()
        process.wait()
    return status if status >= 0 else 128 - status


def local_gpus() -> int:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:  # CUDA ignores an entry that is no device, such as -1, and all after it
        entries = [*visible.replace(" ", "").split(","), ""]
        return next(at for at, one in enumerate(entries) if not (one.isdecimal() or one.startswith(("GPU-", "MIG-"))))
    if shutil.which("nvidia-smi"):
        with suppress(subprocess.SubprocessError):
            listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
            return sum(line.startswith("GPU ") for line in listing.splitlines())
    return 0
