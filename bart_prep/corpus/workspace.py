"""What the steps of cleaning and shuffling share: the corpus, the settings, the memory and the work folders."""

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord, digest_of
from bart_prep.base.output import Input, Output, make_private_folder
from bart_prep.base.steps import Step
from bart_prep.base.workers import Workers, memory_limit
from bart_prep.corpus.parts import MOST_PARTS, Part, SliceIndexStep
from bart_prep.corpus.shard_folders import shards_output
from bart_prep.corpus.sources import Corpus
from bart_prep.settings.corpus_settings import ShardSettings
from bart_prep.settings.declaration import recorded_settings

R = TypeVar("R")

WORK_FOLDER = ".bart-prep-work"
LEAST_READ = 128 << 10  # bytes from a sorted run at a time; on a cluster, each read is a request to a server
_PART_SIZE = 32 << 20  # small files are read together, since each sorted run costs every shard a seek
_MANY_FILES = 500  # fewer go into up to 64 parts however small they are, so that a bad file costs little finished work
_LEAST_BUFFER = 125_000_000  # for the same reason, fewer files are read at once rather than into smaller buffers
_SMALL_FILE = 64 << 10  # files under this average size are mostly work for Python, which threads only slow down


@dataclass(frozen=True)
class Workspace:
    """One corpus on its way into the shards in `folder`."""

    corpus: Corpus
    folder: Path
    settings: ShardSettings
    index: SliceIndexStep
    dropped_dir: Path  # gets the examples of dropped documents

    def __post_init__(self) -> None:
        if self.settings.language_alpha != 1 and not self.corpus.languages:
            raise UsageError("--language-alpha weighs languages, so give each [[source]] in the config a language.")

    @property
    def output(self) -> Output:
        """The published shards."""
        return shards_output(self.folder)

    @cached_property
    def work_dir(self) -> Path:
        """The hidden folder for the plan, and for shards that wait to be published."""
        return self.folder / WORK_FOLDER

    @cached_property
    def scratch_dir(self) -> Path:
        """The folder for the large temporary files. Its name follows from the output's, so every task finds it."""
        if not self.settings.tmp_dir:
            return self.work_dir
        folder = self.settings.tmp_dir / f".bart-prep-{digest_of(str(self.folder.resolve()))}"
        _refuse_foreign_folder(folder)
        return folder

    @cached_property
    def fingerprint(self) -> tuple[Sequence[Input], dict[str, Any]]:
        """All the inputs and settings that the shards depend on."""
        inputs, settings = self.corpus.fingerprint(self.output)
        return inputs, settings | recorded_settings(self.settings)

    @cached_property
    def streams(self) -> int:
        """The most parts of the corpus to read at once."""
        if self.corpus.size < _SMALL_FILE * len(self.corpus.files):
            return 1
        return self._buffer_count

    def gathering_streams(self, runs: int) -> int:
        """Returns the most shards to gather at once from so many runs, so that each has the memory for large reads."""
        return max(1, min(4 * self._buffer_count, self._most_runs // runs))

    def needs_merging(self, buffer_size: int) -> bool:
        """Whether buffers of this size would give so many runs that even one shard at a time had only small reads."""
        return self.settings.shuffle and self.corpus.estimated_text_bytes > buffer_size * max(self._most_runs, 8)

    def buffer_size(self, units: int, workers: Workers, streams: int) -> int:
        """Returns the bytes that each of so many units may use, if at most `streams` of them run at once."""
        return max(1, self.total_buffer_size // workers.stream_count(units, streams))

    def parts(self, step_name: str, **settings: object) -> list[Part]:
        """Returns the units of a step that reads the corpus.

        Their settings say how each is read and filtered, and also hold the step's own `settings`.
        """
        corpus = self.corpus
        enough = _PART_SIZE if len(corpus.files) > _MANY_FILES else min(_PART_SIZE, corpus.size // 64)
        parts = list(self.index.plan_parts(step_name, self.scratch_dir, max(enough, corpus.size // MOST_PARTS)))
        for part in parts:
            source = corpus.sources[part.source]
            part.settings.update(recorded_settings(corpus.filtering_of(source)), **settings)
            if function := corpus.function_of(source):
                part.settings["clean_with"] = [function.name, function.version]
        return parts

    def expected_shards(self) -> int:
        """Guesses the number of shards in all epochs. A shard counts once, however many languages it has."""
        settings = self.settings
        return (
            settings.num_shards or int(self.corpus.estimated_text_bytes) // settings.shard_size + 1
        ) * settings.epochs

    def expected_files(self) -> int:
        """Guesses the number of shard files. A shard has one for each language."""
        return self.expected_shards() * max(len(self.corpus.languages), 1)

    def create_folders(self) -> None:
        self.check_can_publish()
        make_private_folder(self.work_dir)
        if self.scratch_dir != self.work_dir:
            make_private_folder(self.scratch_dir)
            _refuse_foreign_folder(self.scratch_dir)

    def check_can_publish(self) -> None:
        """Refuses, before the long work, what would stop the shards from being put in place."""
        if self.corpus.languages and not all(file.language for file in self.corpus.valid_files):
            raise UsageError("Each language needs its own valid documents, so use --valid-docs in place of --valid.")
        names = ["shard-00000.txt", "shard-00000.jsonl"]
        if self.settings.valid_docs != 0:
            names += ["valid.txt", "valid.jsonl"]
        self.output.refuse_overwrite(names, self.corpus.paths())

    def discard_unless_resumable(self) -> None:
        """Cleans up after bad input. If other files were read well, that work stays for the next run."""
        if len(self.corpus.files) == 1 or not any(self.scratch_dir.glob("manifest-*.json")):
            self.remove_work()
            with suppress(OSError):
                self.folder.rmdir()

    def remove_work(self) -> None:
        """Deletes the temporary folders."""
        # The plan goes first, so that what a kill leaves of the folders does not pass for work to finish.
        with suppress(OSError):
            Output.in_folder(self.work_dir, "plan").manifest_path.unlink()
        with ThreadPoolExecutor() as threads:  # deleting a GB takes the operating system up to a second
            threads.map(Path.unlink, list(self.scratch_dir.glob("*.runs")))
        for folder in (self.scratch_dir, self.work_dir):
            shutil.rmtree(folder, ignore_errors=True)

    @cached_property
    def total_buffer_size(self) -> int:
        """Half of the memory. The rest is for the blocks that are being worked on, and for Python itself."""
        return min(self.settings.memory, memory_limit()) // 2

    @property
    def _most_runs(self) -> int:
        """A load may take a quarter of the buffer, and has a share of each run."""
        return self.total_buffer_size // (4 * LEAST_READ)

    @property
    def _buffer_count(self) -> int:
        return max(2, self.total_buffer_size // _LEAST_BUFFER)


class CorpusPass(Step[Part, R]):
    """A step that reads the corpus, a part in each unit, and writes temporary files."""

    shareable = temporary = True

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.follows = [workspace.index]

    def expected_units(self) -> int:
        return len(self.workspace.parts(self.name))

    def prepare(self, units: Sequence[Part], workers: Workers) -> None:
        workspace = self.workspace
        workspace.create_folders()
        workspace.index.find_part_starts(units, workers)
        self.max_parallel_units = workspace.streams
        self.buffer_size = workspace.buffer_size(len(units), workers, workspace.streams)

    def files_named(self, suffix: str) -> list[FileRecord]:
        """Returns the files with this suffix that the parts have written to the scratch folder, in their order."""
        return [file for done in self.results() for file in done.manifest.outputs if file.path.endswith(suffix)]

    def discard_work(self) -> None:
        self.workspace.discard_unless_resumable()


def even_cuts(low: int, high: int, count: int) -> list[int]:
    """Returns the bounds of `count` nearly equal ranges from `low` to `high`, or of fewer, so that none is empty."""
    count = min(count, high - low)
    return [low + (high - low) * step // count for step in range(count + 1)]


def _refuse_foreign_folder(folder: Path) -> None:
    """In a shared place, someone else could have made a folder of that name, to read or plant text."""
    if folder.is_symlink() or (folder.exists() and folder.stat().st_uid != os.geteuid()):
        raise DataError(f"{folder} belongs to someone else, or is a link. Choose another --tmp-dir.")
