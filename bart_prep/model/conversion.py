"""A BART or an mBART in memory, whichever library saved it.

A fairseq checkpoint as a `Bart`.

A Hugging Face folder as a `Bart`.
"""

import io
import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.data.dictionary import BUILT_IN, UNK, Dictionary
from bart_prep.data.id_mapping import IdMapping
from bart_prep.data.model_description import AS_BART, Description, Framing, describe_folder
from bart_prep.model import architecture
from bart_prep.model.architecture import (
    ACTIVATIONS,
    DROPOUTS,
    NEEDED,
    POSITIONS,
    SIDES,
    Flags,
    Options,
    obstacle,
    refusal,
    with_defaults,
)
from bart_prep.model.checkpoints import files_of_folder
from bart_prep.model.embedding_rows import exported_tokens, matching_rows, spelled, vocabulary_of, with_own_names
from bart_prep.model.fairseq_checkpoints import EMBEDDINGS, FairseqCheckpoint, with_task_symbols
from bart_prep.model.search import TRANSLATION
from bart_prep.model.to_transformers import LOGITS_BIAS, SHARED, TIED, Export
from bart_prep.model.transformers_models import checked_tokenizer, load_model
from bart_prep.model.weight_rows import RowPlan
from bart_prep.tokenizer.interface import Tokenizer
from bart_prep.tokenizer.loading import made_of

POSITION_OFFSET = 2  # both libraries put the first position in row 2


@dataclass(frozen=True)
class Bart:
    path: Path
    files: list[Path]  # all that it was read from
    options: Options
    weights: dict[str, torch.Tensor]  # by fairseq's names; the shared embeddings only as EMBEDDINGS[0]
    description: Description
    symbols: list[str] | None  # by row, as in dict.txt; None for a checkpoint with no dictionary and no tokenizer
    tokenizer: Tokenizer | None

    @property
    def flags(self) -> dict[str, str | bool]:
        """The architecture, for fairseq-train. Dropout is left to the recipe."""
        return architecture.flags_of(self.options)

    @property
    def framing(self) -> Framing:
        return self.description.framing

    @property
    def fairseq_obstacle(self) -> str | None:
        """Why only transformers can train it, if that is so."""
        return f"it has a {LOGITS_BIAS} that is not zero" if LOGITS_BIAS in self.weights else None

    @property
    def rows(self) -> int:
        return len(self.weights[EMBEDDINGS[0]])

    def fitted(
        self,
        dictionary: Path,
        *,
        languages: Sequence[str] = (),
        tokenizer: Tokenizer | None = None,
        description: Description | None = None,
    ) -> "Bart":
        """With the rows that a task makes of this dictionary. `tokenizer` is the data's, `description` the task's."""
        wanted = with_task_symbols(Dictionary.read(dictionary).symbols, languages)
        wanted = spelled(wanted, tokenizer or self.tokenizer)
        own = spelled(self.symbols or self._assumed_symbols(dictionary), tokenizer)
        rows = matching_rows(own, wanted, self.path, dictionary)
        if added := [symbol for symbol, row in zip(wanted, rows, strict=True) if row is None]:
            report.say(f"{self.path} has no embedding for {' '.join(added)}. Each starts as the mean of all others.")
        plan = RowPlan(self.rows, [[] if row is None else [row] for row in rows])
        weights = self.weights | {EMBEDDINGS[0]: plan.apply(self.weights[EMBEDDINGS[0]])}
        if LOGITS_BIAS in weights:
            weights[LOGITS_BIAS] = plan.apply(weights[LOGITS_BIAS], 1)
        description = description or self.description
        description = replace(description, framing=with_own_names(description.framing, wanted))
        tokenizer = self.tokenizer or tokenizer
        return replace(self, weights=weights, description=description, symbols=wanted, tokenizer=tokenizer)

    def _assumed_symbols(self, dictionary: Path) -> list[str]:
        symbols = with_task_symbols(Dictionary.read(dictionary).symbols, self.framing.languages, self.rows)
        if len(symbols) != self.rows:
            raise DataError(
                f"{dictionary} is not the vocabulary of {self.path}: it makes {len(symbols):,} embeddings, and the "
                f"model has {self.rows:,}. Prepare the data with the model's tokenizer and dictionary."
            )
        report.warn(
            f"Only the size of {dictionary} could be compared with the model's vocabulary. "
            f"Put the dict.txt that the model was trained on beside {self.path} to have its symbols compared."
        )
        return symbols

    def checkpoint(self) -> bytes:
        """A fairseq checkpoint of the weights alone, as --finetune-from-model takes it."""
        if self.fairseq_obstacle:
            raise DataError(f"fairseq cannot train {self.path}: {self.fairseq_obstacle}. Use --engine transformers.")
        weights = self.weights | dict.fromkeys(EMBEDDINGS, self.weights[EMBEDDINGS[0]])
        weights |= {f"{side}.version": torch.tensor([3.0]) for side in SIDES}  # fairseq drops norms from older ones
        options = architecture.with_defaults(architecture.options_of(self.flags))
        options |= dict.fromkeys(NEEDED, True) | {name: float(self.options.get(name) or 0) for name in DROPOUTS}
        history = {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
        state = {
            "args": Namespace(**options, **_task_options(self.framing), data="", _name=options["arch"]),
            "model": weights,
            "optimizer_history": [history],
            "extra_state": {},
        }
        torch.save(state, buffer := io.BytesIO())
        return buffer.getvalue()

    def export(self) -> Export:
        if self.tokenizer is None or self.symbols is None:
            raise DataError(
                f"{self.path} has no tokenizer/ folder beside it. "
                "Name the tokenizer that encoded its training data with --tokenizer."
            )
        tokens = exported_tokens(self.symbols, self.tokenizer)
        description = replace(self.description, framing=with_own_names(self.framing, self.symbols))
        return Export(self.options, description, self.tokenizer, tokens, self.rows)

    def to_transformers(self, framing: Framing | None = None, flags: Flags | None = None) -> tuple[Any, Any]:
        """The model and the tokenizer that export-hf would write. Of `flags`, only the dropout rates count."""
        rates = {name: rate for name, rate in architecture.options_of(flags or {}).items() if name in DROPOUTS}
        description = replace(self.description, framing=framing or self.framing)
        export = replace(self, options=self.options | rates, description=description).export()
        return export.loaded(export.weights_of(self.weights, self.path))


def _task_options(framing: Framing) -> Options:
    """fairseq needs a task that it knows. The form is for us, when we read the checkpoint again."""
    direction = {"source_tag": framing.source_language, "target_tag": framing.target_language}
    return {"task": "translation", "form": framing.form, "langs": ",".join(framing.languages), **direction}


_DENOISING_TASKS = ("bart_denoising", "denoising", "multilingual_denoising", "sentence_prediction")
_PAIR_TASKS = ("translation", "translation_from_pretrained_bart")
# fairseq 0.12.2 gives each encoder layer a second set of parameters, which it never trains.
_UNUSED = re.compile(r".*\.version|encoder\.layers\.\d+\.(in_proj|out_proj|fc1|fc2|norm1|norm2)_(weight|bias)")


def read_checkpoint(path: Path, tokenizer: Tokenizer | None, dictionary: Path | None) -> Bart:
    checkpoint = FairseqCheckpoint.read(path)
    checkpoint.state.pop("last_optimizer_state", None)  # two thirds of the memory
    options = with_defaults(checkpoint.options)
    if cause := obstacle(options):
        raise refusal(path, cause)
    weights = _weights(checkpoint)
    for side, name in zip(SIDES, POSITIONS, strict=True):
        table = weights.get(f"{side}.embed_positions.weight")
        if table is None or table.ndim != 2:
            raise refusal(path, "it has no learned positions")
        options[name] = len(table) - POSITION_OFFSET
    tokenizer, dictionary, symbols = vocabulary_of(checkpoint, tokenizer, dictionary)
    files = [path, *(made_of(tokenizer.path) if tokenizer else []), *([dictionary] if dictionary else [])]
    framing, saved = _framing(checkpoint), Description.saved(path.parent)
    description = saved if saved and saved.framing.form == framing.form else Description(framing)
    if description is not saved and checkpoint.task_name in (*_PAIR_TASKS, "bart_pairs"):
        description = Description(framing, TRANSLATION)
    if symbols:
        description = replace(description, framing=with_own_names(description.framing, symbols))
    return Bart(path, files, options, weights, description, symbols, tokenizer)


def _weights(checkpoint: FairseqCheckpoint) -> dict[str, torch.Tensor]:
    weights = {name: weight for name, weight in checkpoint.weights.items() if not _UNUSED.fullmatch(name)}
    if not all(bool(weight.isfinite().all()) for weight in weights.values()):
        raise DataError(f"{checkpoint.path} holds NaN or infinite weights: training diverged. Take an earlier one.")
    if not all(torch.equal(weights.pop(name), weights[EMBEDDINGS[0]]) for name in EMBEDDINGS[1:] if name in weights):
        raise refusal(checkpoint.path, "its input and output embeddings differ")
    if heads := [name for name in weights if name.startswith("classification_heads.")]:
        report.warn(f"Left out the classification head {heads[0].split('.')[1]}, and took the model below it.")
    for name in [name for name in weights if "_attn.in_proj_" in name]:  # early fairseq kept the three as one
        for part, weight in zip("qkv", weights.pop(name).chunk(3), strict=True):
            weights[name.replace("in_proj_", f"{part}_proj.")] = weight.clone()
    return {name: weight.float() for name, weight in weights.items() if name not in heads}


def _framing(checkpoint: FairseqCheckpoint) -> Framing:
    """As the checkpoint's task records it. The plug-in's tasks have a --form."""
    name, task, languages = checkpoint.task_name, checkpoint.task, checkpoint.languages
    if task.get("form"):
        return Framing(task["form"], languages, task.get("source_tag") or None, task.get("target_tag") or None)
    tag = " TAG" * bool(languages)
    if name in _PAIR_TASKS:
        return Framing(f"{'<s> ' * bool(task.get('prepend_bos'))}TEXT </s>{tag}", languages, *_direction(checkpoint))
    if name not in _DENOISING_TASKS:
        report.warn(
            f"{checkpoint.path} was trained with --task {name}, and bart-prep does not know how that frames text. It "
            "assumes <s> text </s>, as in BART's pretraining. If the task does otherwise, generations will differ."
        )
    return Framing(AS_BART + tag, languages)


def _direction(checkpoint: FairseqCheckpoint) -> tuple[str | None, str | None]:
    if not checkpoint.languages:
        return None, None
    for language in (direction := checkpoint.direction):
        if language and language not in checkpoint.languages:
            raise DataError(
                f"{checkpoint.path} was trained on the language {language}, which is not among its --langs, so fairseq "
                f"gave it <unk> for a tag. Train again with {language} in --langs."
            )
    return direction


def read_folder(folder: Path, tokenizer: Tokenizer | None) -> Bart:
    """The rows are put in fairseq's order, which for most models they have already."""
    loaded = load_model(folder, "AutoModelForSeq2SeqLM", dtype=torch.float32)
    options, state = _options(loaded.config, folder), dict(loaded.state_dict())
    shared, bias = state.pop(SHARED), state.pop(LOGITS_BIAS)
    if not all(torch.equal(state.pop(name), shared) for name in TIED):
        raise _refusal(folder, "its input and output embeddings differ")

    tokenizer = tokenizer or checked_tokenizer(folder, len(shared))
    mapping = IdMapping(tokenizer.token_list)
    rows = [row if 0 <= row < len(shared) else None for row in mapping.to_tokenizer.tolist()]
    if None in rows[:UNK]:
        raise _refusal(folder, f"its tokenizer has no {BUILT_IN[rows.index(None)]}")
    while rows[-1] is None:  # such as <mask> in facebook/bart-large-cnn
        rows.pop()
    plan = RowPlan(len(shared), [[] if row is None else [row] for row in rows])

    weights = {name.removeprefix("model."): weight for name, weight in state.items()}
    weights[EMBEDDINGS[0]] = plan.apply(shared)
    if bias.any():
        weights[LOGITS_BIAS] = plan.apply(bias, 1)
    description, symbols = describe_folder(folder, tokenizer), mapping.symbols[: plan.size]
    return Bart(folder, files_of_folder(folder), options, weights, description, symbols, tokenizer)


def _options(config: Any, folder: Path) -> Options:
    if config.model_type not in ("bart", "mbart"):
        raise _refusal(folder, f"its model_type is {config.model_type}")
    activations = {theirs: ours for ours, theirs in ACTIVATIONS.items()}
    if config.activation_function not in activations:
        raise _refusal(folder, f"its activation function is {config.activation_function}")
    options: Options = {
        "encoder_embed_dim": config.d_model,
        "activation_fn": activations[config.activation_function],
        "no_scale_embedding": not config.scale_embedding,
    }
    for side in SIDES:
        options[f"{side}_normalize_before"] = config.model_type == "mbart"
        options[f"{side}_ffn_embed_dim"] = getattr(config, f"{side}_ffn_dim")
        options |= {name: getattr(config, name) for name in (f"{side}_layers", f"{side}_attention_heads")}
    options |= {name: getattr(config, name) for name in DROPOUTS}
    return options | dict.fromkeys(NEEDED, True) | dict.fromkeys(POSITIONS, config.max_position_embeddings)


def _refusal(folder: Path, cause: str) -> DataError:
    return DataError(f"{folder} is not a model that fairseq's BART can represent: {cause}. Give a BART or an MBart.")
