"""Markdown in which a user's text stays text.

How a model was trained, as far as its save dir and its data still tell.

The card's text and metadata. Its last line has a checksum of the rest, which shows any edit.
"""

import json
import math
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import tokenizers
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from bart_prep.base import report
from bart_prep.base.manifest import Manifest, digest_of
from bart_prep.base.output import Output
from bart_prep.corpus.shard_folders import sharded_in, shards_output
from bart_prep.data.dictionary import find_language
from bart_prep.data.folders import DataFolder, data_output
from bart_prep.data.model_description import Framing, describe
from bart_prep.model.scores import LABELS, Evaluation, read_evaluation, save_dir_of, scores_files
from bart_prep.model.training_log import progress_of, rows_of
from bart_prep.model.training_plan import Plan
from bart_prep.settings.corpus_settings import FilterSettings, ShardSettings
from bart_prep.settings.declaration import options_of
from bart_prep.tokenizer.auto_tokenizer import TAGGED_CLASS, Declared
from bart_prep.tokenizer.loading import load_tokenizer

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#$~@]|:(?=//)|(?<=www)\.")


def plain(text: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", report.escape_controls(str(text), keep=""))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [map(plain, headings), ["---"] * len(headings), *(map(plain, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


_DEDUP = ("dedup", "similarity")
_IN_THE_HUB_CACHE = re.compile(r"(?:^|/)models--([\w.-]+?)--([\w.-]+)/")


@dataclass(frozen=True)
class PastTraining:
    save_dir: Path
    plan: Plan | None
    start: Manifest | None  # of the model that --from named

    @classmethod
    def behind(cls, model: Path) -> "list[PastTraining]":
        """The training that made this model, after those that made the one that it started from."""
        trainings: list[PastTraining] = []
        save_dir = save_dir_of(model)
        while save_dir and not any(save_dir.samefile(one.save_dir) for one in trainings):
            start = Output.in_folder(save_dir / "start", "start").manifest()
            trainings.insert(0, cls(save_dir, Plan.read(save_dir), start))
            save_dir = trainings[0]._started_in()
        return trainings

    def _started_in(self) -> Path | None:
        """An earlier save dir counts only while it still has the weights that this training took."""
        folder = self.save_dir / "start"
        for file in self.start.inputs if self.start else ():
            if file.path.endswith((".pt", ".safetensors")):
                path = (folder / file.path).resolve()
                if path.is_file() and file.matches(path, folder):
                    return save_dir_of(path if path.suffix == ".pt" else path.parent)
        return None

    @property
    def is_finetuning(self) -> bool:
        command = self.plan.command if self.plan else self.start and self.start.settings.get("command")
        return command == "finetune"

    @property
    def base_model(self) -> str | None:
        """Its name on the Hub. What the user typed is no guide, since out/checkpoints looks like one."""
        found = (_IN_THE_HUB_CACHE.search(file.path) for file in (self.start.inputs if self.start else ()))
        return next((f"{match[1]}/{match[2]}" for match in found if match), None)

    @property
    def data(self) -> Path | None:
        path = (self.save_dir / self.plan.data).resolve() if self.plan else None
        return path if path and path.is_dir() else None

    def languages(self) -> list[str]:
        """As the user named them."""
        if self.data and self.is_finetuning:
            return list(DataFolder.of(self.data).languages)
        sharded = sharded_in(self.data / "shards") if self.data else None
        return [source.language for source in sharded.sources.values() if source.language] if sharded else []

    def paragraphs(self) -> Iterator[str]:
        yield f"## {'Fine-tuning' if self.is_finetuning else 'Pretraining'}"
        if self.data:
            self._question(shards_output(self.data / "shards").manifest() or data_output(self.data).manifest())
            yield from _pairs(self.data) if self.is_finetuning else _sources(self.data)
        plan = [("Engine", self.plan.engine), *self.plan.rows()] if self.plan else []
        yield table(["Training", ""], [*plan, *self._losses()])

    def _question(self, data: Manifest | None) -> None:
        last = progress_of(self.save_dir)
        if data and last and last.time:
            ended = datetime.fromisoformat(last.time).timestamp() + 1  # the log has whole seconds
            if any(file.mtime_ns / 1e9 > ended for file in data.outputs):
                report.warn(f"{self.data} is newer than the training in {self.save_dir}. Check the card.")

    def _losses(self) -> Iterator[tuple[str, str]]:
        rows = rows_of(self.save_dir)
        train = [(row.train_loss, row.update) for row in rows if row.train_loss is not None]
        valid = [(row.valid_loss, row.update) for row in rows if row.valid_loss is not None]
        lowest = sorted(one for one in valid if math.isfinite(one[0]))
        for label, found in (("Last training", train[-1:]), ("Last valid", valid[-1:]), ("Lowest valid", lowest[:1])):
            yield from ((f"{label} loss", f"{loss:.3f} nats per token, at update {at:,}") for loss, at in found)


def _sources(out: Path) -> Iterator[str]:
    manifest, sharded = shards_output(out / "shards").manifest(), sharded_in(out / "shards")
    if not manifest or not sharded:
        return
    yield f"The corpus has {report.plural(sharded.documents, 'document')}, or {report.format_size(sharded.text_bytes)}."
    settings = {one["name"]: manifest.settings | one for one in manifest.settings.get("sources", ())}
    sizes, cleaning = [], []
    for name, source in sharded.sources.items():
        label = os.path.basename(name.rstrip("/")) if os.path.isabs(name) else name
        amounts = f"{source.read.documents:,}", f"{source.kept.documents:,}", report.format_size(source.kept.bytes)
        sizes.append([label, source.language or "", *amounts, f"{source.weight:.3g}"])
        if flags := " ".join(_cleaning_flags(settings.get(name, manifest.settings))):
            dropped = {reason: amount.documents for reason, amount in source.dropped.items()}
            cleaning.append([label, flags, report.format_reasons(dropped)])
    if sizes:
        yield table(["Source", "Language", "Documents read", "Documents trained on", "Their text", "Weight"], sizes)
    yield table(["Source", "Cleaning", "Documents dropped"], cleaning) if cleaning else "The text was not cleaned."


def _cleaning_flags(settings: Mapping[str, Any]) -> Iterator[str]:
    for option in (*options_of(FilterSettings), *(one for one in options_of(ShardSettings) if one.name in _DEDUP)):
        value = settings.get(option.name, option.default)
        for one in value if isinstance(value, list) else [value]:
            if one != option.default:
                yield option.flag if one is True else f"{option.flag} {shlex.quote(str(one))}"


def _pairs(folder: Path) -> Iterator[str]:
    manifest = data_output(folder).manifest()
    splits = {
        name: one
        for name, one in (manifest.counts if manifest else {}).items()
        if isinstance(one, dict) and "pairs" in one
    }
    if splits:
        yield table(
            ["Split", "Pairs", "Sources cut", "Dropped"],
            (
                [name, f"{one['pairs']:,}", f"{one['truncated']:,}", report.format_reasons(one["dropped"])]
                for name, one in splits.items()
            ),
        )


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
        Output.for_file(path).write_atomically(path, text.encode())
        report.say(f"Wrote the model card {path}. Before you publish it, add a licence and what the model is for.")


def _signed(text: str) -> str:
    return f"{text}<!-- Written by bart-prep ({digest_of(text)}). It will not replace an edited card. -->\n"


def _card(folder: Path, source: Path, parameters: int) -> ModelCard:
    name, trainings = (
        report.escape_controls(os.path.basename(os.path.abspath(folder)), keep=""),
        PastTraining.behind(source),
    )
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
