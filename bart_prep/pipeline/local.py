"""Running a whole job on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.output import Output, taking_turns
from bart_prep.base.paths import PathLike, Paths, as_list
from bart_prep.base.workers import Workers
from bart_prep.corpus.read.reader import Tally
from bart_prep.dataset.check.checking import check
from bart_prep.dataset.encode.outputs import remove_leftovers
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.slurm.submission import Submission
from bart_prep.pipeline.steps import Steps, StepsWithoutInputs, steps_of
from bart_prep.settings.encoding import CheckSettings, EncodeSettings
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sharding import ShardSettings
from bart_prep.settings.training import TrainSettings


@dataclass(frozen=True)
class RunSummary:
    """Documents are counted once. Sequences, tokens and characters are of training, over all epochs."""

    outputs: list[Path]  # in training order
    train_documents: int
    valid_documents: int
    sequences: int
    tokens: int
    characters: int
    split_documents: int
    skipped: dict[str, int]
    replaced: dict[str, int]


def run(
    corpus: Paths,
    output_dir: PathLike,
    *,
    tokenizer: PathLike | None = None,
    reading: ReadSettings | None = None,
    training: TrainSettings | None = None,
    sharding: ShardSettings | None = None,
    encoding: EncodeSettings | None = None,
    checking: CheckSettings | None = None,
    threads: int | None = None,
) -> RunSummary:
    """Takes a corpus to checked fairseq data, repeating only the steps that are stale."""
    job = Job(
        corpus=tuple(as_list(corpus)),
        folder=Path(output_dir),
        tokenizer=None if tokenizer is None else os.fspath(tokenizer),
        reading=reading or ReadSettings(),
        training=training or TrainSettings(),
        sharding=sharding or ShardSettings(),
        encoding=encoding or EncodeSettings(),
        checking=checking or CheckSettings(),
    )
    return run_job(job, threads)


def run_job(job: Job, threads: int | None) -> RunSummary:
    with Workers(threads) as workers, taking_turns(job.folder), steps_of(job) as steps:
        submission = Submission(job.logs_dir)
        submission.require_ended()
        submission.forget()
        with saving(job):
            steps.make_tokenizer(workers)
        steps.make_dictionary()
        steps.make_shards(workers)
        steps.encode(workers)
        return finish(steps, workers.threads)


@contextmanager
def saving(job: Job) -> Iterator[None]:
    """Saves the job. If its first step then fails and has made nothing, nothing stays."""
    output = Output.in_folder(job.folder, "run")
    try:
        job.save()
        yield
    except Exception:
        if os.listdir(job.folder) == [output.manifest_name]:
            output.manifest_path.unlink()
        raise


def finish_job(job: Job, threads: int | None) -> RunSummary:
    """The end of a job whose steps other processes have done. It needs only OUT: a compute node may be offline."""
    steps = StepsWithoutInputs(job)
    if not (steps.dictionary_done() and steps.shards_done() and all(one.done() for one in steps.encode_jobs())):
        raise _unfinished(job)
    remove_leftovers(steps.encode_jobs(), job.data_dir)
    return finish(steps, threads)


def _unfinished(job: Job) -> DataError:
    return DataError(f"{job.folder} is unfinished, or changed while it was being written. Run the command again.")


def finish(steps: Steps, threads: int | None) -> RunSummary:
    """Checks the encoded data, and adds up what the manifests say."""
    job = steps.job
    if job.encoding.format == "bin":
        checking = replace(job.checking, max_length=job.encoding.max_length)
        result = check(job.data_dir, tokenizer=job.tokenizer_dir, settings=checking, threads=threads)
        for warning in result.warnings:
            report.warn(warning)
        if result.errors:
            raise DataError("\n".join([*result.errors[:20], f"The data in {job.data_dir} failed the check."]))
    return summary_of(steps)


def summary_of(steps: Steps) -> RunSummary:
    job = steps.job
    sharded, jobs = steps.sharding.output.manifest(), [one for one in steps.encode_jobs() if "train" in one.splits]
    encoded = [manifest.counts["train"] for one in jobs if (manifest := one.done())]
    if sharded is None or len(encoded) != len(jobs):
        raise _unfinished(job)
    first_epoch = [counts for one, counts in zip(jobs, encoded, strict=True) if one.splits["train"].epoch == 0]
    read, kept = Tally.total([sharded.counts]), Tally.total(first_epoch)
    if kept.documents + kept.skipped.total() != sharded.counts["train_documents"]:
        raise DataError(f"{job.data_dir} does not hold every document of {job.shards_dir}. Remove both, and run again.")
    return RunSummary(
        outputs=[one.target for one in jobs],
        train_documents=kept.documents,
        valid_documents=sharded.counts["valid_documents"],
        sequences=sum(counts["sequences"] for counts in encoded),
        tokens=sum(counts["tokens"] for counts in encoded),
        characters=sum(counts["characters"] for counts in encoded),
        split_documents=sum(counts["split_documents"] for counts in first_epoch),
        skipped=dict(read.skipped + kept.skipped),
        replaced=dict(read.replaced),
    )
