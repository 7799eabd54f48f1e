"""Running a whole job on SLURM."""

import os
import shlex
import shutil
import sys
import sysconfig
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bart_prep.base import report
from bart_prep.base.container import in_container
from bart_prep.base.errors import DataError, UsageError
from bart_prep.base.options import as_flags
from bart_prep.base.output import taking_turns
from bart_prep.base.workers import Workers
from bart_prep.corpus.shuffle.sharing import require_files
from bart_prep.pipeline.job import Job
from bart_prep.pipeline.local import RunSummary, saving, summary_of
from bart_prep.pipeline.slurm import scheduler
from bart_prep.pipeline.slurm.batch_jobs import BatchJob, as_ranges, missing_jobs
from bart_prep.pipeline.slurm.submission import Submission, Submitted, TaskState, log_tail, slurm_name
from bart_prep.pipeline.steps import Steps, StepsWithoutInputs, steps_of
from bart_prep.settings.slurm import SlurmSettings
from bart_prep.tokenizer.train.learning import check_size

_LONGEST_PAUSE = 30  # seconds between questions to the scheduler, which the whole cluster shares
_PATIENCE = 600  # seconds for which the scheduler may fail to answer
_FAILURES_SHOWN = 5


@dataclass(frozen=True)
class SlurmRun:
    job: Job
    settings: SlurmSettings
    threads: int | None

    def __post_init__(self) -> None:
        require_files([*self.job.corpus, *([str(self.job.sharding.valid)] if self.job.sharding.valid else [])])
        if self.job.tokenizer is None:
            check_size(self.job.training)
        if "\\" in str(self.job.logs_dir.absolute()):
            raise UsageError(f"SLURM cannot write logs to {self.job.logs_dir.absolute()}, which has a backslash in it.")

    def scripts(self) -> list[str]:
        """What `submit` would hand to sbatch."""
        with steps_of(self.job) as steps:
            jobs, program = self._missing(steps), self._program(steps)
        ids = {one.name: one.name.upper() for one in jobs}
        return [
            f"==> {one.name}: {shlex.join(['sbatch', *self._options(one, ids)])}\n{one.script(program, self.threads)}"
            for one in jobs
        ]

    def submit(self) -> list[Submitted]:
        """Submits what is missing, which may be nothing."""
        job, submission = self.job, Submission(self.job.logs_dir)
        if not scheduler.available():
            raise DataError("There is no sbatch on PATH. Submit from a login node, outside any container.")
        with taking_turns(job.folder), steps_of(job) as steps:
            submission.require_ended()
            steps.sharding.check_free()
            program = self._program(steps)
            with saving(job), Workers(1) as workers:
                if job.tokenizer:  # here, because compute nodes are often offline
                    steps.make_tokenizer(workers)
            if steps.tokenizer_done():
                steps.make_dictionary()
            job.logs_dir.mkdir(exist_ok=True)
            submitted: list[Submitted] = []
            try:
                for one in self._missing(steps):
                    options = self._options(one, {earlier.name: earlier.id for earlier in submitted})
                    id = scheduler.submit(options, one.script(program, self.threads))
                    submitted.append(Submitted(id, one.name, one.step, one.tasks, one.task_count))
                    submission.save(submitted, as_flags(job.checking))
            except BaseException:
                if submitted:  # half a pipeline would only hold up the next try
                    scheduler.cancel([one.id for one in submitted])
                raise
        return submitted

    def wait(self) -> RunSummary:
        """Returns when every job has ended, and raises an error if one did not succeed."""
        submission, started, shown = Submission(self.job.logs_dir), time.monotonic(), ""
        tasks = _patiently(submission)
        while any(task.alive for task in tasks):
            running = ", ".join(dict.fromkeys(task.job.name for task in tasks if task.state == "running"))
            line = f"{sum(task.state == 'done' for task in tasks)} of {len(tasks)} tasks are done."
            if running and line != shown:
                report.say(f"{line} Running: {running}")
                shown = line
            time.sleep(min(0.5 + (time.monotonic() - started) / 60, _LONGEST_PAUSE))
            tasks = _patiently(submission)
        lines = (line for task in tasks for line in log_tail(task.log) if line.startswith("Warning: "))
        for line in dict.fromkeys(lines):
            report.warn(line.removeprefix("Warning: "))
        if not _checked(tasks):
            raise DataError(_failure_text(tasks))
        return summary_of(StepsWithoutInputs(self.job))

    def _missing(self, steps: Steps) -> list[BatchJob]:
        most = self.settings.slurm_tasks
        jobs, last = missing_jobs(steps, min(most, scheduler.array_limit() or most)), Submission(self.job.logs_dir)
        if len(jobs) > 1 or last.checks() != as_flags(self.job.checking):
            return jobs
        return [] if _checked(last.tasks()) else jobs

    def _options(self, job: BatchJob, ids: Mapping[str, str]) -> list[str]:
        logs = str(self.job.logs_dir.absolute()).replace("%", "%%")
        options = [
            *self.settings.resources(self.threads),
            f"--job-name={slurm_name(job.name)}",
            f"--output={logs}/{job.name}-{'%j' if job.tasks is None else '%A_%a'}.log",
            "--open-mode=append",
        ]
        if job.tasks is not None:
            throttle = self.settings.slurm_throttle
            options.append(f"--array={as_ranges(job.tasks)}{f'%{throttle}' if throttle else ''}")
        if after := [ids[name] for name in job.after if name in ids]:
            options += [f"--dependency=afterok:{':'.join(after)}", "--kill-on-invalid-dep=yes"]
        return options

    def _program(self, steps: Steps) -> list[str]:
        """The words that start bart-prep on a compute node: the image's, or else this very one."""
        job = self.job
        if image := self.settings.container or os.environ.get("BART_PREP_CONTAINER"):
            paths = [job.folder, job.shards_dir, job.data_dir, job.sharding.tmp_dir or job.folder]
            return [*in_container(Path(image), [*paths, *steps.sharding.inputs]), "bart-prep"]
        # -m is the second choice, since it would import from the job's current folder first.
        script = shutil.which("bart-prep", path=sysconfig.get_path("scripts"))
        return [script] if script else [sys.executable, "-m", "bart_prep"]


def _checked(tasks: Sequence[TaskState]) -> bool:
    """The check runs only after all else has succeeded."""
    return any(task.job.name == "check" and task.state == "done" for task in tasks)


def _patiently(submission: Submission) -> list[TaskState]:
    """A busy scheduler times out now and then, which says nothing about the jobs."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return submission.tasks()
        except DataError as error:
            if time.monotonic() > deadline:
                raise
            report.warn(f"{error} Trying again.")
            time.sleep(_LONGEST_PAUSE)


def _failure_text(tasks: Sequence[TaskState]) -> str:
    failed = [task for task in tasks if task.state == "failed"]
    lines = [] if failed else ["The jobs were cancelled."]
    for task in failed[:_FAILURES_SHOWN]:
        tail = log_tail(task.log)
        errors = [line.removeprefix("Error: ") for line in tail if line.startswith("Error: ")]
        lines.append(f"The {task.job.name} task {task.id} failed. Its log is {task.log}")
        lines += [f"  {line}" for line in (errors or tail)[-1:]]
    if len(failed) > _FAILURES_SHOWN:
        lines.append(f"`bart-prep status` lists all {len(failed)} that failed.")
    return "\n".join([*lines, "The same command submits what is missing."])
