from pathlib import Path

import click

from bart_prep.cli.options import PATH, json_option


@click.command("status")
@click.argument("folder", metavar="OUT", type=PATH)
@json_option
def command(folder: Path, as_json: bool) -> None:
    """Show which steps and shards of a run are done.

    The others are stale, or, after `run --slurm`, queued, running or failed, with the task and its log.

    \b
    Example:
      bart-prep status out
    """
    import json
    from dataclasses import asdict

    from bart_prep.pipeline.job import Job
    from bart_prep.pipeline.status import status_of

    states = status_of(Job.load(folder))
    if as_json:
        done = all(state.state == "done" for state in states)
        click.echo(json.dumps({"done": done, "steps": [asdict(state) for state in states]}, indent=2))
        return
    for state in states:
        details = [state.shard, state.task and f"(task {state.task})", state.log]
        click.echo(" ".join([f"{state.state:<8}", state.step, *filter(None, details)]))
