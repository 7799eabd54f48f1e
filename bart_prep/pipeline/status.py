"""Where a job stands, and what running it would take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.base.paths import is_pipe
from bart_prep.corpus.read import sniffing, streams
from bart_prep.corpus.read.files import InputFile
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.slurm.submission import Submission, TaskState
from bart_prep.pipeline.steps import Steps, StepsWithoutInputs, steps_of

_PACKED_RATIO = 3.5  # text is usually three to four times its compressed size
_BYTES_A_TOKEN = 3.0  # on the low side, so that the estimate is on the high side
_RUN_OVERHEAD = 1.2  # 24 bytes for each document, taken here as a short one


@dataclass(frozen=True)
class StepState:
    step: str  # tokenizer, dictionary, shard or encode; on SLURM also check
    state: str  # done or stale; on SLURM also queued, running or failed
    shard: str | None = None
    task: str | None = None  # SLURM's id
    log: str | None = None


def states_of(job: Job) -> list[StepState]:
    """A step is stale if it has not run, or if anything that it depends on has changed or is stale."""
    if _reads_a_pipe(job):
        raise DataError("The corpus is a pipe, so there is no telling what is up to date without running the job.")
    with steps_of(job) as steps:
        return _states(steps)


def status_of(job: Job) -> list[StepState]:
    """The states of a job that has been started: with its SLURM tasks, and even if its inputs are gone."""
    tasks = Submission(job.logs_dir).tasks()  # first, so that a task that ends meanwhile does not look stale
    try:
        states = states_of(job)
    except DataError as error:
        cause = "The corpus was a pipe." if _reads_a_pipe(job) else str(error)
        states = _states(StepsWithoutInputs(job))
        report.warn(f"{cause} So this goes by the outputs alone.")
    return list(_on_slurm(states, tasks)) if tasks else states


def _reads_a_pipe(job: Job) -> bool:
    inputs = [*job.corpus, *([str(job.sharding.valid)] if job.sharding.valid else [])]
    return any(is_pipe(path) or path.startswith("/dev/fd/") for path in inputs)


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


def _states(steps: Steps) -> list[StepState]:
    def state(done: object) -> str:
        return "done" if done else "stale"

    tokenizer, shards = steps.tokenizer_done(), steps.shards_done()
    states = [
        StepState("tokenizer", state(tokenizer)),
        StepState("dictionary", state(steps.dictionary_done())),
        StepState("shard", state(shards)),
    ]
    if not (tokenizer and shards):
        return [*states, StepState("encode", "stale")]
    return states + [StepState("encode", state(job.done()), job.target.name) for job in steps.encode_jobs()]


def disk_estimate(job: Job) -> tuple[int, int, int]:
    """The bytes of the shards, of the encoded data, and of the shuffle's files, which are gone before encoding."""
    with steps_of(job) as steps:
        text = text_estimate(steps.sources) * job.sharding.epochs
    width = 6 if job.encoding.format == "text" else 2 if job.training.vocab_size < 65500 and not job.tokenizer else 4
    return round(text), round(text / _BYTES_A_TOKEN * width * 1.1), round(text * _RUN_OVERHEAD)


def text_estimate(sources: Sequence[InputFile]) -> float:
    return sum(map(_text_size, sources))


def _text_size(source: InputFile) -> float:
    with source.path.open("rb") as file:
        head = file.read(16)
    return source.size * (_PACKED_RATIO if streams.archive_kind(head) or sniffing.is_parquet(head) else 1)
