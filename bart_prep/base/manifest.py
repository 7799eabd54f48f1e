"""Manifests: the small JSON files that say what an output was made from, and that it is whole."""

import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from bart_prep.base.errors import DataError

FORMAT_VERSION = 1
_MARK = "bart-prep manifest"
WORTH_REMEMBERING = 1 << 20  # fewer bytes than this are quickly read again


class FileRecord(msgspec.Struct, frozen=True):
    """A file as it was. `path` is relative to the manifest's folder, so that folders can be moved."""

    path: str
    size: int
    mtime_ns: int
    xxh3: str

    def matches(self, path: Path, folder: Path) -> bool:
        """Whether `path` holds this content. It is read only if its name or time has changed."""
        try:
            status = path.stat()
            if status.st_size != self.size:
                return False
            untouched = status.st_mtime_ns == self.mtime_ns and os.path.relpath(path, folder) == self.path
            return untouched or remembered_checksum(path) == self.xxh3
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return False

    def moved(self, old_folder: Path, new_folder: Path) -> "FileRecord":
        """The same file, as a manifest in another folder names it."""
        return msgspec.structs.replace(self, path=os.path.relpath(old_folder / self.path, new_folder))


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: str = _MARK
    version: int = FORMAT_VERSION
    settings: dict[str, Any]
    inputs: list[FileRecord]
    outputs: list[FileRecord]
    counts: dict[str, Any]

    def to_bytes(self) -> bytes:
        # The standard encoder, because a file name need not be valid Unicode.
        return (json.dumps(msgspec.to_builtins(self), indent=1) + "\n").encode()

    def digest(self) -> str:
        """Changes when anything does but the files' times and the inputs' places."""
        return digest_of([self.settings, [file.xxh3 for file in self.inputs], self.content_digest(), self.counts])

    def content_digest(self) -> str:
        """Changes when the outputs' names or bytes do."""
        return digest_of([(file.path, file.xxh3) for file in self.outputs])


def read_manifest(path: Path) -> Manifest | None:
    """The manifest at `path`; None if there is no file, or one that is damaged or not ours."""
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict) or fields.get("format") != _MARK:
            return None
        if isinstance(fields.get("version"), int) and fields["version"] > FORMAT_VERSION:
            raise DataError(f"{path} has format version {fields['version']}, from a later bart-prep. Please upgrade.")
        manifest = msgspec.convert(fields, Manifest)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return None
    # Outputs get deleted when they are replaced, so a name must not lead out of the folder.
    return manifest if all(is_plain_name(file.path) for file in manifest.outputs) else None


def manifests_in(folder: Path) -> dict[Path, Manifest]:
    """Every manifest of ours that lies directly in the folder."""
    paths = sorted([*folder.glob("manifest-*.json"), *folder.glob(".*.manifest.json")])
    return {path: manifest for path in paths if (manifest := read_manifest(path))}


def is_plain_name(name: str) -> bool:
    return name not in ("", ".", "..") and "/" not in name and "\0" not in name


def new_checksum() -> "xxhash.xxh3_64":
    return xxhash.xxh3_64()


def checksum_of(path: Path) -> str:
    checksum = new_checksum()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def remembered_checksum(path: Path) -> str:
    """Several manifests may name one large file, and it is read only for the first."""
    status = path.stat()
    if status.st_size < WORTH_REMEMBERING:
        return checksum_of(path)
    return _checksum_at(path.resolve(), (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1 << 17)
def _checksum_at(path: Path, state: tuple[int, ...]) -> str:
    return checksum_of(path)


def digest_of(value: Any) -> str:
    """A short stand-in for bytes, or for anything that JSON can hold."""
    return xxhash.xxh3_64_hexdigest(value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode())


def record_of(path: Path, folder: Path) -> FileRecord:
    status = path.stat()
    return FileRecord(os.path.relpath(path, folder), status.st_size, status.st_mtime_ns, checksum_of(path))
