from pathlib import Path

import click

from bart_prep.cli.model._training import MODEL_HELP, engine_options, launch, open_engine
from bart_prep.cli.options import PATH


@click.command("finetune")
@click.argument("data", type=PATH)
@click.argument("words", metavar="[-- ENGINE_ARGS...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--from", "model", metavar="MODEL", help=f"The model to fine-tune: {MODEL_HELP}.")
@click.option("--save-dir", type=PATH, metavar="DIR", required=True, help="Where the checkpoints go.")
@click.option(
    "--config",
    type=PATH,
    metavar="RECIPE",
    help="summarization, translation, or a TOML file.  [default: summarization]",
)
@engine_options
def command(
    data: Path,
    words: tuple[str, ...],
    model: str | None,
    save_dir: Path,
    config: Path | None,
    engine: str,
    tokenizer: str | None,
    dry_run: bool,
    for_tasks: bool,
    fairseq_env: Path | None,
    container: Path | None,
) -> None:
    """Fine-tune a BART on pairs of texts, or resume doing so.

    DATA is what `pairs` wrote, or any folder of fairseq pairs in the model's vocabulary. Arguments after -- go to the
    engine, and win over the recipe's: fairseq-train's flags, or those of transformers' TrainingArguments.

    \b
    Examples:
      bart-prep finetune pairs --from out/checkpoints --save-dir tuned
      bart-prep finetune pairs --from facebook/bart-base --save-dir tuned --config translation
    """
    from bart_prep.model.train.data import PairData
    from bart_prep.model.train.training import Training

    pairs = PairData.open(data)
    chosen = open_engine(engine, words, fairseq_env, container, dry_run=dry_run)
    training = Training.describe(
        pairs, config=config, engine=engine, save_dir=save_dir, model=model, tokenizer=tokenizer, words=words
    )
    launch(training, chosen, dry_run=dry_run, for_tasks=for_tasks)
