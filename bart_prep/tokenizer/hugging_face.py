"""Any other tokenizer.json. Hugging Face's `tokenizers` encodes, from a copy that cannot spell special tokens.

The tokenizer.json of XLM-R, T5 and their like: a Unigram model behind SentencePiece's table of replacements.

The compiled encoder takes them. In a few documents `tokenizers` might treat graphemes or white space in its own way,
so the library normalizes those and cuts them into words.
"""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import tokenizers

from bart_prep.base import report
from bart_prep.base.batch import Hashes, IdBatch, Ids, TextBatch
from bart_prep.bpe.vocabulary import bytes_of
from bart_prep.tokenizer.interface import CONTROL_TOKENS, Encode, Tokenizer, piece_surface, special_among
from bart_prep.tokenizer.tokenizer_json import Spec, added_tokens, broken, merges_of, token_list_of
from bart_prep.unigram.unigram_encoding import (
    LARGEST_SCORE,
    OTHER_SPLITS,
    SPACE,
    UnigramEncoder,
    normalizer_like_tokenizers,
    parts_of,
)

_HIDDEN = f"\U0010fffd{os.urandom(16).hex()}"  # before a token's name, this makes one that no text holds
_NO_TOKEN = 0xFFFFFFFF


def library_notice(obstacle: str) -> str:
    return f"Encoding with the tokenizers library, not the compiled encoder, because {obstacle}."


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, spec: Spec, path: Path, digest: str, obstacle: str | None) -> None:
        self.spec, self.path, self.digest = spec, path, digest
        self.token_list = token_list_of(spec)
        self.special = special_among(self.token_list, (one.content for one in added_tokens(spec) if one.special))
        self.library = obstacle and library_notice(obstacle)
        self._decoder = self._first_load().decoder
        self._dropped: list[int] = []

    def _first_load(self) -> Any:
        """It shows whether the library takes the file."""
        return self._load(self.spec)

    def _load(self, spec: Spec) -> Any:
        try:
            return tokenizers.Tokenizer.from_str(msgspec.json.encode(spec).decode())
        except BaseException as error:  # a panic in Rust is no Exception
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            raise broken(self.path, error) from None

    def _encoder(self, allowed: frozenset[str], dropout: float, stage: int | None) -> Encode:
        plain = self._plain_copy(self.special - allowed, allowed, mark_unknown=False)
        # A model with no unknown token drops characters without a word, or fails. A second copy shows where.
        marking = self._plain_copy(self.special - allowed, allowed, True) if self.token_list.unknown is None else None

        def encode(batch: TextBatch, seeds: Hashes | None) -> IdBatch:
            encoded = _run(marking or plain, batch)
            dropped = int(np.count_nonzero(encoded.ids == _NO_TOKEN))
            if not dropped:
                return encoded
            self._dropped.append(dropped)
            try:
                return _run(plain, batch)
            except Exception:
                raise broken(self.path, "it has no token for some of this text, and no unknown token") from None

        return encode

    def _plain_copy(self, hidden: frozenset[str], allowed: frozenset[str], mark_unknown: bool) -> tuple[Any, Ids]:
        """The library's tokenizer with nothing but its splitting switched on, and our id for each of its ids."""
        model: Spec = dict(self.spec["model"], dropout=None)
        if "merges" in model:
            # Text that a BPE learned to merge into a special token needs that token, unless it is one of fairseq's.
            unspelled = hidden.intersection([*CONTROL_TOKENS, self.token_list.unknown])
            prefix = model.get("continuing_subword_prefix") or ""
            merges = [(left, right, left + right[len(prefix) :]) for left, right in merges_of(model)]
            model["merges"] = [merge[:2] for merge in merges if unspelled.isdisjoint(merge)]
            renamed = hidden - {token for merge in merges if unspelled.isdisjoint(merge) for token in merge}
        else:
            renamed = hidden

        def rename(token: str) -> str:
            return _HIDDEN + token if token in renamed else token

        if isinstance(model["vocab"], list):
            model["vocab"] = [[rename(piece), score] for piece, score in model["vocab"]]
            if mark_unknown:
                model["unk_id"], model["vocab"] = len(model["vocab"]), [*model["vocab"], [_HIDDEN, 0.0]]
        else:
            # Without gaps, or the library would give an added token an id that is taken.
            names = [*map(rename, model["vocab"]), *([_HIDDEN] if mark_unknown else [])]
            model["vocab"] = {name: id for id, name in enumerate(names)}
            model["unk_token"] = _HIDDEN if mark_unknown else model.get("unk_token") and rename(model["unk_token"])
        added = [one for one in self.spec.get("added_tokens") or [] if one["content"] not in hidden]
        switched_off = dict.fromkeys(["truncation", "padding", "post_processor"])
        loaded = self._load(self.spec | switched_off | {"model": model, "added_tokens": added})
        loaded.add_tokens(sorted(allowed - {one["content"] for one in added}))
        our_ids = {token: id for id, token in enumerate(self.token_list.tokens)}
        theirs = loaded.get_vocab()
        table = np.full(max(theirs.values()) + 1, _NO_TOKEN, np.uint32)
        for token, id in theirs.items():
            if token != _HIDDEN:
                table[id] = our_ids[token.removeprefix(_HIDDEN)]
        return loaded, table

    def take_dropped(self) -> int:
        dropped, self._dropped = self._dropped, []
        return sum(dropped)

    def decode(self, ids: Sequence[int]) -> str:
        tokens = [self.token_list.tokens[id] or "" for id in ids]
        if self._decoder is None and self._is_byte_level():
            return b"".join(map(bytes_of, tokens)).decode(errors="replace")
        return " ".join(tokens) if self._decoder is None else str(self._decoder.decode(tokens))

    def surfaces(self) -> list[bytes]:
        model, tokens = self.spec["model"], [token or "" for token in self.token_list.tokens]
        prefix, suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
        if prefix:
            tokens = [token.removeprefix(prefix) if token.startswith(prefix) else f"▁{token}" for token in tokens]
        elif suffix:  # white space that ends a token marks the next one as a word's start, unless it is a space
            tokens = [token.removesuffix(suffix) + "\n" if token.endswith(suffix) else token for token in tokens]
        elif "merges" not in model and isinstance(model["vocab"], dict):  # WordLevel
            tokens = [f"▁{token}" for token in tokens]
        return list(map(bytes_of if self._is_byte_level() and not prefix else piece_surface, tokens))

    def _is_byte_level(self) -> bool:
        return b'"ByteLevel"' in msgspec.json.encode([self.spec.get("pre_tokenizer"), self.spec.get("normalizer")])


def _run(copy: tuple[Any, Ids], batch: TextBatch) -> IdBatch:
    loaded, table = copy
    encodings = loaded.encode_batch_fast(batch.to_strings(), add_special_tokens=False)
    encoded = IdBatch.of([encoding.ids for encoding in encodings])
    return IdBatch(table[encoded.ids], encoded.offsets)


_STRIP = {"type": "Strip", "strip_left": False, "strip_right": True}
_SQUEEZES = [{"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": space} for space in (" ", SPACE)]
_WHITESPACE_SPLIT = {"type": "WhitespaceSplit"}


def obstacle(spec: Spec) -> str | None:
    """What keeps the compiled encoder from this Unigram tokenizer, if anything does."""
    model = spec["model"]
    table, *others = _steps(spec, "normalizer", "normalizers")
    *before, marking = _steps(spec, "pre_tokenizer", "pretokenizers")
    marks_every_word = (
        (marking.get("type"), marking.get("replacement")) == ("Metaspace", SPACE)
        and marking.get("prepend_scheme", "always") == "always"
        and marking.get("add_prefix_space", True)
        and marking.get("split", True)
    )
    if not marks_every_word or before not in ([], [_WHITESPACE_SPLIT]):
        return "of its pre-tokenizer"
    squeezes = before or any(step in _SQUEEZES for step in others)
    if table.get("type") != "Precompiled" or not squeezes or any(step not in (_STRIP, *_SQUEEZES) for step in others):
        return "of its normalizer"
    if not set(OTHER_SPLITS).isdisjoint(parts_of(_table(spec))[1].decode()):
        return "its normalizer writes unusual white space"
    scores = dict(model["vocab"])
    if model.get("unk_id") is None or model.get("byte_fallback") or SPACE not in scores or "\0" in "".join(scores):
        return "of its alphabet or how it spells unknown characters"
    if not -LARGEST_SCORE < min(scores.values()) <= max(scores.values()) <= 0:
        return "of its scores"
    if any(not token.special or token.content == SPACE for token in added_tokens(spec)):
        return "of its added tokens"
    return None


def _steps(spec: Spec, stage: str, members: str) -> list[Spec]:
    step = spec.get(stage) or {}
    return (step[members] if step.get("type") == "Sequence" else [step]) or [{}]


def _table(spec: Spec) -> bytes:
    return base64.b64decode(_steps(spec, "normalizer", "normalizers")[0]["precompiled_charsmap"])


class UnigramJsonTokenizer(HuggingFaceTokenizer):
    def __init__(self, spec: Spec, path: Path, digest: str) -> None:
        super().__init__(spec, path, digest, None)

    def _first_load(self) -> Any:
        """All but the pieces' text, on which the library would spend seconds."""
        model = self.spec["model"] | {"vocab": [(SPACE, score) for _, score in self.spec["model"]["vocab"]]}
        self._outline = self._load(self.spec | {"model": model, "added_tokens": [], "post_processor": None})
        return self._outline

    def _encoder(self, allowed: frozenset[str], dropout: float, stage: int | None) -> Encode:
        if allowed:
            report.say(library_notice("special tokens are allowed in the text"))
            return super()._encoder(allowed, dropout, stage)
        # The library's JSON parser may round a score's last bit the other way, and that bit can settle a tie.
        scores = [score for _, score in msgspec.json.decode(self._outline.model.__getstate__())["vocab"]]
        pieces = [
            "" if not token or token in self.special else token for token in self.token_list.tokens[: len(scores)]
        ]
        unknown = self.token_list.tokens.index(self.token_list.unknown)
        encoder = UnigramEncoder(pieces, scores, unknown=unknown, lowest_score=min(scores), whole_line=False)
        splits = _WHITESPACE_SPLIT in _steps(self.spec, "pre_tokenizer", "pretokenizers")
        normalize = normalizer_like_tokenizers(_table(self.spec), keeps_last_space=not splits)

        def encode(batch: TextBatch, seeds: Hashes | None) -> IdBatch:
            normalized, doubtful = normalize(batch)
            by_library = {row: self._words_of(batch.bytes_at(row).decode()) for row in doubtful.tolist()}
            return encoder.encode(normalized.replace(by_library))

        return encode

    def _words_of(self, text: str) -> bytes:
        words = self._outline.pre_tokenizer.pre_tokenize_str(self._outline.normalizer.normalize_str(text))
        return "".join(word for word, _ in words).replace(SPACE, " ").encode()
