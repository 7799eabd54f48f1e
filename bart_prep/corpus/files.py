"""Turns what the user typed (files, folders, globs and pipes) into the list of files that make up a corpus.

A corpus may have hundreds of thousands of files. So paths are strings here, a file costs one system call, and a
folder's manifests are read once however many of its files are named.
"""

import glob
import os
import shutil
import stat
import sys
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import takewhile
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import manifests_in
from bart_prep.base.output import Output
from bart_prep.base.paths import Paths, as_list, is_pipe
from bart_prep.corpus.documents import FileStatus, InputFile
from bart_prep.corpus.shard_folders import read_shard_files, shards_output
from bart_prep.corpus.splits import assign_splits, drop_side_files, refuse_two_formats, select_splits


def require_paths(corpus: Paths) -> list[str]:
    """Returns the paths as a list, and refuses an empty one."""
    if paths := as_list(corpus):
        return paths
    raise UsageError("Name the corpus: files, folders, globs, or - for standard input.")


@contextmanager
def open_corpus_files(
    corpus: Paths,
    output_dir: Path | None = None,
    *,
    splits: Collection[str] | None = ("train",),
    left_out: list[str] | None = None,
) -> Iterator[Sequence[InputFile]]:
    """Yields the corpus's files, each once. A folder or a glob stands for these `splits`, or for all if that is None.

    A pipe is copied to a nameless file in `output_dir`, since steps may read more than once. Sentences that name what
    was left out are added to `left_out`, for a summary. Without that list they are printed at once.
    """
    finder = _FileFinder(output_dir, splits)
    files = []
    with ExitStack() as stack:
        for argument in require_paths(corpus):
            if is_pipe(argument):
                copy = stack.enter_context(tempfile.TemporaryFile(dir=output_dir))
                pipe = sys.stdin.buffer if argument == "-" else stack.enter_context(open(argument, "rb"))
                shutil.copyfileobj(pipe, copy, 1 << 20)
                copy.flush()
                files.append(InputFile(Path(f"/dev/fd/{copy.fileno()}"), "stdin" if argument == "-" else argument))
            else:
                files += finder.find(argument)
        files, remarks = finder.finish(files)
        if left_out is None:
            for remark in remarks:
                report.say(remark)
        else:
            left_out += remarks
        yield files


class _FileFinder:
    """Finds the files that the arguments of one command stand for, and remembers which it left out."""

    def __init__(self, output_dir: Path | None, splits: Collection[str] | None) -> None:
        self._output_dir = output_dir and os.path.realpath(output_dir)
        self._splits = splits
        self._left_out: dict[str, list[InputFile]] = defaultdict(list)  # by reason
        self._shards_in = cache(lambda folder: {shard.path: shard for shard in read_shard_files(folder)})
        self._outputs_in = cache(_our_outputs_in)
        self._resolve = cache(os.path.realpath)

    def find(self, argument: str) -> Sequence[InputFile]:
        """Returns the corpus files that one file, folder or glob stands for."""
        path = Path(argument)
        if path.is_file():
            return [self._shards_in(path.parent).get(path) or InputFile(path, argument, status=FileStatus.of(path))]
        if path.is_dir():
            top = path
            files = self._find_in_folder(path)
            problem = "holds no corpus files. Hidden files and bart-prep's outputs do not count."
        else:
            top = Path(*takewhile(lambda name: not glob.has_magic(name), path.parts))
            files = self._find_by_glob(argument)
            problem = "matches no corpus file" if glob.has_magic(argument) else "does not exist"
            problem += f". Check the path; the current folder is {Path.cwd()}."
        if not files:
            raise DataError(f"{argument} {problem}")
        if files[0].shard_record:
            return files
        files = assign_splits(top, files)
        data_files = drop_side_files(files)
        self._note_left_out(files, data_files, "with no data")
        if self._splits is None:
            return data_files
        chosen = select_splits(argument, data_files, self._splits)
        if "train" in self._splits:
            self._note_left_out(data_files, chosen, "of other splits")
        refuse_two_formats(argument, chosen)
        return chosen

    def finish(self, files: Sequence[InputFile]) -> tuple[list[InputFile], list[str]]:
        """Returns the files without repeats, and sentences on the repeats and on the files that no argument gave."""
        unique: dict[str, InputFile] = {}
        repeated = []
        for file in files:
            if file.real_path in unique:
                repeated.append(file.name)
            else:
                unique[file.real_path] = file
        remarks = [f"Read once, though named more than once: {report.first_few(repeated)}."] if repeated else []
        for reason, others in self._left_out.items():
            unread = {file.real_path: file.name for file in others if file.real_path not in unique}
            if unread:
                names = report.first_few(list(unread.values()), 8)
                remarks.append(
                    f"Left out {report.plural(len(unread), 'file')} {reason}: {names}. To read one, name it."
                )
        return list(unique.values()), remarks

    def _note_left_out(self, files: Sequence[InputFile], kept: Sequence[InputFile], reason: str) -> None:
        if len(kept) < len(files):
            kept_names = {file.name for file in kept}
            self._left_out[reason] += (file for file in files if file.name not in kept_names)

    def _find_in_folder(self, folder: Path) -> Sequence[InputFile]:
        """A folder from `shard` stands for its shards, unless it also holds the corpus that they were made from."""
        files = list(self._walk(str(folder), set()))
        if manifest := shards_output(folder).manifest():
            shard_inputs = {folder / record.path for record in manifest.inputs}
            if any(file.path in shard_inputs for file in files):
                return files
        elif files:
            return files
        self._note_left_out(files, [], "in a folder of shards")
        return [shard for shard in read_shard_files(folder) if shard.epoch == 0]  # later epochs repeat the documents

    def _find_by_glob(self, pattern: str) -> Sequence[InputFile]:
        """A glob leaves out our outputs, unless shards are all that it matches."""
        paths = [str(Path(name)) for name in sorted(set(_expand_glob("", pattern.split("/"))))]
        if files := list(self._files_among(paths, set())):
            return files
        outside = (path for path in map(Path, paths) if self._resolve(str(path.parent)) != self._output_dir)
        return [shard for path in outside if (shard := self._shards_in(path.parent).get(path))]

    def _walk(self, folder: str, walked: set[str]) -> Iterator[InputFile]:
        """Yields the corpus files below a folder, in name order. `walked` collects the folders' real paths."""
        walked.add(self._resolve(folder))
        prefix = "" if folder == "." else os.path.join(folder, "")
        visible = (prefix + name for name in sorted(os.listdir(folder)) if not name.startswith("."))
        return self._files_among(visible, walked, from_glob=False)

    def _files_among(self, paths: Iterable[str], walked: set[str], from_glob: bool = True) -> Iterator[InputFile]:
        """Yields the corpus files among the paths and below them. A glob may match a folder and then its files too."""
        for path in paths:
            folder, name = os.path.split(path)
            if name in self._outputs_in(folder):
                continue
            status = os.lstat(path)
            if not stat.S_ISLNK(status.st_mode) and name not in ("", ".", ".."):
                real_path = os.path.join(self._resolve(folder), name)
            elif os.path.exists(path):
                status = os.stat(path)
                real_path = os.path.realpath(path)
            else:
                raise DataError(f"{path} is a broken link. Repair it or remove it.")
            if real_path in walked or real_path == self._output_dir:
                continue
            if stat.S_ISREG(status.st_mode) and not (from_glob and self._resolve(folder) in walked):
                yield InputFile(path, path, status=FileStatus(real_path, status.st_size, status.st_mtime_ns))
            elif stat.S_ISDIR(status.st_mode) and "manifest-run.json" not in self._outputs_in(path):
                yield from self._walk(path, walked)


def _expand_glob(prefix: str, levels: Sequence[str]) -> Iterator[str]:
    """Yields what `glob.glob` gives for a pattern that is split at its slashes, but never follows links in a circle.

    `prefix` is not a pattern. It is empty or ends with a slash.
    """
    if "**" not in levels:
        yield from glob.iglob(glob.escape(prefix) + "/".join(levels))
        return
    place = levels.index("**")
    levels_after = levels[place + 1 :]
    tops = _expand_glob(prefix, [*levels[:place], ""]) if place else [prefix]
    for top in tops:
        if top and not levels_after:
            yield top
        for folder in _folders_below(top, set()):
            yield from _expand_glob(folder, levels_after or ["*"])


def _folders_below(top: str, seen: set[str]) -> Iterator[str]:
    """Yields the folder and all visible folders below it, each once and with a slash at its end."""
    if (real_path := os.path.realpath(top)) not in seen:
        seen.add(real_path)
        yield top
        for folder in sorted(glob.glob(glob.escape(top) + "*/")):
            yield from _folders_below(folder, seen)


def _our_outputs_in(folder_name: str) -> set[str]:
    """Returns the names of the files in a folder that bart-prep wrote or was writing, with their manifests."""
    folder = Path(folder_name)
    if not any("manifest" in name for name in os.listdir(folder)):
        return set()
    manifests = {path.name for path in manifests_in(folder)}
    unfinished = {path.stem for path in folder.glob(".*.json.pending")}
    return manifests.union(*(Output(folder, name).owned_names() for name in manifests | unfinished))
