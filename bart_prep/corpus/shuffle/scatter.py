"""The shuffle's first phase: reading the corpus, and writing the documents that are kept as sorted runs."""

import json
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.manifest import FileRecord, digest_of
from bart_prep.base.options import recorded
from bart_prep.base.output import Draft
from bart_prep.base.steps.step import Step
from bart_prep.base.workers import Workers
from bart_prep.corpus.accounts import Amount, ReadCounts, by_reason, total
from bart_prep.corpus.clean.dropped import DroppedSample, Example
from bart_prep.corpus.clean.filters import Filters
from bart_prep.corpus.parts import Part, records_of
from bart_prep.corpus.read.content import may_hold_newlines
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.shuffle.duplicates import REASONS, Dedup, Verdicts
from bart_prep.corpus.shuffle.run_buffer import Drawing, Kept, RunBuffer
from bart_prep.corpus.shuffle.signing import EXCLUDED, Sign, compares
from bart_prep.corpus.shuffle.sorted_runs import Run, RunPlace
from bart_prep.corpus.shuffle.weights import with_alpha
from bart_prep.corpus.shuffle.workspace import Workspace
from bart_prep.settings.sharding import ShardSettings


class Scattered(ReadCounts):
    runs: list[RunPlace]
    newlines: bool  # whether a document may hold one
    dropped: dict[str, Amount]


@dataclass(frozen=True, kw_only=True)
class ScatterPart(Part):
    source: int
    drawing: Drawing
    first_number: int  # of its first document, among all that have signatures


class Scatter(Step[ScatterPart, Scattered]):
    name, label, result_type = "scatter", "Reading the corpus", Scattered
    shared = interim = True

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._sign = Sign(space) if compares(space) or space.settings.language_alpha != 1 else None
        self._dedup = Dedup(space, self._sign) if self._sign and compares(space) else None
        self.follows = [self._dedup or self._sign or space.index]

    def expected_units(self) -> int:
        return len(list(self._space.parts(self.name)))

    def units(self) -> list[ScatterPart]:
        space, given = self._space, self._space.settings
        own = recorded(ShardSettings(seed=given.seed, shuffle=given.shuffle, epochs=given.epochs))
        own["mixed"] = space.mixed
        parts, drawings = list(space.parts(self.name)), self._drawings()
        numbers = self._dedup.first_numbers() if self._dedup else [0] * len(parts)
        if self._dedup:
            own["verdicts"] = digest_of([one.manifest.content_digest() for one in self._dedup.results()])
        units = []
        for (part, filters), number in zip(parts, numbers, strict=False):
            source = space.corpus.number_of(part.files[0])
            drawing = drawings[source]
            settings = part.settings | filters | own | {"weight": drawing.weight, "first_number": number}
            settings |= {"valid": [given.valid_docs, bool(given.valid)]} if drawing.weight < 1 else {}
            settings |= {} if given.shuffle else {"slots": [drawing.first_slot, drawing.files]}
            fields: dict[str, Any] = vars(part) | {"settings": settings}
            units.append(ScatterPart(**fields, source=source, drawing=drawing, first_number=number))
        return units

    def streams(self) -> int:
        return self._space.streams

    def give_up(self) -> None:
        self._space.give_up()

    def runs(self) -> list[Run]:
        return [
            Run(unit.output.folder / f"{unit.output.kind}.runs", unit.source, *place)
            for unit, scattered in zip(self.units(), self.results(), strict=True)
            for place in scattered.result.runs
        ]

    def dropped_examples(self) -> list[Example]:
        examples: list[Example] = []
        for unit in self.units():
            content = (unit.output.folder / f"{unit.output.kind}.dropped").read_bytes()
            examples = DroppedSample(examples + msgspec.convert(json.loads(content), list[Example])).examples()
        return examples

    def excluded_records(self, folder: Path) -> list[FileRecord]:
        if self._sign is None:
            return []
        signed = (self._sign.require(part) for part in self._sign.units() if part.first == EXCLUDED)
        return [file.moved(self._space.scratch, folder) for one in signed for file in one.manifest.inputs]

    def prepare(self, units: Sequence[ScatterPart], workers: Workers) -> None:
        self._space.begin()
        self._space.index.complete(units, workers)
        self._memory = self._space.memory(len(units), workers)
        self._verdicts = Verdicts(self._dedup) if self._dedup else None

    def write(
        self, unit: ScatterPart, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Scattered, list[FileRecord]]:
        space, name = self._space, unit.output.kind
        buffer = RunBuffer(draft.open(f"{name}.runs"), self._memory, space.settings, unit.drawing, workers)
        filters, sample = Filters(space.corpus.filtering_of(space.corpus.sources[unit.source])), DroppedSample()
        readers = space.index.readers(unit, workers, advance, block_size=self._memory // 4 + 1)
        dropped: dict[str, Amount] = {}
        first = unit.first_number - space.index.before(unit).documents
        with space.corpus.naming_source(unit.files[0]):
            for reader in readers:
                for kept, lost in reader.map(partial(self._sift, filters, first, sample)):
                    buffer.add(kept)
                    dropped = by_reason([dropped, lost])
                first += reader.tally.documents
        buffer.flush()
        if space.mixed:
            examples = [msgspec.structs.replace(one, file=_usual_name(one.file)) for one in sample.examples()]
            draft.write(f"{name}.dropped", json.dumps(msgspec.to_builtins(examples)).encode())
        newlines = any(may_hold_newlines(reader.format) for reader in readers)
        counts = total(reader.tally for reader in readers).to_counts()
        return Scattered(**counts, runs=buffer.runs, newlines=newlines, dropped=dropped), records_of(unit, readers)

    def _sift(
        self, filters: Filters, first: int, sample: DroppedSample, documents: Documents
    ) -> tuple[Kept, dict[str, Amount]]:
        """`first` is the number of the document at position 0 of the file."""
        file, dropped = documents.file, {}
        reasons = filters.judge(documents.texts).astype(int) if filters.active else np.zeros(len(documents), int)
        if self._verdicts and len(documents):
            verdicts = self._verdicts.reasons(first + int(documents.positions[0]), len(documents))
            reasons[verdicts > 0] = verdicts[verdicts > 0].astype(int) + len(filters.reasons)
        if reasons.any():
            for code in np.flatnonzero(np.bincount(reasons))[int(not reasons.all()) :].tolist():
                reason, lost = [*filters.reasons, *REASONS][code - 1], documents[np.flatnonzero(reasons == code)]
                dropped[reason] = Amount(len(lost), int(lost.texts.lengths.sum()))
                sample.add(lost, reason, file.source, file.number)
            documents = documents[np.flatnonzero(reasons == 0)]
        texts = documents.texts
        if len(texts.data) > 2 * texts.lengths.sum():
            texts = texts.compact()
        return Kept(texts, texts.hashes(self._space.settings.seed), file.number, documents.positions), dropped

    def _drawings(self) -> list[Drawing]:
        corpus, alpha = self._space.corpus, self._space.settings.language_alpha
        weights = [float(source.weight) for source in corpus.sources]
        if self._sign and alpha != 1:
            sizes = np.zeros(len(weights), np.int64)
            for part, signed in zip(self._sign.units(), self._sign.results(), strict=True):
                if part.first >= 0:
                    sizes[corpus.number_of(part.files[0])] += signed.result.kept_bytes
            for judged in self._dedup.results() if self._dedup else ():
                sizes -= judged.result.dropped_bytes
            weights = with_alpha(corpus.sources, sizes.tolist(), alpha)
        drawings, slot = [], 0
        for source, weight in zip(corpus.sources, weights, strict=True):
            files = sum(file.source == source.name for file in corpus.files)
            drawings.append(Drawing(source.name, weight, files, slot))
            slot += files * math.ceil(weight)
        return drawings


def _usual_name(name: str) -> str:
    """The same however the path was typed: from the current folder if it lies below that, else absolute."""
    path = Path(os.path.abspath(name))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
