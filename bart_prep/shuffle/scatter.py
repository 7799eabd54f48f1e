"""How often each source's documents are used in an epoch.

Knowing the valid documents again when the cleaning has changed.

Their copies are found by their cleaned text, and other cleaning gives them another. So the shards also record their
origins: the hashes of all texts, as they were read, that cleaning made into a valid document. A later run holds out
whatever those texts have become.

The shuffle's first phase: reading the corpus, and writing the documents that are kept as sorted runs.
"""

import json
import math
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Hashes
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import FileRecord, digest_of
from bart_prep.base.output import Draft, Output
from bart_prep.base.ranges import SharedFile
from bart_prep.base.steps import Step
from bart_prep.base.workers import Workers
from bart_prep.cleaning.cleaner import Cleaned, CleanPass
from bart_prep.cleaning.cleaning_steps import Cleaning
from bart_prep.cleaning.dropped import DroppedSample, Example
from bart_prep.corpus.documents import Documents
from bart_prep.corpus.parts import Part, records_of
from bart_prep.corpus.read_counts import Amount, ReadCounts, total_counts
from bart_prep.corpus.reader import BLOCK_SIZE
from bart_prep.corpus.shard_folders import sharded_in
from bart_prep.corpus.workspace import Workspace
from bart_prep.settings.corpus_settings import MAX_WEIGHT, MOST_VALID_BY_DEFAULT, Source
from bart_prep.shuffle.run_buffer import Drawing, Kept, RunBuffer
from bart_prep.shuffle.sorted_runs import Run, RunPlace


def with_alpha(sources: Sequence[Source], sizes: Sequence[int], alpha: float) -> list[float]:
    """The weights that make a language's share proportional to its weighted bytes raised to `alpha`.

    The largest language stays as it is. With 100 and 1 MB and an alpha of 0.5, the small one is used ten times.
    """
    totals: dict[str | None, float] = defaultdict(float)
    for source, size in zip(sources, sizes, strict=True):
        totals[source.language] += source.weight * size
    largest = max(totals.values())
    # Rounded, since the last digits of a power may differ between machines.
    factors = {name: round((total / largest) ** (alpha - 1), 4) if total else 1 for name, total in totals.items()}
    weights = [source.weight * factors[source.language] for source in sources]
    for source, weight in zip(sources, weights, strict=True):
        if weight > MAX_WEIGHT:
            raise DataError(
                f"--language-alpha {alpha} would use each document of {source.name} {weight:,.0f} times an epoch, and "
                f"{MAX_WEIGHT:,} is the most. Raise it towards 1, or give more text in {source.language}."
            )
    return weights


_SMALL_BUFFER = 64 << 20
_ROW_SIZE, _ROWS_READ = 16, 1 << 18


class Origins:
    """Writes rows of (hash as cleaned, origin) for one part of the corpus. Any number of threads may call `note`.

    They cover the documents whose origin is `known`, or else all that could be among the `wanted` valid ones.
    """

    def __init__(self, file: SharedFile, seed: int, known: Hashes, wanted: int) -> None:
        self._file, self._seed, self._known, self._wanted = file, seed, known, wanted
        self._smallest, self._lock = np.empty(0, np.uint64), threading.Lock()

    def note(self, block: Cleaned, staying: Hashes) -> None:
        """`staying` has the hashes of the documents that are not dropped as duplicates.

        The duplicates are written too, since the document that they repeat may be a valid one.
        """
        left, read = block.left.texts, block.read.texts[block.places]
        if self._wanted:
            hashes = staying if len(staying) == len(left) else left.hashes(self._seed)
            with self._lock:
                self._smallest = np.union1d(self._smallest, staying[staying <= self._bound])[: self._wanted]
                chosen = np.flatnonzero(hashes <= self._bound)
        else:
            chosen = np.flatnonzero(np.isin(read.hashes(0), self._known))
        if len(chosen):
            self._file.write(np.column_stack([left[chosen].hashes(self._seed), read[chosen].hashes(0)]))

    @property
    def _bound(self) -> np.uint64:
        """The valid documents are those with the smallest hashes, so one with a hash above this cannot be valid."""
        return np.uint64(self._smallest[-1] if len(self._smallest) == self._wanted else 2**64 - 1)


def rows_in(file: FileRecord, folder: Path) -> Iterator[Hashes]:
    """What `Origins` wrote, some at a time and in no order."""
    for piece in file.read_pieces(folder, _ROW_SIZE * _ROWS_READ):
        yield np.frombuffer(piece, np.uint64).reshape(-1, 2)


class Scattered(ReadCounts):
    runs: list[RunPlace]
    newlines: bool  # whether a document may hold one
    dropped: dict[str, Amount]
    changed: dict[str, Amount]


@dataclass(frozen=True, kw_only=True)
class ScatterPart(Part):
    source: int
    drawing: Drawing


class Scatter(Step[ScatterPart, Scattered]):
    name, progress_label, result_type = "scatter", "Reading the corpus", Scattered
    shareable = temporary = True
    method_version = 3

    def __init__(self, space: Workspace) -> None:
        self._space, self.cleaning = space, Cleaning(space)
        self.follows = [self.cleaning.last]

    def expected_units(self) -> int:
        return len(list(self._space.parts(self.name)))

    def plan_units(self) -> list[ScatterPart]:
        space, given = self._space, self._space.settings
        own: dict[str, Any] = {"seed": given.seed, "shuffle": given.shuffle, "epochs": given.epochs}
        own |= self.cleaning.recorded() | {"origins": [self._wanted_origins, digest_of(self._known_origins.tolist())]}
        drawings, units = self._drawings(), []
        for part, filters in space.parts(self.name):
            source = space.corpus.number_of(part.files[0])
            drawing = drawings[source]
            settings = part.settings | filters | own | {"weight": drawing.weight}
            settings |= {"valid": [given.valid_docs, bool(given.valid)]} if drawing.weight < 1 else {}
            settings |= {} if given.shuffle else {"slots": [drawing.first_slot, drawing.files]}
            fields: dict[str, Any] = vars(part) | {"settings": settings}
            units.append(ScatterPart(**fields, source=source, drawing=drawing))
        return units

    def discard_work(self) -> None:
        self._space.give_up()

    def runs(self) -> list[Run]:
        runs = []
        for done in self.results():
            output, source = done.unit.output, done.unit.source
            runs += [Run(output.folder / _file_name(output, one.section), source, *one) for one in done.result.runs]
        return runs

    def origins(self) -> Iterator[Hashes]:
        for done in self.results():
            for file in done.manifest.outputs:
                if file.path.endswith(".origins"):
                    yield from rows_in(file, done.unit.output.folder)

    def dropped_examples(self, workers: Workers) -> list[Example]:
        examples: list[Example] = []
        noted: list[Example] = []
        for done in self.results():
            for file in (file for file in done.manifest.outputs if file.path.endswith(".dropped")):
                content = json.loads(file.read_verified(done.unit.output.folder))
                own, more = msgspec.convert(content, list[list[Example]])
                examples = DroppedSample(examples + own).examples()
                noted += more
        return [*examples, *self.cleaning.paired(noted, workers)]

    def prepare(self, units: Sequence[ScatterPart], workers: Workers) -> None:
        self._space.begin()
        self._space.index.complete(units, workers)
        self._memory = self._space.memory(len(units), workers)
        self.max_parallel_units = self._space.streams
        self.cleaning.prepare()

    def write(
        self, unit: ScatterPart, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Scattered, list[FileRecord]]:
        space, name = self._space, unit.output.kind

        def opening(section: int) -> SharedFile:
            return draft.open(_file_name(unit.output, section))

        # A buffer that is filled several times costs fewer page faults than one that holds all of a small corpus.
        buffer_size = min(self._memory, max(_SMALL_BUFFER, int(space.corpus.text_estimate) // 4))
        buffer = RunBuffer(opening, buffer_size, unit.size, space.settings, unit.drawing, workers)
        # Several blocks for each thread are on their way to the buffer.
        block_size = max(min(self._memory // 4 + 1, BLOCK_SIZE), self._memory // (16 + 4 * workers.threads))
        reading, matches = CleanPass(space, unit, workers, advance, block_size), self.cleaning.matches()
        known, wanted = self._known_origins, self._wanted_origins
        origins = None
        if wanted or len(known):
            origins = Origins(draft.open(f"{name}.origins"), space.settings.seed, known, wanted)
        for kept in self.cleaning.staying(reading, matches, partial(self._kept, origins)):
            buffer.add(kept)
        buffer.flush()
        readers, ledger = reading.readers, reading.cleaner.ledger
        if any(examples := [ledger.sample.examples(), sorted(matches.noted)]):
            draft.write(f"{name}.dropped", json.dumps(msgspec.to_builtins(examples)).encode())
        result = Scattered(
            **total_counts(reader.counts for reader in readers).as_fields(),
            runs=buffer.runs,
            newlines=any(reader.may_hold_newlines for reader in readers),
            dropped=ledger.dropped,
            changed=ledger.changed,
        )
        return result, records_of(unit, readers)

    @cached_property
    def _known_origins(self) -> Hashes:
        valid = self._space.settings.valid
        layout = sharded_in(valid) if valid and valid.is_dir() else None
        return np.array(layout.valid_origins if layout else [], np.uint64)

    @property
    def _wanted_origins(self) -> int:
        """A text that nothing edits is its own origin, and `Sign` finds it as that."""
        settings = self._space.settings
        if settings.valid or not self.cleaning.edits:
            return 0
        return MOST_VALID_BY_DEFAULT if settings.valid_docs is None else settings.valid_docs

    def _kept(self, origins: Origins | None, block: Cleaned, documents: Documents) -> Kept:
        texts = documents.texts
        if len(texts.data) > 2 * texts.size + 4096:
            texts = texts.compact()
        hashes = texts.hashes(self._space.settings.seed)
        if origins:
            origins.note(block, hashes)
        return Kept(texts, hashes, documents.file.number, documents.positions)

    def _drawings(self) -> list[Drawing]:
        corpus, alpha = self._space.corpus, self._space.settings.language_alpha
        weights = [float(source.weight) for source in corpus.sources]
        if alpha != 1:
            weights = with_alpha(corpus.sources, self.cleaning.kept_bytes(), alpha)
        drawings, slot = [], 0
        for source, weight, files in zip(corpus.sources, weights, corpus.file_counts, strict=True):
            drawings.append(Drawing(source.name, weight, files, slot))
            slot += files * math.ceil(weight)
        return drawings


def _file_name(output: Output, section: int) -> str:
    return f"{output.kind}-{section}.runs"
