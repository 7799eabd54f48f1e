"""The commands that use a trained model: `generate`, `evaluate` and `export-hf`."""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from bart_prep.base import report
from bart_prep.base.errors import UsageError
from bart_prep.cli.options import (
    PATH,
    given_by_user,
    json_option,
    output_dir_option,
    settings_flags,
    tokenizer_option,
    with_options,
)
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.declaration import options_of, settings_from

_POSITIVE = click.IntRange(min=1)
_COUNT = click.IntRange(min=0)
_MODEL_DEFAULT = "  [default: the model's]"
# The options that `generate` and `evaluate` share. They arrive as the fields of `GenerateOptions`.
_GENERATING_OPTIONS = (
    click.option("--beam", type=_POSITIVE, metavar="N", help=f"The number of beams in the search.{_MODEL_DEFAULT}"),
    click.option("--min-length", type=_COUNT, metavar="N", help=f"The fewest tokens in an output.{_MODEL_DEFAULT}"),
    click.option("--max-length", type=_POSITIVE, metavar="N", help=f"The most tokens in an output.{_MODEL_DEFAULT}"),
    click.option(
        "--length-penalty", type=float, metavar="X", help=f"A higher value favours longer outputs.{_MODEL_DEFAULT}"
    ),
    click.option(
        "--no-repeat-ngram-size",
        type=_COUNT,
        metavar="N",
        help=f"Never repeat a run of N tokens. 0 allows all repeats.{_MODEL_DEFAULT}",
    ),
    click.option("--source-lang", metavar="LANG", help="The text's language, for a model with language tags."),
    click.option(
        "--target-lang", metavar="LANG", help="The language to write.  [default: the model's, else the text's]"
    ),
    click.option(
        "--batch-size",
        type=_POSITIVE,
        metavar="N",
        default=16,
        show_default=True,
        help="The number of texts in a batch.",
    ),
    tokenizer_option("The tokenizer of a checkpoint whose folder has none"),
    click.option(
        "--dict", "dictionary", type=PATH, metavar="FILE", help="The dict.txt of a checkpoint whose folder has none."
    ),
)


@click.command("generate")
@click.argument("model")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, with each source and its output.")
@with_options(_GENERATING_OPTIONS)
@settings_flags(ReadSettings)
def generate_command(model: str, files: tuple[str, ...], as_json: bool, **keywords: Any) -> None:
    """Print a model's output for each line of text, or each row of a table.

    MODEL is a save dir, a fairseq checkpoint, a Hugging Face folder or a name on the Hub. The texts come from the
    files, or from standard input. A pretrained model fills in <mask>.

    \b
    Examples:
      echo 'The <mask> is new.' | bart-prep generate out/checkpoints
      bart-prep generate summarizer test.csv --text-field article >summaries.txt
    """
    from bart_prep.corpus.files import open_corpus_files
    from bart_prep.corpus.reader import count_texts, read_texts_in_order
    from bart_prep.model.checkpoints import require_packages
    from bart_prep.model.search import GenerateOptions

    require_packages("generate", "torch", "transformers")

    from bart_prep.model.generate import TextGenerator

    flags = {option.name: keywords.pop(option.name) for option in options_of(ReadSettings)}
    reading = settings_from(ReadSettings, {"documents": "lines"} | given_by_user(flags))
    options = GenerateOptions(**keywords)
    on_terminal = sys.stdout.isatty()

    def show(answers: Iterable[tuple[str, str]], advance: report.Advance = report.no_progress) -> None:
        for source, output in answers:
            line = " ".join(output.splitlines())
            if as_json:
                line = report.json_line({"source": source, "output": output})
            elif on_terminal:
                line = report.escape_controls(line)
            print(line, flush=True)
            advance(1)

    if files in ((), ("-",)) and sys.stdin.isatty():
        typed = ((f"stdin:{number}", line.strip()) for number, line in enumerate(sys.stdin, 1))
        show(TextGenerator(model, options).generate(typed, one_by_one=True))
        return
    with open_corpus_files(files or "-", splits=None) as inputs:
        count = count_texts(inputs, reading)  # before the model is loaded, which is slow
        answers = TextGenerator(model, options).generate(read_texts_in_order(inputs, reading))
        # On a terminal the outputs show the progress, and a bar would be in their way.
        with nullcontext(report.no_progress) if on_terminal else report.progress("Generating", count) as advance:
            show(answers, advance)


@click.command("evaluate")
@click.argument("data", type=PATH)
@click.option("--model", metavar="MODEL", help="The model to score, as `generate` takes it.")
@click.option("--outputs", metavar="FILE", help="Score these outputs instead: a line for each pair of the split.")
@click.option("--split", metavar="NAME", help="The split to score on.  [default: test if there is one, else valid]")
@click.option("--save-outputs", type=PATH, metavar="FILE", help="Write the model's outputs to this file.")
@json_option
@with_options(_GENERATING_OPTIONS)
def evaluate_command(
    data: Path,
    model: str | None,
    outputs: str | None,
    split: str | None,
    save_outputs: Path | None,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Score a model on held-out data.

    DATA is a folder from `pairs`, which gives BLEU, chrF and ROUGE, or one from `run`, which gives the denoising loss.

    \b
    Examples:
      bart-prep evaluate pairs --model tuned
      bart-prep evaluate pairs --outputs summaries.txt --json
      bart-prep evaluate out --model out/checkpoints
    """
    from bart_prep.model.evaluate import evaluate_model, evaluate_outputs
    from bart_prep.model.search import GenerateOptions

    options = GenerateOptions(**keywords)
    if model and not outputs:
        evaluation = evaluate_model(data, split, model, options, save_outputs)
    elif outputs and not model and not save_outputs:
        evaluation = evaluate_outputs(data, split, outputs, options)
    else:
        raise UsageError(
            "Say what to score: either a model with --model, or a file of its outputs with --outputs. "
            "--save-outputs needs --model."
        )
    if as_json:
        click.echo(report.json_line(evaluation.as_json()))
    else:
        for line in evaluation.describe():
            click.echo(report.escape_controls(line, keep=""))


@click.command("export-hf")
@click.argument("model")
@tokenizer_option("The tokenizer that encoded the training data, unless the checkpoint's folder has it")
@output_dir_option
@click.option(
    "--dict",
    "dictionary",
    type=PATH,
    metavar="FILE",
    help="The dict.txt that the model was trained on, if it is not the tokenizer's own.",
)
def export_hf_command(model: str, tokenizer: str | None, output_dir: Path, dictionary: Path | None) -> None:
    """Write a trained model as a Hugging Face folder.

    MODEL is the save dir of a training, or a fairseq checkpoint.

    \b
    Examples:
      bart-prep export-hf out/checkpoints -o my-bart
      bart-prep export-hf old.pt --tokenizer tokenizer.json --dict data-bin/dict.txt -o rescued
    """
    from bart_prep.model.export import export_hf

    export_hf(model, output_dir, tokenizer=tokenizer, dictionary=dictionary)
