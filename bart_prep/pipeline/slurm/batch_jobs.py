"""The SLURM jobs that a run still needs, and their scripts. A job runs the commands that a user would type."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base.options import as_flags, pick
from bart_prep.pipeline.slurm.submission import FINISHED
from bart_prep.pipeline.status import text_estimate
from bart_prep.pipeline.steps import Steps
from bart_prep.settings.training import CountSettings
from bart_prep.tokenizer.train.counting import Counting

# bart-prep runs in the background so that the shell can pass a signal on, and still write the log's last line.
_SCRIPT = """#!/bin/bash
set -euo pipefail
run() {{
    {program} "$@" &
    wait $!
}}
trap 'kill $! || true; wait; exit 143' TERM
cd -- {folder}
{commands}
echo {finished}
"""


@dataclass(frozen=True)
class BatchJob:
    name: str
    step: str  # as `status` calls it
    commands: Sequence[Sequence[str]]
    after: Sequence[str] = ()  # the jobs that it waits for, if they are needed at all
    tasks: list[int] | None = None  # an array's indices: those, of `task_count`, that have work left
    task_count: int = 1

    def script(self, program: Sequence[str], threads: int | None) -> str:
        lines = []
        for name, *arguments in self.commands:
            shared = [f"--task-count={self.task_count}"] if self.tasks is not None else []
            threaded = [f"--threads={threads}"] if threads else []
            lines.append(shlex.join(["run", name, *shared, *threaded, *arguments]))
        return _SCRIPT.format(
            program=shlex.join(program),
            folder=shlex.quote(str(Path.cwd())),
            commands="\n".join(lines),
            finished=shlex.quote(FINISHED),
        )


def missing_jobs(steps: Steps, most_tasks: int) -> list[BatchJob]:
    """In an order in which they can be submitted. The check is always among them."""
    job = steps.job
    tokenizer, shards = steps.tokenizer_done(), steps.shards_done()
    jobs = [] if tokenizer or job.tokenizer else _tokenizer_jobs(steps, most_tasks)
    jobs += [] if shards else _shard_jobs(steps, most_tasks)
    if tokenizer and shards:
        encoded = [bool(one.done()) for one in steps.encode_jobs()]
    else:
        encoded = [False] * (len(_layout(steps)) if shards else _shard_estimate(steps))
    flags = [f"--tokenizer={job.tokenizer_dir}", f"--output-dir={job.data_dir}", *as_flags(job.encoding, job.reading)]
    encode = ["encode", *flags, "--", str(job.shards_dir)]
    jobs.append(BatchJob("encode", "encode", [encode], ["tokenizer", "shard"], *_array(encoded, most_tasks)))
    jobs.append(BatchJob("check", "check", [["run", "--finish", f"--output-dir={job.folder}"]], ["encode"]))
    return [one for one in jobs if one.tasks is None or one.tasks]


def _tokenizer_jobs(steps: Steps, most_tasks: int) -> list[BatchJob]:
    job, folder = steps.job, steps.job.word_counts_dir
    train = ["train-tokenizer", f"--output-dir={job.tokenizer_dir}", *as_flags(job.training, job.reading)]
    corpus = ["--", *(job.corpus if job.sharding.valid is None else (str(one.path) for one in steps.sources))]
    make_dict = ["make-dict", f"--output={job.dictionary_path}", "--", str(job.tokenizer_dir)]
    tasks = min(len(steps.sources), most_tasks)
    if job.training.backend != "builtin" or tasks == 1:
        return [BatchJob("tokenizer", "tokenizer", [[*train, *corpus], make_dict])]
    counting = Counting(steps.sources, folder, job.reading, pick(CountSettings, vars(job.training)))
    count = ["count-words", f"--output-dir={folder}", *as_flags(counting.settings, job.reading)]
    surveys, counts = ([], []) if counting.done() else (counting.unsurveyed(tasks), counting.uncounted(tasks))
    last = [[*count, *corpus], [*train, f"--word-counts={folder}", *corpus], make_dict]
    return [
        BatchJob("survey", "tokenizer", [[*count, "--phase=survey", *corpus]], [], surveys, tasks),
        BatchJob("count", "tokenizer", [[*count, "--phase=count", *corpus]], ["survey"], counts, tasks),
        BatchJob("tokenizer", "tokenizer", last, ["survey", "count"]),
    ]


def _shard_jobs(steps: Steps, most_tasks: int) -> list[BatchJob]:
    job = steps.job

    def shard(*phase: str) -> list[list[str]]:
        flags = [f"--output-dir={job.shards_dir}", *as_flags(job.sharding, job.reading), *phase]
        return [["shard", *flags, "--", *job.corpus]]

    jobs, gathered = [], steps.sharding.gathered()
    if gathered is None:
        scattered = [bool(group.done()) for group in steps.sharding.groups()]
        jobs.append(BatchJob("scatter", "shard", shard("--phase=scatter"), [], *_array(scattered, most_tasks)))
        jobs.append(BatchJob("plan", "shard", shard("--phase=plan"), ["scatter"]))
        gathered = [False] * _shard_estimate(steps)
    jobs.append(BatchJob("gather", "shard", shard("--phase=gather"), ["plan"], *_array(gathered, most_tasks)))
    return [*jobs, BatchJob("shard", "shard", shard(), ["gather"])]


def _layout(steps: Steps) -> Sequence[str]:
    manifest = steps.sharding.output.manifest()
    return list(manifest.counts["shards"]) if manifest else []


def _shard_estimate(steps: Steps) -> int:
    """It only sets the size of an array, whose tasks share out however many shards there turn out to be."""
    settings = steps.job.sharding
    return (settings.num_shards or int(text_estimate(steps.sources)) // settings.shard_size + 1) * settings.epochs


def _array(done: Sequence[bool], most_tasks: int) -> tuple[list[int], int]:
    """The tasks that have work left, and how many share the work."""
    count = min(len(done), most_tasks)
    return [index for index in range(count) if not all(done[index::count])], count


def as_ranges(indices: Iterable[int]) -> str:
    """[0, 1, 2, 5] gives '0-2,5'."""
    ranges: list[list[int]] = []
    for index in indices:
        if ranges and ranges[-1][1] == index - 1:
            ranges[-1][1] = index
        else:
            ranges.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)
