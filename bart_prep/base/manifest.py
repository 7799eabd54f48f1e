"""Manifests: the small JSON files that say what an output was made from, and that it is complete."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import xxhash

from bart_prep.base.checksums import Algorithm, Checksum, checksum_of, remembered_checksum
from bart_prep.base.errors import DataError

R = TypeVar("R")

FORMAT_VERSION = 2
_FORMAT_NAME = "bart-prep manifest"


def invalidate(*paths: Path) -> None:
    """Changes the times of damaged files, so that whoever looks at them next compares their checksums."""
    for path in paths:
        with suppress(OSError):  # it may be someone else's
            status = path.stat()
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 2 * 10**9))


class DamagedFileError(DataError):
    """One of these files does not hold what was written. Pass its `paths` to `invalidate` to have them made again."""

    def __init__(self, *paths: Path) -> None:
        self.paths = paths
        name = paths[0] if len(paths) == 1 else f"A file in {paths[0].parent}"
        self.finding = f"{name} is damaged, or has changed since it was written."
        super().__init__(f"{self.finding} Run the command that wrote it again.")


@contextmanager
def invalidating_damaged_files() -> Iterator[None]:
    """Lets a `DamagedFileError` pass, and invalidates its files on the way, so that the next run makes them again."""
    try:
        yield
    except DamagedFileError as error:
        invalidate(*error.paths)
        raise


class FileRecord(msgspec.Struct, frozen=True, gc=False):
    """A file as it once was. `path` is relative to the manifest's folder, so that folders can be moved."""

    path: str
    size: int
    mtime_ns: int
    checksum: str

    @property
    def algorithm(self) -> Algorithm:
        """The checksum's length tells this, since a record of format 1 may have been copied into a later manifest."""
        return "xxh3" if len(self.checksum) == 16 else "crc32"

    def matches(self, path: Path | str, folder: Path) -> bool:
        """Returns whether `path` holds the recorded content. It is read only if its name or time has changed."""
        try:
            status = os.stat(path)
            if status.st_size != self.size:
                return False
            untouched = status.st_mtime_ns == self.mtime_ns and relative_path(path, folder) == self.path
            return untouched or self.has_checksum(Path(path))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return False

    def has_checksum(self, path: Path, crc32: str | None = None) -> bool:
        """Returns whether `path` holds the recorded content, whatever its time.

        A caller that has just read the file gives its `crc32`, which saves reading it again.
        """
        if crc32 and self.algorithm == "crc32":
            return crc32 == self.checksum
        return remembered_checksum(path, self.algorithm) == self.checksum

    def read_verified(self, folder: Path) -> bytes:
        """Returns the file's bytes, or raises `DamagedFileError`."""
        return b"".join(self.read_pieces(folder, self.size))

    def read_pieces(self, folder: Path, size: int) -> Iterator[bytes]:
        """Yields the file's bytes, `size` at a time. They are verified only after the last piece has been taken."""
        path = folder / self.path
        checksum = Checksum()
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size != self.size:
                raise DamagedFileError(path)
            while piece := file.read(size):
                checksum.update(piece)
                yield piece
        if not self.has_checksum(path, checksum.hexdigest()):
            raise DamagedFileError(path)

    def rebased(self, old_folder: Path, new_folder: Path) -> "FileRecord":
        """Returns the record of the same file for a manifest in another folder."""
        return msgspec.structs.replace(self, path=relative_path(f"{old_folder}/{self.path}", new_folder))


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """The settings and inputs that some files were made from, those files, and the counts of the work."""

    format: str = _FORMAT_NAME
    version: int = FORMAT_VERSION
    settings: dict[str, Any]
    inputs: list[FileRecord]
    outputs: list[FileRecord]
    counts: dict[str, Any]

    def to_bytes(self) -> bytes:
        """Returns the manifest as JSON. msgspec's encoder would refuse a file name that is not valid Unicode."""
        indent = 1 if len(self.inputs) < 500 else None  # indenting is ten times as slow
        return json.dumps(msgspec.to_builtins(self), indent=indent).encode() + b"\n"

    def result(self, result_type: type[R]) -> R | None:
        """Returns the counts as the given type, or None if they are damaged."""
        try:
            return msgspec.convert(self.counts, result_type, dec_hook=_decode_counter)
        except msgspec.ValidationError:
            return None

    def content_digest(self) -> str:
        """Returns a digest that changes when the outputs' names or bytes do."""
        return digest_of([(file.path, file.checksum) for file in self.outputs])


def _decode_counter(counter_type: type, value: object) -> Counter[str]:
    """Converts a field of type `Counter[str]`, the one type in our results that msgspec does not know."""
    return Counter(msgspec.convert(value, dict[str, int]))


def read_manifest(path: Path) -> Manifest | None:
    """Returns the manifest at `path`, or None if there is no file, or one that is damaged or not ours."""
    refresh_folder(path.parent)
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict) or fields.get("format") != _FORMAT_NAME:
            return None
        if isinstance(fields.get("version"), int) and fields["version"] > FORMAT_VERSION:
            raise DataError(f"{path} has format version {fields['version']}, from a later bart-prep. Please upgrade.")
        for record in [*fields["inputs"], *fields["outputs"]]:
            if "xxh3" in record:  # format 1
                record["checksum"] = record["xxh3"]
        manifest = msgspec.convert(fields, Manifest)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError, RecursionError):
        return None
    # Outputs get deleted when they are replaced, so a name must not lead out of the folder.
    return manifest if all(is_plain_name(file.path) for file in manifest.outputs) else None


def refresh_folder(folder: Path) -> None:
    """Opens the folder, which makes an NFS client ask whether another node has changed it.

    The client would otherwise go on for up to a minute to deny a file, or a folder, that it once found missing.
    """
    if folder.name and not os.path.exists(folder):
        refresh_folder(folder.parent)
    with suppress(OSError):
        os.scandir(folder).close()


def manifests_in(folder: Path) -> dict[Path, Manifest]:
    """Returns every manifest of ours that lies directly in the folder, by its path."""
    paths = sorted([*folder.glob("manifest-*.json"), *folder.glob(".*.manifest.json")])
    return {path: manifest for path in paths if (manifest := read_manifest(path))}


def relative_path(path: Path | str, folder: Path) -> str:
    """Returns `os.path.relpath` of a file, many times as fast for the files of one folder."""
    parent, slash, name = str(path).rpartition("/")
    return _relative_prefix(os.getcwd(), parent + slash, str(folder)) + name


@lru_cache(maxsize=1024)
def _relative_prefix(current_folder: str, parent: str, folder: str) -> str:
    prefix = os.path.relpath(os.path.join(current_folder, parent), os.path.join(current_folder, folder))
    return "" if prefix == "." else f"{prefix}/"


def is_plain_name(name: str) -> bool:
    """Returns whether the name stands for a file directly in a folder, and cannot lead out of it."""
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def digest_of(value: Any) -> str:
    """Returns a short hash of bytes, or of anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode())


def digest_of_content(files: Iterable[FileRecord]) -> str:
    """Returns a digest that changes with the files' bytes and order, but not with their names or times."""
    digest = xxhash.xxh3_64()
    for file in files:
        digest.update(f"{file.size} {file.checksum}\n".encode())
    return digest.hexdigest()


def record_file(path: Path, folder: Path) -> FileRecord:
    """Reads a file, and returns its record for a manifest in `folder`."""
    status = path.stat()
    return FileRecord(relative_path(path, folder), status.st_size, status.st_mtime_ns, checksum_of(path))
