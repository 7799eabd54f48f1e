"""The third phase of `shard`: each shard collects its range of keys from all the runs. `run` does it as it encodes.

The shuffle's end: the shards move into place under one manifest, and the temporary files go.

The `shard` command: scatter the corpus into sorted runs, plan the cuts, gather each shard, and publish them all.

Each phase keeps its results, with manifests, in a hidden folder, so that it resumes and can be shared among tasks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft, Output, lock_folder
from bart_prep.base.paths import PathLike
from bart_prep.base.phases import run_as_task
from bart_prep.base.steps import FinishedUnit, Graph, NoResult, Step, UnfinishedError, Unit, retry_after_damaged_file
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.cleaning.cleaner import Cleaner
from bart_prep.cleaning.dropped import dropped_files
from bart_prep.corpus.files import InputFile
from bart_prep.corpus.parts import Index
from bart_prep.corpus.read_counts import is_itemized
from bart_prep.corpus.shard_folders import Sharded
from bart_prep.corpus.sources import Corpus, Sources
from bart_prep.corpus.workspace import WORK, Workspace
from bart_prep.settings.corpus_settings import FilterSettings, ReadSettings, ShardSettings
from bart_prep.shuffle.shard_plan import PlanShards
from bart_prep.shuffle.shuffled_text import Shuffled


@dataclass(frozen=True, kw_only=True)
class ShardUnit(Unit):
    file: InputFile


class Gather(Step[ShardUnit, NoResult]):
    name, progress_label, result_type = "gather", "Writing the shards", NoResult
    shareable = temporary = True

    def __init__(self, text: Shuffled) -> None:
        self._text, self.follows = text, text.steps

    def plan_units(self) -> list[ShardUnit]:
        text, layout = self._text, self._text.layout
        return [
            ShardUnit(
                name=name, output=text.staged(name), settings={"shuffle": layout.origin}, size=one.size, file=file
            )
            for file, (name, one) in zip(text.files(), layout.shards.items(), strict=False)
        ]

    def prepare(self, units: Sequence[ShardUnit], workers: Workers) -> None:
        self.max_parallel_units = self._text.space.gathering_streams
        self._text.prepare(len(units), self.max_parallel_units, workers)

    def write(
        self, unit: ShardUnit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[NoResult, list[FileRecord]]:
        for _ in self._text.reader(unit.file, workers, advance, store=draft.open(unit.name)).map(len):
            pass
        return NoResult(), []


class Publish(Step[Unit, Sharded]):
    """It follows the step that stages the shards' text. Unless it `stores` that, the manifest only lists the shards."""

    name, result_type, method_version = "shard", Sharded, PlanShards.method_version

    def __init__(self, text: Shuffled, *, stores: bool = True) -> None:
        self.text, self.space, self._stores = text, text.space, stores

    def plan_units(self) -> list[Unit]:
        inputs, settings = self.space.fingerprint
        return [Unit(name=self.name, output=self.space.output, settings=settings, inputs=inputs)]

    def read_finished(self, unit: Unit) -> FinishedUnit[Unit, Sharded] | None:
        """A manifest that only lists the shards does not count as done."""
        finished = super().read_finished(unit)
        stored = {file.path for file in finished.manifest.outputs} if finished else set()
        return finished if finished and stored.issuperset(finished.result.shards) else None

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Sharded, Sequence[FileRecord]]:
        space, [planned] = self.space, self.text.plan.results()
        layout, files = planned.result.layout, list(planned.manifest.outputs)
        for name in layout.shards if self._stores else ():
            if not (staged := self.text.staged_text(name)):
                raise UnfinishedError(f"{space.work / name} is unfinished. Run the command again.")
            files += staged
        self._write_dropped(workers)
        for file in files:
            draft.adopt(file.path, space.work / file.path, file.checksum)
        return layout, [file.rebased(space.work, space.folder) for file in planned.manifest.inputs]

    def conclude(self, units: Sequence[Unit], results: Sequence[Sharded]) -> None:
        self.space.clean_up()
        if not results:
            report.say(f"The shards in {self.space.folder} are up to date.")
            return
        [result] = results
        report.say(
            f"{'Wrote' if self._stores else 'Listed'} {report.plural(result.count, 'shard')} "
            f"{'to' if self._stores else 'in'} {self.space.folder}: "
            f"{report.plural(result.train_documents, 'document')} an epoch, and {result.valid_documents:,} "
            f"for validation.{'' if is_itemized(result.sources_as_json()) else result.describe_losses()}"
        )
        self._warn_of_small_sources(result)

    def _write_dropped(self, workers: Workers) -> None:
        output = Output.in_folder(self.space.dropped_dir, "dropped")
        if not (files := dropped_files(self.text.scatter.dropped_examples(workers))):
            if output.owned_names():
                output.remove()
            return
        with output.writing() as draft:
            for name, content in files.items():
                draft.write(name, content)
            draft.commit({}, [], {})

    def _warn_of_small_sources(self, result: Sharded) -> None:
        corpus = self.space.corpus
        for source in corpus.sources:
            account = result.sources[source.name]
            if not account.written.documents:
                report.warn(f"The first epoch has no document of {source.name}. Raise its weight, or give more text.")
            for reason in Cleaner(corpus.filtering_of(source)).drop_reasons:
                if reason in account.dropped and 2 * account.dropped[reason].documents > account.read.documents:
                    report.warn(
                        f'The filter "{reason}" drops {account.dropped[reason].documents / account.read.documents:.0%} '
                        f"of the documents of {'the corpus' if corpus.plain else source.name}. Read some in "
                        f"{self.space.dropped_dir}, and loosen it if they are good."
                    )


def shard(
    corpus: Sources,
    output_dir: PathLike,
    *,
    settings: ShardSettings | None = None,
    reading: ReadSettings | None = None,
    filtering: FilterSettings | None = None,
    threads: int | None = None,
) -> list[Path]:
    """Shuffles a corpus into shards and a valid file. Returns the shards' paths, in training order."""
    folder, settings = Path(output_dir), settings or ShardSettings()
    sharded = shard_as_task(corpus_for(corpus, folder, reading, filtering, settings), folder, settings, threads)
    assert sharded
    return [folder / name for name in sharded.shards]


def corpus_for(
    corpus: Sources, out: Path, reading: ReadSettings | None, filtering: FilterSettings | None, settings: ShardSettings
) -> Corpus:
    reading = reading or ReadSettings()
    return Corpus(
        corpus, reading, out, filtering=filtering, valid=settings.valid, excluded=settings.exclude, left_out=[]
    )


def shard_as_task(
    corpus: Corpus,
    folder: Path,
    settings: ShardSettings,
    threads: int | None,
    task: Task = ALONE,
    phase: str | None = None,
    slice_size: int | None = None,
) -> Sharded | None:
    """A task's part of one phase; with no phase, of all the work. A process that does everything gets the result."""
    alone = task == ALONE and phase is None
    if not alone:
        corpus.require_files()
    if phase == "plan" and task != ALONE:
        raise UsageError("--phase plan is one process. Submit it without an array.")
    index = Index(corpus, folder / WORK, None if alone else slice_size)
    space = Workspace(corpus, folder, settings, index, folder / "dropped", alone)

    def graph() -> Graph:
        index.forget()
        text = Shuffled(space)
        last = Publish(text)
        last.follows = [Gather(text), *text.steps]
        last.verify_checksums = alone  # each task of an array would read every shard
        return Graph(last)

    def do_everything() -> Sharded:
        steps = graph()
        steps.run(workers)
        return cast(Sharded, steps.goals[0].results()[0].result)

    with Workers(threads) as workers, lock_folder(folder, shared=task != ALONE), corpus:
        if alone:
            return retry_after_damaged_file(do_everything)
        if task.index == 0 and phase in (None, "scatter"):
            index.advise()
        run_as_task(graph(), index.folder, workers, task, phase)
    return None
