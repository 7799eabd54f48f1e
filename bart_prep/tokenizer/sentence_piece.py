"""A SentencePiece model. The compiled encoders take it where they are sure to be exact, and the library otherwise."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from bart_prep.base import report
from bart_prep.base.batch import Hashes, IdBatch, TextBatch, offsets_of
from bart_prep.bpe.bpe_encoding import PieceEncoder, can_encode
from bart_prep.tokenizer.interface import Encode, Tokenizer, TokenList, piece_surface, special_among
from bart_prep.tokenizer.special_tokens import with_literals
from bart_prep.tokenizer.tokenizer_json import AddedToken, broken
from bart_prep.unigram.unigram_encoding import LARGEST_SCORE, SPACE, UnigramEncoder, normalizer, user_defined_score

_Piece: Any = sentencepiece_model_pb2.ModelProto.SentencePiece
_Trainer: Any = sentencepiece_model_pb2.TrainerSpec
_NORMAL = _Piece.NORMAL
_LIBRARY = "Encoding with the sentencepiece library, not the compiled encoder, because"


def normalizer_of(model: Any, protected: Collection[str] = ()) -> Callable[[TextBatch], TextBatch]:
    """The model's normalization, compiled. `protected` are its user-defined pieces."""
    rules, last = model.normalizer_spec, model.trainer_spec.treat_whitespace_as_suffix
    return normalizer(
        rules.precompiled_charsmap,
        prefix=rules.add_dummy_prefix and not last,
        suffix=rules.add_dummy_prefix and last,
        squeeze=rules.remove_extra_whitespaces,
        protected=protected,
    )


def _check(model: Any) -> None:
    """Has the library load the model. A Unigram poses as a model of words, which spares it building a large trie."""
    content = model.SerializeToString()
    if model.trainer_spec.model_type == _Trainer.UNIGRAM:
        content += sentencepiece_model_pb2.ModelProto(trainer_spec={"model_type": "WORD"}).SerializeToString()
    sentencepiece.SentencePieceProcessor(model_proto=content)


class SentencePieceTokenizer(Tokenizer):
    def __init__(self, content: bytes, path: Path, digest: str) -> None:
        self.path, self.digest = path, digest
        try:
            self.model = model = sentencepiece_model_pb2.ModelProto.FromString(content)
            self._tokens: list[str] = []
            self._scores: list[float] = []
            self._kinds: dict[int, int] = {}  # of the few pieces that are not ordinary ones, by id
            for id, piece in enumerate(model.pieces):
                self._tokens.append(piece.piece)
                self._scores.append(piece.score)
                if piece.type != _NORMAL:
                    self._kinds[id] = piece.type
            unknown = self._of_kind(_Piece.UNKNOWN)
            if not unknown or bytes in set(map(type, self._tokens)):  # protobuf gives bytes for what is not UTF-8
                raise DecodeError
            self._unknown = min(unknown)
            self.token_list = TokenList(self._tokens, unknown[self._unknown])
            self.special = special_among(self.token_list, self._of_kind(_Piece.CONTROL).values())
            for id, token in enumerate(self._tokens):  # a user-defined <mask> would match in the text
                if token in self.special and id not in unknown:
                    self._kinds[id] = model.pieces[id].type = _Piece.CONTROL
            _check(model)
            if not math.isfinite(sum(self._scores)) and model.trainer_spec.model_type == _Trainer.UNIGRAM:
                raise DecodeError
        except (DecodeError, RuntimeError, ValueError):
            raise broken(path, "it is neither JSON nor a whole SentencePiece model") from None

    @cached_property
    def processor(self) -> Any:
        return sentencepiece.SentencePieceProcessor(model_proto=self.model.SerializeToString())

    def _of_kind(self, kind: int) -> dict[int, str]:
        return {id: self._tokens[id] for id, found in self._kinds.items() if found == kind}

    @cached_property
    def _normal(self) -> list[int]:
        return [id for id in range(len(self._tokens)) if id not in self._kinds]

    @cached_property
    def library(self) -> str | None:  # type: ignore[override]
        obstacle = self._obstacle()
        return obstacle and f"{_LIBRARY} {obstacle}."

    def _obstacle(self) -> str | None:
        """What keeps the compiled encoders from this model, if anything does."""
        model_type = self.model.trainer_spec.model_type
        has_space = SPACE in self._tokens and SPACE not in map(self._tokens.__getitem__, self._kinds)
        if model_type not in (_Trainer.BPE, _Trainer.UNIGRAM):
            return "its model is neither BPE nor Unigram"
        if not self.model.normalizer_spec.escape_whitespaces or not has_space:
            return "of how it spells spaces"
        if model_type == _Trainer.UNIGRAM:
            return None if max(map(abs, self._scores)) < LARGEST_SCORE else "of its scores"
        if {_Piece.USER_DEFINED, _Piece.UNUSED}.intersection(self._kinds.values()):
            return "of its user-defined or unused pieces"
        normal = {self._tokens[id]: self._scores[id] for id in self._normal}
        scores = [score for piece, score in normal.items() if len(piece) > 1]
        if len(set(scores)) < len(scores) or any(map(math.isnan, scores)):
            return "its scores do not put the merges in one order"
        if any(len(self._tokens[id]) < 2 or self._tokens[id] in normal for id in self._kinds):
            return "of how it spells special tokens"
        return None if can_encode(normal, len(self._tokens)) else "of its alphabet or its size"

    def _encoder(self, allowed: frozenset[str], dropout: float, stage: int | None) -> Encode:
        # The library matches a user-defined piece itself, and so puts no word marker after it.
        matched = {id: token for id, token in self._of_kind(_Piece.CONTROL).items() if token in allowed}
        if self.library:
            encode = self._library_encoder(matched)
        elif self.model.trainer_spec.model_type == _Trainer.UNIGRAM:
            encode = self._unigram_encoder(matched | self._of_kind(_Piece.USER_DEFINED))
        elif allowed:
            report.say(f"{_LIBRARY} special tokens are allowed in the text.")
            encode = self._library_encoder(matched)
        else:
            encode = self._bpe_encoder()
        unknown = [token for token in allowed if token == self.token_list.unknown]
        return with_literals(encode, [AddedToken(self._unknown, token) for token in unknown])

    def _byte_ids(self) -> list[int]:
        """Empty without byte fallback."""
        spelled = self._of_kind(_Piece.BYTE)
        return sorted(spelled, key=spelled.__getitem__)

    def _unigram_encoder(self, user_defined: dict[int, str]) -> Encode:
        pieces, scores = self._tokens.copy(), self._scores.copy()
        for id in self._kinds:
            pieces[id] = user_defined.get(id, "")
            scores[id] = user_defined_score(pieces[id])
        encoder = UnigramEncoder(
            pieces,
            scores,
            unknown=self._unknown,
            lowest_score=min(map(scores.__getitem__, self._normal)),
            byte_ids=self._byte_ids(),
            whole_line=True,
        )
        normalize = normalizer_of(self.model, user_defined.values())
        return lambda batch, seeds: encoder.encode(normalize(batch))

    def _bpe_encoder(self) -> Encode:
        scored = [(-self._scores[id], self._tokens[id], id) for id in self._normal]
        encoder = PieceEncoder(
            {piece: id for _, piece, id in sorted(scored)}, len(self._tokens), self._byte_ids() or self._unknown
        )
        normalize = normalizer_of(self.model)
        return lambda batch, seeds: encoder.encode(normalize(batch))

    def _library_encoder(self, user_defined: Collection[int]) -> Encode:
        model = sentencepiece_model_pb2.ModelProto()
        model.CopyFrom(self.model)
        for id in user_defined:
            model.pieces[id].type = _Piece.USER_DEFINED
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())

        def encode(batch: TextBatch, seeds: Hashes | None) -> IdBatch:
            if not len(batch):
                return IdBatch.of([])
            sequences = processor.encode(batch.to_bytes(), return_type="numpy", num_threads=1)
            ids = np.concatenate(sequences).astype(np.uint32)
            return IdBatch(ids, offsets_of([len(sequence) for sequence in sequences]))

        return encode

    def decode(self, ids: Sequence[int]) -> str:
        tokens = self.token_list.tokens
        if not any(self.processor.is_control(id) for id in ids):
            return str(self.processor.decode(list(ids)))
        text = b"".join(piece_surface(tokens[id] or "") for id in ids).decode(errors="replace")
        return text.removeprefix(" ") if self.model.normalizer_spec.add_dummy_prefix else text

    def surfaces(self) -> list[bytes]:
        return [piece_surface(token or "") for token in self.token_list.tokens]
