"""The shuffled text, a shard at a time: from the sorted runs, or from the files that an earlier command stored."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from bart_prep.base import report
from bart_prep.base.manifest import FORMAT_VERSION, FileRecord, Manifest, digest_of_content
from bart_prep.base.output import Output
from bart_prep.base.ranges import SharedFile, keep_freed_memory
from bart_prep.base.steps import AnyStep
from bart_prep.base.workers import Workers
from bart_prep.corpus.documents import Documents, InputFile
from bart_prep.corpus.read_counts import ReadCounts, total_counts
from bart_prep.corpus.reader import Reader
from bart_prep.corpus.shard_folders import ShardFolderCounts, list_shard_files
from bart_prep.corpus.workspace import Workspace
from bart_prep.shuffle.scatter import Scatter
from bart_prep.shuffle.shard_plan import PlanShards, as_file_content, runs_of_language
from bart_prep.shuffle.sorted_runs import PIECE_SIZE, Load, Run, damage_in, loads_between

T = TypeVar("T")

_GOOD_READ = 1 << 20  # bytes from each run, if the memory allows: cluster file systems want large reads


class Published(NamedTuple):
    """The manifest of shards that are up to date, and the counts that it holds."""

    manifest: Manifest
    layout: ShardFolderCounts


class ShuffledText:
    """The shuffled corpus as later steps read it, whether or not its shards have been written.

    A step that reads it must follow its `steps`. There are none if it is `stored`, which means read from the shards.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.stored = False
        self.published: Published | None = None
        self.scatter = Scatter(workspace)
        self.plan = PlanShards(self.scatter)
        self.steps: Sequence[AnyStep] = [self.scatter, self.plan]
        self._same_corpus: Manifest | None = None  # the shards' manifest, if only the settings may differ

    @classmethod
    def from_manifest(cls, workspace: Workspace) -> "ShuffledText":
        """Returns the shuffle with what the manifest of earlier shards tells of it.

        Shards that have been deleted to free space still count as published.
        """
        shuffled = cls(workspace)
        inputs, settings = workspace.fingerprint
        output = workspace.output
        manifest = output.manifest()
        if not manifest or manifest.version != FORMAT_VERSION or output.pending_path.exists():
            return shuffled
        if not output.has_inputs(manifest, inputs):
            return shuffled
        shuffled._same_corpus = manifest
        if manifest.settings == settings | {"method": PlanShards.method_version}:
            paths = ((file, output.folder / file.path) for file in manifest.outputs)
            is_intact = all(file.matches(path, output.folder) or not path.exists() for file, path in paths)
            if is_intact and (layout := manifest.result(ShardFolderCounts)):
                shuffled.published = Published(manifest, layout)
        return shuffled

    def as_stored(self) -> "ShuffledText":
        """Returns a copy that reads the published shards, and not the sorted runs."""
        shuffled = copy.copy(self)
        shuffled.stored = True
        shuffled.steps = []
        return shuffled

    @property
    def corpus_digest(self) -> str:
        """A digest of the input files. Like `layout`, it raises `UnfinishedError` until the corpus has been read."""
        return digest_of_content((self._same_corpus or self.plan.results()[0].manifest).inputs)

    @property
    def layout(self) -> ShardFolderCounts:
        """The shards and their counts."""
        return self.published.layout if self.published else self.plan.results()[0].result.layout

    def files(self) -> list[InputFile]:
        """Returns the shards in order, and then the valid files. Those lie with the plan until they are published."""
        folder = self.workspace.folder
        if self.published and (self.stored or not self.plan.is_done()):
            return list_shard_files(self.layout, self.published.manifest.outputs, folder, folder)
        return list_shard_files(self.layout, self.plan.results()[0].manifest.outputs, folder, self.workspace.work_dir)

    def staged_output(self, name: str) -> Output:
        """Returns the output in which a shard's text waits until all shards are published."""
        return Output.in_folder(self.workspace.work_dir, name)

    def staged_record(self, name: str) -> FileRecord | None:
        """Returns the record of the shard's staged file, or None if that is missing or out of date."""
        output = self.staged_output(name)
        manifest = output.manifest()
        if manifest and manifest.settings.get("shuffle") == self.layout.origin and output.is_intact(manifest):
            return next(iter(manifest.outputs), None)
        return None

    def prepare(self, units: int, workers: Workers, streams: int | None = None) -> int | None:
        """Prepares for reading so many shards. Call it before `open_reader`.

        Returns the most to read at once, which is `streams` if that is given. None is no limit.
        """
        if not self.stored:
            self._runs = self.scatter.runs()
            self._planned = self.plan.results()[0].result
            self._held_out = np.array(self._planned.held_out, np.uint64)
            first_epoch = [run for run in self._runs if run.epoch == 0]
            streams = streams or self.workspace.gathering_streams(self._runs_in_load(first_epoch))
            self._memory = self.workspace.buffer_size(units, workers, streams)
            threads_per_shard = -(-workers.threads // workers.stream_count(units, streams))
            self._piece_size = min(3 * PIECE_SIZE // 2, self._memory // (4 + 4 * threads_per_shard) + 1)
        return streams

    def _runs_in_load(self, runs: Sequence[Run]) -> int:
        """Returns how many of these runs a load reads from. A key lies in one section of each buffer."""
        return max(sum(run.section == 0 for run in runs), 1) if self.workspace.settings.shuffle else 1

    def open_reader(
        self,
        file: InputFile,
        workers: Workers,
        advance: report.Advance,
        *,
        store: SharedFile | None = None,
        enough: int | None = None,
    ) -> "Reader | RangeReader":
        """Returns a reader of one of the `files`.

        `store` gets a shard's text as it passes from the sorted runs. The reader may stop after `enough` documents.
        """
        corpus = self.workspace.corpus
        name = file.path.name
        if self.stored or name not in self._planned.keys:
            return Reader(file, corpus.reading, workers, advance)
        runs = [run for run in runs_of_language(self._runs, corpus, file.language) if run.epoch == file.epoch]
        shard = self.layout.shards[name]
        load_size = max(min(PIECE_SIZE, shard.size // (16 * workers.threads)), _GOOD_READ * self._runs_in_load(runs))
        loads = loads_between(runs, *self._planned.keys[name], self._held_out, min(load_size, self._memory // 4 + 1))
        pieces = _pieces_of(loads, self._piece_size, runs, shard.documents, enough or shard.documents)
        return RangeReader(file, runs, pieces, self.workspace.settings.seed, workers, advance, store)


class _Piece(NamedTuple):
    """The rows of a load that one worker takes."""

    load: Load
    rows: slice
    turn: int  # its number among the shard's pieces
    position: int  # of its first document in the shard


def _pieces_of(loads: Iterator[Load], size: int, runs: Sequence[Run], documents: int, enough: int) -> Iterator[_Piece]:
    """Yields the pieces of a shard until they hold `enough` documents. Stops if it has not the planned `documents`."""
    turn = position = 0
    for load in loads:
        for rows in load.pieces(size):
            yield _Piece(load, rows, turn, position)
            turn += 1
            position += rows.stop - rows.start
            if enough <= position < documents:
                return
    if position != documents:
        raise damage_in(runs)


@dataclass
class RangeReader:
    """Reads a shard's range of keys from the sorted runs, and gives what a `Reader` of the shard's file would."""

    file: InputFile
    runs: Sequence[Run]
    pieces: Iterator[_Piece]
    seed: int  # of the texts' hashes
    workers: Workers
    advance: report.Advance
    store: SharedFile | None
    counts: ReadCounts = field(default_factory=total_counts)

    def map(self, work: Callable[[Documents], T]) -> Iterator[T]:
        """Yields `work` of each batch of documents, in order."""

        def read_and_work(piece: _Piece) -> tuple[int, int, T]:
            documents = self._documents_of(piece)
            return len(documents), documents.texts.size, work(documents)

        keep_freed_memory()
        for documents, size, result in self.workers.map(read_and_work, self.pieces):
            self.counts.documents += documents
            self.counts.text_bytes += size
            self.advance(size + documents)
            yield result

    def _documents_of(self, piece: _Piece) -> Documents:
        """Reads and verifies the piece's texts, and writes them to the store."""
        texts = piece.load.read()[piece.rows].as_lines()
        if (texts.hashes(self.seed) != piece.load.hashes[piece.rows]).any():
            raise damage_in(self.runs)
        if self.store:
            suffix = self.file.path.suffix
            self.store.write_in_turn(piece.turn, texts.data if suffix == ".txt" else as_file_content(texts, suffix))
        positions = np.arange(piece.position, piece.position + len(texts))
        return Documents(texts, self.file, positions, positions + 1, turn=piece.turn)
