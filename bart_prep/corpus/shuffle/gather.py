"""The shuffle's third phase: each shard collects its range of keys from all the runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft, Output
from bart_prep.base.steps.step import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.shuffle.plan import Plan, PlannedShard, lines_of
from bart_prep.corpus.shuffle.scatter import Scatter
from bart_prep.corpus.shuffle.sorted_runs import PIECE, documents_between
from bart_prep.corpus.shuffle.workspace import Workspace


@dataclass(frozen=True, kw_only=True)
class ShardUnit(Unit):
    shard: PlannedShard


class Gathered(msgspec.Struct):
    documents: int
    unstored: FileRecord | None = None  # the file as it would have been, if it was not written


class Gather(Step[ShardUnit, Gathered]):
    name, label, result_type = "gather", "Writing the shards", Gathered
    shared = interim = stores = True

    def __init__(self, space: Workspace, scatter: Scatter, plan: Plan) -> None:
        self._space, self._scatter, self._plan, self.follows = space, scatter, plan, [plan]

    def expected_units(self) -> int:
        return self._space.expected_shards()

    def units(self) -> list[ShardUnit]:
        [plan] = self._plan.results()
        size = sum(epoch.bytes for epoch in plan.result.epochs) // len(plan.result.shards)
        settings = {"plan": plan.manifest.digest()}
        return [
            ShardUnit(
                name=one.name,
                output=Output.in_folder(self._space.work, one.name),
                settings=settings,
                size=size,
                shard=one,
            )
            for one in plan.result.shards
        ]

    def streams(self) -> int:
        return self._space.streams * 4  # a small buffer costs less here, since it leaves no small runs behind

    def prepare(self, units: Sequence[ShardUnit], workers: Workers) -> None:
        self._runs = self._scatter.runs()
        self._held_out = np.array(self._plan.results()[0].result.held_out, np.uint64)
        self._memory = self._space.memory(len(units), workers, self.streams())

    def write(
        self, unit: ShardUnit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Gathered, list[FileRecord]]:
        file, suffix, documents = draft.open(unit.name), Path(unit.name).suffix, 0
        for pieces in self.pieces_of(unit.shard, workers):
            for lines in workers.map(lambda piece: lines_of(piece, suffix), pieces):
                file.write(lines)
                advance(len(lines))
            documents += sum(map(len, pieces))
            del pieces  # before the next ones are loaded
        return Gathered(documents), []

    def pieces_of(self, shard: PlannedShard, workers: Workers) -> Iterator[list[TextBatch]]:
        """The shard's documents in order, as many at a time as fit in memory."""
        runs = [run for run in self._plan.runs_of(self._runs, shard.language) if run.epoch == shard.epoch]
        loads = documents_between(runs, shard.low, shard.high, self._held_out, self._memory, workers)
        return map(lambda texts: texts.pieces(min(PIECE, self._memory)), loads)  # noqa: C417  (a loop would keep one)
