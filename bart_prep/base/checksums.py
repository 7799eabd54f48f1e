"""Checksums of files. They are CRC-32, because threads can compute that for separate pieces and combine the values."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import xxhash
from isal.isal_zlib import crc32, crc32_combine

Algorithm = Literal["crc32", "xxh3"]  # manifests of format 1 have XXH3-64

WORTH_REMEMBERING = 1 << 20  # fewer bytes than this are quickly read again


class Checksum:
    """A CRC-32, computed in order or from pieces at known offsets."""

    __slots__ = ("_in_order", "_pieces", "_size")

    def __init__(self, data: Any = b"") -> None:
        self._in_order = 0
        self._size = 0
        self._pieces: list[tuple[int, int, int]] = []  # the offset, size and CRC of each piece
        self.update(data)

    def update(self, data: Any) -> None:
        """Adds the next bytes. Only one thread may call this."""
        self._in_order = crc32(data, self._in_order)
        self._size += memoryview(data).nbytes

    def update_at(self, offset: int, data: Any) -> None:
        """Adds the bytes that lie at `offset`. Any thread may call this, in any order."""
        self._pieces.append((offset, memoryview(data).nbytes, crc32(data)))

    @property
    def size(self) -> int:
        return self._size + sum(size for _, size, _ in self._pieces)

    def hexdigest(self) -> str:
        value = self._in_order
        for _, size, piece in sorted(self._pieces):
            value = crc32_combine(value, piece, size)
        return f"{value:08x}"


def checksum_of(path: Path, algorithm: Algorithm = "crc32") -> str:
    """Reads a file, and returns its checksum."""
    checksum = xxhash.xxh3_64() if algorithm == "xxh3" else Checksum()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def remembered_checksum(path: Path, algorithm: Algorithm = "crc32") -> str:
    """Returns `checksum_of` a file. Several manifests may name one large file, and it is read only once."""
    status = path.stat()
    if status.st_size < WORTH_REMEMBERING:
        return checksum_of(path, algorithm)
    state = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return _cached_checksum(path.resolve(), algorithm, state)


@lru_cache(maxsize=1 << 17)
def _cached_checksum(path: Path, algorithm: Algorithm, state: tuple[int, ...]) -> str:
    """`state` is only part of the key, so that a file that has changed is read again."""
    return checksum_of(path, algorithm)
