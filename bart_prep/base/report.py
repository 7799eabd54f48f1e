"""Messages and progress, all on stderr. A program that wants more than warnings sets the `bart_prep` logger to INFO."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

LOGGER = logging.getLogger("bart_prep")
_SECONDS_BETWEEN_LINES = 30

Advance = Callable[[int], None]


def say(message: str) -> None:
    LOGGER.info(message)


def warn(message: str) -> None:
    LOGGER.warning("Warning: %s", message)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_text(size: float) -> str:
    """1536000 gives '1.5 MB'."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return plural(int(size), "byte")


def reasons_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} ({reason})" for reason, count in sorted(counts.items())) or "nothing"


@contextmanager
def progress(label: str, total: int) -> Iterator[Advance]:
    """A bar on a terminal, occasional lines in a log. Any thread may call what it yields."""
    if not LOGGER.isEnabledFor(logging.INFO):
        yield lambda amount: None
        return
    started = time.monotonic()
    with (_bar if sys.stderr.isatty() else _lines)(label, max(total, 1)) as advance:
        yield advance
    say(f"{label}: done in {time.monotonic() - started:.1f} s")


@contextmanager
def _bar(label: str, total: int) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(escape(label), total=total)
        yield lambda amount: bars.advance(task, amount)


@contextmanager
def _lines(label: str, total: int) -> Iterator[Advance]:
    lock, done, shown = threading.Lock(), 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, shown
        with lock:
            done += amount
            if time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
                shown = time.monotonic()
                say(f"{label}: {min(done / total, 1):.0%}")

    yield advance
