import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bart_prep.base.errors import UsageError
from bart_prep.base.options import Option, options_of, pick
from bart_prep.cli.options import PATH, data_path_option, given, settings_flags, threads_option, tokenizer_option
from bart_prep.settings.encoding import CheckSettings, EncodeSettings
from bart_prep.settings.reading import ReadSettings
from bart_prep.settings.sharding import ShardSettings
from bart_prep.settings.slurm import SlurmSettings
from bart_prep.settings.training import TrainSettings

if TYPE_CHECKING:
    from bart_prep.pipeline.job import Job
    from bart_prep.pipeline.local import RunSummary
    from bart_prep.pipeline.slurm.runner import SlurmRun

# A setting in two groups takes its help from the later one.
_GROUPS = (TrainSettings, ShardSettings, CheckSettings, EncodeSettings, ReadSettings, SlurmSettings)
_OTHER_KEYS = (
    Option("", name="corpus", repeated=True, default=()),
    Option("", name="output_dir", kind=Path),
    Option("", name="tokenizer"),
    Option("", name="threads", kind=int, minimum=1),
)
_TABLES = ("read", "train-tokenizer", "tokenizer", "shard", "encode", "check", "slurm")
_ALTERNATIVES = (("shard_size", "num_shards"), ("valid", "valid_docs"), ("epochs", "stages"))


@click.command("run")
@click.argument("corpus", nargs=-1)
@data_path_option
@click.option("-o", "--output-dir", type=PATH, metavar="OUT", help="Where to write.")
@click.option("--config", type=PATH, metavar="FILE.toml", help="Settings by the names of their flags. Flags win.")
@click.option("--dry-run", is_flag=True, help="Show the steps, the disk space and any job scripts, and write nothing.")
@click.option("--slurm", is_flag=True, help="Submit the steps as SLURM jobs, and return.")
@click.option("--wait", is_flag=True, help="With --slurm, wait for the jobs, and fail if one does.")
@click.option("--finish", is_flag=True, hidden=True)  # the last job of --slurm: check OUT, and sum it up
@tokenizer_option("Use this tokenizer, and train none")
@settings_flags(*_GROUPS)
@threads_option
def command(config: Path | None, dry_run: bool, slurm: bool, wait: bool, finish: bool, **flags: Any) -> None:
    """Take a corpus all the way to checked fairseq data.

    CORPUS is files, folders, globs or -, of text, JSON Lines or Parquet, compressed or not. A second run repeats only
    the steps that are stale.

    \b
    Examples:
      bart-prep run corpus.txt -o out
      bart-prep run 'crawl/*.jsonl.gz' -o out --tokenizer facebook/bart-large-cnn
      bart-prep run crawl -o out --slurm --slurm-partition cpu --slurm-time 4:00:00
    """
    from bart_prep.pipeline.job import Job
    from bart_prep.pipeline.local import finish_job, run_job

    values = _with_config(given(flags), config)
    if "output_dir" not in values:
        raise UsageError("Name the output folder with -o, as in: bart-prep run corpus.txt -o out")
    for_slurm = [option.flag for option in options_of(SlurmSettings) if option.name in given(flags)]
    if not slurm and (wait or for_slurm):
        raise UsageError(f"{'--wait' if wait else for_slurm[0]} needs --slurm.")
    folder, threads = values["output_dir"], values.get("threads")
    job = Job.load(folder) if finish else Job.from_values(values, folder)
    if slurm:
        from bart_prep.pipeline.slurm.runner import SlurmRun

        _on_slurm(SlurmRun(job, pick(SlurmSettings, values), threads), dry_run, wait)
    elif dry_run:
        _print_plan(job)
    else:
        print_summary((finish_job if finish else run_job)(job, threads), job)


def _on_slurm(run: "SlurmRun", dry_run: bool, wait: bool) -> None:
    from bart_prep.base.report import plural, say

    if dry_run:
        _print_plan(run.job)
        for script in run.scripts():
            click.echo(f"\n{script}", nl=False)
        return
    submitted = run.submit()
    for one in submitted:
        array = f", an array of {plural(len(one.tasks), 'task')}" if one.tasks else ""
        click.echo(f"Submitted {one.name} as job {one.id}{array}")
    if submitted:
        out = shlex.quote(str(run.job.folder))
        say(f"The logs are in {run.job.logs_dir}. To follow the jobs: bart-prep status {out}")
    else:
        say(f"{run.job.folder} is up to date, so nothing was submitted.")
    if wait or not submitted:
        print_summary(run.wait(), run.job)


def _with_config(flags: dict[str, Any], config: Path | None) -> dict[str, Any]:
    from bart_prep.pipeline.config import read_config

    values = read_config(config, [*options_of(*_GROUPS), *_OTHER_KEYS], _TABLES) if config else {}
    overridden = [name for names in _ALTERNATIVES if not flags.keys().isdisjoint(names) for name in names]
    if "tokenizer" in flags:
        overridden += [option.name for option in options_of(TrainSettings) if option.name != "seed"]
    corpus = flags.get("corpus", ()) + flags.get("data_path", ()) or values.get("corpus", ())
    return {name: value for name, value in values.items() if name not in overridden} | flags | {"corpus": corpus}


def _print_plan(job: "Job") -> None:
    import shutil

    from bart_prep.base.report import size_text, warn
    from bart_prep.pipeline.status import disk_estimate, states_of

    states = states_of(job)
    targets = {"tokenizer": job.tokenizer_dir, "dictionary": job.dictionary_path, "shard": job.shards_dir}
    for step, target in (targets | {"encode": job.data_dir}).items():
        stale = any(state.step == step and state.state != "done" for state in states)
        click.echo(f"{step:<11}{'would run' if stale else 'up to date':<12}{target}")
    shards, data, temporary = disk_estimate(job)
    peak = shards + (data if job.sharding.tmp_dir else max(data, temporary))
    free = shutil.disk_usage(next(level for level in (job.folder, *job.folder.parents) if level.exists())).free
    click.echo(
        f"Disk space, about: {size_text(shards)} of shards, {size_text(data)} of encoded data, and "
        f"{size_text(temporary)} while shuffling. "
        f"{job.folder} needs {size_text(peak)} at most, and has {size_text(free)}."
    )
    if peak > free:
        warn("That may not fit. --tmp-dir puts the shuffle's files on another disk.")


def print_summary(summary: "RunSummary", job: "Job") -> None:
    from bart_prep.base.report import plural, reasons_text

    out, data = shlex.quote(str(job.folder)), shlex.quote(str(job.data_dir))
    rows = {
        "documents": f"{summary.train_documents:,} to train on, {summary.valid_documents:,} for validation",
        "tokens": f"{summary.tokens:,} in {plural(summary.sequences, 'sequence')}",
        "characters per token": f"{summary.characters / summary.tokens:.2f}",
        "split for length": plural(summary.split_documents, "document"),
        "skipped": reasons_text(summary.skipped),
        **({"mended with U+FFFD": reasons_text(summary.replaced)} if summary.replaced else {}),
    }
    checked = ", checked" if job.encoding.format == "bin" else ""
    click.echo(f"{job.data_dir}: {plural(len(summary.outputs), 'shard')}{checked}")
    for label, value in rows.items():
        click.echo(f"  {label:<22}{value}")
    if job.encoding.format == "bin":
        click.echo(f"Next:\n  bart-prep decode {out} --limit 3\n  bart-prep pretrain {out}")
    else:
        click.echo(f"Next:\n  bart-prep preprocess {data} --srcdict {out}/dict.txt --destdir {out}/data-bin")
