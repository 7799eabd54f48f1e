"""Tokens that no text is encoded to, such as BERT's `[unused1]`, or a BPE token that another merge always forestalls.

Each token's own text is encoded, alone and then between characters that might let it stand by itself. That goes
through the normalizer, the pre-tokenizer and the model alike, whatever their kind.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from bart_prep.base.batch import TextBatch
from bart_prep.base.errors import DataError
from bart_prep.tokenizer.kinds.interface import Encode, Tokenizer

_NEVER_IN_UTF8 = frozenset([0xC0, 0xC1, *range(0xF5, 0x100)])
_NEIGHBOURS_A_CLASS = 8


def unreachable_ids(tokenizer: Tokenizer, encode: Encode, seen: NDArray[np.bool_]) -> list[int]:
    """Special tokens are not among them. A part of a character cannot be tried alone, and passes if UTF-8 allows it."""
    texts: dict[int, str] = {}
    impossible = []
    for id, (token, surface) in enumerate(zip(tokenizer.token_list.tokens, tokenizer.surfaces(), strict=True)):
        if token is None or token in tokenizer.special:
            continue
        try:
            texts[id] = surface.decode()
        except UnicodeDecodeError:
            if not _NEVER_IN_UTF8.isdisjoint(surface):
                impossible.append(id)
    reached, left = seen.copy(), list(texts)
    for before, after in _contexts(list(texts.values())):
        left = [id for id in left if not reached[id]]
        for piece in TextBatch.of(before + texts[id] + after for id in left).pieces(1 << 16):
            with suppress(DataError):  # a model with no unknown token refuses what it cannot spell
                reached[encode(piece, None).ids] = True
    return sorted(impossible + [id for id in left if not reached[id]])


def _contexts(texts: Sequence[str]) -> Iterator[tuple[str, str]]:
    """What to put before and after a token: letters, numbers and signs from all over the tokenizer's alphabet."""
    yield "", ""
    alphabet = sorted({text.strip() for text in texts if len(text.strip()) == 1}, reverse=True)
    for classes in ("L", "N", "PS"):
        characters = [character for character in alphabet if unicodedata.category(character)[0] in classes]
        for character in characters[:: max(1, len(characters) // _NEIGHBOURS_A_CLASS)]:
            yield from ((character, ""), ("", character), (character, character))
