"""Where a job stands, and what running it would take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.steps import refresh_times
from bart_prep.corpus.shard_folders import sharded_in
from bart_prep.corpus.sources import Corpus
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.job_steps import JobGraph, graph_of
from bart_prep.pipeline.submission import Submission, TaskState

_BYTES_A_TOKEN = 3.0  # on the low side, so that the estimate is on the high side
_RUN_OVERHEAD = 1.2  # 24 bytes for each document, taken here as a short one


@dataclass(frozen=True)
class StepState:
    step: str  # tokenizer, dictionary, shard or encode; on SLURM also check
    state: str  # done or stale; on SLURM also queued, running or failed
    shard: str | None = None
    task: str | None = None  # SLURM's id
    log: str | None = None


def refuse_pipes(corpus: Corpus) -> None:
    if corpus.pipes:
        raise DataError("The corpus is a pipe, so there is no telling what is up to date without running the job.")


def states_of(graph: JobGraph) -> list[StepState]:
    """A step is stale if it has not run, or if anything that it depends on has changed or is stale."""
    needed, states = graph.needed(), []
    for step in dict.fromkeys([*map(graph.__getitem__, graph.job.places), *graph.permanent_steps]):
        if step is graph.encode and not set(needed).intersection([graph.tokenizer, graph.text.plan]):
            states += [StepState(step.name, "done" if step.finished(one) else "stale", one.name) for one in step.units]
        else:
            states.append(StepState(step.name, "stale" if step in needed else "done"))
    return states


def status_of(job: Job) -> list[StepState]:
    """The states of a job that has been started: with its SLURM tasks, and even if its inputs are gone."""
    tasks = Submission(job.logs_dir).tasks()  # first, so that a task that ends meanwhile does not look stale
    sharded_in(job.shards_dir)  # refuses a damaged manifest
    try:
        refuse_pipes(job.opened())
        with graph_of(job) as graph:
            states = states_of(graph)
            stale = {state.step for state in states if state.state != "done"}
            for step in () if any(task.alive for task in tasks) else graph.permanent_steps:
                if step.name not in stale:
                    refresh_times(step, step.units)
    except DataError as error:
        with graph_of(job, out_of_reach=True) as graph:
            states = states_of(graph)
            report.warn(
                f"{'The corpus was a pipe.' if graph.corpus.pipes else error} So this goes by the outputs alone."
            )
    return list(_on_slurm(states, tasks)) if tasks else states


def _on_slurm(states: Sequence[StepState], tasks: Sequence[TaskState]) -> Iterator[StepState]:
    """What is not done takes the state of the tasks that were to do it: one row for each that failed."""
    ends = {task.state for task in tasks if task.job.step == "check"}
    checked = ends == {"done"} and all(state.state == "done" for state in states)
    shards = {state.shard: number for number, state in enumerate(one for one in states if one.shard)}
    for state in (*states, StepState("check", "done" if checked else "stale")):
        step = "tokenizer" if state.step == "dictionary" else state.step
        own = [task for task in tasks if task.job.step == step] if state.state != "done" else []
        if state.shard:
            own = [task for task in own if task.index == shards[state.shard] % task.job.task_count]
        failed, running, queued = (
            [task for task in own if task.state == one] for one in ("failed", "running", "queued")
        )
        if state.step == "dictionary":
            yield replace(state, state="queued") if (running or queued) and not failed else state
        elif shown := failed or running[:1] or queued[:1]:
            for task in shown:
                log = str(task.log) if task.state != "queued" else None
                yield replace(state, state=task.state, task=task.id, log=log)
        else:
            yield state


def disk_estimate(graph: JobGraph) -> tuple[int, int, int]:
    """The bytes of the shards, of the encoded data, and of the shuffle's files, which are gone at the end."""
    job = graph.job
    text = graph.corpus.text_estimate * job.sharding.epochs
    width = 6 if job.encoding.format == "text" else 2 if job.training.vocab_size < 65500 and not job.tokenizer else 4
    return (
        round(text) * job.running.keep_shards,
        round(text / _BYTES_A_TOKEN * width * 1.1),
        round(text * _RUN_OVERHEAD),
    )
