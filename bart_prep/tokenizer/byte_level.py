"""Unicode normalization, exactly as `tokenizers` does it.

A tokenizer.json that the compiled encoder is sure to encode exactly as `tokenizers` does.
"""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from bart_prep.base.batch import Hashes, IdBatch, TextBatch
from bart_prep.base.errors import UsageError
from bart_prep.bpe.bpe_encoding import MOST_IDS, MOST_MERGES, Encoder
from bart_prep.bpe.vocabulary import ALPHABET, Vocabulary, bytes_of
from bart_prep.tokenizer.interface import Encode, Tokenizer, special_among
from bart_prep.tokenizer.special_tokens import with_literals
from bart_prep.tokenizer.tokenizer_json import (
    AddedToken,
    Spec,
    Splitting,
    added_tokens,
    broken,
    merges_of,
    splitting_of,
    token_list_of,
)


def normalized(batch: TextBatch, normalize: str) -> TextBatch:
    """`normalize` is none, nfc or nfkc."""
    if normalize == "none":
        return batch
    from tokenizers import normalizers

    form: Literal["NFC", "NFKC"] = "NFC" if normalize == "nfc" else "NFKC"
    normalizer = getattr(normalizers, form)()
    # The library's Unicode tables are older than Python's, so what Python leaves alone, it does too.
    changed = {
        row: normalizer.normalize_str(text).encode()
        for row, text in enumerate(batch.to_strings())
        if not unicodedata.is_normalized(form, text)
    }
    return batch.replace(changed)


_NORMALIZERS = {"none": None, "nfc": {"type": "NFC"}, "nfkc": {"type": "NFKC"}}
_VARIANTS = ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")


def obstacle(spec: Spec) -> str | None:
    """What keeps the compiled encoder from this tokenizer, if anything does."""
    model = spec["model"]
    if model.get("type", "BPE") != "BPE" or "merges" not in model:
        return "its model is not BPE"
    if splitting_of(spec) is None:
        return "its pre-tokenizer is not plain ByteLevel"
    if spec.get("normalizer") not in _NORMALIZERS.values():
        return "of its normalizer"
    if any(model.get(variant) for variant in _VARIANTS) or not all(byte in model["vocab"] for byte in ALPHABET):
        return "its BPE is not a plain one over all 256 bytes"
    if max(model["vocab"].values()) >= MOST_IDS or len(model["merges"]) > MOST_MERGES:
        return "of its size"
    if any(not token.special or token.single_word for token in added_tokens(spec)):
        return "of its added tokens"
    return None


class ByteLevelTokenizer(Tokenizer):
    byte_level = True

    def __init__(self, spec: Spec, path: Path, digest: str) -> None:
        self.spec, self.path, self.digest = spec, path, digest
        self.token_list = token_list_of(spec)
        self.added = added_tokens(spec)
        self.special = special_among(self.token_list, (token.content for token in self.added))
        self.vocabulary = Vocabulary(spec["model"]["vocab"], merges_of(spec["model"]))
        self.pretokenizer, self.prefix_space, self.phrases = self.splitting = splitting_of(spec) or Splitting()
        self.normalize = next(name for name, known in _NORMALIZERS.items() if known == spec.get("normalizer"))
        try:
            self.vocabulary.merge_ids()
        except KeyError as missing:
            raise broken(path, f"a merge needs the token {missing}, which is not in its vocabulary") from None

    def _encoder(self, allowed: frozenset[str], dropout: float, stage: int | None) -> Encode:
        vocabulary = self.vocabulary if stage is None else self._stopped_at(stage)
        encoder = Encoder(vocabulary, **self.splitting._asdict(), dropout=dropout)

        def encode(batch: TextBatch, seeds: Hashes | None) -> IdBatch:
            return encoder.encode(normalized(batch, self.normalize), seeds)

        declared = {token.content: token for token in self.added}
        literals = [declared.get(token) or AddedToken(0, token) for token in allowed]
        tokens = self.token_list.tokens
        return with_literals(encode, [msgspec.structs.replace(one, id=tokens.index(one.content)) for one in literals])

    def _stopped_at(self, stage: int) -> Vocabulary:
        """The same ids, with the merges that training would have made had it stopped at `stage` tokens."""
        ids, merges, size = self.vocabulary.ids, self.vocabulary.merges, len(self.token_list.tokens)
        # A merge that spells a special token adds none.
        ends = [0, *(made for made, (left, right) in enumerate(merges, 1) if left + right not in self.special)]
        smallest = size - len(ends) + 1
        if not smallest <= stage <= size:
            raise UsageError(f"--stages: {stage} is not from {smallest} to {size}, the size of {self.path}.")
        return Vocabulary(ids, merges[: ends[stage - smallest]]) if stage < size else self.vocabulary

    def decode(self, ids: Sequence[int]) -> str:
        return b"".join(map(self._surfaces.__getitem__, ids)).decode(errors="replace")

    def surfaces(self) -> list[bytes]:
        return self._surfaces

    @cached_property
    def _surfaces(self) -> list[bytes]:
        tokens = self.token_list.tokens
        surfaces = [bytes_of(token or "") for token in tokens]
        for token in self.special:
            if not token.isascii() and token not in ALPHABET:
                surfaces[tokens.index(token)] = token.encode()
        return surfaces
