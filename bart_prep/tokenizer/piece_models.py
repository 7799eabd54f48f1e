"""What the two trainers of SentencePiece models have in common: the normalization rules, and the files."""

import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of
from bart_prep.settings.tokenizer_settings import TrainSettings
from bart_prep.tokenizer.loading import SAME_TOKENIZER
from bart_prep.tokenizer.pieces_as_json import spec_of
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.tokenizer_json import PRESETS, Spec, new_config, special_tokens_of


def file_names(settings: TrainSettings) -> list[str]:
    stem = f"spm.{settings.model_type}"
    return [f"{stem}.model", f"{stem}.vocab", "tokenizer.json", "tokenizer_config.json"]


def files_of_model(model: Any, settings: TrainSettings) -> dict[str, bytes]:
    """The model as the library writes it, and as `AutoTokenizer` loads it."""
    for piece in model.pieces:  # sums of such scores are exact, so `tokenizers` breaks ties as SentencePiece does
        piece.score = round(piece.score * 256) / 256
    content = model.SerializeToString()
    vocab = "".join(f"{piece.piece}\t{piece.score:g}\n" for piece in model.pieces).encode()
    names = file_names(settings)
    tokenizer = SentencePieceTokenizer(content, Path(names[0]), "")
    spec = spec_of(tokenizer)
    for token in spec["added_tokens"]:
        token |= {"id": tokenizer.token_list.tokens.index(token["content"]), "lstrip": token["content"] == "<mask>"}
    spec["added_tokens"].sort(key=lambda token: token["id"])
    ends = {"sep": ["</s>", 2], "cls": ["<s>", 0]}
    spec["post_processor"] = {"type": "RobertaProcessing", **ends, "trim_offsets": False, "add_prefix_space": False}
    as_json = _json(spec)
    config = new_config(PRESETS["bart"], special_tokens_of("bart", settings.special_token), False)
    config[SAME_TOKENIZER] = [digest_of(content), digest_of(as_json)]
    return dict(zip(names, [content, vocab, as_json, _json(config)], strict=True))


def _json(content: Spec) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content), indent=2) + b"\n"


def alphabet_refusal(settings: TrainSettings, needed: int) -> DataError:
    return DataError(
        f"--vocab-size {settings.vocab_size} is smaller than SentencePiece's alphabet for this corpus: its "
        f"characters, the 256 bytes and the special tokens. Ask for at least {needed}."
    )


def nfc_rules() -> list[tuple[str, str]]:
    """The library comes with no rules for NFC. These map each way of spelling a composed character to it."""
    rules = {}
    for code in range(0x80, sys.maxunicode + 1):
        decomposed = unicodedata.normalize("NFD", chr(code))
        if decomposed != chr(code):
            for spelling in (chr(code), *_spellings(decomposed)):
                if (composed := unicodedata.normalize("NFC", spelling)) != spelling:
                    rules[spelling] = composed
    return sorted(rules.items())


def _spellings(decomposed: str) -> Iterator[str]:
    """The marks in either order, and any number of them composed already."""
    for order in (decomposed, decomposed[0] + decomposed[:0:-1]):
        for done in range(1, len(order) + 1):
            yield unicodedata.normalize("NFC", order[:done]) + order[done:]
