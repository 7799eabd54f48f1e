"""What the shuffle's steps have in common: the corpus, the settings, and where they keep their files."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bart_prep.base.machine import memory_limit
from bart_prep.base.manifest import digest_of
from bart_prep.base.options import recorded
from bart_prep.base.output import Output
from bart_prep.base.workers import Workers
from bart_prep.corpus.corpus import Corpus
from bart_prep.corpus.parts import Index, Part
from bart_prep.corpus.read.shard_folders import shards_output
from bart_prep.settings.sharding import ShardSettings

WORK = ".bart-prep-work"
_PART_SIZE = 32 << 20  # small files are read together, since each run costs every shard a seek
_LEAST_BUFFER = 125_000_000  # for the same reason, fewer files are read at once rather than into smaller buffers


@dataclass(frozen=True)
class Workspace:
    corpus: Corpus
    folder: Path
    settings: ShardSettings
    index: Index
    dropped_dir: Path

    @property
    def output(self) -> Output:
        return shards_output(self.folder)

    @property
    def work(self) -> Path:
        return self.folder / WORK

    @property
    def scratch(self) -> Path:
        """For the large files."""
        tmp_dir = self.settings.tmp_dir
        return tmp_dir / f".bart-prep-{digest_of(str(self.folder.resolve()))}" if tmp_dir else self.work

    @property
    def mixed(self) -> bool:
        """Whether the shards are anything but the corpus as it is."""
        settings = self.settings
        cleaned = settings.dedup != "none" or settings.exclude or recorded(self.corpus.filtering)
        return bool(cleaned or not self.corpus.plain)

    @property
    def streams(self) -> int:
        """The most units to work on at once."""
        return max(2, self._buffers // _LEAST_BUFFER)

    def memory(self, units: int, workers: Workers, streams: int | None = None) -> int:
        """The buffer of each of so many units."""
        return max(1, self._buffers // workers.streams_for(units, streams or self.streams))

    def parts(self, name: str) -> Iterator[tuple[Part, dict[str, Any]]]:
        """Each with its source's filters, as a manifest records them."""
        corpus = self.corpus
        for part in self.index.parts(name, self.scratch, min(_PART_SIZE, sum(one.size for one in corpus.files) // 64)):
            yield part, recorded(corpus.filtering_of(corpus.sources[corpus.number_of(part.files[0])]))

    def expected_shards(self) -> int:
        settings = self.settings
        shards = settings.num_shards or int(self.corpus.text_estimate()) // settings.shard_size + 1
        return shards * settings.epochs * max(len(self.corpus.languages), 1)

    def begin(self) -> None:
        self.check_free()
        self.scratch.mkdir(parents=True, exist_ok=True)

    def check_free(self) -> None:
        """Refuses, before the long work, what would stop the shards from being put in place."""
        stems = ["shard-00000", *([] if self.settings.valid_docs == 0 else ["valid"])]
        names = [f"{stem}.{suffix}" for stem in stems for suffix in ("txt", "jsonl")]
        self.output.check_free(names, self.corpus.paths())

    def give_up(self) -> None:
        """After bad input. What has been made of the good files stays, so that they need not be read again."""
        if len(self.corpus.files) == 1 or not any(self.scratch.glob("manifest-*.json")):
            self.clean_up()
            with suppress(OSError):
                self.folder.rmdir()

    def clean_up(self) -> None:
        for folder in (self.scratch, self.work):
            shutil.rmtree(folder, ignore_errors=True)

    @property
    def _buffers(self) -> int:
        """The rest of the budget is for the blocks on their way, and for Python itself."""
        return min(self.settings.memory, memory_limit()) // 2
