"""Trains a Unigram model with the built-in trainer. The model has SentencePiece's format, and fairseq's ids."""

from functools import cache
from typing import Any

import sentencepiece

from bart_prep.base.workers import Workers
from bart_prep.bpe.word_counting import WordCounts
from bart_prep.settings.tokenizer_settings import CountSettings, TrainSettings
from bart_prep.tokenizer.piece_models import TRAINER_OPTIONS, alphabet_error, nfc_rules
from bart_prep.tokenizer.piece_schema import ModelProto, NormalizerSpec
from bart_prep.tokenizer.tokenizer_json import list_special_tokens
from bart_prep.unigram import unigram_training


def train_unigram(counts: WordCounts, settings: TrainSettings, workers: Workers) -> Any:
    """Returns the model as a protobuf message. It has the special tokens, the bytes, and then the pieces by score."""
    model = empty_unigram_model(settings)
    special = list_special_tokens(settings)
    for token in special:
        model.pieces.add(piece=token, score=0, type="UNKNOWN" if token == "<unk>" else "CONTROL")
    for byte in range(256):
        model.pieces.add(piece=f"<0x{byte:02X}>", score=0, type="BYTE")
    alphabet = unigram_training.Alphabet.of(counts)
    room = settings.vocab_size - len(model.pieces)
    if room < len(alphabet.codes):
        raise alphabet_error(settings, len(model.pieces) + len(alphabet.codes))
    scores = unigram_training.train(counts, alphabet, room, special, workers)
    for piece in sorted(scores, key=lambda piece: (-scores[piece], piece)):
        model.pieces.add(piece=piece, score=scores[piece])
    model.trainer_spec.vocab_size = len(model.pieces)
    return model


def empty_unigram_model(settings: CountSettings) -> Any:
    """Returns a model that has its options and its normalization, but no pieces yet."""
    return ModelProto(
        trainer_spec={"model_type": "UNIGRAM", **TRAINER_OPTIONS},
        normalizer_spec={
            "name": "identity" if settings.normalize == "none" else settings.normalize,
            "precompiled_charsmap": _compile_normalization(settings.normalize),
            "add_dummy_prefix": True,
            "remove_extra_whitespaces": False,
        },
    )


@cache
def _compile_normalization(normalize: str) -> bytes:
    """Returns the table in which a SentencePiece model holds this normalization."""
    if normalize == "none":
        return b""
    sentencepiece.set_min_log_level(2)
    source = {"norm_map": nfc_rules()} if normalize == "nfc" else {"rule_name": "nfkc"}
    rules = sentencepiece.SentencePieceNormalizer(**source).serialized_normalizer_spec()
    return bytes(NormalizerSpec.FromString(rules).precompiled_charsmap)
