"""From what the user typed (files, folders, globs, pipes) to the list of files that make up a corpus."""

import glob
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import manifests_in
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list, is_pipe
from bart_prep.corpus.read.input_file import InputFile, Warnings
from bart_prep.corpus.read.shard_folders import shards_in, shards_output
from bart_prep.corpus.read.tables.side_files import without_side_files

__all__ = ["InputFile", "find", "opened"]


@contextmanager
def opened(corpus: Paths, output_dir: Path | None = None) -> Iterator[list[InputFile]]:
    """The corpus's files. A pipe is copied to a nameless file in `output_dir`, since steps may read more than once."""
    arguments = as_list(corpus)
    if not arguments:
        raise UsageError("Name the corpus: files, folders, globs, or - for standard input.")
    with ExitStack() as stack:
        files, finder = [], _Finder(output_dir)
        for argument in arguments:
            if is_pipe(argument):
                copy = stack.enter_context(tempfile.TemporaryFile(dir=output_dir))
                pipe = sys.stdin.buffer if argument == "-" else stack.enter_context(open(argument, "rb"))
                shutil.copyfileobj(pipe, copy, 1 << 20)
                copy.flush()
                files.append(InputFile(Path(f"/dev/fd/{copy.fileno()}"), "stdin" if argument == "-" else argument))
            else:
                files += finder.find(argument)
        yield _as_corpus(files)


def find(argument: str, output_dir: Path | None = None) -> list[InputFile]:
    """The files that one file name, folder or glob stands for."""
    return _as_corpus(_Finder(output_dir).find(argument))


class _Finder:
    """Reads each folder's manifests once, however many of its files are named."""

    def __init__(self, output_dir: Path | None) -> None:
        self._output_dir = output_dir and os.path.realpath(output_dir)
        self._shards = cache(lambda folder: {shard.path: shard for shard in shards_in(folder)})
        self._ours = cache(_our_files)

    def find(self, argument: str) -> list[InputFile]:
        path = Path(argument)
        if path.is_file():
            return [self._shards(path.parent).get(path) or InputFile(path, argument)]
        if path.is_dir():
            found = self._in_folder(path)
            problem = "holds no corpus files. Hidden files and bart-prep's outputs do not count."
        else:
            found = self._matching(argument)
            problem = "matches no corpus file" if glob.has_magic(argument) else "does not exist"
            problem += f". Check the path; the current folder is {Path.cwd()}."
        if not found:
            raise DataError(f"{argument} {problem}")
        return found if found[0].recorded else without_side_files(argument, found)

    def _in_folder(self, folder: Path) -> list[InputFile]:
        """A folder from `shard` stands for its shards, unless it also holds the corpus that they were made of."""
        files, manifest = list(self._among(_visible(folder), set())), shards_output(folder).manifest()
        made_of = {folder / file.path for file in manifest.inputs} if manifest else set()
        if any(file.path in made_of for file in files) or (files and not manifest):
            return files
        if files:
            report.warn(
                f"{folder} stands for its shards, so {report.plural(len(files), 'other file')} in it will not be read."
            )
        return [shard for shard in shards_in(folder) if shard.epoch == 0]  # later epochs repeat the documents

    def _matching(self, pattern: str) -> list[InputFile]:
        """A glob leaves out our outputs, unless shards are all that it matches."""
        paths = [Path(name) for name in sorted(set(_expanded("", pattern.split("/"))))]
        if files := list(self._among(paths, set())):
            return files
        outside = (path for path in paths if os.path.realpath(path.parent) != self._output_dir)
        return [shard for path in outside if (shard := self._shards(path.parent).get(path))]

    def _among(self, paths: Iterable[Path], seen: set[str]) -> Iterator[InputFile]:
        """The corpus files among the paths and below them. `seen` stops links from leading in circles."""
        for path in paths:
            resolved = os.path.realpath(path)
            if path.name in self._ours(path.parent) or resolved in seen or resolved == self._output_dir:
                continue
            seen.add(resolved)
            if path.is_dir():
                if not Output.in_folder(path, "run").manifest():
                    yield from self._among(_visible(path), seen)
            elif path.is_file():
                yield InputFile(path, str(path))
            elif not path.exists():
                raise DataError(f"{path} is a broken link. Mend it or remove it.")


def _visible(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]


def _expanded(prefix: str, levels: Sequence[str]) -> Iterator[str]:
    """What `glob.glob` gives for the levels of a pattern, except that `**` never follows a link in a circle.

    `prefix` is plain text, and is empty or ends with a slash.
    """
    if "**" not in levels:
        yield from glob.iglob(glob.escape(prefix) + "/".join(levels))
        return
    at = levels.index("**")
    for top in _expanded(prefix, [*levels[:at], ""]) if at else [prefix]:
        if top and at == len(levels) - 1:
            yield top
        for folder in _folders(top, set()):
            yield from _expanded(folder, levels[at + 1 :] or ["*"])


def _folders(top: str, seen: set[str]) -> Iterator[str]:
    """The folder and all that are visible below it, each once and with a slash at its end."""
    if (resolved := os.path.realpath(top)) not in seen:
        seen.add(resolved)
        yield top
        for folder in sorted(glob.glob(glob.escape(top) + "*/")):
            yield from _folders(folder, seen)


def _our_files(folder: Path) -> set[str]:
    manifests = manifests_in(folder)
    names = {path.name for path in manifests}.union(*(Output(folder, path.name).owned() for path in manifests))
    for pending in folder.glob(".*.json.pending"):
        name = pending.name.removesuffix(".pending")
        names |= Output(folder, name).owned()
    return names


def _as_corpus(files: list[InputFile]) -> list[InputFile]:
    distinct: dict[Path, InputFile] = {}
    for file in files:
        if (resolved := file.path.resolve()) in distinct:
            report.warn(f"{file.name} is named more than once, and is read once.")
        distinct.setdefault(resolved, file)
    warnings = Warnings()
    return [replace(file, warnings=warnings) for file in distinct.values()]
