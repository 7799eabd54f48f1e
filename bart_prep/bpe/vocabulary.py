"""The tokens and the merges of a byte-level BPE.

Tokens are spelled as GPT-2 spells them, with one printable character for each byte: " é" is "ĠÃ©".
"""

import codecs
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from bart_prep.base.batch import Ids

# ALPHABET[byte] spells the byte. A printable byte is its own Latin-1 character, and the others count up from U+0100.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_STAND_INS = iter(range(0x100, 0x200))
ALPHABET = "".join(chr(byte if byte in _PRINTABLE else next(_STAND_INS)) for byte in range(256))
SPACE = ALPHABET[0x20]
_BYTE_OF = codecs.charmap_build(ALPHABET)


def token_to_bytes(token: str) -> bytes:
    """Returns the bytes that a token stands for. A token that is not spelled in the alphabet stands for its UTF-8."""
    try:
        return codecs.charmap_encode(token, "strict", _BYTE_OF)[0]
    except UnicodeEncodeError:
        return token.encode()


def spans_words(token: str) -> bool:
    """Whether the token has a space after something other than white space, as in " of the"."""
    if SPACE not in token.lstrip(SPACE):  # the quick answer for nearly every token
        return False
    before_last_space = token_to_bytes(token).decode(errors="replace").rpartition(" ")[0]
    return bool(before_last_space.strip())


@dataclass
class Vocabulary:
    """The id of each token, and the merges in the order in which they apply."""

    ids: dict[str, int]
    merges: list[tuple[str, str]] = field(default_factory=list)
    _merge_ids: Ids | None = field(default=None, init=False, compare=False, repr=False)

    @classmethod
    def initial(cls, special_tokens: Iterable[str]) -> "Vocabulary":
        """Returns the vocabulary before any merge: the special tokens, then the alphabet, as in `tokenizers`."""
        return cls({token: id for id, token in enumerate(dict.fromkeys([*special_tokens, *sorted(ALPHABET)]))})

    def byte_ids(self) -> Ids:
        """Returns the ids of the bytes 0 to 255."""
        return np.array([self.ids[character] for character in ALPHABET], np.uint32)

    def merge_ids(self) -> Ids:
        """Returns an array of three rows: the left id, the right id and the resulting id of each merge.

        Raises `KeyError` if a merge needs a token that has no id.
        """
        if self._merge_ids is None or self._merge_ids.shape[1] != len(self.merges):  # training appends merges
            rows = [map(itemgetter(0), self.merges), map(itemgetter(1), self.merges), map("".join, self.merges)]
            self._merge_ids = np.array([np.fromiter(map(self.ids.__getitem__, row), np.uint32) for row in rows])
        return self._merge_ids
