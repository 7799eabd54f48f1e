import sys
from typing import BinaryIO

import click

from bart_prep.cli.options import PATH, tokenizer_option

_COUNT = click.IntRange(min=1)


@click.command("generate")
@click.argument("model")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--beam", type=_COUNT, metavar="N", help="The width of the search.  [default: the model's, else 1]")
@click.option("--max-length", type=_COUNT, metavar="N", help="The most tokens in an output.  [default: the model's]")
@click.option("--source-lang", metavar="LANG", help="The text's language, for a model with language tags.")
@click.option("--target-lang", metavar="LANG", help="The language to write.  [default: the model's, else the text's]")
@click.option("--batch-size", type=_COUNT, metavar="N", default=16, show_default=True, help="The lines taken at once.")
@tokenizer_option("The tokenizer of a checkpoint whose folder has none")
@click.option("--dict", "dictionary", type=PATH, metavar="FILE", help="The dict.txt of such a checkpoint.")
def command(
    model: str,
    file: BinaryIO,
    beam: int | None,
    max_length: int | None,
    source_lang: str | None,
    target_lang: str | None,
    batch_size: int,
    tokenizer: str | None,
    dictionary: str | None,
) -> None:
    """Print a model's output for each line of text.

    MODEL is a fairseq checkpoint, a folder of them, a Hugging Face folder or a name on the Hub. The lines come from
    FILE, or from standard input. A pretrained model fills in <mask>.

    \b
    Examples:
      echo 'The <mask> is new.' | bart-prep generate out/checkpoints
      bart-prep generate summarizer articles.txt --beam 4 >summaries.txt
    """
    from bart_prep.model.checkpoints.files import require_packages

    require_packages("generate", "torch", "transformers")

    from bart_prep.model.generating import Generator, load, text_lines

    generator = Generator(
        *load(model, tokenizer, dictionary),
        beam=beam,
        max_length=max_length,
        source_language=source_lang,
        target_language=target_lang,
    )
    name = str(getattr(file, "name", "<stdin>"))
    for answers in generator.answers(text_lines(file, name), name, 1 if file.isatty() else batch_size):
        sys.stdout.writelines(f"{answer}\n" for answer in answers)
        sys.stdout.flush()
