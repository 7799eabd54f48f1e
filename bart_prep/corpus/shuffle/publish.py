"""The shuffle's end: the shards move into place under one manifest, and the temporary files go."""

from collections.abc import Sequence

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord
from bart_prep.base.options import recorded
from bart_prep.base.output import Draft, Output
from bart_prep.base.steps.step import Step, Unit
from bart_prep.base.workers import Workers
from bart_prep.corpus.accounts import total
from bart_prep.corpus.clean.dropped import dropped_files
from bart_prep.corpus.clean.filters import Filters
from bart_prep.corpus.read.shard_folders import ShardCounts, Sharded
from bart_prep.corpus.shuffle.gather import Gather
from bart_prep.corpus.shuffle.plan import Plan
from bart_prep.corpus.shuffle.scatter import Scatter
from bart_prep.corpus.shuffle.workspace import Workspace


class Shard(Step[Unit, Sharded]):
    name, result_type = "shard", Sharded

    def __init__(self, space: Workspace) -> None:
        corpus, settings = space.corpus, space.settings
        if settings.language_alpha != 1 and not corpus.languages:
            raise UsageError("--language-alpha weighs languages, so give each [[source]] in the config a language.")
        if settings.valid and corpus.languages:
            raise UsageError("Each language needs its own valid documents, so use --valid-docs in place of --valid.")
        self.space, self.scatter = space, Scatter(space)
        self.plan = Plan(space, self.scatter)
        self.gather_with(Gather(space, self.scatter, self.plan))

    def gather_with(self, gather: Gather) -> None:
        self.gather, self.follows = gather, [gather, self.space.index]

    def units(self) -> list[Unit]:
        output = self.space.output
        inputs, settings = self.space.corpus.fingerprint(output, whole=True)
        return [Unit(name=self.name, output=output, settings=settings | recorded(self.space.settings), inputs=inputs)]

    def deleted(self) -> set[str] | None:
        [unit], folder = self.units(), self.space.folder
        made = self.typed(unit.output.made_from(self.recorded(unit), unit.inputs))
        if made is None or unit.output.pending_path.exists():
            return None
        lost = [file for file in made.manifest.outputs if not file.matches(folder / file.path, folder)]
        return None if any((folder / file.path).exists() for file in lost) else {file.xxh3 for file in lost}

    def write(
        self, unit: Unit, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Sharded, list[FileRecord]]:
        space, [planned], gathered = self.space, self.plan.results(), self.gather.results()
        plan = planned.result
        shards = {
            shard.name: ShardCounts(done.result.documents, shard.epoch, shard.language)
            for shard, done in zip(plan.shards, gathered, strict=True)
        }
        if sum(shard.documents for shard in shards.values()) != sum(epoch.documents for epoch in plan.epochs):
            space.clean_up()
            raise DataError(f"The temporary files in {space.scratch} were damaged. Run the command again.")
        inputs = space.index.records(self.scatter.units(), self.scatter.results(), space.folder)
        inputs += [file.moved(space.work, space.folder) for file in planned.manifest.inputs]
        inputs += self.scatter.excluded_records(space.folder)
        self._write_dropped()
        for file in (*planned.manifest.outputs, *(file for done in gathered for file in done.manifest.outputs)):
            draft.adopt(file.path, space.work / file.path, file.xxh3)
        draft.absent += [done.result.unstored for done in gathered if done.result.unstored]
        result = Sharded(
            **total([plan]).to_counts(),
            train_documents=plan.epochs[0].documents,
            valid_documents=plan.valid_documents,
            shards=shards,
            valid_languages=plan.valid_languages,
            sources=plan.sources if space.mixed else {},
        )
        return result, inputs

    def conclude(self, units: Sequence[Unit], results: Sequence[Sharded]) -> None:
        self.space.clean_up()
        if not results:
            report.say(f"The shards in {self.space.folder} are up to date.")
            return
        [result] = results
        count = len(result.shards) // max(len(self.space.corpus.languages), 1)
        report.say(
            f"{'Wrote' if self.gather.stores else 'Listed'} {report.plural(count, 'shard')} "
            f"{'to' if self.gather.stores else 'in'} {self.space.folder}: "
            f"{report.plural(result.train_documents, 'document')} an epoch, and {result.valid_documents:,} "
            f"for validation.{'' if result.sources else total([result]).losses()}"
        )
        self._warn_of_small_sources(result)

    def _write_dropped(self) -> None:
        output = Output.in_folder(self.space.dropped_dir, "dropped")
        if not (files := dropped_files(self.scatter.dropped_examples()) if self.space.mixed else {}):
            if output.owned():
                output.remove()
            return
        with output.writing() as draft:
            for name, content in files.items():
                draft.write(name, content)
            draft.commit({}, [], {})

    def _warn_of_small_sources(self, result: Sharded) -> None:
        corpus = self.space.corpus
        for source in corpus.sources if result.sources else ():
            account = result.sources[source.name]
            if not account.written.documents:
                report.warn(f"The first epoch has no document of {source.name}. Raise its weight, or give more text.")
            for reason in Filters(corpus.filtering_of(source)).reasons:
                if reason in account.dropped and 2 * account.dropped[reason].documents > account.read.documents:
                    report.warn(
                        f'The filter "{reason}" drops {account.dropped[reason].documents / account.read.documents:.0%} '
                        f"of the documents of {'the corpus' if corpus.plain else source.name}. Read some in "
                        f"{self.space.dropped_dir}, and loosen it if they are good."
                    )
