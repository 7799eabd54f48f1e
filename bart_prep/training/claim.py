"""Keeps a second training out of a save dir, also on a file system whose locks do not reach other nodes.

A training creates the file SAVE_DIR/.claim, writes its name into it, and touches it every second. A training that was
killed leaves the file behind, so the next one watches it for a while, and takes over if nobody touches it. No two
machines' clocks are compared.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.output import creating_folder
from bart_prep.training.launch import repeating

_PATIENCE = 30  # the seconds for which a claim must lie untouched
_PATIENCE_IF_ENDED = 3  # not 0, since a container can hide a living process and yet share its host's name


@contextmanager
def claim_save_dir(save_dir: Path) -> Iterator[None]:
    """Creates the save dir, and holds it for as long as the context lasts. It refuses one that is in use."""
    path = save_dir / ".claim"
    name = f"{os.getpid()} on {socket.gethostname()}"
    with creating_folder(save_dir):
        while True:
            with suppress(FileExistsError), path.open("x") as file:
                file.write(name)
                break
            with suppress(FileNotFoundError):  # its training has just ended
                _remove_if_abandoned(path)
        try:
            with repeating(lambda: _renew(path, name), seconds=1):
                yield
        finally:
            path.unlink(missing_ok=True)


def _renew(path: Path, name: str) -> None:
    """Touches the claim. If another training took it while this one was suspended, this one must not even save."""
    with suppress(OSError):
        if path.read_text() != name:
            report.warn(f"Another training has taken over {path.parent}, so this one ends.")
            os._exit(1)
        os.utime(path)


def _remove_if_abandoned(path: Path) -> None:
    """Watches another training's claim, and raises an error as soon as that shows a sign of life."""
    holder, touched = _read(path)
    patience = _PATIENCE_IF_ENDED if _has_ended_here(holder) else _PATIENCE
    report.say(f"Waiting up to {patience} s to see whether process {holder} still trains in {path.parent}")
    for _ in range(patience):
        time.sleep(1)
        if _read(path)[1] != touched:
            raise DataError(
                f"Another training is running in {path.parent}. Stop it, or choose another --save-dir. "
                "To spread one training over SLURM's tasks, submit scripts/slurm/train.sh."
            )
    path.unlink()


def _read(path: Path) -> tuple[str, int]:
    """Returns the claim's holder and its time. The file is opened, since NFS would answer `stat` from its cache."""
    with path.open() as file:
        return file.read(), os.fstat(file.fileno()).st_mtime_ns


def _has_ended_here(holder: str) -> bool:
    """Returns whether the holder was a process of this machine, which no longer exists."""
    pid, _, host = holder.partition(" on ")
    return host == socket.gethostname() and not Path("/proc", pid).exists()
