"""What both engines need to start their processes."""

import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import IO

from bart_prep.training.plugin.stopping import RELAY, StopRequest, signals_blocked

# With `python -m`, a clone of bart-prep in the current folder would be imported, and its kernels are not compiled.
BART_PREP = [
    sys.executable,
    "-c",
    f"import sys; sys.path = [*filter(None, sys.path), {str(Path(__file__).parents[2])!r}]; "
    "from bart_prep.cli import main; main()",
]


def run_to_end(
    command: Sequence[str],
    save_dir: Path,
    stop: StopRequest,
    *,
    output: IO[bytes] | None = None,
    meanwhile: Callable[[], None] = lambda: None,
    deaf: bool = False,
) -> int:
    """Returns the exit status as a shell would. A signal to this process asks the training to save and stop.

    A `deaf` program gets no signals itself. That is for a launcher, which would kill the training before it has saved.
    """
    relay = save_dir / f".stop-{uuid.uuid4().hex}"
    with signals_blocked() if deaf else nullcontext():
        process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | {RELAY: str(relay)})
    try:
        while process.poll() is None:
            if stop.signal:
                relay.touch()
            meanwhile()
            time.sleep(0.1)
    finally:
        process.kill()
        relay.unlink(missing_ok=True)
    meanwhile()
    return process.returncode if process.returncode >= 0 else 128 - process.returncode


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
