"""Asking a training to save and stop: by SIGTERM, by Ctrl-C or by a file. It needs only Python."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

SIGNALS = (signal.SIGTERM, signal.SIGINT)
# A signal may reach only the bart-prep that started the engine. It then makes the file that this variable names.
RELAY = "BART_PREP_SIGNAL_FILE"


class StopRequest:
    def __init__(self) -> None:
        self.files = [os.environ.get("BART_PREP_STOP_FILE"), os.environ.get(RELAY)]
        self.signal = 0  # the first that came
        self._since, self._parent = 0.0, os.getppid()

    @property
    def cause(self) -> str | None:
        """Why the training should stop, if it should."""
        if self.signal:
            return "Ctrl-C was pressed" if self.signal == signal.SIGINT else "SIGTERM came"
        if RELAY in os.environ and os.getppid() != self._parent:
            return "bart-prep has ended"
        return next((f"{path} exists" for path in self.files if path and os.path.exists(path)), None)

    def listen(self) -> list[Any]:
        """From now on, a signal is only noted. Returns the handlers that were there."""
        return [signal.signal(number, self._note) for number in SIGNALS]

    @contextmanager
    def listening(self) -> Iterator[None]:
        handlers = self.listen()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)  # a launcher's processes begin with them blocked
        try:
            yield
        finally:
            for at, number in enumerate(SIGNALS):
                signal.signal(number, handlers[at])

    def _note(self, number: int, frame: object) -> None:
        """A second Ctrl-C stops at once, unless it is only the first, passed on again by a container."""
        if not self.signal:
            self.signal, self._since = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._since + 1:
            raise KeyboardInterrupt


@contextmanager
def signals_blocked() -> Iterator[None]:
    """A process that is started meanwhile has them blocked too."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def shield_workers(loader_class: Any) -> None:
    """The terminal and SLURM signal every process, and a `DataLoader` whose workers die takes the training along."""
    begin = loader_class.__iter__

    def shielded(loader: Any) -> Any:
        loader.worker_init_fn = _obey_only_the_parent
        with signals_blocked():
            return begin(loader)

    loader_class.__iter__ = shielded


def _obey_only_the_parent(worker: int) -> None:
    def wait() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # spawning a first process may have undone that
        threading.Thread(target=wait, daemon=True).start()
    else:  # macOS does not tell who sent a signal
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def keeps_rising(losses: Sequence[float], patience: int) -> bool:
    """Whether the last `patience` validations were all worse than an earlier one."""
    return 0 < patience < len(losses) and min(losses[-patience:]) > min(losses[:-patience])
