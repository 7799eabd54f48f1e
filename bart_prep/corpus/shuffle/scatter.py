"""The shuffle's first phase: reading the inputs, and writing them out again as sorted runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bart_prep.base.batch import Hashes, Ints, TextBatch
from bart_prep.base.manifest import Manifest
from bart_prep.base.options import recorded
from bart_prep.base.output import DraftFile, Output
from bart_prep.base.report import Advance
from bart_prep.base.workers import Workers
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.files import InputFile
from bart_prep.corpus.read.reader import Reader, Tally
from bart_prep.corpus.shuffle.sorted_runs import DOCUMENT_OVERHEAD, KEY_BITS, Run, write_run
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sharding import ShardSettings

_GROUP_SIZE = 32 << 20  # small files are read in groups, since each run costs every shard a seek
_POSITION_BITS = 37


@dataclass(frozen=True)
class InputGroup:
    """Neighbouring input files that become one file of runs. It is the unit of resuming, and of a task's share."""

    first_file: int
    sources: Sequence[InputFile]
    folder: Path
    reading: ReadSettings
    settings: ShardSettings

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    @property
    def _name(self) -> str:
        return f"input-{self.first_file:06d}"

    @property
    def _output(self) -> Output:
        return Output.in_folder(self.folder, self._name)

    def _recipe(self) -> dict[str, Any]:
        settings = self.settings
        return recorded(
            self.reading, ShardSettings(seed=settings.seed, shuffle=settings.shuffle, epochs=settings.epochs)
        )

    def done(self) -> Manifest | None:
        return self._output.current(self._recipe(), [source.path for source in self.sources])

    def runs(self, manifest: Manifest) -> list[Run]:
        return [Run(self.folder / f"{self._name}.runs", *fields) for fields in manifest.counts["runs"]]

    def scatter(self, memory: int, workers: Workers, advance: Advance) -> None:
        with self._output.writing() as draft:
            buffer = _Buffer(draft.open(f"{self._name}.runs"), memory, self.settings, workers)
            readers = [
                Reader(source, self.reading, workers, advance, block_size=memory // 4 + 1) for source in self.sources
            ]
            for file, reader in enumerate(readers, self.first_file):
                for texts, hashes, positions in reader.map(partial(self._describe, file)):
                    buffer.add(texts, hashes, positions)
            buffer.flush()
            counts = Tally.total(reader.tally.to_counts() for reader in readers).to_counts()
            counts |= {"runs": buffer.runs, "newlines": any(reader.format != "text" for reader in readers)}
            draft.commit(self._recipe(), [reader.record(self.folder) for reader in readers], counts)

    def _describe(self, file: int, documents: Documents) -> tuple[TextBatch, Hashes, tuple[int, Ints]]:
        texts = documents.texts
        if len(texts.data) > 2 * texts.lengths.sum():
            texts = texts.compact()
        return texts, texts.hashes(self.settings.seed), (file, documents.positions)


def input_groups(
    sources: Sequence[InputFile], folder: Path, reading: ReadSettings, settings: ShardSettings
) -> list[InputGroup]:
    sizes = [source.size for source in sources]
    enough = min(_GROUP_SIZE, sum(sizes) // 64)
    groups, first, size = [], 0, 0
    for file in range(len(sources)):
        size += sizes[file]
        if size >= enough or file == len(sources) - 1:
            groups.append(InputGroup(first, sources[first : file + 1], folder, reading, settings))
            first, size = file + 1, 0
    return groups


class _Buffer:
    """Collects documents until the memory is used up, then writes one run of them for each epoch."""

    def __init__(self, file: DraftFile, memory: int, settings: ShardSettings, workers: Workers) -> None:
        self.runs: list[list[int]] = []
        self._file, self._memory, self._settings, self._workers = file, memory, settings, workers
        self._data = np.empty(0, np.uint8)
        self._batches: list[tuple[TextBatch, Hashes, tuple[int, Ints]]] = []
        self._used = self._documents = 0

    def add(self, texts: TextBatch, hashes: Hashes, positions: tuple[int, Ints]) -> None:
        if not len(texts):
            return
        size = len(texts.data)
        if self._used + size + DOCUMENT_OVERHEAD * (self._documents + len(texts)) > self._memory:
            self.flush()
        if self._used + size > len(self._data):  # only when it is empty; untouched memory costs nothing
            self._data = np.empty(max(size, self._memory), np.uint8)
        self._data[self._used : self._used + size] = texts.data
        moved = TextBatch(self._data, texts.starts + self._used, texts.ends + self._used)
        self._batches.append((moved, hashes, positions))
        self._used += size
        self._documents += len(texts)

    def flush(self) -> None:
        if not self._batches:
            return
        batches, hashes, positions = zip(*self._batches, strict=True)
        starts, ends = np.concatenate([one.starts for one in batches]), np.concatenate([one.ends for one in batches])
        texts, all_hashes = TextBatch(self._data, starts, ends), np.concatenate(hashes)
        self._batches, self._used, self._documents = [], 0, 0
        del batches, hashes
        for epoch in range(self._settings.epochs):
            keys = np.concatenate([self._keys(epoch, *position) for position in positions])
            self.runs.append([epoch, *write_run(self._file, texts, keys, all_hashes, self._workers)])

    def _keys(self, epoch: int, file: int, positions: Ints) -> Ints:
        if not self._settings.shuffle:
            return positions + (file << _POSITION_BITS)
        keys = position_keys(("shuffle", self._settings.seed, epoch, file), positions)
        return (keys >> np.uint64(64 - KEY_BITS)).view(np.int64)
