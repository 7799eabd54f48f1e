"""The `count-words` step: survey the corpus if it is larger than the sample, count the words, and add the counts up.

Tasks share out the files. Each keeps its results, with manifests, in a hidden folder until they are added up.
"""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Ints
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Manifest, digest_of
from bart_prep.base.options import pick, recorded
from bart_prep.base.output import Output, taking_turns
from bart_prep.base.paths import PathLike, Paths
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.files import InputFile, opened
from bart_prep.corpus.read.reader import Tally
from bart_prep.corpus.sampling import Sample
from bart_prep.corpus.shuffle.sharing import announce_share, require_files, share_then_finish
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.training import CountSettings
from bart_prep.tokenizer.train.learning import count_sample
from bart_prep.tokenizer.train.saved_counts import TABLE, added_up, counts_output, read_checked, write_table


def count_words(
    corpus: Paths,
    output_dir: PathLike,
    *,
    settings: CountSettings | None = None,
    reading: ReadSettings | None = None,
    threads: int | None = None,
) -> Path:
    """Counts the words of a corpus, or of a sample of it, for `train_tokenizer`. Returns the folder of the counts."""
    folder = Path(output_dir)
    with Workers(threads) as workers, taking_turns(folder), opened(corpus, folder) as sources:
        Counting(sources, folder, reading or ReadSettings(), settings or CountSettings()).run(workers)
    return folder


def count_as_task(
    corpus: Sequence[str],
    folder: Path,
    reading: ReadSettings,
    settings: CountSettings,
    threads: int | None,
    task: Task,
    phase: str | None,
) -> None:
    """A share of one phase; with no phase, of the whole step."""
    require_files(corpus)
    with Workers(threads) as workers, taking_turns(folder, shared=task != ALONE), opened(corpus, folder) as sources:
        counting = Counting(sources, folder, reading, settings)
        if phase is None:
            share_then_finish(counting, workers, task)
        elif counting.done():
            report.say(f"The word counts in {folder} are up to date.")
        elif phase == "survey":
            counting.survey(workers, task)
        else:
            counting.count(workers, task)


@dataclass(frozen=True)
class Counting:
    """The words of one sample of one corpus. Its phases are `survey` and `count`; `run` also adds up."""

    sources: Sequence[InputFile]
    folder: Path
    reading: ReadSettings
    settings: CountSettings

    @property
    def work(self) -> Path:
        return self.folder / ".bart-prep-counting"

    @cached_property
    def needs_survey(self) -> bool:
        with Workers(1) as workers:
            return Sample(self.sources, self.reading, self.settings, workers).needs_survey()

    def done(self) -> Manifest | None:
        return counts_output(self.folder).current(self._recipe, self._inputs)

    def run(self, workers: Workers) -> None:
        """All that is missing, in the shares that the latest array left."""
        if self.done():
            report.say(f"The word counts in {self.folder} are up to date.")
        else:
            tasks = self._tasks(self._latest_task_count())
            try:
                for phase in (self.survey, self.count):
                    for task in tasks:
                        phase(workers, task)
                self._add_up(tasks, workers)
            except DataError:
                if len(tasks) == 1:
                    shutil.rmtree(self.work, ignore_errors=True)
                raise
        shutil.rmtree(self.work, ignore_errors=True)

    def begin(self, workers: Workers, task: Task) -> None:
        (self.survey if self.needs_survey else self.count)(workers, task)

    def begun(self, task: Task) -> bool:
        return not (self.unsurveyed if self.needs_survey else self.uncounted)(task.count)

    def unsurveyed(self, task_count: int) -> list[int]:
        """The indices of the tasks, of so many, that have their survey left to do."""
        return [task.index for task in self._tasks(task_count) if not self._surveyed(task)]

    def uncounted(self, task_count: int) -> list[int]:
        return [task.index for task in self._tasks(task_count) if not self._kept("count", task)]

    def survey(self, workers: Workers, task: Task) -> None:
        if not self._surveyed(task) and self._start(task):
            lots = Sample(self.sources, self.reading, self.settings, workers, task).survey()
            with self._share("survey", task).writing() as draft:
                draft.open(self._name("survey", task)).write(lots)
                draft.commit(self._share_recipe, [], {})

    def count(self, workers: Workers, task: Task) -> None:
        if self._kept("count", task) or not self._start(task):
            return
        sample = Sample(self.sources, self.reading, self.settings, workers, task)
        if self.needs_survey:
            sample.settle(self._whole_survey(task.count))
        table = count_sample(sample, self.settings, workers)
        with self._share("count", task).writing() as draft:
            write_table(draft.open(self._name("count", task)), table)
            counts = sample.tally().to_counts() | {"sampled_bytes": sample.text_bytes}
            draft.commit(self._share_recipe, sample.records(self.work), counts)

    @property
    def _inputs(self) -> list[Path]:
        return [source.path for source in self.sources]

    @property
    def _recipe(self) -> dict[str, Any]:
        return recorded(self.reading, pick(CountSettings, vars(self.settings)))

    @cached_property
    def _share_recipe(self) -> dict[str, Any]:
        """Every file bears on every share, through the cut of the sample. Times spare a task reading them all."""
        files = [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in self._inputs]
        return self._recipe | {"corpus": digest_of(files)}

    def _tasks(self, count: int) -> list[Task]:
        """Those that have files to read."""
        return [Task(index, count) for index in range(min(count, len(self.sources)))]

    def _latest_task_count(self) -> int:
        shares = list(self.work.glob("manifest-*-of-*.json"))
        return int(max(shares, key=lambda path: path.stat().st_mtime_ns).stem.rpartition("-")[2]) if shares else 1

    def _start(self, task: Task) -> bool:
        counts_output(self.folder).check_free([TABLE], self._inputs)
        self.work.mkdir(parents=True, exist_ok=True)
        announce_share(task, [source.name for source in task.share(self.sources)])
        return task.index < len(self.sources)

    def _name(self, phase: str, task: Task) -> str:
        return f"{phase}-{task.index}-of-{task.count}"

    def _share(self, phase: str, task: Task) -> Output:
        return Output.in_folder(self.work, self._name(phase, task))

    def _kept(self, phase: str, task: Task) -> Manifest | None:
        return self._share(phase, task).current(
            self._share_recipe, task.share(self._inputs) if phase == "count" else ()
        )

    def _surveyed(self, task: Task) -> bool:
        return not self.needs_survey or bool(self._kept("survey", task))

    def _require(self, phase: str, task: Task) -> Manifest:
        if manifest := self._kept(phase, task):
            return manifest
        raise DataError(
            f"{self.folder}: task {task.index} of {task.count} has not done its {phase}, or an input changed "
            f"meanwhile. Run --phase {phase} again, with as many tasks."
        )

    def _whole_survey(self, task_count: int) -> Ints:
        surveys = (read_checked(self.work, self._require("survey", task)) for task in self._tasks(task_count))
        return sum((survey.view(np.int64) for survey in surveys), np.zeros(1, np.int64))

    def _add_up(self, tasks: Sequence[Task], workers: Workers) -> None:
        shares = [self._require("count", task) for task in tasks]
        tally = Tally.total(share.counts for share in shares)
        tally.require_text(self.sources)
        table = added_up([(self.work, share) for share in shares], workers)
        places = (divmod(file, tasks[0].count) for file in range(len(self.sources)))
        inputs = [shares[index].inputs[turn].moved(self.work, self.folder) for turn, index in places]
        sampled = sum(share.counts["sampled_bytes"] for share in shares)
        with counts_output(self.folder).writing(self._inputs) as draft:
            write_table(draft.open(TABLE), table, ordered=True)
            draft.commit(self._recipe, inputs, tally.to_counts() | {"sampled_bytes": sampled, "words": len(table)})
        report.say(
            f"Wrote the counts of {report.plural(len(table), 'distinct word')} to {self.folder}, from "
            f"{report.size_text(sampled)} of the {report.size_text(tally.text_bytes)} of text.{tally.losses()}"
        )
