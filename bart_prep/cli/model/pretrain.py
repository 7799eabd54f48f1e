import shlex
import sys
from pathlib import Path

import click

from bart_prep.base.errors import UsageError
from bart_prep.cli.options import PATH, fairseq_options


@click.command("pretrain")
@click.argument("out", type=PATH)
@click.argument("words", metavar="[-- FAIRSEQ_ARGS...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--save-dir", type=PATH, metavar="DIR", help="Where the checkpoints go.  [default: OUT/checkpoints]")
@click.option("--config", type=PATH, metavar="RECIPE", help="base, large, or a TOML file.  [default: base]")
@click.option("--dry-run", is_flag=True, help="Print the fairseq-train command, and do not run it.")
@click.option("--preview", type=click.IntRange(min=1), metavar="N", help="Show N noised samples, and do not train.")
@fairseq_options
def command(
    out: Path,
    words: tuple[str, ...],
    save_dir: Path | None,
    config: Path | None,
    dry_run: bool,
    preview: int | None,
    fairseq_env: Path | None,
    container: Path | None,
) -> None:
    """Pretrain BART with fairseq, or resume training.

    OUT is what `run` wrote, or any folder of fairseq data. Arguments after -- go to fairseq-train, and win over the
    recipe's.

    \b
    Examples:
      bart-prep pretrain out --preview 3
      bart-prep pretrain out --config large -- --max-tokens 2048
    """
    from bart_prep.base import report
    from bart_prep.base.fairseq_programs import Fairseq
    from bart_prep.model.train.pretraining import Pretraining
    from bart_prep.model.train.preview import preview as samples_of

    if dry_run and preview:
        raise UsageError("Give --dry-run or --preview, not both.")
    if words and not words[0].startswith("-"):
        raise UsageError(f"pretrain takes one folder, and then fairseq's flags after --. {words[0]} is neither.")
    fairseq = Fairseq(fairseq_env, container, optional=dry_run)
    training = Pretraining.prepare(out, save_dir=save_dir, config=config, words=words)
    if preview:
        for number, sample in enumerate(samples_of(training, fairseq, preview), 1):
            click.echo(f"Sample {number}: {sample.source_tokens:,} tokens in, {sample.target_tokens:,} out")
            click.echo(f"input:  {sample.source}\ntarget: {sample.target}\n")
        return
    line = shlex.join(training.command(fairseq))
    training.announce()
    if dry_run:
        click.echo(line)
    elif status := training.run(fairseq):
        report.say(f"fairseq-train ended with status {status}. --dry-run prints the command that was run.")
        sys.exit(status)
