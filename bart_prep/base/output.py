"""Making an output folder, and taking turns in it.

Atomic outputs: a set of files that appears whole, with its manifest last, or not at all.

    output = Output.in_folder(folder, "shards")
    if not output.current(settings, inputs):
        with output.writing(inputs) as draft:
            draft.open("shard-00000.txt").write(text)
            draft.commit(settings, records, counts)

Files are written under unique temporary names and renamed. While they are being renamed, a `.pending` file lists
them: it marks the output as unfinished, and tells the next run that the files are ours to replace.
"""

import errno
import fcntl
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.checksums import WORTH_REMEMBERING, checksum_of
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, Manifest, digest_of, is_plain_name, read_manifest, relative
from bart_prep.base.packed import packed
from bart_prep.base.ranges import SharedFile


@contextmanager
def made_folder(folder: Path) -> Iterator[None]:
    """Makes the folder, and takes it away again if the work fails and leaves it empty."""
    missing = [level for level in (folder, *folder.parents) if not level.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise DataError(f"{folder} cannot be a folder, because a file is in the way. Choose another output.") from None
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for level in missing:
                level.rmdir()
        raise


def make_private(folder: Path) -> None:
    """Makes a folder for copies of the user's text, which nobody else may open."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(OSError):  # some file systems have no modes
        folder.chmod(0o700)


@contextmanager
def taking_turns(folder: Path, *, shared: bool = False) -> Iterator[None]:
    """Makes the folder, and waits until no other command works in it. The tasks of one array share a turn.

    This only saves two commands from undoing each other's work. Cluster file systems may not honour the lock, so
    nothing depends on it for correctness.
    """
    if shared:
        folder.mkdir(parents=True, exist_ok=True)  # so that a failing task does not take it away from the others
    with made_folder(folder):
        descriptor = os.open(folder, os.O_RDONLY)
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            try:
                fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                report.say(f"Waiting for another bart-prep to finish with {folder}")
                fcntl.flock(descriptor, mode)
                folder.mkdir(parents=True, exist_ok=True)
            except OSError:
                pass
            yield
        finally:
            os.close(descriptor)


_TEMPORARY = re.compile(r"\.bart-prep-([0-9a-f]{16})-[0-9a-f]{16}\.tmp")

Input = Path | str | FileRecord  # a record stands for a file that is gone, and was known to have that content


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
        return manifest if manifest and manifest.settings == settings and self.has_inputs(manifest, inputs) else None

    def has_inputs(self, manifest: Manifest, inputs: Sequence[Input]) -> bool:
        return len(manifest.inputs) == len(inputs) and all(
            known.checksum == one.checksum if isinstance(one, FileRecord) else known.matches(one, self.folder)
            for known, one in zip(manifest.inputs, inputs, strict=True)
        )

    def whole(self, manifest: Manifest, *, verify: bool = False) -> bool:
        """Whether the files are as they were written. `verify` reads them even if their times say so."""
        files = [(file, self.folder / file.path) for file in manifest.outputs]
        intact = all(file.matches(path, self.folder) and not (verify and not file.holds(path)) for file, path in files)
        return intact and not self.pending_path.exists()

    def current(self, settings: Mapping[str, Any], inputs: Sequence[Input] = ()) -> Manifest | None:
        """The manifest, if the work is done: same settings, same inputs, and the files as they were written."""
        manifest = self.made_from(settings, inputs)
        return manifest if manifest and self.whole(manifest) else None

    def refresh(self, manifest: Manifest, inputs: Sequence[Input]) -> None:
        """Notes the new times and places of files whose content has just been found unchanged, to read them no more."""

        def renewed(known: FileRecord, one: Input) -> FileRecord:
            if isinstance(one, FileRecord) or not os.path.isfile(one):
                return known
            now = FileRecord(relative(one, self.folder), known.size, os.stat(one).st_mtime_ns, known.checksum)
            return now if now == known or known.matches(one, self.folder) else known

        outputs = [renewed(file, self.folder / file.path) for file in manifest.outputs]
        fresh = msgspec.structs.replace(manifest, inputs=packed(map(renewed, manifest.inputs, inputs)), outputs=outputs)
        pairs = zip(chain(fresh.inputs, outputs), chain(manifest.inputs, manifest.outputs), strict=True)
        changed = sum(now.size for now, known in pairs if now != known)
        if changed >= WORTH_REMEMBERING and self.manifest() == manifest:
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
        names = {path.name for path in replaced}
        for path in inputs if replaced else ():
            if (path.name in names or path.is_symlink()) and path.resolve() in replaced:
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

    def put(self, path: Path, content: bytes | bytearray) -> None:
        temporary = self.temporary_path()
        try:
            temporary.write_bytes(content)
            _flush(temporary)
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)


class Draft:
    def __init__(self, output: Output) -> None:
        self._output, self._owned = output, output.owned()
        self._opened: dict[str, SharedFile] = {}
        self._adopted: dict[str, tuple[Path, str]] = {}

    def open(self, name: str) -> SharedFile:
        self._check_free(name)
        self._opened[name] = SharedFile(self._output.temporary_path(), self._output.folder / name)
        return self._opened[name]

    def write(self, name: str, content: bytes) -> None:
        """Adds a small file. One that is there already with the same bytes is no obstacle, whoever wrote it."""
        path = self._output.folder / name
        if not (path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content):
            self._check_free(name)
        file = self._opened[name] = SharedFile(self._output.temporary_path(), path)
        file.write(content)
        file.close()

    def adopt(self, name: str, path: Path, checksum: str | None = None) -> None:
        """Adds a finished file from the same file system. The commit moves it."""
        self._check_free(name)
        self._adopted[name] = (path, checksum or checksum_of(path))

    def commit(self, settings: Mapping[str, Any], inputs: Iterable[FileRecord], counts: Mapping[str, Any]) -> Manifest:
        output, files = self._output, dict(self._adopted)
        for name, file in self._opened.items():
            file.close()
            files[name] = (file.path, file.checksum.hexdigest())
        records = []
        for name, (path, checksum) in sorted(files.items()):
            _flush(path)
            status = path.stat()
            records.append(FileRecord(name, status.st_size, status.st_mtime_ns, checksum))
        manifest = Manifest(settings=dict(settings), inputs=packed(inputs), outputs=records, counts=dict(counts))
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
