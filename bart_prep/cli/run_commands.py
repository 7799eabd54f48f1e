"""The commands for the whole way from a corpus to fairseq data: `inspect`, `run` and `status`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bart_prep.base.errors import UsageError
from bart_prep.base.tasks import task_from_flags
from bart_prep.cli.options import (
    PATH,
    RUN_GROUPS,
    SectionedCommand,
    config_option,
    data_path_option,
    given_by_user,
    json_option,
    merge_flags_and_config,
    print_json,
    settings_flags,
    threads_option,
    tokenizer_option,
)
from bart_prep.settings.corpus_settings import FilterSettings, ReadSettings, ShardSettings
from bart_prep.settings.data_settings import CheckSettings, EncodeSettings
from bart_prep.settings.declaration import options_of, settings_from
from bart_prep.settings.run_settings import RunSettings, SliceSettings, SlurmSettings
from bart_prep.settings.tokenizer_settings import TrainSettings

if TYPE_CHECKING:
    from bart_prep.pipeline.slurm import SlurmRun

# The headings of `run --help`. The first has the options that most users need.
_RUN_HELP_SECTIONS: dict[str, list[Any]] = {
    "Options": [
        "output_dir",
        "config",
        "dry_run",
        "text_field",
        "documents",
        "dedup",
        "tokenizer",
        "vocab_size",
        "valid",
        "slurm",
        "seed",
        "threads",
    ],
    "Reading": ["data_path", ReadSettings],
    "Cleaning": [FilterSettings, "similarity", "exclude"],
    "The tokenizer": ["model_type", "language", TrainSettings],
    "Shuffling and shards": [ShardSettings, RunSettings],
    "Encoding and checking": [EncodeSettings, CheckSettings],
    "SLURM": ["wait", SlurmSettings, SliceSettings],
}


@click.command("inspect")
@click.argument("corpus", nargs=-1)
@config_option
@json_option
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page with charts.")
@click.option(
    "--dedup",
    type=click.Choice(["none", "exact", "normalized", "near"]),
    default="none",
    help="With normalized or near, documents that differ only in case, spacing or Unicode form count as duplicates.",
)
@click.option(
    "--similarity",
    type=float,
    default=ShardSettings.similarity,
    help="Two documents that are at least this similar are near-duplicates.",
)
@settings_flags(FilterSettings, ReadSettings)
@threads_option
def inspect_command(config: Path | None, as_json: bool, html: Path | None, **flags: Any) -> None:
    """Say what a corpus holds, and recommend how to clean it.

    It shows lengths, scripts, duplicates, repeated lines and signs of junk, and what the given filters would drop.

    \b
    Examples:
      bart-prep inspect 'crawl/*.jsonl.gz' --html crawl.html
      bart-prep inspect corpus.txt --min-chars 40 --drop 'accept (all )?cookies'
      bart-prep inspect --config sources.toml
    """
    from bart_prep.cleaning.inspect_report import print_report
    from bart_prep.cleaning.inspection import inspect

    with merge_flags_and_config(flags, config) as values:
        reading = settings_from(ReadSettings, values)
        filtering = settings_from(FilterSettings, values)
        others = {key: values[key] for key in ("dedup", "similarity", "threads") if key in values}
        report = inspect(values["corpus"], reading=reading, filtering=filtering, html=html, **others)
    if as_json:
        print_json(asdict(report))
    else:
        print_report(report)


@click.command("run", cls=SectionedCommand, sections=_RUN_HELP_SECTIONS)
@click.argument("corpus", nargs=-1)
@data_path_option
@click.option("-o", "--output-dir", type=PATH, metavar="OUT", help="Where to write.")
@config_option
@click.option("--dry-run", is_flag=True, help="Show the steps, the disk space and any job scripts, and write nothing.")
@click.option("--slurm", is_flag=True, help="Submit the steps as SLURM jobs, and return.")
@click.option("--wait", is_flag=True, help="With --slurm, wait for the jobs, and fail if one does.")
@click.option("--finish", is_flag=True, hidden=True)  # the last job of --slurm: check OUT, and sum it up
@click.option("--step", hidden=True)  # the other jobs of --slurm: one step of the job that is saved in OUT
@click.option("--task-count", type=int, hidden=True)  # the number of tasks that share that --step
@tokenizer_option("Use this tokenizer, and train none")
@settings_flags(*RUN_GROUPS)
@threads_option
def run_command(**flags: Any) -> None:
    """Take a corpus all the way to checked fairseq data.

    CORPUS is files, folders, globs or -, of text or tables, compressed or not. A config file can name several sources
    instead. A second run repeats only the steps that are stale.

    \b
    Examples:
      bart-prep run corpus.txt -o out
      bart-prep run 'crawl/*.jsonl.gz' -o out --tokenizer facebook/bart-large-cnn
      bart-prep run crawl -o out --slurm --slurm-partition cpu --slurm-time 4:00:00
    """
    from bart_prep.cli.job_summary import print_plan, print_summary
    from bart_prep.pipeline.job import Job
    from bart_prep.pipeline.run import finish_job, run_job, run_step

    with merge_flags_and_config(flags, flags["config"]) as values:
        if "output_dir" not in values:
            raise UsageError("Name the output folder with -o, as in: bart-prep run corpus.txt -o out")
        if not flags["slurm"]:
            if flags["wait"]:
                raise UsageError("--wait needs --slurm.")
            for option in options_of(SlurmSettings):
                if option.name in given_by_user(flags):  # a config file may hold these for a later run with --slurm
                    raise UsageError(f"{option.flag} needs --slurm.")
        folder = values["output_dir"]
        job = Job.load(folder) if flags["finish"] or flags["step"] else Job.from_values(values, folder)
        threads = values.get("threads")
        if flags["slurm"]:
            from bart_prep.pipeline.slurm import SlurmRun

            slurm_run = SlurmRun(job, settings_from(SlurmSettings, values), threads)
            _run_on_slurm(slurm_run, dry_run=flags["dry_run"], wait=flags["wait"])
        elif flags["dry_run"]:
            print_plan(job)
        elif flags["step"]:
            run_step(job, flags["step"], threads, task_from_flags(None, flags["task_count"], slurm_array=False))
        elif flags["finish"]:
            print_summary(finish_job(job, threads), job)
        else:
            print_summary(run_job(job, threads), job)


def _run_on_slurm(run: "SlurmRun", *, dry_run: bool, wait: bool) -> None:
    """Submits the jobs and says how to follow them. A dry run prints their scripts instead."""
    from bart_prep.base.report import plural, say
    from bart_prep.cli.job_summary import print_plan, print_summary

    if dry_run:
        print_plan(run.job)
        for script in run.scripts():
            click.echo(f"\n{script}", nl=False)
        return
    submitted = run.submit()
    for slurm_job in submitted:
        array = f", an array of {plural(len(slurm_job.tasks), 'task')}" if slurm_job.tasks else ""
        click.echo(f"Submitted {slurm_job.name} as job {slurm_job.id}{array}")
    if submitted:
        out = shlex.quote(str(run.job.folder))
        say(f"The logs are in {run.job.logs_dir}. To follow the jobs: bart-prep status {out}")
    else:
        say(f"{run.job.folder} is up to date, so nothing was submitted.")
    if wait or not submitted:
        print_summary(run.wait(), run.job)


@click.command("status")
@click.argument("folder", metavar="OUT", type=PATH)
@json_option
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page with charts of the training.")
def status_command(folder: Path, as_json: bool, html: Path | None) -> None:
    """Show which steps and shards of a run are done, and how far training has come.

    A step that is not done is stale. After `run --slurm` it may also be queued, running or failed, and is then shown
    with its task and its log. OUT may also be a folder of checkpoints.

    \b
    Examples:
      bart-prep status out
      bart-prep status out/checkpoints --html training.html
    """
    from bart_prep.cli.job_summary import print_line, print_sources
    from bart_prep.corpus.shard_folders import read_shard_counts
    from bart_prep.model.training_log import read_progress
    from bart_prep.pipeline.job import Job
    from bart_prep.pipeline.status import StepState, job_status
    from bart_prep.training.save_dir import find_save_dirs

    if html:
        from bart_prep.training.training_page import write_training_page

        write_training_page(folder, html)
    if progress := read_progress(folder):  # it is a folder of checkpoints
        if as_json:
            print_json(progress._asdict())
        else:
            print_line(f"{folder}: {progress}")
        return
    trainings = {str(path): progress for path in find_save_dirs(folder) if (progress := read_progress(path))}
    # Data that `run` did not make, such as pairs, has no job, and only its trainings are shown.
    job = None if trainings and not Job.is_saved_in(folder) else Job.load(folder)
    states = job_status(job) if job else []
    counts = read_shard_counts(job.shards_dir) if job and StepState("shard", "done") in states else None
    sources = counts.sources_as_json() if counts else {}
    if as_json:
        shown: dict[str, Any] = {
            "done": all(state.state == "done" for state in states),
            "steps": list(map(asdict, states)),
        }
        if sources:
            shown["sources"] = sources
        if trainings:
            shown["training"] = {path: progress._asdict() for path, progress in trainings.items()}
        print_json(shown)
        return
    for state in states:
        details = [state.shard, state.task and f"(task {state.task})", state.log]
        print_line(" ".join([f"{state.state:<8}", state.step, *filter(None, details)]))
    print_sources(sources, folder / "dropped")
    for path, progress in trainings.items():
        print_line(f"{path}: {progress}")
