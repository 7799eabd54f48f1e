"""A SentencePiece model as a tokenizer.json, since that is the one format in which ids can be chosen freely."""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from bart_prep.base import report
from bart_prep.base.errors import DataError
from bart_prep.tokenizer.interface import CONTROL_TOKENS
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.tokenizer_json import AddedToken, Spec
from bart_prep.unigram.unigram_encoding import user_defined_score

_Piece: Any = sentencepiece_model_pb2.ModelProto.SentencePiece
_Trainer: Any = sentencepiece_model_pb2.TrainerSpec
NEVER_CHOSEN = -1e4  # as a Unigram score. `tokenizers` would otherwise match <0x41> where the text spells it.
_EXACT_STEPS = 256  # scores on this grid add up alike in SentencePiece's float32 and in float64
_BARRIER = "\ufff0"  # unassigned, and a grapheme of its own
_ATTACHED = r"[\p{M}\n\x{200C}\x{200D}\x{E33}\x{EB3}\x{FF9E}\x{FF9F}\x{1F3FB}-\x{1F3FF}\x{E0020}-\x{E007F}]"
_STACKING = r"[\x{300}-\x{36F}\x{9BE}\x{9D7}\x{B3E}-\x{DDF}]"  # accents, and the halves of Indic vowel signs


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
    unigram = trainer.model_type == _Trainer.UNIGRAM
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    special = sorted(tokenizer.special | {*CONTROL_TOKENS} - {"<unk>"})
    # Matched after normalizing, so that the text gets one dummy prefix and not one after each such token. That is only
    # safe for a token that normalizing leaves alone: `tokenizers` never stops matching one that has become empty.
    stable = [token for token in special if processor.normalize(token).lstrip("▁") == token and "▁" not in token]
    added = [AddedToken(0, token, normalized=token in stable, special=True) for token in special]
    splitting: list[Spec] = [{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False}]
    whole = [piece.piece for piece in model.pieces if piece.type == _Piece.USER_DEFINED and not unigram]
    if whole:  # SentencePiece's BPE cuts user-defined pieces out first, the longest first
        pattern = {"Regex": _any_of(sorted(whole, key=len, reverse=True))}
        splitting.append({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False})
    unprefix = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if rules.add_dummy_prefix else []
    spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    return {
        "version": "1.0",
        "added_tokens": msgspec.to_builtins(added),
        "normalizer": {"type": "Sequence", "normalizers": _normalizers(model, processor, stable)},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitting},
        "decoder": {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}, *unprefix]},
        "model": _unigram(model) if unigram else _bpe(model) | {"ignore_merges": bool(whole)},
    }


def _unigram(model: Any) -> Spec:
    if any(piece.score * _EXACT_STEPS % 1 for piece in model.pieces):
        report.warn(
            "Where two ways to cut a text score the same, as in a run of dashes or zeros, rounding decides. So there "
            "the exported Unigram tokenizer may give the same pieces as SentencePiece in another order."
        )
    return {
        "type": "Unigram",
        "unk_id": [piece.type for piece in model.pieces].index(_Piece.UNKNOWN),
        "vocab": [[piece.piece, _score(piece)] for piece in model.pieces],
        "byte_fallback": model.trainer_spec.byte_fallback,
    }


def _score(piece: Any) -> float:
    if piece.type == _Piece.USER_DEFINED:
        return user_defined_score(piece.piece)
    return piece.score if piece.type == _Piece.NORMAL else NEVER_CHOSEN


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


def _normalizers(model: Any, processor: Any, added: Sequence[str]) -> list[Spec]:
    rules, steps = model.normalizer_spec, list[Spec]()
    if rules.precompiled_charsmap:
        steps += _rules(model, processor)
    if rules.remove_extra_whitespaces:
        steps += [_replace(r"\A +|[ ▁]+\z", ""), _replace(" {2,}", " ")]
    if rules.add_dummy_prefix:
        # An added token's own text is normalized too, and has to match where no space comes before it.
        steps += [{"type": "Prepend", "prepend": " "}, _replace(rf"\A (?=(?:{_any_of(added)})\z)", "")]
    return [*steps, _replace(" (?!<mask>)", "▁")]  # <mask> takes the space before it


def _rules(model: Any, processor: Any) -> list[Spec]:
    """The model's own table, one code point at a time, and NFC for the rules that compose several.

    `tokenizers` looks up whole graphemes, and drops the marks of one whose first code point has a rule. A barrier keeps
    them apart. Between two marks that never compose it also keeps NFC from sorting them, which SentencePiece does not.
    """
    table = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    steps = [
        _replace(f"(?<=[\\s\\S])(?={_ATTACHED})", _BARRIER),
        {"type": "Precompiled", "precompiled_charsmap": table},
    ]
    if "\u00e9" in processor.normalize("e\u0301"):
        steps += [_replace(rf"(?<!\p{{M}}){_BARRIER}|{_BARRIER}(?={_STACKING})", ""), {"type": "NFC"}]
    return [*steps, _replace(_BARRIER, "")]


def _any_of(tokens: Iterable[str]) -> str:
    return "|".join("".join(one if one.isalnum() else f"\\x{{{ord(one):X}}}" for one in token) for token in tokens)


def _replace(pattern: str, content: str) -> Spec:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
