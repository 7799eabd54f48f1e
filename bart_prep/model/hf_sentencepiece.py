"""A SentencePiece model as a tokenizer.json, since that is the one format in which ids can be chosen freely."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from bart_prep.base.errors import DataError
from bart_prep.dataset.dictionary import MASK
from bart_prep.tokenizer.interface import CONTROL_TOKENS
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.spec import AddedToken, Spec

_Piece: Any = sentencepiece_model_pb2.ModelProto.SentencePiece
_Trainer: Any = sentencepiece_model_pb2.TrainerSpec
NEVER_CHOSEN = -1e4  # as a Unigram score. `tokenizers` would otherwise match <0x41> where the text spells it.


def spec_of(tokenizer: SentencePieceTokenizer) -> Spec:
    model = tokenizer.model
    trainer, rules = model.trainer_spec, model.normalizer_spec
    for present, what in (
        (trainer.model_type == _Trainer.WORD, "model_type=word"),
        (trainer.treat_whitespace_as_suffix, "treat_whitespace_as_suffix"),
        (not rules.escape_whitespaces, "escape_whitespaces=false"),
        (any(piece.type == _Piece.UNUSED for piece in model.pieces), "unused pieces"),
    ):
        if present:
            raise DataError(
                f"{tokenizer.path} has {what}, which a Hugging Face tokenizer cannot express. "
                "export-hf takes BPE, Unigram and character models that mark the starts of words."
            )
    matched = [piece.piece for piece in model.pieces if piece.type == _Piece.USER_DEFINED]
    special = sorted(tokenizer.special.union(CONTROL_TOKENS))
    # Matched after normalizing, so that the text gets one dummy prefix and not one after each such token.
    added = [AddedToken(0, token, normalized=True, special=token not in matched) for token in [*special, *matched]]
    unprefix = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if rules.add_dummy_prefix else []
    spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    return {
        "version": "1.0",
        "added_tokens": msgspec.to_builtins(added),
        "normalizer": {"type": "Sequence", "normalizers": _normalizers(model, [*special, *matched])},
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False},
        "decoder": {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}, *unprefix]},
        "model": _unigram(model) if trainer.model_type == _Trainer.UNIGRAM else _bpe(model),
    }


def _unigram(model: Any) -> Spec:
    return {
        "type": "Unigram",
        "unk_id": [piece.type for piece in model.pieces].index(_Piece.UNKNOWN),
        "vocab": [[one.piece, one.score if one.type == _Piece.NORMAL else NEVER_CHOSEN] for one in model.pieces],
        "byte_fallback": model.trainer_spec.byte_fallback,
    }


def _bpe(model: Any) -> Spec:
    """SentencePiece keeps no merges: it joins any two neighbours that spell a piece, the best-scoring piece first."""
    scores = {piece.piece: piece.score for piece in model.pieces if piece.type == _Piece.NORMAL}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=scores.__getitem__, reverse=True)
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    return {
        "type": "BPE",
        "unk_token": next(piece.piece for piece in model.pieces if piece.type == _Piece.UNKNOWN),
        "fuse_unk": True,
        "byte_fallback": model.trainer_spec.byte_fallback,
        "vocab": {piece.piece: id for id, piece in enumerate(model.pieces)},
        "merges": merges,
    }


def _normalizers(model: Any, added: Sequence[str]) -> list[Spec]:
    rules, steps = model.normalizer_spec, list[Spec]()
    if rules.precompiled_charsmap:
        table = {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(rules.precompiled_charsmap).decode()}
        # `tokenizers` misses most rules for several code points, and those are the ones that compose characters.
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
        composes = "\u00e9" in processor.normalize("e\u0301")
        steps += [{"type": "NFC"}, table, {"type": "NFC"}] if composes else [table]
    if rules.remove_extra_whitespaces:
        steps += [_replace(r"\A +|[ ▁]+\z", ""), _replace(" {2,}", " ")]
    if rules.add_dummy_prefix:
        # An added token's own text is normalized too, and has to match where no space comes before it.
        steps += [{"type": "Prepend", "prepend": " "}, _replace(rf"\A (?=(?:{_any_of(added)})\z)", "")]
    return [*steps, _replace(f" (?!{MASK})", "▁")]  # <mask> takes the space before it


def _any_of(tokens: Iterable[str]) -> str:
    return "|".join("".join(one if one.isalnum() else f"\\x{{{ord(one):X}}}" for one in token) for token in tokens)


def _replace(pattern: str, content: str) -> Spec:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
