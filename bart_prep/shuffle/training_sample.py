"""The sample that `run` trains its tokenizer on: the head, or first documents, of the first epoch's shuffle.

So the sample is cleaned and weighted as the training text is, and has no document of the valid split. Each language
gives the same share of its documents, wherever the shards are cut. If the text is not shuffled, its head would be no
fair sample, so that share is drawn at random from all of it.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from bart_prep.base import report
from bart_prep.base.batch import TextBatch
from bart_prep.base.workers import Workers
from bart_prep.corpus.documents import Documents, InputFile
from bart_prep.corpus.random_keys import position_keys
from bart_prep.corpus.sampling import TrainingText
from bart_prep.shuffle.shuffled_text import ShuffledText

T = TypeVar("T")

MAX_PARALLEL_SHARDS = 4  # a shard whose words are counted separately needs a table of words for every thread


@dataclass(frozen=True)
class ShardPortion:
    """What one shard gives to the sample: a random share of its first documents."""

    file: InputFile
    documents_before: int  # in the earlier shards of its language
    documents: int  # how many of its first documents are read
    size: int  # roughly the bytes of those documents
    share: float  # of those documents, which is 1 if the text is shuffled


def plan_portions(shuffled: ShuffledText, gigabytes: float) -> list[ShardPortion]:
    """Returns the portions of a sample of about `gigabytes`. With 0, the sample is the whole first epoch."""
    layout = shuffled.layout
    share = min(gigabytes * 1e9 / layout.train_bytes, 1) if gigabytes else 1
    head_share = share if shuffled.workspace.settings.shuffle else 1
    random_share = 1 if shuffled.workspace.settings.shuffle else share

    first_epoch = []  # each shard, with the documents in the earlier shards of its language
    documents_by_language = Counter[str | None]()
    for file in shuffled.files():
        shard = layout.shards.get(file.path.name)
        if shard and not shard.epoch:
            first_epoch.append((file, shard, documents_by_language[shard.language]))
            documents_by_language[shard.language] += shard.documents

    portions = []
    for file, shard, before in first_epoch:
        documents = min(math.ceil(documents_by_language[shard.language] * head_share) - before, shard.documents)
        if documents > 0:
            size = shard.size * documents // shard.documents
            portions.append(ShardPortion(file, before, documents, size, random_share))
    return portions


class ShuffleHead(TrainingText):
    """The text of some portions of the shuffle. Each portion is one stream."""

    max_parallel_streams = MAX_PARALLEL_SHARDS

    def __init__(
        self,
        shuffled: ShuffledText,
        portions: Sequence[ShardPortion],
        workers: Workers,
        advance: report.Advance | None = None,
    ) -> None:
        """The caller must have called `shuffled.prepare`, as `of_size` does."""
        super().__init__(workers, sum(portion.size for portion in portions), advance)
        self._shuffled = shuffled
        # One language comes after another, so that the order does not depend on where the shards are cut.
        self._portions = sorted(portions, key=lambda portion: portion.file.language or "")
        self._expected_documents = sum(portion.documents * portion.share for portion in portions)

    @classmethod
    def of_size(cls, shuffled: ShuffledText, gigabytes: float, workers: Workers) -> "ShuffleHead":
        """Returns the whole sample of about `gigabytes`, ready to be read."""
        portions = plan_portions(shuffled, gigabytes)
        shuffled.prepare(len(portions), workers, MAX_PARALLEL_SHARDS)
        return cls(shuffled, portions, workers)

    def at_most(self, gigabytes: float) -> "ShuffleHead":
        other = ShuffleHead.of_size(self._shuffled, gigabytes, self._workers)
        return other if other._expected_documents < self._expected_documents else self

    def _open_streams(self, advance: report.Advance) -> int:
        return len(self._portions)

    def _read(self, stream: int, work: Callable[[TextBatch], T], advance: report.Advance) -> Iterator[T]:
        portion = self._portions[stream]

        def work_on_sampled(documents: Documents) -> T:
            if portion.share < 1:
                places = documents.positions + portion.documents_before
                keys = position_keys(("sample", self._shuffled.workspace.settings.seed), places)
                sampled = (keys < portion.share * 2.0**64) | (places == 0)  # so every language has a document
            else:
                sampled = documents.positions < portion.documents
            return work(documents.texts[sampled])

        reader = self._shuffled.open_reader(portion.file, self._workers, advance, enough=portion.documents)
        return reader.map(work_on_sampled)
