"""The `shard` step: scatter the inputs into sorted runs, plan the cuts, gather each shard, and publish them all.

Each phase keeps its results, with manifests, in a hidden folder, so that it resumes and can be shared among tasks.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.machine import memory_limit
from bart_prep.base.manifest import Manifest, digest_of
from bart_prep.base.options import recorded
from bart_prep.base.output import Output, taking_turns
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.files import InputFile, opened, shards_output
from bart_prep.corpus.read.reader import Tally
from bart_prep.corpus.shuffle.plan import NothingToTrainOn, PlannedShard, Planner, lines_of
from bart_prep.corpus.shuffle.scatter import InputGroup, input_groups
from bart_prep.corpus.shuffle.sharing import announce_share
from bart_prep.corpus.shuffle.sorted_runs import PIECE, Run, documents_between
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sharding import ShardSettings


@dataclass(frozen=True)
class Sharding:
    """One layout of one corpus. Its phases go in the order written; all but `plan` and `publish` take a task."""

    sources: Sequence[InputFile]
    valid: Sequence[InputFile]
    folder: Path
    reading: ReadSettings
    settings: ShardSettings

    @property
    def output(self) -> Output:
        return shards_output(self.folder)

    @property
    def recipe(self) -> dict[str, Any]:
        return recorded(self.reading, self.settings) | ({"valid_files": len(self.valid)} if self.valid else {})

    @property
    def inputs(self) -> list[Path]:
        return [source.path for source in (*self.sources, *self.valid)]

    @property
    def work(self) -> Path:
        return self.folder / ".bart-prep-work"

    @property
    def _scratch(self) -> Path:
        tmp_dir = self.settings.tmp_dir
        return tmp_dir / f".bart-prep-{digest_of(str(self.folder.resolve()))}" if tmp_dir else self.work

    def done(self) -> Manifest | None:
        return self.output.current(self.recipe, self.inputs)

    def run(self, workers: Workers) -> Manifest:
        """All the phases, unless the shards are there."""
        if manifest := self.done():
            report.say(f"The shards in {self.folder} are up to date.")
            self.clean_up()
            return manifest
        try:
            self.scatter(workers)
            self.plan(workers)
        except DataError:
            if len(self.sources) == 1 or not self._scratch.exists() or not any(self._scratch.glob("*.runs")):
                self.clean_up()  # with many inputs, the good ones need not be read again
            raise
        self.gather(workers)
        return self.publish()

    def check_free(self) -> None:
        stems = ["shard-00000", *([] if self.settings.valid_docs == 0 else ["valid"])]
        self.output.check_free([f"{stem}.{suffix}" for stem in stems for suffix in ("txt", "jsonl")], self.inputs)

    def groups(self) -> list[InputGroup]:
        return input_groups(self.sources, self._scratch, self.reading, self.settings)

    def begun(self, task: Task) -> bool:
        return all(group.done() for group in self.groups())

    def gathered(self) -> list[bool] | None:
        """For each shard, whether it awaits only `publish`. None until there is a plan."""
        try:
            _, shards, recipe = self._planned(self._scattered()[0])
        except DataError:
            return None
        return [bool(self._staged(shard).current(recipe)) for shard in shards]

    def scatter(self, workers: Workers, task: Task = ALONE) -> None:
        self.check_free()
        self._scratch.mkdir(parents=True, exist_ok=True)
        todo = [group for group in task.share(self.groups()) if not group.done()]
        announce_share(task, [source.name for group in todo for source in group.sources])
        memory = self._memory(workers.streams_for(len(todo)))
        with report.progress("Reading the corpus", sum(group.size for group in todo)) as advance:
            workers.each(lambda group: group.scatter(memory, workers, advance), todo)

    begin = scatter

    def plan(self, workers: Workers) -> None:
        manifests, runs = self._scattered()
        output, recipe = self._plan_output(manifests)
        if output.current(recipe, [source.path for source in self.valid]):
            return
        planner = Planner(self.sources, self.valid, self.reading, self.settings)
        try:
            with output.writing() as draft:
                readers, plan = planner.plan(draft, manifests, runs, workers)
                draft.commit(recipe, [reader.record(self.work) for reader in readers], plan)
        except NothingToTrainOn:
            self.clean_up()
            raise

    def gather(self, workers: Workers, task: Task = ALONE) -> None:
        manifests, runs = self._scattered()
        plan, shards, recipe = self._planned(manifests)
        todo = [shard for shard in task.share(shards) if not self._staged(shard).current(recipe)]
        announce_share(task, [shard.name for shard in todo])
        memory = self._memory(workers.streams_for(len(todo)))

        def write(shard: PlannedShard) -> None:
            epoch_runs, suffix = [run for run in runs if run.epoch == shard.epoch], Path(shard.name).suffix
            with self._staged(shard).writing() as draft:
                file, documents = draft.open(shard.name), 0
                for texts in documents_between(
                    epoch_runs, shard.low, shard.high, plan.counts["held_out"], memory, workers
                ):
                    for lines in workers.map(lambda piece: lines_of(piece, suffix), texts.pieces(min(PIECE, memory))):
                        file.write(lines)
                        advance(len(lines))
                    documents += len(texts)
                    del texts  # before the next ones are loaded
                draft.commit(recipe, [], {"documents": documents, "epoch": shard.epoch})

        size = plan.counts["counts"]["text_bytes"] * self.settings.epochs * len(todo) // len(shards)
        with report.progress("Writing the shards", size) as advance:
            workers.each(write, todo)

    def publish(self) -> Manifest:
        manifests, _ = self._scattered()
        plan, shards, recipe = self._planned(manifests)
        staged = {shard.name: self._require(self._staged(shard).current(recipe), "gather") for shard in shards}
        counts = plan.counts["counts"] | {"shards": {name: manifest.counts for name, manifest in staged.items()}}
        written = sum(manifest.counts["documents"] for manifest in staged.values())
        if written != counts["train_documents"] * self.settings.epochs:
            self.clean_up()
            raise DataError(f"The temporary files in {self._scratch} were damaged. Run the command again.")
        inputs = [file.moved(self._scratch, self.folder) for manifest in manifests for file in manifest.inputs]
        inputs += [file.moved(self.work, self.folder) for file in plan.inputs]
        with self.output.writing(self.inputs) as draft:
            for file in (file for manifest in (plan, *staged.values()) for file in manifest.outputs):
                draft.adopt(file.path, self.work / file.path, file.xxh3)
            manifest = draft.commit(self.recipe, inputs, counts)
        self.clean_up()
        report.say(
            f"Wrote {report.plural(len(shards), 'shard')} to {self.folder}: "
            f"{report.plural(counts['train_documents'], 'document')} an epoch, and {counts['valid_documents']:,} "
            f"for validation.{Tally.total([counts]).losses()}"
        )
        return manifest

    def clean_up(self) -> None:
        for folder in (self._scratch, self.work):
            shutil.rmtree(folder, ignore_errors=True)

    def _memory(self, streams: int) -> int:
        """One stream's buffer. The rest of the budget is for the blocks on their way, and for Python itself."""
        return max(1, min(self.settings.memory, memory_limit()) // 2 // streams)

    def _require(self, manifest: Manifest | None, phase: str) -> Manifest:
        if manifest is None:
            raise DataError(
                f"{self.folder}: the {phase} phase is unfinished, or an input changed meanwhile. Run it again."
            )
        return manifest

    def _scattered(self) -> tuple[list[Manifest], list[Run]]:
        groups = self.groups()
        manifests = [self._require(group.done(), "scatter") for group in groups]
        return manifests, [run for group, done in zip(groups, manifests, strict=True) for run in group.runs(done)]

    def _plan_output(self, scattered: Sequence[Manifest]) -> tuple[Output, dict[str, Any]]:
        runs = digest_of([(manifest.content_digest(), manifest.counts) for manifest in scattered])
        return Output.in_folder(self.work, "plan"), self.recipe | {"runs": runs}

    def _planned(self, scattered: Sequence[Manifest]) -> tuple[Manifest, list[PlannedShard], dict[str, Any]]:
        output, recipe = self._plan_output(scattered)
        plan = self._require(output.current(recipe, [source.path for source in self.valid]), "plan")
        return plan, msgspec.convert(plan.counts["shards"], list[PlannedShard]), recipe

    def _staged(self, shard: PlannedShard) -> Output:
        return Output.in_folder(self.work, shard.name)


def shard(
    corpus: Paths,
    output_dir: PathLike,
    *,
    settings: ShardSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
) -> list[Path]:
    """Shuffles a corpus into shards and a valid file. Returns the shards' paths, in training order."""
    folder = Path(output_dir)
    with (
        Workers(threads) as workers,
        taking_turns(folder),
        opened(corpus, folder) as sources,
        sharding_of(sources, folder, reading or ReadSettings(), settings or ShardSettings()) as sharding,
    ):
        return [folder / name for name in sharding.run(workers).counts["shards"]]


@contextmanager
def sharding_of(
    sources: Sequence[InputFile], folder: Path, reading: ReadSettings, settings: ShardSettings
) -> Iterator[Sharding]:
    """Opens the user's valid file. If it is among the sources, as in a folder of both, it is not trained on."""
    with ExitStack() as stack:
        valid = stack.enter_context(opened(settings.valid)) if settings.valid else []
        held_out = {source.path.resolve() for source in valid}
        training = [source for source in sources if source.path.resolve() not in held_out]
        if not training:
            raise DataError(f"{settings.valid} is both the corpus and --valid. Give another file, or --valid-docs.")
        yield Sharding(training, valid, folder, reading, settings)
