"""Prints what `run`, `shard` and `status` tell about a job: its plan, its summary, and what became of each source."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bart_prep.base.report import escape_controls, format_reasons, format_size, plural, warn
from bart_prep.settings.corpus_settings import DEFAULT_SOURCE_NAME

if TYPE_CHECKING:
    from bart_prep.pipeline.job import Job
    from bart_prep.pipeline.run import RunSummary


def print_plan(job: "Job") -> None:
    """Prints which steps would run, and the disk space that they would need."""
    from bart_prep.pipeline.job_steps import plan_job
    from bart_prep.pipeline.reuse import reuse_tokenizer_and_valid_split
    from bart_prep.pipeline.status import estimate_disk, refuse_status_of_pipes, step_states

    with job.open_corpus() as corpus:
        refuse_status_of_pipes(corpus)
        graph = plan_job(reuse_tokenizer_and_valid_split(job, corpus, dry_run=True), corpus)
        states = step_states(graph)
        shard_bytes, data_bytes, temporary_bytes = estimate_disk(graph)
    for step in dict.fromkeys(state.step for state in states):
        stale = any(state.step == step and state.state != "done" for state in states)
        print_line(f"{step:<11}{'would run' if stale else 'up to date':<12}{job.output_paths.get(step, '')}")
    peak = shard_bytes + data_bytes + (0 if job.sharding.tmp_dir else temporary_bytes)
    nearest_existing = next(folder for folder in (job.folder, *job.folder.parents) if folder.exists())
    free = shutil.disk_usage(nearest_existing).free
    print_line(
        f"Disk space, about: {format_size(shard_bytes)} of shards, {format_size(data_bytes)} of encoded data, and "
        f"{format_size(temporary_bytes)} while shuffling. "
        f"{job.folder} needs {format_size(peak)} at most, and has {format_size(free)}."
    )
    if peak > free:
        warn("That may not fit. --tmp-dir puts the shuffle's files on another disk.")


def print_summary(summary: "RunSummary", job: "Job") -> None:
    """Prints the totals of a finished job, and the commands that come next."""
    from bart_prep.corpus.read_counts import format_read_as, needs_source_table

    is_binary = job.encoding.format == "bin"
    print_line(f"{job.data_dir}: {plural(len(summary.outputs), 'shard')}{', checked' if is_binary else ''}")
    # A table of sources says how each was read and what it skipped, so the totals leave that out.
    has_source_table = needs_source_table(summary.sources)
    if not has_source_table:
        _print_total("read as", format_read_as(summary.sources[DEFAULT_SOURCE_NAME]["read_as"]))
    _print_total("documents", f"{summary.train_documents:,} to train on, {summary.valid_documents:,} for validation")
    _print_total("tokens", f"{summary.tokens:,} in {plural(summary.sequences, 'sequence')}")
    _print_total("characters per token", f"{summary.characters / summary.tokens:.2f}")
    _print_total("split for length", plural(summary.split_documents, "document"))
    skipped = summary.skipped
    _print_total("skipped", plural(sum(skipped.values()), "document") if has_source_table else format_reasons(skipped))
    if summary.replaced:
        _print_total("mended with U+FFFD", format_reasons(summary.replaced))
    print_sources(summary.sources, job.folder / "dropped", summary.left_out)
    if summary.languages:
        rows = [["language", "share before weights", "share in training", "characters per token"]]
        for name, stats in summary.languages.items():
            rows.append(
                [name, f"{stats['share_before']:.1%}", f"{stats['share']:.1%}", f"{stats['characters_per_token']:.2f}"]
            )
        _print_table(rows)
    out = shlex.quote(str(job.folder))
    if is_binary:
        config = " --config mbart" if summary.languages else ""
        print_line(f"Next:\n  bart-prep decode {out} --limit 3\n  bart-prep pretrain {out}{config}")
    else:
        data = shlex.quote(str(job.data_dir))
        print_line(f"Next:\n  bart-prep preprocess {data} --srcdict {out}/dict.txt --destdir {out}/data-bin")


def print_sources(sources: Mapping[str, Mapping[str, Any]], examples: Path, left_out: Sequence[str] = ()) -> None:
    """Prints what became of each source's documents, if that tells more than the totals do.

    `sources` is as in the shards' manifest. `examples` is the folder with examples of dropped documents, and `left_out`
    has sentences about what was not read.
    """
    from bart_prep.corpus.read_counts import format_read_as, needs_source_table

    for sentence in left_out:
        print_line(sentence)
    if not needs_source_table(sources):
        return
    rows = [["source", "documents", "text"]]
    for name, source in sources.items():
        rows.append(_format_amount(f"{name}: read", source["read"]))
        for outcome in ("changed", "dropped"):
            rows += [_format_amount(f"  {outcome}: {reason}", amount) for reason, amount in source[outcome].items()]
        if source["valid"]["documents"]:
            rows.append(_format_amount("  for validation", source["valid"]))
        weight = "" if source["weight"] == 1 else f", with weight {source['weight']:g}"
        rows.append(_format_amount(f"  written{weight}", source["written"]))
        rows += [[f"  not read: {reason}", f"{count:,}", ""] for reason, count in source["skipped"].items()]
    _print_table(rows)
    for name, source in sources.items():
        print_line(f"{name} was read as {format_read_as(source['read_as'])}.")
    if examples.is_dir():
        print_line(f"Examples of what was dropped are in {examples}.")


def _format_amount(label: str, amount: Mapping[str, int]) -> list[str]:
    return [label, f"{amount['documents']:,}", format_size(amount["bytes"])]


def _print_total(label: str, value: str) -> None:
    print_line(f"  {label:<22}{value}")


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    """Prints rows with their first column aligned left, and the others right."""
    label_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        print_line("  ".join([label.ljust(label_width), *map(str.rjust, cells, widths)]).rstrip())


def print_line(text: str) -> None:
    """Prints text that may hold names from the user's files, with its control characters escaped."""
    click.echo(escape_controls(text))
