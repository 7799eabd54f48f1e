"""Files that many threads share. Each worker reads its own range of the input, and writes at its own offset.

The thread that drives them only looks for the places to cut, so it touches a few kB for each range of several MiB.
"""

import os
import threading
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bart_prep.base.batch import Bytes
from bart_prep.base.checksums import Checksum
from bart_prep.base.errors import DataError

CutFinder = Callable[
    [bytes, int, int], int
]  # the last place in (start, end] of the bytes to cut at; 0 if there is none

_GLANCE = 16 << 10
_CONTEXT = 1024  # a `CutFinder` also sees so many bytes before its range


class NoCutError(Exception):
    """What begins at `start` goes on for too long."""

    def __init__(self, start: int) -> None:
        self.start = start


def after_last_line(text: bytes, start: int, end: int) -> int:
    return text.rfind(b"\n", start, end) + 1


def split_into_ranges(
    descriptor: int, start: int, end: int, size: int, longest: int, last_cut: CutFinder = after_last_line
) -> Iterator[tuple[int, int]]:
    """Ranges of at most `size` bytes, unless one has to go on to the next place to cut."""

    def cut_in(low: int, high: int) -> int:
        base = max(low - _CONTEXT, start)
        text = os.pread(descriptor, high - base, base)
        cut = last_cut(text, low - base, len(text))
        return cut and base + cut

    while end - start > size:
        limit = start + size
        cut = cut_in(max(start, limit - _GLANCE), limit) or cut_in(max(start, limit - 16 * _GLANCE), limit)
        cut = cut or cut_in(start, limit)
        while not cut:
            if limit - start > longest:
                raise NoCutError(start)
            low, limit = limit, min(limit + size, end)
            cut = cut_in(low, limit) if limit < end else end
        yield start, cut
        start = cut
    if start < end:
        yield start, end


def read_range(descriptor: int, start: int, end: int, checksum: Checksum, padding: int) -> Bytes:
    """The bytes, with so many line feeds beyond the array's end for a kernel to run into."""
    keep_freed_memory()
    padded = np.empty(end - start + padding, np.uint8)
    data = padded[: end - start]
    padded[len(data) :] = 10
    if not read_into(descriptor, start, data):
        raise DataError("A file became shorter while it was read. Run the command again once it is complete.")
    checksum.update_at(start, data.data)
    return data


def read_into(descriptor: int, start: int, array: Any) -> bool:
    """Returns whether the file had enough to fill the array."""
    view = memoryview(array).cast("B")
    while view and (count := os.preadv(descriptor, [view], start)):
        view, start = view[count:], start + count
    return not view


@cache
def keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones, and does not fault them in afresh."""
    np.empty(31 << 20, np.uint8)


class SharedFile:
    """A new file that any threads write to, and its checksum. They give bytes or contiguous arrays."""

    def __init__(self, path: Path, name: Path) -> None:
        """`name` is for messages."""
        self.path, self.size, self.checksum = path, 0, Checksum()
        self._name, self._file = name, path.open("xb", buffering=0)
        self._lock, self._writers = threading.Condition(), 0
        self._turn, self._early = 0, dict[int, Any]()

    def write(self, data: Any) -> None:
        """Appends."""
        self.write_at(self.reserve(memoryview(data).nbytes), data)

    def reserve(self, size: int) -> int:
        """Returns the place of so many more bytes, which `write_at` must fill."""
        with self._lock:
            self.size += size
            return self.size - size

    def write_in_turn(self, turn: int, data: Any) -> None:
        """Appends in the order of the turns, from 0.

        No thread waits. Data that comes before its turn is kept, and the thread that fills the gap writes it too.
        """
        ready = []
        with self._lock:
            self._early[turn] = data
            while self._turn in self._early:
                data = self._early.pop(self._turn)
                ready.append((self.reserve(memoryview(data).nbytes), data))
                self._turn += 1
        for at, data in ready:
            self.write_at(at, data)

    def write_at(self, at: int, data: Any) -> None:
        view = memoryview(data)
        if not view.nbytes:
            return
        view = view.cast("B")
        self.checksum.update_at(at, view)
        with self._lock:
            descriptor = self._file.fileno()
            self._writers += 1
        try:
            while view:
                count = os.pwrite(descriptor, view, at)
                view, at = view[count:], at + count
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._name)) from None
        finally:
            with self._lock:
                self._writers -= 1
                self._lock.notify_all()

    def close(self) -> None:
        """After an error a worker may still be writing, and its descriptor must not come to mean another file."""
        with self._lock:
            self._lock.wait_for(lambda: not self._writers)
            self._file.close()
