"""The steps of `run`, and which follows which. Running here, the SLURM jobs, `status` and `--dry-run` all read this."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from bart_prep.base.steps.graph import AnyStep, Graph
from bart_prep.corpus.corpus import Corpus
from bart_prep.corpus.parts import Index
from bart_prep.corpus.shuffle.first_shards import FirstShards, GatherFirst
from bart_prep.corpus.shuffle.publish import Shard
from bart_prep.corpus.shuffle.workspace import Workspace
from bart_prep.dataset.make_dict import DictionaryStep
from bart_prep.formats.language_tags import tag_of
from bart_prep.pipeline.checking import Check
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.steps import CopyTokenizer, EncodeShards
from bart_prep.pipeline.unstored import GatherAndEncode
from bart_prep.tokenizer.train.counting import WORK, AddUp
from bart_prep.tokenizer.train.training import Train

_NEVER_SLICED = 1 << 62


class JobGraph(Graph):
    """`shared` says that tasks will share the work. That adds steps, and changes no output."""

    def __init__(self, job: Job, corpus: Corpus, shared: bool, offline: bool) -> None:
        self.job, self.corpus, self._shared = job, corpus, shared
        self.index = Index(corpus, job.folder / ".bart-prep-index", job.slicing.slice_size if shared else None)
        self.shard = Shard(Workspace(corpus, job.shards_dir, job.sharding, self.index, job.folder / "dropped"))
        self.tokenizer = CopyTokenizer(job, offline) if job.tokenizer else self._training()
        self.dictionary = DictionaryStep(job.tokenizer_dir, job.dictionary_path, corpus.languages).after(self.tokenizer)
        self.encode = EncodeShards(job, self.shard).after(self.tokenizer, self.shard)
        if not job.running.keep_shards:
            self.shard.gather_with(GatherAndEncode(job, self.shard, self.encode, self.tokenizer))
        check = Check(job, self.encode, shared)
        check.follows = [self.dictionary, *check.follows]
        super().__init__(check)

    def clean_up(self) -> None:
        shutil.rmtree(self.index.folder, ignore_errors=True)

    def _training(self) -> AnyStep:
        job, corpus, index = self.job, self.corpus, self.index
        special = dict.fromkeys([*job.training.special_token, *map(tag_of, corpus.languages)])
        settings, counts = replace(job.training, special_token=tuple(special)), None
        before: list[AnyStep] = []
        if self.shard.space.mixed:
            gigabytes = settings.max_data_gb if job.sharding.shuffle else 0
            gather = None if job.running.keep_shards else GatherFirst(self.shard, gigabytes)
            corpus, before = FirstShards(self.shard, gigabytes, gather), [gather or self.shard]
            index = Index(corpus, job.word_counts_dir / WORK, _NEVER_SLICED).after(*before)
            index.name = "first-shards"
        if self._shared and settings.backend == "builtin" and self._worth_sharing():
            counts = AddUp(index, job.word_counts_dir, settings)
            counts.interim = True
        return Train(corpus, job.tokenizer_dir, settings, counts).after(*before)

    def _worth_sharing(self) -> bool:
        """Whether the tokenizer learns from more than one part."""
        job, files = self.job, self.corpus.files
        if self.shard.space.mixed:
            return not (job.sharding.shuffle and 0 < job.training.max_data_gb * 1e9 <= job.sharding.shard_size)
        return len(files) > 1 or bool(self.index.units())


@contextmanager
def graph_of(
    job: Job, *, shared: bool = False, offline: bool = False, out_of_reach: bool = False
) -> Iterator[JobGraph]:
    """`offline` trusts the manifest in place of a given tokenizer. `out_of_reach` does so for the corpus too."""
    with job.opened(out_of_reach) as corpus:
        yield JobGraph(job, corpus, shared, offline or out_of_reach)
