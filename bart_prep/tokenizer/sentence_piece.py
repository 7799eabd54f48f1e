"""A SentencePiece model. Its own library encodes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from bart_prep.base.batch import Hashes, IdBatch, TextBatch, offsets_of
from bart_prep.tokenizer.interface import Encode, Tokenizer, TokenList, piece_surface, special_among
from bart_prep.tokenizer.literals import with_literals
from bart_prep.tokenizer.spec import AddedToken, broken

_Piece: Any = sentencepiece_model_pb2.ModelProto.SentencePiece


class SentencePieceTokenizer(Tokenizer):
    library = "Encoding with the sentencepiece library, not the compiled encoder, because this is its model."

    def __init__(self, content: bytes, path: Path, digest: str) -> None:
        self.path, self.digest = path, digest
        try:
            self.model = model = sentencepiece_model_pb2.ModelProto.FromString(content)
            unknown = [piece.piece for piece in model.pieces if piece.type == _Piece.UNKNOWN]
            if not unknown:
                raise DecodeError
            self.token_list = TokenList([piece.piece for piece in model.pieces], unknown[0])
            controls = (piece.piece for piece in model.pieces if piece.type == _Piece.CONTROL)
            self.special = special_among(self.token_list, controls)
            for piece in model.pieces:  # a user-defined <mask> would match in the text
                if piece.piece in self.special and piece.type != _Piece.UNKNOWN:
                    piece.type = _Piece.CONTROL
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
        except (DecodeError, RuntimeError, ValueError):
            raise broken(path, "it is neither JSON nor a whole SentencePiece model") from None

    def _encoder(self, allowed: frozenset[str], dropout: float, stage: int | None) -> Encode:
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
