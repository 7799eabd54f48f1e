"""A byte-level BPE: its tokens and its merges.

Tokens are spelled as GPT-2 spells them, with one printable character for each byte: " é" is "ĠÃ©".
"""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from bart_prep.base.batch import Ids

_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_STAND_INS = iter(range(0x100, 0x200))
ALPHABET = "".join(chr(byte if byte in _PRINTABLE else next(_STAND_INS)) for byte in range(256))
SPACE = ALPHABET[0x20]
_BYTE_OF = codecs.charmap_build(ALPHABET)


def bytes_of(token: str) -> bytes:
    """The bytes that a token stands for. One that is not in the alphabet stands for itself."""
    try:
        return codecs.charmap_encode(token, "strict", _BYTE_OF)[0]
    except UnicodeEncodeError:
        return token.encode()


def spans_words(token: str) -> bool:
    """Whether a space follows something else in the token, as in " of the"."""
    return SPACE in token.lstrip(SPACE) and any(not part.isspace() for part in _before_spaces(token))


def _before_spaces(token: str) -> Iterable[str]:
    return filter(None, bytes_of(token).decode(errors="replace").split(" ")[:-1])


@dataclass
class Vocabulary:
    ids: dict[str, int]
    merges: list[tuple[str, str]] = field(default_factory=list)
    _merge_ids: Ids | None = field(default=None, init=False, compare=False, repr=False)

    @classmethod
    def initial(cls, special_tokens: Iterable[str]) -> "Vocabulary":
        """The special tokens, then the alphabet in the order that `tokenizers` gives it."""
        return cls({token: id for id, token in enumerate(dict.fromkeys([*special_tokens, *sorted(ALPHABET)]))})

    def byte_ids(self) -> Ids:
        return np.array([self.ids[character] for character in ALPHABET], np.uint32)

    def merge_ids(self) -> Ids:
        """Three rows: each merge's left id, right id and result."""
        if self._merge_ids is None or self._merge_ids.shape[1] != len(self.merges):
            columns = (map(pick, self.merges) for pick in (itemgetter(0), itemgetter(1), "".join))
            self._merge_ids = np.array([np.fromiter(map(self.ids.__getitem__, one), np.uint32) for one in columns])
        return self._merge_ids
