"""The options that `generate` and `evaluate` share."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bart_prep.base.errors import UsageError
from bart_prep.cli.options import PATH, F, given, json_option, output_dir_option, settings_flags, tokenizer_option
from bart_prep.settings.corpus_settings import ReadSettings
from bart_prep.settings.declaration import options_of, settings_from

if TYPE_CHECKING:
    from bart_prep.model.scores import Evaluation


_POSITIVE, _COUNT = click.IntRange(min=1), click.IntRange(min=0)
_OWN = "  [default: the model's]"
_OPTIONS = (
    click.option("--beam", type=_POSITIVE, metavar="N", help=f"The width of the search.{_OWN}"),
    click.option("--min-length", type=_COUNT, metavar="N", help=f"The fewest tokens in an output.{_OWN}"),
    click.option("--max-length", type=_POSITIVE, metavar="N", help=f"The most tokens in an output.{_OWN}"),
    click.option("--length-penalty", type=float, metavar="X", help=f"A higher one favours longer outputs.{_OWN}"),
    click.option(
        "--no-repeat-ngram-size", type=_COUNT, metavar="N", help=f"No N tokens in a row come twice; 0 is off.{_OWN}"
    ),
    click.option("--source-lang", metavar="LANG", help="The text's language, for a model with language tags."),
    click.option(
        "--target-lang", metavar="LANG", help="The language to write.  [default: the model's, else the text's]"
    ),
    click.option(
        "--batch-size", type=_POSITIVE, metavar="N", default=16, show_default=True, help="Texts taken at once."
    ),
    tokenizer_option("The tokenizer of a checkpoint whose folder has none"),
    click.option("--dict", "dictionary", type=PATH, metavar="FILE", help="The dict.txt of such a checkpoint."),
)


def generating_options(command: F) -> F:
    """The command gets them as keywords, which are the fields of `GenerateOptions`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.command("generate")
@click.argument("model")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines, with each source and its output.")
@generating_options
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
    from contextlib import nullcontext

    from bart_prep.base import report
    from bart_prep.corpus.files import opened
    from bart_prep.corpus.reader import count_texts, texts_in_order
    from bart_prep.model.checkpoints import require_packages
    from bart_prep.model.search import GenerateOptions

    require_packages("generate", "torch", "transformers")

    from bart_prep.model.generate import Generator

    flags = {option.name: keywords.pop(option.name) for option in options_of(ReadSettings)}
    reading = settings_from(ReadSettings, {"documents": "lines"} | given(flags))
    options, on_terminal = GenerateOptions(**keywords), sys.stdout.isatty()

    def show(answers: Iterable[tuple[str, str]], advance: report.Advance = lambda amount: None) -> None:
        for source, output in answers:
            line = " ".join(output.splitlines())
            line = report.escape_controls(line) if on_terminal else line
            print(report.json_line({"source": source, "output": output}) if as_json else line, flush=True)
            advance(1)

    if files in ((), ("-",)) and sys.stdin.isatty():
        typed = ((f"stdin:{number}", line.strip()) for number, line in enumerate(sys.stdin, 1))
        show(Generator.open(model, options).answers(typed, one_by_one=True))
        return
    with opened(files or "-") as inputs:
        count = count_texts(inputs, reading)  # before the model is loaded, which is slow
        answers = Generator.open(model, options).answers(texts_in_order(inputs, reading))
        with nullcontext(lambda amount: None) if on_terminal else report.progress("Generating", count) as advance:
            show(answers, advance)


_SHOWN = 200  # characters of an example's text


@click.command("evaluate")
@click.argument("data", type=PATH)
@click.option("--model", metavar="MODEL", help="The model to score, as `generate` takes it.")
@click.option("--outputs", metavar="FILE", help="Score these outputs instead: a line for each pair of the split.")
@click.option("--split", metavar="NAME", help="The split to score on.  [default: test if there is one, else valid]")
@click.option("--save-outputs", type=PATH, metavar="FILE", help="Write the model's outputs to this file.")
@json_option
@generating_options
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
    from bart_prep.base import report
    from bart_prep.model.evaluate import evaluate_model, evaluate_outputs
    from bart_prep.model.search import GenerateOptions

    if model and not outputs:
        evaluation = evaluate_model(data, split, model, GenerateOptions(**keywords), save_outputs)
    elif outputs and not model and not save_outputs:
        evaluation = evaluate_outputs(data, split, outputs, GenerateOptions(**keywords))
    else:
        raise UsageError("Give either --model, with --save-outputs if you like, or --outputs.")
    if as_json:
        click.echo(report.json_line(evaluation.as_json()))
    else:
        click.echo("\n".join(report.escape_controls(line, keep="") for line in _lines(evaluation)))


def _lines(evaluation: "Evaluation") -> Iterator[str]:
    from bart_prep.base.report import plural
    from bart_prep.model.scores import LABELS

    for example in evaluation.examples:
        for name, text in example.items():
            yield f"{name + ':':<11}{text[:_SHOWN]}{'…' if text[_SHOWN:] else ''}"
        yield ""
    counts, scores = evaluation.counts, evaluation.scores
    if "pairs" not in counts:
        yield f"{evaluation.split}: {counts['tokens']:,} tokens, {counts['bytes']:,} bytes of text."
    elif counts["dropped"] is None:
        yield f"{evaluation.split}: {plural(counts['pairs'] or 0, 'pair')}."
    else:
        yield (
            f"{evaluation.split}: {plural(counts['pairs'] or 0, 'pair')}. Dropped by `pairs`, and not scored: "
            f"{counts['dropped']:,}. Sources that also occur in train: {counts['in_train']:,}."
        )
    width = max(len(LABELS[name]) for name in scores)
    yield from (f"{LABELS[name]:<{width}} {score:7.{2 if 'pairs' in counts else 4}f}" for name, score in scores.items())
    yield from (f"Signature of {name}: {signature}" for name, signature in evaluation.signatures.items())
    if "bits_per_byte" in scores:
        yield "Most of the text could be copied from the input, so these are not a language model's scores."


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
