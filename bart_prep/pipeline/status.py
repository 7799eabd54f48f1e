"""Where a job stands, and what running it would take."""

from dataclasses import dataclass
from pathlib import Path

from bart_prep.base.errors import DataError
from bart_prep.corpus import sniffing, streams
from bart_prep.corpus.sources import Source, is_pipe
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.steps import Steps, steps_of

_PACKED_RATIO = 3.5  # text is usually three to four times its compressed size
_BYTES_A_TOKEN = 3.0  # on the low side, so that the estimate is on the high side
_RUN_OVERHEAD = 1.2  # 24 bytes for each document, taken here as a short one


@dataclass(frozen=True)
class StepState:
    step: str  # tokenizer, dictionary, shard or encode
    state: str  # done or stale
    shard: str | None = None


def states_of(job: Job) -> list[StepState]:
    """A step is stale if it has not run, or if anything that it depends on has changed or is stale."""
    if any(map(is_pipe, job.corpus)) or any(path.startswith("/dev/fd/") for path in job.corpus):
        raise DataError("The corpus is a pipe, so there is no telling what is up to date without running the job.")
    with steps_of(job) as steps:
        return _states(steps)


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


def disk_estimate(job: Job) -> dict[Path, int]:
    """The bytes that each folder will take, about. The shuffle's files are gone before encoding starts."""
    with steps_of(job) as steps:
        text = sum(map(_text_size, steps.sources)) * job.sharding.epochs
    width = 6 if job.encoding.format == "text" else 2 if job.training.vocab_size < 65500 and not job.tokenizer else 4
    return {
        job.shards_dir: round(text),
        job.data_dir: round(text / _BYTES_A_TOKEN * width * 1.1),
        job.sharding.tmp_dir or job.folder: round(text * _RUN_OVERHEAD),
    }


def _text_size(source: Source) -> float:
    with source.path.open("rb") as file:
        head = file.read(16)
    return source.size * (_PACKED_RATIO if streams.archive_kind(head) or sniffing.is_parquet(head) else 1)
