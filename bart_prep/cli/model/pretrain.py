import re
from pathlib import Path

import click

from bart_prep.base.errors import UsageError
from bart_prep.cli.model._training import MODEL_HELP, engine_options, launch, open_engine
from bart_prep.cli.options import PATH

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_MARKER = re.compile(r" ?(</?s>|<mask>) ?")


@click.command("pretrain")
@click.argument("out", type=PATH)
@click.argument("words", metavar="[-- ENGINE_ARGS...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--save-dir", type=PATH, metavar="DIR", help="Where the checkpoints go.  [default: OUT/checkpoints]")
@click.option("--config", type=PATH, metavar="RECIPE", help="base, large, mbart, or a TOML file.  [default: base]")
@click.option("--from", "model", metavar="MODEL", help=f"Go on from this model's weights: {MODEL_HELP}.")
@click.option("--preview", type=click.IntRange(min=1), metavar="N", help="Show N noised samples, and do not train.")
@engine_options
def command(
    out: Path,
    words: tuple[str, ...],
    save_dir: Path | None,
    config: Path | None,
    model: str | None,
    preview: int | None,
    engine: str,
    tokenizer: str | None,
    dry_run: bool,
    for_tasks: bool,
    fairseq_env: Path | None,
    container: Path | None,
) -> None:
    """Pretrain BART, or resume training.

    OUT is what `run` wrote, or any folder of fairseq data. Arguments after -- go to the engine, and win over the
    recipe's: fairseq-train's flags, or those of transformers' TrainingArguments.

    \b
    Examples:
      bart-prep pretrain out --preview 3
      bart-prep pretrain out --config large -- --max-tokens 2048
      bart-prep pretrain out --from facebook/bart-base --engine transformers
    """
    from bart_prep.model.train.data import TextData
    from bart_prep.model.train.training import Training

    if dry_run and preview:
        raise UsageError("Give --dry-run or --preview, not both.")
    data = TextData.open(out)
    chosen = open_engine(engine, words, fairseq_env, container, dry_run=dry_run)
    training = Training.describe(
        data, config=config, engine=engine, save_dir=save_dir, model=model, tokenizer=tokenizer, words=words
    )
    if not preview:
        launch(training, chosen, dry_run=dry_run, for_tasks=for_tasks)
        return
    for number, (source, target, source_tokens, target_tokens) in enumerate(chosen.preview(training, preview), 1):
        click.echo(f"Sample {number}: {source_tokens:,} tokens in, {target_tokens:,} out")
        click.echo(f"input:  {_readable(source)}\ntarget: {_readable(target)}\n")


def _readable(text: str) -> str:
    """One line that is safe on a terminal, with a space on each side of a mask or a separator."""
    spaced = _MARKER.sub(r" \1 ", text).replace(">  <", "> <").strip(" ")
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], spaced)
