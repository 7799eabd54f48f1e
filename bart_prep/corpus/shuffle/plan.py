"""The shuffle's plan: which documents are held out, and which keys each shard gets."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.batch import Bytes, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Manifest
from bart_prep.base.output import Draft
from bart_prep.base.workers import Workers
from bart_prep.corpus.read._json import as_json_lines
from bart_prep.corpus.read.files import InputFile
from bart_prep.corpus.read.reader import Reader, Tally
from bart_prep.corpus.shuffle import cuts
from bart_prep.corpus.shuffle.sorted_runs import Run
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sharding import ShardSettings

_MOST_VALID_BY_DEFAULT = 5000


class PlannedShard(msgspec.Struct):
    name: str
    epoch: int
    low: int
    high: int


class NothingToTrainOn(DataError):
    """The corpus was read without fault, and leaves no document for a shard."""


@dataclass(frozen=True)
class Planner:
    sources: Sequence[InputFile]
    valid: Sequence[InputFile]
    reading: ReadSettings
    settings: ShardSettings

    def plan(
        self, draft: Draft, manifests: Sequence[Manifest], runs: Sequence[Run], workers: Workers
    ) -> tuple[list[Reader], dict[str, Any]]:
        """Writes the valid file. Returns the readers of the user's own, and the plan."""
        tally = Tally.total(manifest.counts for manifest in manifests)
        try:
            tally.require_text(self.sources)
        except DataError as error:
            raise NothingToTrainOn(error) from None
        suffix = ".jsonl" if any(manifest.counts["newlines"] for manifest in manifests) else ".txt"
        by_epoch = [[run for run in runs if run.epoch == epoch] for epoch in range(self.settings.epochs)]
        hashes = cuts.smallest_hashes(by_epoch[0], self._valid_documents(tally.documents))
        held_out = int(hashes[-1]) if len(hashes) else None
        shards: list[PlannedShard] = []
        for number, epoch_runs in enumerate(by_epoch):
            epoch = cuts.Epoch(epoch_runs, held_out)
            for low, high in pairwise(epoch.cuts(self._shard_count(epoch, tally, first=number == 0))):
                shards.append(PlannedShard(f"shard-{len(shards):05d}{suffix}", number, low, high))
        tally.skipped += Counter({"copy of a valid document": tally.documents - epoch.documents - len(hashes)})
        readers = self._copy_valid(draft, suffix, workers) if self.valid else []
        if held_out is not None:
            draft.open(f"valid{suffix}").write(lines_of(cuts.held_out_texts(by_epoch[0], held_out), suffix))
        counts = Tally.total([tally.to_counts(), *(reader.tally.to_counts() for reader in readers)]).to_counts()
        counts["train_documents"] = epoch.documents
        counts["valid_documents"] = len(hashes) + sum(reader.tally.documents for reader in readers)
        return readers, {"counts": counts, "held_out": held_out, "shards": msgspec.to_builtins(shards)}

    def _valid_documents(self, documents: int) -> int:
        if self.valid or self.settings.valid_docs is not None:
            return self.settings.valid_docs or 0
        return min(max(documents // 100, 1), _MOST_VALID_BY_DEFAULT)

    def _shard_count(self, epoch: cuts.Epoch, tally: Tally, first: bool) -> int:
        if not epoch.documents:
            raise NothingToTrainOn(
                f"{self.sources[0].name}: holding out validation documents leaves none of the "
                f"{tally.documents:,} to train on. Give more text, a smaller --valid-docs, or --valid-docs 0."
            )
        wanted = self.settings.num_shards or -(-epoch.size // self.settings.shard_size)
        if first and wanted > epoch.documents and self.settings.num_shards:
            report.warn(f"There are only {epoch.documents:,} documents, so as many shards, not {wanted:,}.")
        return min(wanted, epoch.documents)

    def _copy_valid(self, draft: Draft, suffix: str, workers: Workers) -> list[Reader]:
        readers = [Reader(source, self.reading, workers) for source in self.valid]
        batches = [batch for reader in readers for batch in reader.map(lambda documents: documents.texts.compact())]
        Tally.total(reader.tally.to_counts() for reader in readers).require_text(self.valid)
        suffix = suffix if all(reader.format == "text" for reader in readers) else ".jsonl"
        file = draft.open(f"valid{suffix}")
        for batch in batches:
            file.write(lines_of(batch, suffix))
        return readers


def lines_of(texts: TextBatch, suffix: str) -> Bytes:
    return as_json_lines(texts) if suffix == ".jsonl" else texts.join(b"\n")
