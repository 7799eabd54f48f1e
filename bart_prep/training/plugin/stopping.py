"""Tells a training when to save and stop: after SIGTERM or Ctrl-C, once a stop file exists, or when it overfits.

Both engines use this module, which needs only the standard library.
"""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

# A signal may reach only the bart-prep that started the engine. It then creates the file that this variable names.
SIGNAL_FILE_VARIABLE = "BART_PREP_SIGNAL_FILE"
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class StopRequest:
    """Watches for a request to stop, which the training asks about after each update."""

    def __init__(self) -> None:
        self.files = [os.environ.get("BART_PREP_STOP_FILE"), os.environ.get(SIGNAL_FILE_VARIABLE)]
        self.signal = 0  # the number of the first signal that came, if any has
        self._signal_time = 0.0
        self._parent_pid = os.getppid()

    @property
    def cause(self) -> str | None:
        """The reason to stop, in words for the user, or None while the training should go on."""
        if self.signal:
            return "Ctrl-C was pressed" if self.signal == signal.SIGINT else "SIGTERM came"
        if SIGNAL_FILE_VARIABLE in os.environ and os.getppid() != self._parent_pid:
            return "bart-prep has ended"
        for path in self.files:
            if path and os.path.exists(path):
                return f"{path} exists"
        return None

    def listen(self) -> dict[Any, Any]:
        """Makes SIGTERM and Ctrl-C request a stop, and not end the process. Returns each signal's previous handler."""
        return {number: signal.signal(number, self._handle_signal) for number in _STOP_SIGNALS}

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Listens for the signals within a `with` block."""
        previous_handlers = self.listen()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)  # a launcher's processes begin with them blocked
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def _handle_signal(self, number: int, frame: object) -> None:
        """Notes the first signal. A further Ctrl-C stops at once.

        One that comes within a second is ignored, since it is the first one, passed on again by a container.
        """
        if not self.signal:
            self.signal = number
            self._signal_time = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._signal_time + 1:
            raise KeyboardInterrupt


@contextmanager
def signals_blocked() -> Iterator[None]:
    """Blocks SIGTERM and Ctrl-C within a `with` block. A process that is started there keeps them blocked."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def shield_workers(loader_class: Any) -> None:
    """Makes the workers of a `DataLoader` class ignore the stop signals, unless their parent sends them.

    The terminal and SLURM signal every process, and a loader whose workers die would end the training before it saves.
    """
    stock_iter = loader_class.__iter__

    def start_shielded_workers(loader: Any) -> Any:
        loader.worker_init_fn = _obey_only_the_parent
        with signals_blocked():
            return stock_iter(loader)

    loader_class.__iter__ = start_shielded_workers


def _obey_only_the_parent(worker: int) -> None:
    """Runs in a new worker, and lets only its parent's SIGTERM end it."""

    def exit_when_parent_asks() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)  # spawning a first process may have unblocked them
        threading.Thread(target=exit_when_parent_asks, daemon=True).start()
    else:  # macOS does not tell who sent a signal
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def keeps_rising(losses: Sequence[float], patience: int) -> bool:
    """Returns whether the last `patience` validations were all worse than an earlier one. 0 means endless patience."""
    return 0 < patience < len(losses) and min(losses[-patience:]) > min(losses[:-patience])
