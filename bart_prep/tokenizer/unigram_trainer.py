"""Training a Unigram model with the built-in trainer. The model is SentencePiece's, and its ids are fairseq's."""

from functools import cache
from typing import Any

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from bart_prep.base.workers import Workers
from bart_prep.bpe.word_counting import WordCounter, WordCounts
from bart_prep.corpus.sampling import TrainingText
from bart_prep.settings.tokenizer_settings import CountSettings, TrainSettings
from bart_prep.tokenizer.piece_models import alphabet_refusal, files_of_model, nfc_rules
from bart_prep.tokenizer.sentence_piece import normalizer_of
from bart_prep.tokenizer.tokenizer_json import special_tokens_of
from bart_prep.unigram import unigram_training
from bart_prep.unigram.unigram_training import Alphabet

_Piece: Any = sentencepiece_model_pb2.ModelProto.SentencePiece


def count_sample(sample: TrainingText, settings: CountSettings, workers: Workers) -> WordCounts:
    normalize, counter = normalizer_of(_new_model(settings)), WordCounter(pretokenizer="marks")
    sample.feed("Counting words", lambda batch: counter.add(normalize(batch)))
    return counter.finish(workers)


def learn_pieces(counts: WordCounts, settings: TrainSettings, workers: Workers) -> tuple[dict[str, bytes], int]:
    """The model's files, and its size."""
    model, special = _new_model(settings), special_tokens_of("bart", settings.special_token)
    for token in special:
        model.pieces.add(piece=token, score=0, type=_Piece.UNKNOWN if token == "<unk>" else _Piece.CONTROL)
    for byte in range(256):
        model.pieces.add(piece=f"<0x{byte:02X}>", score=0, type=_Piece.BYTE)
    counts = counts.at_least(settings.min_word_count)
    alphabet, size = Alphabet.of(counts), settings.vocab_size - len(model.pieces)
    if size < len(alphabet.codes):
        raise alphabet_refusal(settings, len(model.pieces) + len(alphabet.codes))
    scores = unigram_training.train(counts, alphabet, size, special, workers)
    for piece in sorted(scores, key=lambda piece: (-scores[piece], piece)):
        model.pieces.add(piece=piece, score=scores[piece])
    model.trainer_spec.vocab_size = len(model.pieces)
    return files_of_model(model, settings), len(model.pieces)


def _new_model(settings: CountSettings) -> Any:
    """With no pieces yet."""
    model = sentencepiece_model_pb2.ModelProto()
    ids = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}
    model.trainer_spec.CopyFrom(
        sentencepiece_model_pb2.TrainerSpec(
            model_type="UNIGRAM", byte_fallback=True, allow_whitespace_only_pieces=True, **ids
        )
    )
    rules = model.normalizer_spec
    rules.name = "identity" if settings.normalize == "none" else settings.normalize
    rules.precompiled_charsmap = _table(settings.normalize)
    rules.add_dummy_prefix, rules.remove_extra_whitespaces = True, False
    return model


@cache
def _table(normalize: str) -> bytes:
    if normalize == "none":
        return b""
    sentencepiece.set_min_log_level(2)
    source = {"norm_map": nfc_rules()} if normalize == "nfc" else {"rule_name": "nfkc"}
    rules = sentencepiece.SentencePieceNormalizer(**source).serialized_normalizer_spec()
    return bytes(sentencepiece_model_pb2.NormalizerSpec.FromString(rules).precompiled_charsmap)
