"""SentencePiece models whose class in transformers gives other ids than SentencePiece does.

mBART, BARThez and ALBERT (IndicBART's class) make a tokenizer.json of theirs. BARTpho has ids only for the pieces in
its dict.txt.
"""

import base64
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from bart_prep.base.batch import Hashes, IdBatch, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.tokenizer.auto_tokenizer import MBART_25, MBART_50, Declared
from bart_prep.tokenizer.interface import CONTROL_TOKENS, Encode, Tokenizer, TokenList, piece_surface
from bart_prep.tokenizer.sentence_piece import SentencePieceTokenizer
from bart_prep.tokenizer.special_tokens import with_literals
from bart_prep.tokenizer.tokenizer_json import AddedToken, Spec, token_list_of
from bart_prep.tokenizer.vocab_files import lines_of

_FOUR, _UNK = CONTROL_TOKENS[:4], 3


def unigram_spec(model: Any, declared: Declared) -> Spec:
    """The tokenizer.json that the declared class makes of a SentencePiece model."""
    family, vocab = declared.family, [[piece.piece, piece.score] for piece in model.pieces]
    codes = {"MBart": MBART_25, "MBart50": MBART_50}.get(family, ())
    if codes:
        vocab = [*([token, 0.0] for token in _FOUR), *vocab[3:], *([token, 0.0] for token in (*codes, "<mask>"))]
    ids = {piece: id for id, (piece, _) in enumerate(vocab)}
    control = [piece.piece for piece in model.pieces if piece.type == piece.CONTROL and piece.piece in ids]
    added = {token.content: token for token in declared.added_tokens(ids)}
    added |= {token: AddedToken(ids[token], token, special=True) for token in (*codes, *control) if token not in added}
    table = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    normalizers: list[Spec] = [{"type": "Precompiled", "precompiled_charsmap": table}] if table else []
    if family == "Albert":
        options = albert_options(declared)
        steps = ["NFKD", "StripAccents"] * (not options["keep_accents"]) + ["Lowercase"] * options["do_lower_case"]
        quotes = [{"type": "Replace", "pattern": {"String": pair}, "content": '"'} for pair in ("``", "''")]
        normalizers = [*quotes, *({"type": step} for step in steps), *normalizers]
    else:
        normalizers.append({"type": "Strip", "strip_left": False, "strip_right": True})
        space = " " if family == "MBart50" else "▁"
        normalizers.append({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": space})
    marking = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    splitting = [{"type": "WhitespaceSplit"}, marking] if family in ("MBart", "Albert") else [marking]
    return {
        "version": "1.0",
        "added_tokens": msgspec.to_builtins(sorted(added.values(), key=lambda token: token.id)),
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitting},
        "decoder": marking,
        "model": {"type": "Unigram", "unk_id": _UNK if codes else model.trainer_spec.unk_id, "vocab": vocab},
    }


def albert_options(declared: Declared) -> dict[str, bool]:
    """IndicBART must be told to keep case and accents, as its instructions say: vowel signs count as accents."""
    indic = "<2hi>" in declared.added or "<2hi>" in str(declared.settings)
    return {
        "do_lower_case": not indic and bool(declared.settings.get("do_lower_case", True)),
        "keep_accents": indic or bool(declared.settings.get("keep_accents")),
    }


class KeptPiecesTokenizer(Tokenizer):
    """It cuts text with all the pieces of a large model. Those that its dict.txt does not list become `<unk>`."""

    def __init__(self, whole: SentencePieceTokenizer, declared: Declared) -> None:
        self._whole, self.path, self.digest, self.library = whole, whole.path, whole.digest, whole.library
        path = whole.path.with_name("dict.txt")
        if not path.is_file():
            raise DataError(f"{path} does not exist, and BARTpho takes its ids from it. Copy it from the model.")
        listed = [*_FOUR, *(line.split()[0] for line in lines_of(path) if line.strip()), "<mask>"]
        ids = {token: id for id, token in enumerate(dict.fromkeys(listed))}
        self._ids, self.added = ids, declared.added_tokens(ids)
        spec = {"model": {"vocab": ids, "unk_token": _FOUR[_UNK]}, "added_tokens": msgspec.to_builtins(self.added)}
        self.token_list: TokenList = token_list_of(spec)
        self.special = frozenset(token.content for token in self.added if token.special)

    def _encoder(self, allowed: frozenset[str], dropout: float, stage: int | None) -> Encode:
        whole, encode = self._whole, self._whole.encoder()
        ids = {token: id for token, id in self._ids.items() if token not in self.special}
        table = np.array([ids.get(piece or "", _UNK) for piece in whole.token_list.tokens], np.uint32)
        unknown = whole.token_list.tokens.index(whole.token_list.unknown)

        def renumbered(batch: TextBatch, seeds: Hashes | None) -> IdBatch:
            found = encode(batch, seeds)
            encoded = IdBatch(table[found.ids], found.offsets)
            # Text that the large model does not know may still have a line in dict.txt.
            rows = np.unique(np.searchsorted(found.offsets, np.flatnonzero(found.ids == unknown), "right") - 1)
            for row in rows.tolist():
                pieces = whole.processor.encode(batch.bytes_at(row).decode(), out_type=str)
                encoded.ids[found.offsets[row] : found.offsets[row + 1]] = [ids.get(one, _UNK) for one in pieces]
            return encoded

        return with_literals(renumbered, [one for one in self.added if one.content in allowed or not one.special])

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.token_list.tokens[id] or "" for id in ids).replace("▁", " ").removeprefix(" ")

    def surfaces(self) -> list[bytes]:
        return [piece_surface(token or "") for token in self.token_list.tokens]
