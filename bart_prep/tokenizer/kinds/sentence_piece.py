"""A SentencePiece model. The compiled encoder takes a BPE where it is sure to be exact, and the library all else."""

import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from bart_prep.base import report
from bart_prep.base.batch import Hashes, IdBatch, TextBatch, offsets_of
from bart_prep.bpe.piece_encoding import PieceEncoder, can_encode
from bart_prep.tokenizer.kinds.interface import Encode, Tokenizer, TokenList, piece_surface, special_among
from bart_prep.tokenizer.kinds.special_in_text import with_literals
from bart_prep.tokenizer.kinds.tokenizer_json import AddedToken, broken

_Piece: Any = sentencepiece_model_pb2.ModelProto.SentencePiece
_LIBRARY = "Encoding with the sentencepiece library, not the compiled encoder, because"


def _obstacle(model: Any) -> str | None:
    """What keeps the compiled encoder from this model, if anything does."""
    if model.trainer_spec.model_type != model.trainer_spec.BPE:
        return "its model is not BPE"
    pieces = [(one.piece, one.type, one.score) for one in model.pieces]
    if any(kind in (_Piece.USER_DEFINED, _Piece.UNUSED) for _, kind, _ in pieces):
        return "of its user-defined or unused pieces"
    normal = {piece: score for piece, kind, score in pieces if kind == _Piece.NORMAL}
    others = [piece for piece, kind, _ in pieces if kind != _Piece.NORMAL]
    scores = [score for piece, score in normal.items() if len(piece) > 1]
    if len(set(scores)) < len(scores) or any(map(math.isnan, scores)):
        return "its scores do not put the merges in one order"
    if not model.normalizer_spec.escape_whitespaces or any(len(piece) < 2 or piece in normal for piece in others):
        return "of how it spells spaces or special tokens"
    return None if can_encode(normal, len(pieces)) else "of its alphabet or its size"


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, content: bytes, path: Path, digest: str) -> None:
        self.path, self.digest = path, digest
        try:
            self.model = model = sentencepiece_model_pb2.ModelProto.FromString(content)
            unknown = [piece.piece for piece in model.pieces if piece.type == _Piece.UNKNOWN]
            tokens = [piece.piece for piece in model.pieces]
            if not unknown or bytes in map(type, tokens):  # protobuf gives bytes for what is not UTF-8
                raise DecodeError
            self.token_list = TokenList(tokens, unknown[0])
            controls = (piece.piece for piece in model.pieces if piece.type == _Piece.CONTROL)
            self.special = special_among(self.token_list, controls)
            for piece in model.pieces:  # a user-defined <mask> would match in the text
                if piece.piece in self.special and piece.type != _Piece.UNKNOWN:
                    piece.type = _Piece.CONTROL
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
        except (DecodeError, RuntimeError, ValueError):
            raise broken(path, "it is neither JSON nor a whole SentencePiece model") from None

    @cached_property
    def library(self) -> str | None:  # type: ignore[override]
        obstacle = _obstacle(self.model)
        return obstacle and f"{_LIBRARY} {obstacle}."

    def _encoder(self, allowed: frozenset[str], dropout: float, stage: int | None) -> Encode:
        if not self.library:
            if not allowed:
                return self._compiled_encoder()
            report.say(f"{_LIBRARY} of --allow-special.")
        return self._library_encoder(allowed)

    def _compiled_encoder(self) -> Encode:
        model, rules = self.model, self.model.normalizer_spec
        scored = [(-one.score, one.piece, id) for id, one in enumerate(model.pieces) if one.type == _Piece.NORMAL]
        byte_ids = None
        if model.trainer_spec.byte_fallback:
            byte_ids = [self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in range(256)]
        changes_text = (
            rules.precompiled_charsmap
            or rules.remove_extra_whitespaces
            or model.trainer_spec.treat_whitespace_as_suffix
        )
        encoder = PieceEncoder(
            {piece: id for _, piece, id in sorted(scored)},
            len(model.pieces),
            byte_ids or self._processor.unk_id(),
            prefix_space=rules.add_dummy_prefix and not changes_text,
        )
        if changes_text:
            return lambda batch, seeds: encoder.encode(TextBatch.of(map(self._processor.normalize, batch.to_bytes())))
        return encoder.encode

    def _library_encoder(self, allowed: frozenset[str]) -> Encode:
        # The library matches a user-defined piece itself, and so puts no word marker after it.
        model = sentencepiece_model_pb2.ModelProto()
        model.CopyFrom(self.model)
        for piece in model.pieces:
            if piece.piece in allowed and piece.type == _Piece.CONTROL:
                piece.type = _Piece.USER_DEFINED
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())

        def encode(batch: TextBatch, seeds: Hashes | None) -> IdBatch:
            if not len(batch):
                return IdBatch.of([])
            sequences = processor.encode(batch.to_bytes(), return_type="numpy", num_threads=1)
            ids = np.concatenate(sequences).astype(np.uint32)
            return IdBatch(ids, offsets_of([len(sequence) for sequence in sequences]))

        unknown = [token for token in allowed if token == self.token_list.unknown]
        return with_literals(encode, [AddedToken(processor.unk_id(), token) for token in unknown])

    def decode(self, ids: Sequence[int]) -> str:
        tokens = self.token_list.tokens
        if not any(self._processor.is_control(id) for id in ids):
            return str(self._processor.decode(list(ids)))
        text = b"".join(piece_surface(tokens[id] or "") for id in ids).decode(errors="replace")
        return text.removeprefix(" ") if self.model.normalizer_spec.add_dummy_prefix else text

    def surfaces(self) -> list[bytes]:
        return [piece_surface(token or "") for token in self.token_list.tokens]
