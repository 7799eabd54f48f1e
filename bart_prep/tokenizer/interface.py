"""What every kind of tokenizer offers. Ids here are the tokenizer's own; `formats.id_mapping` gives fairseq's."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bart_prep.base.batch import Hashes, IdBatch, TextBatch
from bart_prep.base.errors import UsageError

CONTROL_TOKENS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")

# Any number of threads may call one at once. The second argument is a seed for each text, and only dropout needs it.
Encode = Callable[[TextBatch, Hashes | None], IdBatch]


@dataclass(frozen=True)
class TokenList:
    """All that a dictionary needs to know."""

    tokens: Sequence[str | None]  # by id; None where an id is not used
    unknown: str | None = None
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # in a model's own tokenizer: {"[CLS]": "<s>"}
    tags: Mapping[str, str] = field(default_factory=dict)  # and its tokens for languages: {"<2hi>": "hi"}


class Tokenizer(ABC):
    path: Path
    digest: str  # of the file's content
    token_list: TokenList
    special: frozenset[str]  # tokens that text cannot spell, unless it is allowed to
    library: str | None = None  # says which library encodes and why, if the compiled encoder does not
    byte_level = False  # a plain byte-level BPE, whose merges can be skipped

    def encoder(self, *, allow_special: Collection[str] = (), dropout: float = 0, stage: int | None = None) -> Encode:
        """Encodes without framing. With `stage`, it uses only the merges of a vocabulary of that size."""
        for token in sorted(set(allow_special) - self.special):
            known = ", ".join(sorted(self.special)[:12]) or "none"
            raise UsageError(f"--allow-special {token}: {self.path} has no such special token. It has: {known}.")
        if (dropout or stage) and not self.byte_level:
            raise UsageError(
                f"--dropout and --stages need a plain byte-level BPE, such as train-tokenizer makes by default. "
                f"{self.path} is not one."
            )
        return self._encoder(frozenset(allow_special), dropout, stage)

    @abstractmethod
    def _encoder(self, allowed: frozenset[str], dropout: float, stage: int | None) -> Encode: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text, special tokens included."""

    @abstractmethod
    def surfaces(self) -> list[bytes]:
        """By id, the UTF-8 that a token stands for, with a space in front if it starts a word."""

    def take_dropped(self) -> int:
        """How many characters its encoders have left out, for want of any token for them, since the last call."""
        return 0


def special_among(token_list: TokenList, declared: Iterable[str]) -> frozenset[str]:
    """Tokens that fairseq gives a meaning are special, whatever the tokenizer's file says."""
    return frozenset({*declared, *CONTROL_TOKENS, token_list.unknown or ""}.intersection(token_list.tokens)) - {""}


def piece_surface(piece: str) -> bytes:
    """The surface of a piece in SentencePiece's spelling."""
    byte = _BYTE_PIECE.fullmatch(piece)
    return bytes.fromhex(byte[1]) if byte else piece.replace("▁", " ").encode()
