"""What the shuffle's steps have in common: the corpus, the settings, and where they keep their files."""

import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import digest_of
from bart_prep.base.output import Input, Output, make_private_folder
from bart_prep.base.workers import Workers, memory_limit
from bart_prep.corpus.parts import Index, Part
from bart_prep.corpus.shard_folders import shards_output
from bart_prep.corpus.sources import Corpus
from bart_prep.settings.corpus_settings import ShardSettings
from bart_prep.settings.declaration import recorded_settings

WORK = ".bart-prep-work"
_PART_SIZE = 32 << 20  # small files are read together, since each run costs every shard a seek
_SMALL_FILE = 64 << 10
_LEAST_BUFFER = 125_000_000  # for the same reason, fewer files are read at once rather than into smaller buffers


@dataclass(frozen=True)
class Workspace:
    corpus: Corpus
    folder: Path
    settings: ShardSettings
    index: Index
    dropped_dir: Path
    alone: bool  # one process does all the steps

    def __post_init__(self) -> None:
        if self.settings.language_alpha != 1 and not self.corpus.languages:
            raise UsageError("--language-alpha weighs languages, so give each [[source]] in the config a language.")

    @property
    def output(self) -> Output:
        return shards_output(self.folder)

    @cached_property
    def work(self) -> Path:
        return self.folder / WORK

    @cached_property
    def scratch(self) -> Path:
        """For the large files. Its name follows from the output's, so that every task finds it."""
        if not self.settings.tmp_dir:
            return self.work
        folder = self.settings.tmp_dir / f".bart-prep-{digest_of(str(self.folder.resolve()))}"
        _require_own(folder)
        return folder

    @cached_property
    def fingerprint(self) -> tuple[Sequence[Input], dict[str, Any]]:
        """All the inputs and settings that the shards depend on."""
        inputs, settings = self.corpus.fingerprint(self.output)
        return inputs, settings | recorded_settings(self.settings)

    @property
    def streams(self) -> int:
        """The most units to work on at once. Small files are mostly work for Python, which threads only slow down."""
        return 1 if self._small_files else max(2, self._buffers // _LEAST_BUFFER)

    @property
    def gathering_streams(self) -> int:
        return 4 * max(2, self._buffers // _LEAST_BUFFER)  # a small buffer costs less here: it leaves no small runs

    @cached_property
    def _small_files(self) -> bool:
        return self.corpus.size < _SMALL_FILE * len(self.corpus.files)

    def memory(self, units: int, workers: Workers, streams: int | None = None) -> int:
        """The buffer of each of so many units."""
        return max(1, self._buffers // workers.stream_count(units, streams or self.streams))

    def parts(self, name: str) -> Iterator[tuple[Part, dict[str, Any]]]:
        """Each with its source's filters, as a manifest records them."""
        corpus = self.corpus
        for part in self.index.parts(name, self.scratch, min(_PART_SIZE, corpus.size // 64)):
            yield part, recorded_settings(corpus.filtering_of(corpus.sources[corpus.number_of(part.files[0])]))

    def expected_shards(self) -> int:
        """A shard counts once, however many languages it has."""
        settings = self.settings
        return (settings.num_shards or int(self.corpus.text_estimate) // settings.shard_size + 1) * settings.epochs

    def expected_files(self) -> int:
        return self.expected_shards() * max(len(self.corpus.languages), 1)

    def begin(self) -> None:
        self.check_free()
        make_private_folder(self.work)
        if self.scratch != self.work:
            make_private_folder(self.scratch)
            _require_own(self.scratch)

    def check_free(self) -> None:
        """Refuses, before the long work, what would stop the shards from being put in place."""
        if self.corpus.languages and not all(file.language for file in self.corpus.valid_files):
            raise UsageError("Each language needs its own valid documents, so use --valid-docs in place of --valid.")
        stems = ["shard-00000", *([] if self.settings.valid_docs == 0 else ["valid"])]
        names = [f"{stem}.{suffix}" for stem in stems for suffix in ("txt", "jsonl")]
        self.output.refuse_overwrite(names, self.corpus.paths())

    def give_up(self) -> None:
        """After bad input. What has been made of the good files stays, so that they need not be read again."""
        if len(self.corpus.files) == 1 or not any(self.scratch.glob("manifest-*.json")):
            self.clean_up()
            with suppress(OSError):
                self.folder.rmdir()

    def clean_up(self) -> None:
        with suppress(OSError):  # first, so that what a kill leaves of the folders does not pass for work to finish
            Output.in_folder(self.work, "plan").manifest_path.unlink()
        with ThreadPoolExecutor() as threads:  # deleting a GB takes the kernel up to a second
            threads.map(Path.unlink, list(self.scratch.glob("*.runs")))
        for folder in (self.scratch, self.work):
            shutil.rmtree(folder, ignore_errors=True)

    @cached_property
    def _buffers(self) -> int:
        """The rest of the budget is for the blocks on their way, and for Python itself."""
        return min(self.settings.memory, memory_limit()) // 2


def _require_own(folder: Path) -> None:
    """In a shared place, someone else could have made a folder of that name, to read or plant text."""
    if folder.is_symlink() or (folder.exists() and folder.stat().st_uid != os.geteuid()):
        raise DataError(f"{folder} belongs to someone else, or is a link. Choose another --tmp-dir.")
