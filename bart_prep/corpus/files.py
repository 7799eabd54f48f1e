"""From what the user typed (files, folders, globs, pipes) to the list of files that make up a corpus."""

import glob
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, takewhile
from pathlib import Path

import numpy as np
import xxhash

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import manifests_in
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list, is_pipe
from bart_prep.corpus.documents import InputFile, Listed
from bart_prep.corpus.shard_folders import shards_in, shards_output
from bart_prep.corpus.splits import of_splits, refuse_two_formats, with_splits, without_side_files

__all__ = ["InputFile", "opened", "repeats_among"]

Splits = Collection[str] | None  # those that a folder or a glob stands for; None is all


@contextmanager
def opened(
    corpus: Paths, output_dir: Path | None = None, *, splits: Splits = ("train",), left_out: list[str] | None = None
) -> Iterator[Sequence[InputFile]]:
    """The corpus's files. A pipe is copied to a nameless file in `output_dir`, since steps may read more than once.

    Sentences that name what was left out are added to `left_out`, for a summary. Without it they are said at once.
    """
    arguments = as_list(corpus)
    if not arguments:
        raise UsageError("Name the corpus: files, folders, globs, or - for standard input.")
    with ExitStack() as stack:
        files, finder = list[InputFile](), _Finder(output_dir, splits)
        for argument in arguments:
            if is_pipe(argument):
                copy = stack.enter_context(tempfile.TemporaryFile(dir=output_dir))
                pipe = sys.stdin.buffer if argument == "-" else stack.enter_context(open(argument, "rb"))
                shutil.copyfileobj(pipe, copy, 1 << 20)
                copy.flush()
                files.append(InputFile(Path(f"/dev/fd/{copy.fileno()}"), "stdin" if argument == "-" else argument))
            else:
                for file in finder.find(argument):
                    files.append(file)
        yield finder.as_corpus(files, left_out)


def repeats_among(files: Iterable[InputFile]) -> dict[int, int]:
    """The place of each file that is one of the earlier files, and the place of the first of those."""
    digests = np.fromiter((xxhash.xxh3_128_digest(os.fsencode(file.real)) for file in files), "S16")
    _, firsts, groups = np.unique(digests, return_index=True, return_inverse=True)
    firsts = firsts[groups]
    return {int(place): int(firsts[place]) for place in np.flatnonzero(firsts != np.arange(len(firsts)))}


class _Finder:
    """Looks at each file once, and at each folder once however many of its files are named."""

    def __init__(self, output_dir: Path | None, splits: Splits) -> None:
        self._output_dir, self._splits = output_dir and os.path.realpath(output_dir), splits
        self._shards = cache(lambda folder: {shard.path: shard for shard in shards_in(folder)})
        self._ours, self._real = cache(_our_files), cache(os.path.realpath)
        self._left_out: dict[str, list[InputFile]] = {}

    def find(self, argument: str) -> Sequence[InputFile]:
        path, top = Path(argument), argument
        if path.is_file():
            return [self._shards(path.parent).get(path) or InputFile(path, argument, listed=self._look(str(path))[1])]
        if path.is_dir():
            found = self._in_folder(path)
            problem = "holds no corpus files. Hidden files and bart-prep's outputs do not count."
        else:
            found, top = (
                self._matching(argument),
                str(Path(*takewhile(lambda one: not glob.has_magic(one), path.parts))),
            )
            problem = "matches no corpus file" if glob.has_magic(argument) else "does not exist"
            problem += f". Check the path; the current folder is {Path.cwd()}."
        if not found:
            raise DataError(f"{argument} {problem}")
        if found[0].recorded:
            return found
        found = with_splits(top, found)
        found = self._keep(without_side_files(found), found, "with no data")
        if self._splits is not None:
            chosen = of_splits(argument, found, self._splits)
            found = self._keep(chosen, found, "of other splits") if "train" in self._splits else chosen
            refuse_two_formats(argument, found)
        return found

    def as_corpus(self, files: Sequence[InputFile], left_out: list[str] | None) -> Sequence[InputFile]:
        repeats = repeats_among(files)
        again = [file.name for place, file in enumerate(files) if place in repeats]
        remarks = [f"Read once, though named more than once: {report.first_few(again)}."] if again else []
        for reason, others in self._left_out.items():
            read = repeats_among(chain(files, others))
            if names := [file.name for place, file in enumerate(others, len(files)) if place not in read]:
                some = report.first_few(names, 8)
                remarks.append(f"Left out {report.plural(len(names), 'file')} {reason}: {some}. To read one, name it.")
        for remark in remarks:
            (report.say if left_out is None else left_out.append)(remark)
        return [file for place, file in enumerate(files) if place not in repeats]

    def _keep(self, kept: Sequence[InputFile], files: Sequence[InputFile], reason: str) -> Sequence[InputFile]:
        """Those that are kept must be in the order of the files."""
        names = (file.name for file in kept)
        due = next(names, None)
        for file in files if len(kept) < len(files) else ():
            if file.name == due:
                due = next(names, None)
            else:
                self._left_out.setdefault(reason, []).append(file)
        return kept

    def _in_folder(self, folder: Path) -> Sequence[InputFile]:
        """A folder from `shard` stands for its shards, unless it also holds the corpus that they were made of."""
        files, manifest = list(self._below(str(folder), set())), shards_output(folder).manifest()
        made_of = {folder / file.path for file in manifest.inputs} if manifest else set()
        if (files and not manifest) or any(file.path in made_of for file in files):
            return files
        self._keep([], files, "in a folder of shards")
        return [shard for shard in shards_in(folder) if shard.epoch == 0]  # later epochs repeat the documents

    def _matching(self, pattern: str) -> Sequence[InputFile]:
        """A glob leaves out our outputs, unless shards are all that it matches."""
        paths = [str(Path(name)) for name in sorted(set(_expanded("", pattern.split("/"))))]
        if files := list(self._among(paths, set())):
            return files
        outside = (path for path in map(Path, paths) if self._real(str(path.parent)) != self._output_dir)
        return [shard for path in outside if (shard := self._shards(path.parent).get(path))]

    def _below(self, folder: str, seen: set[str]) -> Iterator[InputFile]:
        seen.add(self._real(folder))
        return self._among(_visible(folder), seen, walking=True)

    def _among(self, paths: Iterable[str], seen: set[str], walking: bool = False) -> Iterator[InputFile]:
        """The corpus files among the paths and below them. `seen` has the folders that have been walked through."""
        for path in paths:
            folder, name = os.path.split(path)
            if name in self._ours(folder):
                continue
            mode, listed = self._look(path)
            if listed.real in seen or listed.real == self._output_dir:
                continue
            if stat.S_ISREG(mode) and (walking or self._real(folder) not in seen):
                yield InputFile(path, path, listed=listed)
            elif stat.S_ISDIR(mode) and "manifest-run.json" not in self._ours(path):
                yield from self._below(path, seen)

    def _look(self, path: str) -> tuple[int, Listed]:
        """The file's type, and the rest of what one system call tells."""
        status, (folder, name) = os.lstat(path), os.path.split(path)
        if not stat.S_ISLNK(status.st_mode) and name not in ("", ".", ".."):
            real = os.path.join(self._real(folder), name)
        elif os.path.exists(path):
            status, real = os.stat(path), os.path.realpath(path)
        else:
            raise DataError(f"{path} is a broken link. Mend it or remove it.")
        return status.st_mode, Listed(real, status.st_size, status.st_mtime_ns)


def _visible(folder: str) -> Sequence[str]:
    prefix = "" if folder == "." else os.path.join(folder, "")
    return [prefix + name for name in sorted(os.listdir(folder)) if not name.startswith(".")]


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


def _our_files(name: str) -> set[str]:
    folder, entries = Path(name), os.listdir(name or ".")
    if not any("manifest" in entry for entry in entries):
        return set()
    manifests = manifests_in(folder)
    names = {path.name for path in manifests}.union(*(Output(folder, path.name).owned_names() for path in manifests))
    for pending in folder.glob(".*.json.pending"):
        names |= Output(folder, pending.name.removesuffix(".pending")).owned_names()
    return names
