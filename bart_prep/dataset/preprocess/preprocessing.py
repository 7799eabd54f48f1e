"""The `preprocess` step."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from bart_prep.base import report
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.fairseq_programs import Fairseq
from bart_prep.base.manifest import FileRecord, Manifest
from bart_prep.base.output import Draft, taking_turns
from bart_prep.base.paths import PathLike
from bart_prep.base.tasks import ALONE, Task
from bart_prep.base.workers import Workers
from bart_prep.dataset.preprocess.binarizing import Binarizer, TextCounts
from bart_prep.dataset.preprocess.dictionaries import prefix_dictionaries, remove_unused_dictionary, shard_dictionary
from bart_prep.dataset.preprocess.encoded_text import EncodedText
from bart_prep.dataset.preprocess.fairseq_engine import FairseqEngine, sweep_scratch
from bart_prep.dataset.preprocess.other_splits import SparingOutput
from bart_prep.dataset.preprocess.outputs import (
    Language,
    PreprocessJob,
    dictionary_name,
    leftover_folders,
    prefix_job,
    shard_jobs,
)
from bart_prep.formats.bin_idx import DatasetWriter
from bart_prep.formats.data_folders import data_output
from bart_prep.settings.preprocessing import PreprocessSettings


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
    """Makes a data folder of each .bpe shard in `encoded_dir`, or of a task's share of them. Returns the folders.

    With None for `encoded_dir`, the settings' prefixes name the text, and `output_dir` is the one data folder.
    """
    folder, task, settings = Path(output_dir), Task(task_index, task_count), settings or PreprocessSettings()
    if settings.engine == "builtin" and (fairseq_args or fairseq_env or container):
        raise UsageError("--fairseq-env, --container and flags after -- are for fairseq. Add --engine fairseq.")
    if task != ALONE and (encoded_dir is None or settings.dict_only):
        raise UsageError("Tasks share the shards in a folder. With --trainpref or --dict-only, run one task alone.")
    if encoded_dir is not None and settings.dict_only and settings.srcdict:
        raise UsageError("--dict-only builds the shards' dictionary, and --srcdict gives one. Leave one of them out.")
    if encoded_dir is None:
        jobs = [prefix_job(folder, settings)]
    else:
        settings = replace(settings, only_source=True)
        jobs = shard_jobs(Path(encoded_dir), folder, settings)
    with Workers(threads) as workers, taking_turns(folder, shared=task != ALONE):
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
        mine = task.share(jobs)
        if task != ALONE:
            names = ", ".join(job.folder.name for job in mine) or "nothing to do"
            report.say(f"Task {task.index} of {task.count}: {names}")
        _Preprocessing(binarizers, settings, engine, fairseq_args, workers, keep_others=encoded_dir is None).run(mine)
        if encoded_dir is not None and task.index == 0:
            remove_unused_dictionary(folder, settings)
            for path in leftover_folders(jobs, folder):
                sweep_scratch(path)
                data_output(path).remove()
    return [job.folder for job in mine if job.texts]


class _Preprocessing:
    def __init__(
        self,
        binarizers: Mapping[Language, Binarizer],
        settings: PreprocessSettings,
        engine: FairseqEngine | None,
        fairseq_args: Sequence[str],
        workers: Workers,
        keep_others: bool,
    ) -> None:
        self._binarizers, self._engine, self._workers, self._keep_others = binarizers, engine, workers, keep_others
        self._dictionaries = {dictionary_name(language): one for language, one in binarizers.items()}
        self._max_unk_rate = settings.max_unk_rate
        self._recipe: dict[str, Any] = {"dictionaries": {name: one.digest for name, one in self._dictionaries.items()}}
        if engine:
            self._recipe["fairseq_args"] = list(fairseq_args)

    def run(self, jobs: Sequence[PreprocessJob]) -> None:
        """Does the jobs that are not done."""
        todo = [job for job in jobs if not self._is_done(job)]
        if len(todo) < len(jobs):
            report.say(f"{len(jobs) - len(todo):,} of {report.plural(len(jobs), 'data folder')}: up to date.")
        if not todo:
            return
        planned = [(job, self._checked_output(job)) for job in todo]
        sizes = (text.path.stat().st_size for job in todo for text in job.texts)
        with report.progress("Preprocessing", sum(sizes)) as advance:
            if self._engine:  # one at a time, since each starts all the workers
                manifests = [self._write(*plan, advance) for plan in planned]
            else:
                manifests = self._workers.each(lambda plan: self._write(*plan, advance), planned)
        self._announce(todo, manifests)

    def _recipe_of(self, job: PreprocessJob) -> dict[str, Any]:
        return self._recipe | {"datasets": [text.name for text in job.texts]}

    def _is_done(self, job: PreprocessJob) -> bool:
        manifest = data_output(job.folder).current(self._recipe_of(job), [text.path for text in job.texts])
        return (
            manifest is not None
            and all((job.folder / name).exists() for name in self._dictionaries)
            and all(TextCounts(**counts).within(self._max_unk_rate) for counts in manifest.counts.values())
        )

    def _checked_output(self, job: PreprocessJob) -> SparingOutput:
        output = SparingOutput.of(job, self._dictionaries, self._keep_others)
        sources = [one.source for one in self._binarizers.values() if one.source]
        output.check_free(job.file_names, [*(text.path for text in job.texts), *sources])
        return output

    def _write(self, job: PreprocessJob, output: SparingOutput, advance: report.Advance) -> Manifest:
        with output.writing() as draft:
            sweep_scratch(job.folder)
            for name, binarizer in self._dictionaries.items():
                if name not in output.spared:
                    draft.write(name, binarizer.content)
            counts, inputs = self._read(job, None if self._engine else draft, advance)
            with self._engine.writing(job, self._binarizers, counts, draft) if self._engine else nullcontext():
                return output.commit(
                    draft, self._recipe_of(job), inputs, {name: asdict(counts[name]) for name in counts}
                )

    def _read(
        self, job: PreprocessJob, draft: Draft | None, advance: report.Advance
    ) -> tuple[dict[str, TextCounts], list[FileRecord]]:
        """Checks and counts the job's text, and writes its datasets if there is a draft."""
        counts, inputs = {}, []
        for text in job.texts:
            binarizer, reader = self._binarizers[text.language], EncodedText(text.path, self._workers, advance)
            with DatasetWriter(draft, text.name, binarizer.dtype) if draft else nullcontext() as writer:
                counts[text.name] = binarizer.read(reader, self._max_unk_rate, writer)
            inputs.append(reader.record(job.folder))
        for source, target in pairwise(job.texts):
            lines = counts[source.name].sequences, counts[target.name].sequences
            if source.split == target.split and lines[0] != lines[1]:
                raise DataError(
                    f"{source.path} has {report.plural(lines[0], 'line')} and {target.path} has {lines[1]:,}, so the "
                    "pairs are out of step. Align the raw files, and encode both with --keep-lines."
                )
        return counts, inputs

    def _announce(self, jobs: Sequence[PreprocessJob], manifests: Sequence[Manifest]) -> None:
        place = jobs[0].folder if len(jobs) == 1 else jobs[0].folder.parent
        for text in jobs[0].texts:
            counted = manifests if text.split == "train" else manifests[:1]  # the others are the same in every folder
            sequences, tokens, unknown = (
                sum(manifest.counts[text.name][key] for manifest in counted)
                for key in ("sequences", "tokens", "unknown_tokens")
            )
            report.say(
                f"{text.name}: {report.plural(sequences, 'sequence')}, {report.plural(tokens, 'token')}, "
                f"{unknown:,} unknown."
            )
        written = report.plural(len(jobs), "data folder") if jobs[0].texts else " and ".join(self._dictionaries)
        report.say(f"Wrote {written} in {place}.")
