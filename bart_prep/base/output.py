"""Atomic outputs: a set of files that appears whole, with its manifest last, or not at all.

    output = Output.in_folder(folder, "shards")
    if not output.current(settings, inputs):
        with output.writing(inputs) as draft:
            draft.open("shard-00000.txt").write(text)
            draft.commit(settings, records, counts)

Files are written under unique temporary names and renamed. While they are being renamed, a `.pending` file lists
them: it marks the output as unfinished, and tells the next run that the files are ours to replace.
"""

import errno
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.base.folders import made_folder
from bart_prep.base.manifest import (
    WORTH_REMEMBERING,
    FileRecord,
    Manifest,
    checksum_of,
    digest_of,
    is_plain_name,
    new_checksum,
    read_manifest,
)

_TEMPORARY = re.compile(r"\.bart-prep-([0-9a-f]{16})-[0-9a-f]{16}\.tmp")

Input = Path | FileRecord  # a record stands for a file that is no longer there, and was known to have that content


@dataclass(frozen=True)
class Output:
    """The files in `folder` that one manifest describes."""

    folder: Path
    manifest_name: str

    @classmethod
    def in_folder(cls, folder: Path, kind: str) -> "Output":
        return cls(folder, f"manifest-{kind}.json")

    @classmethod
    def single(cls, path: Path) -> "Output":
        """An output of one file, whose manifest is hidden beside it."""
        return cls(path.parent, f".{path.name}.manifest.json")

    @property
    def kind(self) -> str:
        """What `in_folder` was given."""
        return self.manifest_name.removeprefix("manifest-").removesuffix(".json")

    @property
    def manifest_path(self) -> Path:
        return self.folder / self.manifest_name

    @property
    def pending_path(self) -> Path:
        return self.folder / f".{self.manifest_name.lstrip('.')}.pending"

    def manifest(self) -> Manifest | None:
        return read_manifest(self.manifest_path)

    def made_from(self, settings: Mapping[str, Any], inputs: Sequence[Input]) -> Manifest | None:
        """The manifest, if it records these settings and these inputs' content."""
        manifest = self.manifest()
        if manifest is None or manifest.settings != settings or len(manifest.inputs) != len(inputs):
            return None
        unchanged = all(
            known.matches(one, self.folder) if isinstance(one, Path) else known.xxh3 == one.xxh3
            for known, one in zip(manifest.inputs, inputs, strict=True)
        )
        return manifest if unchanged else None

    def whole(self, manifest: Manifest) -> bool:
        """Whether the files are as they were written."""
        intact = all(file.matches(self.folder / file.path, self.folder) for file in manifest.outputs)
        return intact and not self.pending_path.exists()

    def current(self, settings: Mapping[str, Any], inputs: Sequence[Input] = ()) -> Manifest | None:
        """The manifest, if the work is done: same settings, same inputs, and the files as they were written."""
        manifest = self.made_from(settings, inputs)
        return manifest if manifest and self.whole(manifest) else None

    def refresh(self, manifest: Manifest, inputs: Sequence[Input]) -> None:
        """Notes the new times and places of files whose content has just been found unchanged, to read them no more."""

        def renewed(known: FileRecord, one: Input) -> FileRecord:
            if isinstance(one, FileRecord) or not one.is_file():
                return known
            now = FileRecord(os.path.relpath(one, self.folder), known.size, one.stat().st_mtime_ns, known.xxh3)
            return now if now == known or known.matches(one, self.folder) else known

        old = [*manifest.inputs, *manifest.outputs]
        new = list(map(renewed, old, [*inputs, *(self.folder / file.path for file in manifest.outputs)]))
        changed = sum(now.size for now, known in zip(new, old, strict=True) if now != known)
        if changed >= WORTH_REMEMBERING and self.manifest() == manifest:
            fresh = msgspec.structs.replace(manifest, inputs=new[: len(inputs)], outputs=new[len(inputs) :])
            with suppress(OSError):  # the folder may be someone else's
                self.put(self.manifest_path, fresh.to_bytes())

    def owned(self) -> set[str]:
        """The names of the files that this output wrote, or was about to."""
        manifest = self.manifest()
        names = {file.path for file in manifest.outputs} if manifest else set()
        with suppress(FileNotFoundError, NotADirectoryError, ValueError, TypeError, RecursionError):
            names.update(filter(is_plain_name, json.loads(self.pending_path.read_bytes())))
        return names

    def check_free(self, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
        """Refuses to replace a file that is not ours, or one that is an input. Call it before long work."""
        owned = self.owned()
        for name in names:
            if name not in owned and os.path.lexists(self.folder / name):
                raise DataError(
                    f"{self.folder / name} exists, and this command did not write it. "
                    "Move it away, or choose another output."
                )
        replaced = {(self.folder / name).resolve() for name in owned}
        for path in inputs if replaced else ():
            if path.resolve() in replaced:
                raise DataError(f"{path} is an input, and writing to {self.folder} would replace it. Choose another.")

    @contextmanager
    def writing(self, inputs: Iterable[Path] = (), *, swept: bool = False) -> Iterator["Draft"]:
        """A draft of the output. Unless it is committed, nothing changes."""
        self.check_free((), inputs)
        with made_folder(self.folder):
            if not swept:
                self.sweep()
            draft = Draft(self)
            try:
                yield draft
            finally:
                draft.discard()

    def sweep(self) -> None:
        sweep([self])

    def remove(self) -> None:
        """Deletes what this output wrote, and its folder if that leaves it empty."""
        if not self.folder.is_dir():
            return
        self.sweep()
        if owned := self.owned():
            self.begin_replacing(owned)
        self.pending_path.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def begin_replacing(self, names: set[str]) -> None:
        self.put(self.pending_path, json.dumps(sorted(names)).encode())
        self.manifest_path.unlink(missing_ok=True)
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def temporary_path(self) -> Path:
        return self.folder / f".bart-prep-{digest_of(self.manifest_name)}-{os.urandom(8).hex()}.tmp"

    def put(self, path: Path, content: bytes) -> None:
        temporary = self.temporary_path()
        try:
            temporary.write_bytes(content)
            _flush(temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


class DraftFile:
    """A file being written under a temporary name, and its running checksum."""

    def __init__(self, path: Path, final_path: Path) -> None:
        self.path = path
        self.size = 0
        self.checksum = new_checksum()
        self._final_path = final_path
        self._file = path.open("xb", buffering=0)

    def write(self, data: Any) -> None:
        """Appends bytes or a contiguous array."""
        view = memoryview(data)
        if not view.nbytes:
            return
        view = view.cast("B")
        self.checksum.update(view)
        self.size += len(view)
        try:
            while view:
                view = view[self._file.write(view) :]
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._final_path)) from None

    def close(self) -> None:
        self._file.close()


class Draft:
    def __init__(self, output: Output) -> None:
        self._output, self._owned = output, output.owned()
        self._opened: dict[str, DraftFile] = {}
        self._adopted: dict[str, tuple[Path, str]] = {}
        self.absent: list[FileRecord] = []  # for the manifest to list, as if they had been written and then deleted

    def open(self, name: str) -> DraftFile:
        self._check_free(name)
        self._opened[name] = DraftFile(self._output.temporary_path(), self._output.folder / name)
        return self._opened[name]

    def write(self, name: str, content: bytes) -> None:
        """Adds a small file. One that is there already with the same bytes is no obstacle, whoever wrote it."""
        path = self._output.folder / name
        if not (path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content):
            self._check_free(name)
        file = self._opened[name] = DraftFile(self._output.temporary_path(), path)
        file.write(content)
        file.close()

    def adopt(self, name: str, path: Path, checksum: str | None = None) -> None:
        """Adds a finished file from the same file system. The commit moves it."""
        self._check_free(name)
        self._adopted[name] = (path, checksum or checksum_of(path))

    def commit(self, settings: Mapping[str, Any], inputs: Sequence[FileRecord], counts: Mapping[str, Any]) -> Manifest:
        output, files = self._output, dict(self._adopted)
        for name, file in self._opened.items():
            file.close()
            files[name] = (file.path, file.checksum.hexdigest())
        records = list(self.absent)
        for name, (path, checksum) in sorted(files.items()):
            _flush(path)
            status = path.stat()
            records.append(FileRecord(name, status.st_size, status.st_mtime_ns, checksum))
        records.sort(key=lambda record: record.path)
        manifest = Manifest(settings=dict(settings), inputs=list(inputs), outputs=records, counts=dict(counts))
        # The old files go first: fairseq would load a new .bin beside an old .idx without complaint.
        output.begin_replacing(output.owned() | set(files))
        for name, (path, _) in sorted(files.items()):
            path.replace(output.folder / name)
        _flush(output.folder)
        output.put(output.manifest_path, manifest.to_bytes())
        output.pending_path.unlink(missing_ok=True)
        return manifest

    def discard(self) -> None:
        for file in self._opened.values():
            with suppress(OSError):
                file.close()
            file.path.unlink(missing_ok=True)

    def _check_free(self, name: str) -> None:
        if name not in self._owned and os.path.lexists(self._output.folder / name):
            self._output.check_free([name])


def sweep(outputs: Iterable[Output]) -> None:
    """Removes the temporary files of a run that was killed. A folder is listed once, however many outputs it has."""
    marks: dict[Path, set[str]] = {}
    for output in outputs:
        marks.setdefault(output.folder, set()).add(digest_of(output.manifest_name))
    for folder, own in marks.items():
        for name in os.listdir(folder) if folder.is_dir() else ():
            if (match := _TEMPORARY.fullmatch(name)) and match[1] in own:
                (folder / name).unlink(missing_ok=True)


def _flush(path: Path) -> None:
    """In a SLURM job the node may die, so a file reaches the disk before the manifest that vouches for it."""
    if "SLURM_JOB_ID" not in os.environ:
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot flush a folder
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)
