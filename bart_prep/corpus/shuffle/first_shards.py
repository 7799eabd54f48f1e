"""The first shards as the corpus of a tokenizer, which then learns from the mixture that the model will see.

A shuffled shard is itself a random sample, so it takes only as many as hold the sample's size.
"""

import math
from collections.abc import Sequence

from bart_prep.base.steps.step import Unfinished
from bart_prep.corpus.corpus import Corpus
from bart_prep.corpus.read.files import InputFile
from bart_prep.corpus.read.shard_folders import is_valid, sharded_in, shards_in
from bart_prep.corpus.shuffle.gather import Gather, ShardUnit
from bart_prep.corpus.shuffle.publish import Shard
from bart_prep.settings.reading import ReadSettings


class GatherFirst(Gather):
    """Writes just those shards, into the work folder, where the others are not to be stored."""

    name, label = "sample", "Writing the tokenizer's sample"

    def __init__(self, shard: Shard, gigabytes: float) -> None:
        super().__init__(shard.space, shard.scatter, shard.plan)
        self._gigabytes = gigabytes

    def units(self) -> list[ShardUnit]:
        units, size = (
            [unit for unit in super().units() if unit.shard.epoch == 0],
            self._plan.results()[0].result.epochs[0].bytes,
        )
        return units[: _enough([unit.name for unit in units], size, self._gigabytes)]

    def files(self) -> list[InputFile]:
        records = (done.manifest.outputs[0] for done in self.results())
        return [InputFile(path := self._space.work / one.path, str(path), one) for one in records]


class FirstShards(Corpus):
    """`gigabytes` is the sample's size; 0 takes the whole first epoch."""

    def __init__(self, shard: Shard, gigabytes: float, gather: GatherFirst | None = None) -> None:
        super().__init__(shard.space.folder, ReadSettings())
        self._shard, self._gigabytes, self._gather = shard, gigabytes, gather

    def expected_files(self) -> int:
        return self._shard.space.expected_shards()

    @property
    def files(self) -> list[InputFile]:
        """Not kept, since the shards may be written anew while this lives."""
        space = self._shard.space
        if self._gather and not space.corpus.out_of_reach and self._gather.done():
            return self._gather.files()
        outdated = space.output.pending_path.exists() or (self._gather and self._shard.deleted() is None)
        if outdated or not (sharded := sharded_in(space.folder)) or not sharded.sources:
            raise Unfinished(f"{space.folder} is unfinished. Run the command again.")
        files = [file for file in shards_in(space.folder) if file.epoch == 0 and not is_valid(file)]
        size = sum(source.written.bytes for source in sharded.sources.values())
        return files[: _enough([file.path.name for file in files], size, self._gigabytes)]


def _enough(names: Sequence[str], size: int, gigabytes: float) -> int:
    """How many of an epoch's files, which hold `size` bytes. A shard counts with all its languages or not at all."""
    shards = len({name.partition(".")[0] for name in names})
    wanted = min(math.ceil(shards * gigabytes * 1e9 / size), shards) if gigabytes else shards
    return wanted * len(names) // shards
