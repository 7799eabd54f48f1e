"""Reading a fairseq checkpoint without fairseq, and without running anything from its pickle."""

import re
import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bart_prep.base.errors import DataError
from bart_prep.formats.dictionary import MASK, Dictionary

# One tensor under three names, where embeddings are shared.
EMBEDDINGS = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "decoder.output_projection.weight")
_PADDING_SYMBOL = re.compile(r"madeupword\d+")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    state: dict[str, Any]  # all that fairseq saved
    weights: dict[str, torch.Tensor]
    options: dict[str, Any]  # the model's flags, by their names in argparse

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        state = _unpickle(path)
        weights = state.get("model") if isinstance(state, dict) else None
        if not isinstance(weights, dict) or not all(map(torch.is_tensor, weights.values())):
            raise DataError(f"{path} is not a fairseq checkpoint: it has no model. Give one that fairseq-train saved.")
        options = _section(state, "model")
        if not options:
            raise DataError(f"{path} does not record its architecture. Give a checkpoint that fairseq-train saved.")
        if EMBEDDINGS[0] not in weights or EMBEDDINGS[1] not in weights or weights[EMBEDDINGS[0]].ndim != 2:
            raise DataError(f"{path} is not an encoder-decoder Transformer. Give a checkpoint of a BART.")
        return cls(path, state, weights, options)

    @property
    def rows(self) -> int:
        return len(self.weights[EMBEDDINGS[0]])

    def symbols_by_row(self, symbols: Sequence[str]) -> list[str] | None:
        """What the rows stand for if the model was trained on this dictionary; None if it cannot have been.

        The denoising task appends <mask> where there is none, and fine-tuning cuts it off again.
        """
        symbols = [*symbols, *([] if MASK in symbols else [MASK])]
        return symbols[: self.rows] if self.rows in (len(symbols), len(symbols) - (symbols[-1] == MASK)) else None

    def likely_dictionary(self) -> tuple[Path, list[str]] | None:
        """A dict.txt of the right size, beside the checkpoint or with its data. The checkpoint itself holds none."""
        data = str(_section(self.state, "task").get("data") or "").split(":")[0]
        for folder in [self.path.parent, *([Path(data)] if data else [])]:
            with suppress(DataError, OSError, ValueError):
                symbols = self.symbols_by_row(Dictionary.read(folder / "dict.txt").symbols)
                if symbols and not lists_ids(symbols):
                    return folder / "dict.txt", symbols
        return None


def is_filler(symbol: str) -> bool:
    """Whether fairseq adds this symbol to a dictionary by itself."""
    return symbol == MASK or bool(_PADDING_SYMBOL.fullmatch(symbol))


def lists_ids(symbols: Sequence[str]) -> bool:
    """Whether the dictionary was made from text that held ids in place of tokens, as the original BART's was."""
    return all(is_filler(symbol) or (symbol.isascii() and symbol.isdecimal()) for symbol in symbols[4:])


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file, torch.serialization.safe_globals([Namespace]), warnings.catch_warnings():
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
