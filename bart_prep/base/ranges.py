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

# Given bytes, a start and an end, it returns the last place in (start, end] to cut at, or 0 if there is none.
CutFinder = Callable[[bytes, int, int], int]

_FIRST_WINDOW = 16 << 10  # a place to cut is first looked for in so many bytes before the limit
_CONTEXT = 1024  # a `CutFinder` also sees so many bytes before its range


class NoCutError(Exception):
    """The document that begins at `start` goes on for too long without a place to cut."""

    def __init__(self, start: int) -> None:
        self.start = start


def after_last_line(text: bytes, start: int, end: int) -> int:
    """The `CutFinder` that cuts after a line feed."""
    return text.rfind(b"\n", start, end) + 1


def split_into_ranges(
    descriptor: int, start: int, end: int, size: int, longest: int, last_cut: CutFinder = after_last_line
) -> Iterator[tuple[int, int]]:
    """Yields (start, end) ranges that cover this part of a file, and that end only where `last_cut` allows.

    A range has at most `size` bytes, unless it has to go on to the next place to cut. If there is none within `longest`
    bytes, `NoCutError` is raised.
    """

    def cut_in(low: int, high: int) -> int:
        base = max(low - _CONTEXT, start)
        text = os.pread(descriptor, high - base, base)
        cut = last_cut(text, low - base, len(text))
        return base + cut if cut else 0

    while end - start > size:
        limit = start + size
        cut = cut_in(max(start, limit - _FIRST_WINDOW), limit) or cut_in(max(start, limit - 16 * _FIRST_WINDOW), limit)
        cut = cut or cut_in(start, limit)
        while not cut:
            if limit - start > longest:
                raise NoCutError(start)
            low = limit
            limit = min(limit + size, end)
            cut = cut_in(low, limit) if limit < end else end
        yield start, cut
        start = cut
    if start < end:
        yield start, end


def read_range(descriptor: int, start: int, end: int, checksum: Checksum, padding: int) -> Bytes:
    """Reads a range, and adds it to the checksum.

    Beyond the array lie `padding` line feeds for a kernel to run into.
    """
    keep_freed_memory()
    padded = np.empty(end - start + padding, np.uint8)
    data = padded[: end - start]
    padded[len(data) :] = ord("\n")
    if not read_into(descriptor, start, data):
        raise DataError("A file became shorter while it was read. Run the command again once it is complete.")
    checksum.update_at(start, data.data)
    return data


def read_into(descriptor: int, start: int, array: Any) -> bool:
    """Fills the array from the file. Returns whether the file had enough bytes."""
    view = memoryview(array).cast("B")
    while view and (count := os.preadv(descriptor, [view], start)):
        view = view[count:]
        start += count
    return not view


@cache
def keep_freed_memory() -> None:
    """Frees one large block. After that glibc reuses smaller ones, and does not fault them in afresh each time."""
    np.empty(31 << 20, np.uint8)


class SharedFile:
    """A new file that any threads write to, and its checksum. The data is bytes or a contiguous array."""

    def __init__(self, path: Path, name: Path) -> None:
        """Creates the file at `path`. Error messages call it `name`."""
        self.path = path
        self.size = 0
        self.checksum = Checksum()
        self._name = name
        self._file = path.open("xb", buffering=0)
        self._lock = threading.Condition()
        self._writers = 0  # the threads that are writing at the moment
        self._turn = 0  # the next turn of `write_in_turn`
        self._early: dict[int, Any] = {}  # the data that came before its turn

    def write(self, data: Any) -> None:
        """Appends the data."""
        self.write_at(self.reserve(memoryview(data).nbytes), data)

    def reserve(self, size: int) -> int:
        """Returns the offset of `size` more bytes, which `write_at` must fill."""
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
        for offset, data in ready:
            self.write_at(offset, data)

    def write_at(self, offset: int, data: Any) -> None:
        """Writes the data at an offset that `reserve` gave."""
        view = memoryview(data)
        if not view.nbytes:
            return
        view = view.cast("B")
        self.checksum.update_at(offset, view)
        with self._lock:
            descriptor = self._file.fileno()
            self._writers += 1
        try:
            while view:
                count = os.pwrite(descriptor, view, offset)
                view = view[count:]
                offset += count
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._name)) from None
        finally:
            with self._lock:
                self._writers -= 1
                self._lock.notify_all()

    def close(self) -> None:
        """Waits for the writers, and closes the file.

        After an error a worker may still be writing, and its descriptor must not come to mean another file.
        """
        with self._lock:
            self._lock.wait_for(lambda: not self._writers)
            self._file.close()
