"""Reading a fairseq checkpoint without fairseq, and without running anything from its pickle."""

import os
import re
import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from bart_prep.base.errors import DataError
from bart_prep.data.dictionary import MASK, Dictionary, as_loaded
from bart_prep.model.unpickling import harmless_globals

# One tensor under three names, where embeddings are shared.
EMBEDDINGS = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "decoder.output_projection.weight")
_TASKS_WITH_TAGS = ("bart_denoising", "multilingual_denoising", "translation_from_pretrained_bart")


@dataclass(frozen=True)
class FairseqCheckpoint:
    path: Path
    state: dict[str, Any]  # all that fairseq saved
    weights: dict[str, torch.Tensor]
    options: dict[str, Any]  # the model's flags, by their names in argparse

    @classmethod
    def read(cls, path: Path) -> "FairseqCheckpoint":
        state = _unpickle(path)
        weights = state.get("model") if isinstance(state, dict) else None
        if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
            raise DataError(f"{path} is not a fairseq checkpoint: it has no model. Give one that fairseq-train saved.")
        options = _section(state, "model")
        if not options:
            raise DataError(f"{path} does not record its architecture. Give a checkpoint that fairseq-train saved.")
        if EMBEDDINGS[0] not in weights or EMBEDDINGS[1] not in weights or weights[EMBEDDINGS[0]].ndim != 2:
            raise DataError(f"{path} is not an encoder-decoder Transformer. Give a checkpoint of a BART.")
        _as_dict(state.get("extra_state")).pop("train_meters", None)  # fairseq no longer reads them
        return cls(path, state, weights, options)

    @property
    def rows(self) -> int:
        return len(self.weights[EMBEDDINGS[0]])

    @cached_property
    def task(self) -> dict[str, Any]:
        """The task's flags."""
        return _section(self.state, "task")

    @property
    def task_name(self) -> str:
        return str(self.task.get("task") or self.task.get("_name") or "translation")

    @cached_property
    def data(self) -> Path | None:
        """The first folder of the training data, if it is still there."""
        named = str(self.task.get("data") or "")
        with suppress(OSError, ValueError):
            first = Path(named).read_text().split("\n")[0] if os.path.isfile(named) else named.split(os.pathsep)[0]
            return Path(first) if os.path.isdir(first) else None
        return None

    @cached_property
    def languages(self) -> tuple[str, ...]:
        """Those that have a tag, in the order in which the task adds them to the dictionary."""
        if self.task_name == "multilingual_denoising" and not self.task.get("add_lang_token"):
            return ()
        if self.task_name == "multilingual_denoising" and not self.task.get("langs"):
            if self.data is None:
                raise DataError(
                    f"{self.path} has a row for each language, and was trained without --langs. So only the folders in "
                    f"{self.task.get('data')} tell which languages those are. Put the data back, or run this beside it."
                )
            return tuple(sorted(path.name for path in self.data.iterdir() if path.is_dir()))
        listed = self.task.get("langs") if self.task_name in _TASKS_WITH_TAGS or "form" in self.task else None
        return tuple(filter(None, str(listed or "").split(",")))

    @property
    def direction(self) -> tuple[str | None, str | None]:
        """The source and the target language. Without the flags, fairseq reads them from the names of the files."""
        source, target = self.task.get("source_lang"), self.task.get("target_lang")
        if not (source and target) and self.data:
            pairs = (path.name.split(".")[1].split("-") for path in self.data.glob("train.*-*.*.idx"))
            source, target = next((pair for pair in pairs if len(pair) == 2), (None, None))
        return source, target

    def symbols_by_row(self, symbols: Sequence[str]) -> list[str] | None:
        """What the rows stand for if the model was trained on this dictionary; None if it cannot have been."""
        symbols = with_task_symbols(symbols, self.languages, self.rows)
        return symbols if len(symbols) == self.rows else None

    def likely_dictionary(self) -> tuple[Path, list[str]] | None:
        """A dictionary of the right size, beside the checkpoint or with its data. The checkpoint itself holds none."""
        source = self.direction[0]
        for folder in filter(None, [self.path.parent, self.data]):
            for path in (folder / "dict.txt", *([folder / f"dict.{source}.txt"] if source else [])):
                with suppress(DataError, OSError, ValueError):
                    if symbols := self.symbols_by_row(Dictionary.read(path).symbols):
                        return path, symbols
        return None


def with_task_symbols(symbols: Sequence[str], languages: Sequence[str], rows: int | None = None) -> list[str]:
    """The symbols, and then the tags and the <mask> that fairseq's tasks append where a dictionary lacks them.

    Fine-tuning may cut <mask> off again. So it is left out if that makes them as many as the `rows` of a model.
    """
    whole = as_loaded(symbols, languages)
    return whole[:-1] if whole[-1] == MASK and len(whole) - 1 == rows else whole


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file, torch.serialization.safe_globals(harmless_globals()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # a damaged pickle fails in any way at all
            if wanted := re.search(r"GLOBAL ([\w.]+)", str(error)):
                raise DataError(
                    f"{path} asks to run {wanted[1]}, and bart-prep runs no code from a checkpoint. If you trust the "
                    "file, load it in fairseq's environment and save only its 'cfg' or 'args' and its 'model'."
                ) from None
            raise DataError(
                f"{path} is not a checkpoint, or is cut short. If training is writing it, wait or take an earlier one."
            ) from None


def _section(state: Mapping[str, Any], name: str) -> dict[str, Any]:
    """One group of flags. Hydra nests what argparse spells encoder_layers, and fairseq 0.10 has one group only."""
    section = _as_dict(_as_dict(state.get("cfg")).get(name) or state.get("args"))
    return section | {f"{outer}_{key}": value for outer in section for key, value in _as_dict(section[outer]).items()}


def _as_dict(value: object) -> dict[str, Any]:
    return vars(value) if isinstance(value, Namespace) else value if isinstance(value, dict) else {}
