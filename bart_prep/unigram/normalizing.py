"""SentencePiece's normalization, on any number of threads. A space in the result is " ", where the library has "▁"."""

import sys
import unicodedata
from collections.abc import Callable, Collection

import numpy as np

from bart_prep.base.batch import Bytes, Ids, Ints, TextBatch
from bart_prep.unigram import _normalizer
from bart_prep.unigram._trie import Trie
from bart_prep.unigram.pieces import SPACE, codes_of, joined

# Unicode's white space, which is that of `tokenizers`.
WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
OTHER_SPLITS = WHITE_SPACE.replace(" ", SPACE)  # what its pre-tokenizers cut at, besides a space


def normalizer(
    table: bytes, *, prefix: bool, suffix: bool = False, squeeze: bool = False, protected: Collection[str] = ()
) -> Callable[[TextBatch], TextBatch]:
    """`table` is a model's `precompiled_charsmap`, and `protected` are its user-defined pieces.

    A text gets a space as `prefix` or `suffix`. `squeeze` is the library's `remove_extra_whitespaces`.
    """
    trie = Trie(codes_of(joined(protected))) if protected else None
    kernel = _normalizer.Normalizer(*parts_of(table), trie, None, prefix, suffix, squeeze, False)
    return lambda batch: TextBatch.packed(*kernel.normalize(batch)[:2])


def normalizer_like_tokenizers(
    table: bytes, *, keeps_last_space: bool
) -> Callable[[TextBatch], tuple[TextBatch, Ints]]:
    """The table as `tokenizers` applies it, with one space before each word. It also gives the rows that may be wrong.

    Those have a rare kind of grapheme or white space, or they end in a space that the tokenizer keeps.
    """
    kernel = _normalizer.Normalizer(*parts_of(table), None, _traits(), True, False, True, keeps_last_space)

    def normalize(batch: TextBatch) -> tuple[TextBatch, Ints]:
        data, offsets, doubts = kernel.normalize(batch)
        return TextBatch.packed(data, offsets), np.flatnonzero(doubts)

    return normalize


def parts_of(table: bytes) -> tuple[Ids, bytes]:
    """The trie, whose size comes first, and the replacements, each of which ends in a NUL."""
    end = 4 + int.from_bytes(table[:4], "little")
    return np.frombuffer(table[4:end], np.uint32).copy(), table[end:]


def _traits() -> Bytes:
    """They err on the side of joining, so that they hold for any version of Unicode."""
    traits = np.zeros(sys.maxunicode + 1, np.uint8)
    traits[0x10000:] = _normalizer.JOINS_PREVIOUS | _normalizer.JOINS_NEXT
    kinds = np.array([unicodedata.category(chr(code)) for code in range(0x10000)])
    joining = np.isin(kinds, ["Mn", "Me", "Mc", "Cf", "Cn", "Lm"])
    joining[[0xE33, 0xEB3]] = True  # the Thai and Lao vowel AM
    traits[:0x10000] = joining * _normalizer.JOINS_PREVIOUS
    signs_before_numbers = 0x600 + np.flatnonzero(np.isin(kinds[0x600:0x900], ["Cf", "Cn"]))
    traits[[*signs_before_numbers, 0xD4E]] |= _normalizer.JOINS_NEXT  # and the Malayalam dot reph
    traits[codes_of(OTHER_SPLITS)] |= _normalizer.SPLITS
    return traits
