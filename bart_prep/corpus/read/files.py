"""From what the user typed (files, folders, globs, pipes) to the list of files that make up a corpus."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord, Manifest, manifests_in, read_manifest
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list, is_pipe

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zstd")


@dataclass(frozen=True)
class InputFile:
    """One file of a corpus."""

    path: Path
    name: str  # for messages, and for naming outputs
    recorded: FileRecord | None = None  # set if `shard` wrote the file, which is then read exactly as it is
    epoch: int = 0

    @property
    def plain_name(self) -> Path:
        """The file's name without a compression suffix."""
        name = Path(Path(self.name).name)
        return Path(name.stem) if name.suffix.lower() in _COMPRESSED else name

    @property
    def size(self) -> int:
        return self.path.stat().st_size


class _ShardsOutput(Output):
    """In the OUT of a `run`, a spare manifest lies beside the folder, which users delete whole to free space."""

    @property
    def _spare_path(self) -> Path:
        return self.folder.parent / f".manifest-{self.folder.name}.json"

    def manifest(self) -> Manifest | None:
        if self.manifest_path.exists() or self.pending_path.exists():
            return super().manifest()
        spare = read_manifest(self._spare_path)
        return spare if spare and not any((self.folder / file.path).exists() for file in spare.outputs) else None

    def put(self, path: Path, content: bytes) -> None:
        run = Output.in_folder(self.folder.parent, "run")
        if path == self.manifest_path and run.manifest():
            run.sweep()
            run.put(self._spare_path, content)
        super().put(path, content)


def shards_output(folder: Path) -> Output:
    return _ShardsOutput.in_folder(folder, "shards")


def shards_in(folder: Path) -> list[InputFile]:
    """What `shard` wrote to the folder, in order and with valid last, whether or not the files are still there."""
    output = shards_output(folder)
    if output.pending_path.exists():
        raise DataError(f"{folder} is unfinished. Run the command that shards into it again.")
    manifest = output.manifest()
    if manifest is None:
        return []
    epochs = {name: shard["epoch"] for name, shard in manifest.counts["shards"].items()}
    files = sorted(manifest.outputs, key=lambda file: (file.path not in epochs, len(file.path), file.path))
    return [InputFile(folder / file.path, str(folder / file.path), file, epochs.get(file.path, 0)) for file in files]


@contextmanager
def opened(corpus: Paths, output_dir: Path | None = None) -> Iterator[list[InputFile]]:
    """The corpus's files. A pipe is copied to a nameless file in `output_dir`, since steps may read more than once."""
    arguments = as_list(corpus)
    if not arguments:
        raise UsageError("Name the corpus: files, folders, globs, or - for standard input.")
    with ExitStack() as stack:
        sources = []
        for argument in arguments:
            if is_pipe(argument):
                copy = stack.enter_context(tempfile.TemporaryFile(dir=output_dir))
                pipe = sys.stdin.buffer if argument == "-" else stack.enter_context(open(argument, "rb"))
                shutil.copyfileobj(pipe, copy, 1 << 20)
                copy.flush()
                sources.append(InputFile(Path(f"/dev/fd/{copy.fileno()}"), "stdin" if argument == "-" else argument))
            else:
                sources += find(argument, output_dir)
        yield _each_once(sources)


def find(argument: str, output_dir: Path | None = None) -> list[InputFile]:
    """The files that one file name, folder or glob stands for."""
    path = Path(argument)
    if path.is_file():
        known = [shard for shard in shards_in(path.parent) if shard.path == path]
        return known or [InputFile(path, argument)]
    if path.is_dir():
        found = _in_folder(path, output_dir)
        if not found:
            raise DataError(f"{argument} holds no corpus files. Hidden files and bart-prep's outputs do not count.")
        return found
    found = list(_among(map(Path, sorted(glob.glob(argument, recursive=True))), output_dir, set()))
    if not found:
        problem = "matches no corpus file" if glob.has_magic(argument) else "does not exist"
        raise DataError(f"{argument} {problem}. Check the path; the current folder is {Path.cwd()}.")
    return found


def _in_folder(folder: Path, output_dir: Path | None) -> list[InputFile]:
    """A folder from `shard` stands for its shards, unless it also holds the corpus that they were made of."""
    files, manifest = list(_walk(folder, output_dir, set())), shards_output(folder).manifest()
    made_of = {folder / file.path for file in manifest.inputs} if manifest else set()
    if any(file.path in made_of for file in files) or (files and not manifest):
        return files
    if files:
        report.warn(
            f"{folder} stands for its shards, so {report.plural(len(files), 'other file')} in it will not be read."
        )
    return [shard for shard in shards_in(folder) if shard.epoch == 0]  # later epochs repeat the documents


def _walk(folder: Path, output_dir: Path | None, seen: set[Path]) -> Iterator[InputFile]:
    visible = (folder / name for name in sorted(os.listdir(folder)) if not name.startswith("."))
    return _among(visible, output_dir, seen)


def _among(paths: Iterable[Path], output_dir: Path | None, seen: set[Path]) -> Iterator[InputFile]:
    """The corpus files among the paths and below them. `seen` stops links from leading in circles."""
    ours: dict[Path, set[str]] = {}
    for path in paths:
        if path.parent not in ours:
            ours[path.parent] = _our_files(path.parent)
        resolved = path.resolve()
        if path.name in ours[path.parent] or resolved in seen or (output_dir and resolved == output_dir.resolve()):
            continue
        seen.add(resolved)
        if path.is_dir():
            if not Output.in_folder(path, "run").manifest():
                yield from _walk(path, output_dir, seen)
        elif path.is_file():
            yield InputFile(path, str(path))
        elif not path.exists():
            raise DataError(f"{path} is a broken link. Mend it or remove it.")


def _our_files(folder: Path) -> set[str]:
    manifests = manifests_in(folder)
    names = {path.name for path in manifests}.union(*(Output(folder, path.name).owned() for path in manifests))
    for pending in folder.glob(".*.json.pending"):
        name = pending.name.removesuffix(".pending")
        names |= Output(folder, name).owned()
    return names


def _each_once(sources: list[InputFile]) -> list[InputFile]:
    distinct: dict[Path, InputFile] = {}
    for source in sources:
        if distinct.setdefault(source.path.resolve(), source) is not source:
            report.warn(f"{source.name} is named more than once, and is read once.")
    return list(distinct.values())
