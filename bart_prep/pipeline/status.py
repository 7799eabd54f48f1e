"""The `status` command and `run --dry-run`: where a job stands, and what running it would take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.steps import refresh_times
from bart_prep.corpus.shard_folders import read_shard_counts
from bart_prep.corpus.sources import Corpus
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.job_steps import JobGraph, open_job_graph
from bart_prep.pipeline.submission import Submission, TaskState

_BYTES_A_TOKEN = 3.0  # on the low side, so that the estimate is on the high side
_RUN_OVERHEAD = 1.2  # a sorted run adds 24 bytes to each document, which is taken to be a short one


@dataclass(frozen=True)
class StepState:
    """One row of `status`: a step, or one shard of it."""

    step: str  # tokenizer, dictionary, shard or encode; on SLURM also check
    state: str  # done or stale; on SLURM also queued, running or failed
    shard: str | None = None
    task: str | None = None  # SLURM's id
    log: str | None = None


def refuse_status_of_pipes(corpus: Corpus) -> None:
    """Refuses a corpus that is a pipe, since it cannot be compared with the manifests without using it up."""
    if corpus.pipes:
        raise DataError("The corpus is a pipe, so there is no telling what is up to date without running the job.")


def step_states(graph: JobGraph) -> list[StepState]:
    """Returns a row for each permanent step, and for each shard of `encode` once the shards are known.

    A step is stale if it has not run, or if anything that it depends on has changed or is stale.
    """
    needed = graph.needed()
    states = []
    for step in dict.fromkeys([*(graph[name] for name in graph.job.output_paths), *graph.permanent_steps]):
        if step is graph.encode and graph.tokenizer not in needed and graph.shuffled.plan not in needed:
            states += [
                StepState(step.name, "done" if step.finished(unit) else "stale", unit.name) for unit in step.units
            ]
        else:
            states.append(StepState(step.name, "stale" if step in needed else "done"))
    return states


def job_status(job: Job) -> list[StepState]:
    """Returns the states of a job that has been started, with its SLURM tasks. Its inputs may be gone."""
    tasks = Submission(job.logs_dir).tasks()  # first, so that a task that ends meanwhile does not look stale
    read_shard_counts(job.shards_dir)  # refuses a damaged manifest
    try:
        refuse_status_of_pipes(job.open_corpus())
        with open_job_graph(job) as graph:
            states = step_states(graph)
            stale = {state.step for state in states if state.state != "done"}
            if not any(task.alive for task in tasks):
                for step in graph.permanent_steps:
                    if step.name not in stale:
                        refresh_times(step, step.units)
    except DataError as error:
        with open_job_graph(job, files_unavailable=True) as graph:
            states = step_states(graph)
            report.warn(
                f"{'The corpus was a pipe.' if graph.corpus.pipes else error} So this goes by the outputs alone."
            )
    return list(_with_slurm_states(states, tasks)) if tasks else states


def _with_slurm_states(states: Sequence[StepState], tasks: Sequence[TaskState]) -> Iterator[StepState]:
    """Gives each row that is not done the state of the tasks that were to do it. Each failed task gets a row."""
    check_states = {task.state for task in tasks if task.job.step == "check"}
    checked = check_states == {"done"} and all(row.state == "done" for row in states)
    shard_numbers = {shard: number for number, shard in enumerate(row.shard for row in states if row.shard)}
    for row in (*states, StepState("check", "done" if checked else "stale")):
        step = "tokenizer" if row.step == "dictionary" else row.step  # one job makes both
        responsible = [task for task in tasks if task.job.step == step and row.state != "done"]
        if row.shard:
            responsible = [task for task in responsible if task.index == shard_numbers[row.shard] % task.job.task_count]
        failed, running, queued = (
            [task for task in responsible if task.state == state] for state in ("failed", "running", "queued")
        )
        if row.step == "dictionary":
            yield replace(row, state="queued") if (running or queued) and not failed else row
        elif shown := failed or running[:1] or queued[:1]:
            for task in shown:
                log = str(task.log) if task.state != "queued" else None
                yield replace(row, state=task.state, task=task.id, log=log)
        else:
            yield row


def estimate_disk(graph: JobGraph) -> tuple[int, int, int]:
    """Estimates the bytes of the shards, of the encoded data, and of the shuffle's files, which are gone at the end."""
    job = graph.job
    text = graph.corpus.estimated_text_bytes * job.sharding.epochs
    if job.encoding.format == "text":
        bytes_per_id = 6
    elif job.training.vocab_size < 65500 and not job.tokenizer:
        bytes_per_id = 2
    else:
        bytes_per_id = 4
    shards = round(text) if job.running.keep_shards else 0
    return shards, round(text / _BYTES_A_TOKEN * bytes_per_id * 1.1), round(text * _RUN_OVERHEAD)
