"""The shuffled text, a shard at a time: from the sorted runs, or from the files that an earlier command stored."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Hashes, TextBatch
from bart_prep.base.manifest import FORMAT_VERSION, FileRecord, Manifest, digest_of_content
from bart_prep.base.output import Output
from bart_prep.base.ranges import SharedFile, keep_freed_memory
from bart_prep.base.steps import AnyStep
from bart_prep.base.workers import Workers
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.files import InputFile
from bart_prep.corpus.read_counts import total_counts
from bart_prep.corpus.reader import Reader
from bart_prep.corpus.shard_folders import Sharded, listed
from bart_prep.corpus.workspace import Workspace
from bart_prep.shuffle.scatter import Scatter
from bart_prep.shuffle.shard_plan import PlanShards, lines_of, runs_of
from bart_prep.shuffle.sorted_runs import PIECE, Load, Run, damage_in, loads_between

T = TypeVar("T")

_LEAST_READ = 1 << 20  # from each run, if the memory allows: cluster file systems want large reads


class Published(NamedTuple):
    manifest: Manifest
    layout: Sharded


class Shuffled:
    """A step that reads it follows its `steps`, which are none if the text is `stored`."""

    def __init__(self, space: Workspace) -> None:
        self.space, self.stored = space, False
        self.published: Published | None = None  # if the shards' manifest is up to date
        self._same_corpus: Manifest | None = None  # the shards' manifest, if only the settings may differ
        self.scatter = Scatter(space)
        self.plan = PlanShards(space, self.scatter)
        self.steps: Sequence[AnyStep] = [self.scatter, self.plan]

    @classmethod
    def found(cls, space: Workspace) -> "Shuffled":
        """With what the shards' manifest tells. Shards that have been deleted to free space still count."""
        text, (inputs, settings), output = cls(space), space.fingerprint, space.output
        manifest = output.manifest()
        usable = manifest and manifest.version == FORMAT_VERSION and not output.pending_path.exists()
        if manifest and usable and output.has_inputs(manifest, inputs):
            text._same_corpus = manifest
            paths = ((file, space.folder / file.path) for file in manifest.outputs)
            current = manifest.settings == settings | {"method": PlanShards.method_version}
            intact = current and all(file.matches(path, space.folder) or not path.exists() for file, path in paths)
            if intact and (layout := manifest.result(Sharded)):
                text.published = Published(manifest, layout)
        return text

    def as_stored(self) -> "Shuffled":
        text = copy.copy(self)
        text.stored, text.steps = True, []
        return text

    @property
    def corpus_digest(self) -> str:
        """Like `layout`, it raises `Unfinished` until the corpus has been read."""
        return digest_of_content((self._same_corpus or self.plan.results()[0].manifest).inputs)

    @property
    def layout(self) -> Sharded:
        return self.published.layout if self.published else self.plan.results()[0].result.layout

    def files(self) -> list[InputFile]:
        """The shards in order, and then the valid files, which lie with the plan until they are published."""
        folder = self.space.folder
        if self.published and (self.stored or not self.plan.is_done()):
            return listed(self.layout, self.published.manifest.outputs, folder, folder)
        return listed(self.layout, self.plan.results()[0].manifest.outputs, folder, self.space.work)

    def staged(self, name: str) -> Output:
        """Where a shard's text waits until all are published."""
        return Output.in_folder(self.space.work, name)

    def staged_text(self, name: str) -> list[FileRecord]:
        """The record of the shard's staged file, in a list that is empty if the file is missing or out of date."""
        output = self.staged(name)
        manifest = output.manifest()
        current = manifest and manifest.settings.get("shuffle") == self.layout.origin and output.is_intact(manifest)
        return manifest.outputs if manifest and current else []

    def prepare(self, units: int, streams: int, workers: Workers) -> None:
        """Before so many shards are read, at most `streams` at once."""
        if not self.stored:
            self._runs, self._plan = self.scatter.runs(), self.plan.results()[0].result
            self._held_out = np.array(self._plan.held_out, np.uint64)
            threads = -(-workers.threads // workers.stream_count(units, streams))
            self._largest_load = self.space.memory(units, workers, streams) // (4 + 2 * threads) + 1

    def reader(
        self,
        file: InputFile,
        workers: Workers,
        advance: report.Advance,
        *,
        store: SharedFile | None = None,
        enough: int | None = None,
    ) -> "Reader | RangeReader":
        """`store` gets the shard's text as it passes. The reader may stop after `enough` documents."""
        space, name = self.space, file.path.name
        if self.stored or name not in self._plan.keys:
            return Reader(file, space.corpus.reading, workers, advance)
        runs = [run for run in runs_of(self._runs, space.corpus, file.language) if run.epoch == file.epoch]
        shard = self.layout.shards[name]
        on_disk = sum(not run.section for run in runs)
        wanted = max(min(PIECE, shard.size // (16 * workers.threads)), _LEAST_READ * max(on_disk, 1))
        loads = loads_between(runs, *self._plan.keys[name], self._held_out, min(wanted, self._largest_load))
        own = _Range(runs, loads, shard.documents, enough or shard.documents, space.settings.seed)
        return RangeReader(file, own, workers, advance, store)


class _Range(NamedTuple):
    runs: Sequence[Run]
    loads: Iterator[Load]
    documents: int
    enough: int
    seed: int  # of the texts' hashes


class _Piece(NamedTuple):
    """Some rows of a load. A load is large so that reads are large, and a worker goes through it piece by piece."""

    turn: int
    rows: slice
    position: int


class RangeReader:
    """Gives what a `Reader` of the shard's file would."""

    def __init__(
        self, source: InputFile, shard: _Range, workers: Workers, advance: report.Advance, store: SharedFile | None
    ) -> None:
        self.source, self.counts = source, total_counts()
        self._shard, self._workers, self._advance, self._store = shard, workers, advance, store
        self._suffix = source.path.suffix

    def map(self, work: Callable[[Documents], T]) -> Iterator[T]:
        def read_and_work(job: tuple[Load, list[_Piece]]) -> tuple[int, int, list[T]]:
            load, pieces = job
            texts = load.read()
            return len(texts), texts.size, [work(self._verified(texts, load.hashes, piece)) for piece in pieces]

        keep_freed_memory()
        for documents, size, results in self._workers.map(read_and_work, self._jobs()):
            self.counts.documents += documents
            self.counts.text_bytes += size
            self._advance(size + documents)
            yield from results

    def _jobs(self) -> Iterator[tuple[Load, list[_Piece]]]:
        shard, turn, position = self._shard, 0, 0
        for load in shard.loads:
            rows = len(load.hashes)
            count = min(2 * load.size // (3 * PIECE) + 1, rows)
            cuts = pairwise(rows * number // count for number in range(count + 1))
            yield (
                load,
                [_Piece(at, slice(first, last), position + first) for at, (first, last) in enumerate(cuts, turn)],
            )
            turn, position = turn + count, position + rows
            if shard.enough <= position < shard.documents:
                return
        if position != shard.documents:
            raise damage_in(shard.runs)

    def _verified(self, loaded: TextBatch, hashes: Hashes, piece: _Piece) -> Documents:
        texts = loaded[piece.rows].as_lines()
        if (texts.hashes(self._shard.seed) != hashes[piece.rows]).any():
            raise damage_in(self._shard.runs)
        if self._store:
            self._store.write_in_turn(
                piece.turn, texts.data if self._suffix == ".txt" else lines_of(texts, self._suffix)
            )
        positions = np.arange(piece.position, piece.position + len(texts))
        return Documents(texts, self.source, positions, positions + 1, turn=piece.turn)
