"""`--no-keep-shards`: each shard goes from the sorted runs straight to the encoder.

The shards' manifest is still written, with the checksums that the files would have had. So OUT ends as that of any
other run whose shards have been deleted.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, TextBatch
from bart_prep.base.manifest import FileRecord, new_checksum
from bart_prep.base.options import recorded
from bart_prep.base.output import Draft, Output
from bart_prep.base.steps.graph import AnyStep
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.files import InputFile
from bart_prep.corpus.read.reader import Reader, Tally
from bart_prep.corpus.shuffle.gather import Gather, Gathered, ShardUnit
from bart_prep.corpus.shuffle.plan import lines_of
from bart_prep.corpus.shuffle.publish import Shard
from bart_prep.dataset.encode.encoding import Encoded
from bart_prep.dataset.encode.outputs import EncodeInputs, encode_units
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.steps import EncodeShards

T = TypeVar("T")


class GatherAndEncode(Gather):
    """A unit's own manifest only notes its shard's checksum. The data folder has another."""

    label, stores = "Encoding", False

    def __init__(self, job: Job, shard: Shard, encode: EncodeShards, tokenizer: AnyStep) -> None:
        super().__init__(shard.space, shard.scatter, shard.plan)
        self._job, self._shard, self._encode = job, shard, encode
        self.follows = [tokenizer, *self.follows]

    def units(self) -> list[ShardUnit]:
        own = recorded(self._job.encoding) | {"tokenizer": self._encode.digest()}
        return [
            replace(
                unit, output=Output.in_folder(self._space.work, f"encoded-{unit.name}"), settings=unit.settings | own
            )
            for unit in super().units()
        ]

    def streams(self) -> int:
        return self._space.streams

    def prepare(self, units: Sequence[ShardUnit], workers: Workers) -> None:
        super().prepare(units, workers)
        job, [plan] = self._job, self._plan.results()
        earlier = self._space.output.manifest() if self._shard.deleted() is not None else None
        self._known = {file.path: file for file in earlier.outputs} if earlier else {}

        def file(record: FileRecord, epoch: int, language: str | None) -> InputFile:
            path = job.shards_dir / record.path
            return InputFile(path, str(path), record, epoch, language=language)

        train = [file(FileRecord(one.name, 0, 0, ""), one.epoch, one.language) for one in plan.result.shards]
        valid = [file(one, 0, plan.result.valid_languages.get(one.path)) for one in plan.manifest.outputs]
        inputs, self._encoded = EncodeInputs(train, valid, whole_layout=True), list[Encoded]()
        every = encode_units(inputs, job.data_dir, self._encode.digest(), job.reading, job.encoding)
        self._units = {unit.splits["train"].path.name: unit for unit in every if "train" in unit.splits}
        self._encode.load([self._units[unit.name] for unit in units], [], workers)

    def write(
        self, unit: ShardUnit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Gathered, list[FileRecord]]:
        data, name = self._units[unit.name], unit.name
        if name in self._known:  # only some of the data may have been lost
            inputs = [self._known[file.path.name] for file in data.splits.values()]
            if (done := self._encode.finished(replace(data, inputs=inputs))) and (train := done.result.train):
                advance(unit.size)
                return Gathered(train.documents + sum(train.skipped.values()), self._known[name]), []
        shard = _ShardReader(data.splits["train"], self.pieces_of(unit.shard, workers), workers, advance)
        readers: dict[str, Reader] = {"train": shard}
        if valid := data.splits.get("valid"):  # it is still in the work folder
            readers["valid"] = Reader(
                replace(valid, path=self._space.work / valid.path.name), self._job.reading, workers
            )
        with data.output.writing() as data_draft:
            result, records = self._encode.write_from(data, readers, data_draft)
            places = (os.path.relpath(file.path, data.output.folder) for file in data.splits.values())
            records = [msgspec.structs.replace(one, path=path) for one, path in zip(records, places, strict=True)]
            data_draft.commit(self._encode.recorded(data), records, msgspec.to_builtins(result))
        self._encoded.append(result)
        return Gathered(shard.documents, shard.record(self._job.shards_dir)), []

    def conclude(self, units: Sequence[ShardUnit], results: Sequence[Gathered]) -> None:
        if units and self._encoded:
            self._encode.announce(self._job.data_dir, self._encoded)


class _ShardReader(Reader):
    """Gives what reading the shard's file would."""

    def __init__(
        self, file: InputFile, loads: Iterator[list[TextBatch]], workers: Workers, advance: report.Advance
    ) -> None:
        self.source, self.tally, self.documents = file, Tally(), 0
        self._loads, self._workers, self._advance = loads, workers, advance
        self._checksum, self._size = new_checksum(), 0

    def record(self, folder: Path) -> FileRecord:
        return FileRecord(os.path.relpath(self.source.path, folder), self._size, 0, self._checksum.hexdigest())

    def map(self, work: Callable[[Documents], T]) -> Iterator[T]:
        def join_and_work(job: tuple[TextBatch, int]) -> tuple[Bytes, int, int, T]:
            texts, first = job
            lines, positions = lines_of(texts, self.source.path.suffix), np.arange(first, first + len(texts))
            return (
                lines,
                len(texts),
                int(texts.lengths.sum()),
                work(Documents(texts, self.source, positions, positions + 1)),
            )

        for pieces in self._loads:
            jobs = zip(pieces, accumulate(map(len, pieces), initial=self.documents), strict=False)
            for lines, documents, size, result in self._workers.map(join_and_work, jobs):
                self._checksum.update(lines.data)
                self._size += len(lines)
                self._advance(len(lines))
                self.documents += documents
                self.tally.documents += documents
                self.tally.text_bytes += size
                yield result
            del pieces, jobs  # before the next ones are loaded
