from pathlib import Path

import click

from bart_prep.cli.options import PATH, tokenizer_option


@click.command("extend-model")
@click.argument("model")
@tokenizer_option("What extend-tokenizer made of the model's tokenizer", required=True)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="OUT",
    required=True,
    help="The folder to write. For a fairseq checkpoint it may also be a .pt file.",
)
def command(model: str, tokenizer: str, output: Path) -> None:
    """Grow a model to fit an extended tokenizer.

    MODEL is a fairseq checkpoint, a folder of them, a Hugging Face folder or a name on the Hub.

    \b
    Examples:
      bart-prep extend-model checkpoints --tokenizer medical-tokenizer -o medical-checkpoints
      bart-prep extend-model my-bart --tokenizer medical-tokenizer -o medical-bart
    """
    from bart_prep.model.resize.extend import extend_model

    extend_model(model, output, tokenizer=tokenizer)
