"""What a finished job amounts to, added up from its manifests."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bart_prep.base.errors import DataError
from bart_prep.base.steps.step import Unfinished
from bart_prep.corpus.accounts import total
from bart_prep.corpus.read.shard_folders import Sharded, sharded_in
from bart_prep.dataset.encode.encoding import EncodedSplit, outputs_of
from bart_prep.pipeline.graph import JobGraph


@dataclass(frozen=True)
class RunSummary:
    """Documents are those of the first epoch. Sequences, tokens and characters are of training, over all epochs."""

    outputs: list[Path]  # in training order
    train_documents: int
    valid_documents: int
    sequences: int
    tokens: int
    characters: int
    split_documents: int
    skipped: dict[str, int]
    replaced: dict[str, int]
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)  # by name, as in the shards' manifest
    languages: dict[str, dict[str, float]] = field(default_factory=dict)  # share_before, share, characters_per_token


def summary_of(graph: JobGraph) -> RunSummary:
    job, sharded = graph.job, sharded_in(graph.job.shards_dir)
    if sharded is None:
        raise Unfinished(f"{job.folder} is unfinished. Run the command again.")
    pairs = zip(graph.encode.units(), graph.encode.results(), strict=True)
    encoded = [(unit, done.result.train) for unit, done in pairs if done.result.train]
    first_epoch = [split for unit, split in encoded if unit.splits["train"].epoch == 0]
    read, kept = total([sharded]), total(first_epoch)
    if kept.documents + kept.skipped.total() != sharded.train_documents:
        raise DataError(f"{job.data_dir} does not hold every document of {job.shards_dir}. Remove both, and run again.")
    return RunSummary(
        outputs=outputs_of([unit for unit, _ in encoded]),
        train_documents=kept.documents,
        valid_documents=sharded.valid_documents,
        sequences=sum(split.sequences for _, split in encoded),
        tokens=sum(split.tokens for _, split in encoded),
        characters=sum(split.characters for _, split in encoded),
        split_documents=sum(split.split_documents for split in first_epoch),
        skipped=dict(read.skipped + kept.skipped),
        replaced=dict(read.replaced),
        sources=sharded.sources_as_json(),
        languages={
            language: _shares(sharded, language, [split for unit, split in encoded if unit.language == language])
            for language in graph.corpus.languages
        },
    )


def _shares(sharded: Sharded, language: str, splits: list[EncodedSplit]) -> dict[str, float]:
    every = sharded.sources.values()
    own = [source for source in every if source.language == language]
    return {
        "share_before": sum(one.kept.bytes for one in own) / sum(one.kept.bytes for one in every),
        "share": sum(one.written.bytes for one in own) / sum(one.written.bytes for one in every),
        "characters_per_token": sum(one.characters for one in splits) / sum(one.tokens for one in splits),
    }
