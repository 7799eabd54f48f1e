"""What `run` and `status` print about a job."""

import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bart_prep.base.report import escape_controls, format_reasons, format_size, plural, warn
from bart_prep.settings.corpus_settings import PLAIN

if TYPE_CHECKING:
    from bart_prep.pipeline.job import Job
    from bart_prep.pipeline.run import RunSummary


def print_plan(job: "Job") -> None:
    from bart_prep.pipeline.job_steps import plan
    from bart_prep.pipeline.reuse import keeping
    from bart_prep.pipeline.status import disk_estimate, refuse_pipes, states_of

    with job.opened() as corpus:
        refuse_pipes(corpus)
        graph = plan(keeping(job, corpus, dry_run=True), corpus)
        states, (shards, data, temporary) = states_of(graph), disk_estimate(graph)
    for step in dict.fromkeys(state.step for state in states):
        stale = any(state.step == step and state.state != "done" for state in states)
        _print(f"{step:<11}{'would run' if stale else 'up to date':<12}{job.places.get(step, '')}")
    peak = shards + data + (0 if job.sharding.tmp_dir else temporary)
    free = shutil.disk_usage(next(level for level in (job.folder, *job.folder.parents) if level.exists())).free
    _print(
        f"Disk space, about: {format_size(shards)} of shards, {format_size(data)} of encoded data, and "
        f"{format_size(temporary)} while shuffling. "
        f"{job.folder} needs {format_size(peak)} at most, and has {format_size(free)}."
    )
    if peak > free:
        warn("That may not fit. --tmp-dir puts the shuffle's files on another disk.")


def print_summary(summary: "RunSummary", job: "Job") -> None:
    from bart_prep.corpus.read_counts import format_read_as, is_itemized

    out, data = shlex.quote(str(job.folder)), shlex.quote(str(job.data_dir))
    itemized = is_itemized(summary.sources)
    rows = {
        **({} if itemized else {"read as": format_read_as(summary.sources[PLAIN]["read_as"])}),
        "documents": f"{summary.train_documents:,} to train on, {summary.valid_documents:,} for validation",
        "tokens": f"{summary.tokens:,} in {plural(summary.sequences, 'sequence')}",
        "characters per token": f"{summary.characters / summary.tokens:.2f}",
        "split for length": plural(summary.split_documents, "document"),
        "skipped": plural(sum(summary.skipped.values()), "document") if itemized else format_reasons(summary.skipped),
        **({"mended with U+FFFD": format_reasons(summary.replaced)} if summary.replaced else {}),
    }
    checked = ", checked" if job.encoding.format == "bin" else ""
    _print(f"{job.data_dir}: {plural(len(summary.outputs), 'shard')}{checked}")
    for label, value in rows.items():
        _print(f"  {label:<22}{value}")
    print_sources(summary.sources, job.folder / "dropped", summary.left_out)
    if summary.languages:
        shares = [
            [name, f"{one['share_before']:.1%}", f"{one['share']:.1%}", f"{one['characters_per_token']:.2f}"]
            for name, one in summary.languages.items()
        ]
        _print_table([["language", "share before weights", "share in training", "characters per token"], *shares])
    if job.encoding.format == "bin":
        config = " --config mbart" if summary.languages else ""
        _print(f"Next:\n  bart-prep decode {out} --limit 3\n  bart-prep pretrain {out}{config}")
    else:
        _print(f"Next:\n  bart-prep preprocess {data} --srcdict {out}/dict.txt --destdir {out}/data-bin")


def print_sources(sources: Mapping[str, Mapping[str, Any]], examples: Path, left_out: Sequence[str] = ()) -> None:
    """For each source, what became of its documents. `sources` is as in the shards' manifest."""
    from bart_prep.corpus.read_counts import format_read_as, is_itemized

    for sentence in left_out:
        _print(sentence)
    if not is_itemized(sources):
        return
    rows = [["source", "documents", "text"]]
    for name, source in sources.items():
        weighted = "" if source["weight"] == 1 else f", with weight {source['weight']:g}"
        amounts = {
            f"{name}: read": source["read"],
            **{f"  changed: {reason}": amount for reason, amount in source["changed"].items()},
            **{f"  dropped: {reason}": amount for reason, amount in source["dropped"].items()},
            **({"  for validation": source["valid"]} if source["valid"]["documents"] else {}),
            f"  written{weighted}": source["written"],
        }
        rows += [[label, f"{one['documents']:,}", format_size(one["bytes"])] for label, one in amounts.items()]
        rows += [[f"  not read: {reason}", f"{count:,}", ""] for reason, count in source["skipped"].items()]
    _print_table(rows)
    for name, source in sources.items():
        _print(f"{name} was read as {format_read_as(source['read_as'])}.")
    if examples.is_dir():
        _print(f"Examples of what was dropped are in {examples}.")


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        _print("  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip())


def _print(text: str) -> None:
    click.echo(escape_controls(text))
