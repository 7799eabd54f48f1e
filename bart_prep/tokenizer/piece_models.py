"""What the two trainers of SentencePiece models share: their options, the rules of NFC, and the model's files."""

import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bart_prep.base.errors import DataError
from bart_prep.base.manifest import digest_of
from bart_prep.settings.tokenizer_settings import TrainSettings
from bart_prep.tokenizer.loading import DIGESTS_KEY
from bart_prep.tokenizer.pieces_as_json import convert_to_spec
from bart_prep.tokenizer.resizing import MASK, piece_model_files
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.tokenizer_json import PRESETS, format_large_json, list_special_tokens, make_tokenizer_config

# The special tokens get fairseq's ids, and any text can be spelled.
TRAINER_OPTIONS = {
    "bos_id": 0,
    "pad_id": 1,
    "eos_id": 2,
    "unk_id": 3,
    "byte_fallback": True,
    "allow_whitespace_only_pieces": True,
}


def trained_model_files(model: Any, settings: TrainSettings) -> dict[str, bytes]:
    """Returns the files of a trained model by name: the library's two, and two that `AutoTokenizer` loads."""
    for piece in model.pieces:  # sums of such scores are exact, so `tokenizers` breaks ties as SentencePiece does
        piece.score = round(piece.score * 256) / 256
    stem = f"spm.{settings.model_type}"
    files = piece_model_files(model, stem)
    content = files[f"{stem}.model"]

    tokenizer = SentencePieceTokenizer(content, Path(f"{stem}.model"), "")
    spec = convert_to_spec(tokenizer)
    for token in spec["added_tokens"]:
        token |= {"id": tokenizer.token_list.tokens.index(token["content"]), "lstrip": token["content"] == MASK}
    spec["added_tokens"].sort(key=lambda token: token["id"])
    spec["post_processor"] = {
        "type": "RobertaProcessing",
        "sep": ["</s>", 2],
        "cls": ["<s>", 0],
        "trim_offsets": False,
        "add_prefix_space": False,
    }
    as_json = format_large_json(spec)

    config = make_tokenizer_config(PRESETS["bart"], list_special_tokens(settings), False)
    config[DIGESTS_KEY] = [digest_of(content), digest_of(as_json)]
    return files | {"tokenizer.json": as_json, "tokenizer_config.json": format_large_json(config)}


def alphabet_error(settings: TrainSettings, needed: int) -> DataError:
    """Returns the error for a vocabulary size below the `needed` pieces that every model of this corpus has."""
    return DataError(
        f"--vocab-size {settings.vocab_size} is smaller than SentencePiece's alphabet for this corpus: its "
        f"characters, the 256 bytes and the special tokens. Ask for at least {needed}."
    )


def nfc_rules() -> list[tuple[str, str]]:
    """Returns rules that map each spelling of a composed character to its NFC form. The library comes with none."""
    rules = {}
    for character in map(chr, range(0x80, sys.maxunicode + 1)):
        decomposed = unicodedata.normalize("NFD", character)
        if decomposed != character:
            for spelling in (character, *_spellings(decomposed)):
                if (composed := unicodedata.normalize("NFC", spelling)) != spelling:
                    rules[spelling] = composed
    return sorted(rules.items())


def _spellings(decomposed: str) -> Iterator[str]:
    """Yields a decomposed character with its marks in either order, and with any number of them composed already."""
    marks_reversed = decomposed[0] + decomposed[:0:-1]
    for order in (decomposed, marks_reversed):
        for composed in range(1, len(order) + 1):
            yield unicodedata.normalize("NFC", order[:composed]) + order[composed:]
