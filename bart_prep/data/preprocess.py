"""The `preprocess` step."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import astuple, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.manifest import FileRecord
from bart_prep.base.output import Draft, lock_folder
from bart_prep.base.paths import PathLike
from bart_prep.base.programs import Fairseq
from bart_prep.base.steps import FinishedUnit, Step, Unit, run_share
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.data.bin_idx import DatasetWriter
from bart_prep.data.encoded_text import Binarizer, EncodedText, TextCounts
from bart_prep.data.fairseq_preprocess import FairseqEngine, sweep_scratch
from bart_prep.data.folders import data_output
from bart_prep.data.preprocess_dictionaries import prefix_dictionaries, remove_unused_dictionary, shard_dictionary
from bart_prep.data.preprocess_outputs import (
    Language,
    PreprocessJob,
    SparingOutput,
    dictionary_name,
    leftover_folders,
    prefix_job,
    shard_jobs,
)
from bart_prep.settings.data_settings import PreprocessSettings


def preprocess(
    encoded_dir: PathLike | None,
    output_dir: PathLike,
    *,
    settings: PreprocessSettings | None = None,
    fairseq_env: PathLike | None = None,
    container: PathLike | None = None,
    fairseq_args: Sequence[str] = (),
    threads: int | None = None,
    task_index: int = 0,
    task_count: int = 1,
) -> list[Path]:
    """Makes a data folder of each .bpe shard in `encoded_dir`, or of a task's part of them. Returns the folders.

    With None for `encoded_dir`, the settings' prefixes name the text, and `output_dir` is the one data folder.
    """
    folder, task, settings = Path(output_dir), Task(task_index, task_count), settings or PreprocessSettings()
    if settings.engine == "builtin" and (fairseq_args or fairseq_env or container):
        raise UsageError("--fairseq-env, --container and flags after -- are for fairseq. Add --engine fairseq.")
    if task != ALONE and (encoded_dir is None or settings.dict_only):
        raise UsageError(
            "Tasks divide the shards in a folder among them. With --trainpref or --dict-only, run one task alone."
        )
    if encoded_dir is not None and settings.dict_only and settings.srcdict:
        raise UsageError("--dict-only builds the shards' dictionary, and --srcdict gives one. Leave one of them out.")
    if encoded_dir is None:
        jobs = [prefix_job(folder, settings)]
    else:
        settings = replace(settings, only_source=True)
        jobs = shard_jobs(Path(encoded_dir), folder, settings)
    with Workers(threads) as workers, lock_folder(folder, shared=task != ALONE):
        engine = None
        if settings.engine == "fairseq" and not settings.dict_only:
            fairseq = Fairseq(Path(fairseq_env) if fairseq_env else None, Path(container) if container else None)
            engine = FairseqEngine(fairseq, settings, fairseq_args, workers.threads)
        if encoded_dir is None:
            binarizers = prefix_dictionaries(jobs[0], settings, workers)
        else:
            binarizers = {None: shard_dictionary(jobs, folder, settings, workers, task)}
        if settings.dict_only:
            if encoded_dir is not None:
                return []
            jobs = [PreprocessJob(folder, [])]
        keep_others = encoded_dir is None
        run_share(_PreprocessStep(jobs, binarizers, settings, engine, fairseq_args, keep_others), workers, task)
        if encoded_dir is not None and task.index == 0:
            remove_unused_dictionary(folder, settings)
            for path in leftover_folders(jobs, folder):
                sweep_scratch(path)
                data_output(path).remove()
    return [job.folder for job in task.share_of(jobs) if job.texts]


@dataclass(frozen=True, kw_only=True)
class _Folder(Unit):
    job: PreprocessJob
    output: SparingOutput


Counts = dict[str, TextCounts]  # by dataset


class _PreprocessStep(Step[_Folder, Counts]):
    name = "preprocess"
    progress_label = "Preprocessing"
    result_type = Counts
    shareable = True

    def __init__(
        self,
        jobs: Sequence[PreprocessJob],
        binarizers: Mapping[Language, Binarizer],
        settings: PreprocessSettings,
        engine: FairseqEngine | None,
        fairseq_args: Sequence[str],
        keep_others: bool,
    ) -> None:
        self._jobs, self._binarizers, self._engine, self._keep_others = jobs, binarizers, engine, keep_others
        self._dictionaries = {dictionary_name(language): one for language, one in binarizers.items()}
        self._max_unk_rate, self._up_to_date = settings.max_unk_rate, 0
        self._settings: dict[str, Any] = {
            "dictionaries": {name: one.digest for name, one in self._dictionaries.items()}
        }
        if engine:
            self._settings["fairseq_args"] = list(fairseq_args)

    def plan_units(self) -> list[_Folder]:
        return [
            _Folder(
                name=job.folder.name,
                job=job,
                output=SparingOutput.of(job, self._dictionaries, self._keep_others),
                settings=self._settings | {"datasets": [text.name for text in job.texts]},
                inputs=[text.path for text in job.texts],
                size=sum(text.path.stat().st_size for text in job.texts),
            )
            for job in self._jobs
        ]

    def read_finished(self, unit: _Folder) -> FinishedUnit[_Folder, Counts] | None:
        """--max-unk-rate shapes no output, but a lower one must still be able to refuse it."""
        finished = super().read_finished(unit)
        if finished is None or not all((unit.job.folder / name).exists() for name in self._dictionaries):
            return None
        if not all(counts.within(self._max_unk_rate) for counts in finished.result.values()):
            return None
        self._up_to_date += 1
        return finished

    def prepare(self, units: Sequence[_Folder], workers: Workers) -> None:
        self.max_parallel_units = 1 if self._engine else None  # each fairseq-preprocess starts all the workers
        sources = [one.source for one in self._binarizers.values() if one.source]
        for unit in units:
            unit.output.refuse_overwrite(unit.job.file_names, [*unit.paths, *sources])

    def write(
        self, unit: _Folder, draft: Draft, workers: Workers, advance: report.Advance
    ) -> tuple[Counts, list[FileRecord]]:
        sweep_scratch(unit.job.folder)
        for name, binarizer in self._dictionaries.items():
            if name not in unit.output.spared:
                draft.write(name, binarizer.content)
        counts, inputs = self._read(unit.job, None if self._engine else draft, workers, advance)
        if self._engine:
            self._engine.write(unit.job, self._binarizers, counts, unit.output, draft)
        return counts, inputs

    def _read(
        self, job: PreprocessJob, draft: Draft | None, workers: Workers, advance: report.Advance
    ) -> tuple[Counts, list[FileRecord]]:
        """Checks and counts the job's text, and writes its datasets if there is a draft."""
        counts, inputs = {}, []
        for text in job.texts:
            binarizer, reader = self._binarizers[text.language], EncodedText(text.path, workers, advance)
            with DatasetWriter(draft, text.name, binarizer.dtype) if draft else nullcontext() as writer:
                counts[text.name] = binarizer.read(reader, self._max_unk_rate, writer)
            inputs.append(reader.record(job.folder))
        for source, target in pairwise(job.texts):
            lines = counts[source.name].sequences, counts[target.name].sequences
            if source.split == target.split and lines[0] != lines[1]:
                raise DataError(
                    f"{source.path} has {report.plural(lines[0], 'line')} and {target.path} has {lines[1]:,}, so the "
                    "pairs are out of step. Align the raw files, and encode both with --keep-lines, or give them to "
                    "bart-prep pairs."
                )
        return counts, inputs

    def conclude(self, units: Sequence[_Folder], results: Sequence[Counts]) -> None:
        if self._up_to_date:
            report.say(
                f"{self._up_to_date:,} of {report.plural(self._up_to_date + len(units), 'data folder')}: up to date."
            )
        if not units:
            return
        jobs = [unit.job for unit in units]
        place = jobs[0].folder if len(jobs) == 1 else jobs[0].folder.parent
        for text in jobs[0].texts:
            counted = results if text.split == "train" else results[:1]  # the others are the same in every folder
            sequences, tokens, unknown = map(sum, zip(*(astuple(one[text.name]) for one in counted), strict=True))
            report.say(
                f"{text.name}: {report.plural(sequences, 'sequence')}, {report.plural(tokens, 'token')}, "
                f"{unknown:,} unknown."
            )
        written = report.plural(len(jobs), "data folder") if jobs[0].texts else " and ".join(self._dictionaries)
        report.say(f"Wrote {written} in {place}.")
