"""The card's text and metadata. Its last line has a checksum of the rest, which shows any edit."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import tokenizers
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from bart_prep.base import report
from bart_prep.base.manifest import digest_of
from bart_prep.base.output import Output
from bart_prep.formats.description import Framing, describe
from bart_prep.formats.language_tags import find_language
from bart_prep.model.card.history import PastTraining
from bart_prep.model.card.markdown import plain, table
from bart_prep.model.evaluate.results import LABELS, Evaluation, read_evaluation, scores_files
from bart_prep.tokenizer.kinds.declared import TAGGED_CLASS, Declared
from bart_prep.tokenizer.kinds.loading import load_tokenizer

_LANGUAGE = re.compile(r"([a-z]{2,3})(?:[_-]\w+)?")  # the Hub takes ISO 639 codes alone
_NO_LANGUAGES = ("src", "tgt", "trg", "doc", "sum", "in", "out")
_USAGE = """```python
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

name = {name}  # the model's folder, or its name on the Hub
tokenizer = AutoTokenizer.from_pretrained(name{loading})
model = AutoModelForSeq2SeqLM.from_pretrained(name)
inputs = tokenizer({text}, truncation=True, return_tensors="pt")
ids = model.generate(**inputs{start})
print(tokenizer.decode(ids[0], skip_special_tokens=True))
```"""


def write_card(folder: Path, source: Path, parameters: int) -> None:
    """`folder` holds the export of the model at `source`. A README.md that the user wrote or edited stays."""
    path = folder / "README.md"
    earlier = path.read_bytes().decode(errors="replace") if path.exists() else None
    if earlier is not None and earlier != _signed(earlier.rpartition("<!--")[0]):
        report.warn(
            f"{path} is yours, so it stays as it is. To get a card for this model, move it away and export again."
        )
    elif (text := _signed(str(_card(folder, source, parameters)))) != earlier:
        Output.single(path).put(path, text.encode())
        report.say(f"Wrote the model card {path}. Before you publish it, add a licence and what the model is for.")


def _signed(text: str) -> str:
    return f"{text}<!-- Written by bart-prep ({digest_of(text)}). It will not replace an edited card. -->\n"


def _card(folder: Path, source: Path, parameters: int) -> ModelCard:
    name, trainings = report.printable(os.path.basename(os.path.abspath(folder)), keep=""), PastTraining.behind(source)
    framing, evaluations = describe(load_tokenizer(folder)).framing, list(map(read_evaluation, scores_files(source)))
    tuned = trainings[-1].is_finetuning if trainings else bool(framing.target_language) or "<s>" not in framing.form
    named = (
        (trainings[-1].languages() if trainings else [])
        or list(filter(None, (framing.source_language, framing.target_language)))
        or framing.languages
    )
    codes = (match[1] for match in map(_LANGUAGE.fullmatch, named) if match and match[1] not in _NO_LANGUAGES)
    languages, base = list(dict.fromkeys(codes)), trainings[0].base_model if trainings else None
    data = ModelCardData(
        library_name="transformers",
        language=languages or None,
        base_model=base,
        tags=["bart-prep"],
        model_name=name if evaluations else None,
        eval_results=[result for one in evaluations for result in _results(one)] or None,
    )
    config = json.loads((folder / "config.json").read_bytes())
    spec = folder / "tokenizer.json"
    # An older tokenizer.json, such as BART's own, does not name its kind. The library works it out.
    kind = type(tokenizers.Tokenizer.from_file(str(spec)).model).__name__ if spec.exists() else "SentencePiece"
    origin = "another model" if trainings and trainings[0].start else "random weights"
    facts = [
        ("Architecture", config["architectures"][0]),
        ("Parameters", f"{parameters:,}"),
        ("Layers", f"{config['encoder_layers']} in the encoder and {config['decoder_layers']} in the decoder"),
        ("Width", f"{config['d_model']:,}"),
        ("Longest text", f"{config['max_position_embeddings']:,} tokens"),
        ("Vocabulary", f"{config['vocab_size']:,} tokens, {kind}"),
        *([("Languages", ", ".join(languages))] if languages else []),
        *([("Started from", base or origin)] if trainings else []),
    ]
    paragraphs = [
        f"# {plain(name)}",
        table(["Model", ""], facts),
        *_usage(name, folder, framing, next(iter(named), None), tuned=tuned),
        *_scores(evaluations),
        *(paragraph for training in trainings for paragraph in training.paragraphs()),
    ]
    return ModelCard(f"---\n{data.to_yaml()}\n---\n\n" + "".join(f"{paragraph}\n\n" for paragraph in paragraphs))


def _usage(name: str, folder: Path, framing: Framing, language: str | None, *, tuned: bool) -> Iterator[str]:
    """`language` is one that the model was trained on."""
    yield "## Usage"
    if not tuned:
        yield "This model was trained to restore masked and shuffled text. Fine-tune it for any other task."
    settings, loading, start = Declared.of(folder).settings, "", ""
    if framing.target_language:
        reads = f"reads {plain(framing.source_language)} and " * bool(framing.source_language)
        yield f"It {reads}writes {plain(framing.target_language)}."
    if len(framing.languages) > 1:
        language = framing.source_language or find_language(language or "", framing.languages) or framing.languages[0]
        tag = settings["languages"][language]
        loading = "" if framing.source_language else f", src_lang={tag!r}"
        if not framing.target_language:
            setting = "forced_bos_token_id" if framing.form.startswith("TAG") else "decoder_start_token_id"
            start = f", {setting}=tokenizer.convert_tokens_to_ids({tag!r})"
        if "auto_map" in settings:
            loading += ", trust_remote_code=True"
            yield f"The tokenizer's class is in `{TAGGED_CLASS}`. It sets the tags of `src_lang` and `tgt_lang`."
    text = "Your text." if tuned else "Your text, with a <mask> in it."
    yield _USAGE.format(name=repr(name), loading=loading, text=repr(text), start=start)


def _scores(evaluations: Sequence[Evaluation]) -> Iterator[str]:
    if evaluations:
        yield "## Scores"
    for one in evaluations:
        counts = ", ".join(
            f"{name.replace('_', ' ')}: {count:,}" for name, count in one.counts.items() if count is not None
        )
        yield f"On the {plain(one.split)} split of {plain(one.data)} ({counts}):"
        rows = []
        for name, score in one.scores.items():
            kind = "rouge" if name.startswith("rouge") else name if name in one.signatures else "noise"
            rows.append([LABELS[name], f"{score:.2f}", one.signatures[kind]])
        yield table(["Metric", "Score", "Signature"], rows)
        if "search" in one.signatures:
            yield f"The search: {plain(one.signatures['search'])}"


def _results(one: Evaluation) -> Iterator[EvalResult]:
    for name, score in one.scores.items():
        yield EvalResult(
            task_type="text-generation" if "pairs" in one.counts else "fill-mask",
            dataset_type="custom",
            dataset_name=one.data,
            dataset_split=one.split,
            metric_type=name,
            metric_name=LABELS[name],
            metric_value=round(score, 4),
        )
