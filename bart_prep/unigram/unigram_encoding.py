"""Pieces as the kernels take them: code points, with " " for SentencePiece's "▁" and a 0 after each piece.

SentencePiece's normalization, on any number of threads. A space in the result is " ", where the library has "▁".

Encoding normalized text with a Unigram model, on any number of threads.
"""

import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from bart_prep.base.batch import Bytes, IdBatch, Ids, Ints, TextBatch
from bart_prep.base.workers import PerThread
from bart_prep.unigram import _normalizer
from bart_prep.unigram._encoder import UnigramWorker
from bart_prep.unigram._trie import Trie

SPACE = "▁"


def joined(pieces: Iterable[str]) -> str:
    return "\0".join([*pieces, ""])


def codes_of(text: str) -> Ids:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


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
    return lambda batch: TextBatch.from_offsets(*kernel.normalize(batch)[:2])


def normalizer_like_tokenizers(
    table: bytes, *, keeps_last_space: bool
) -> Callable[[TextBatch], tuple[TextBatch, Ints]]:
    """The table as `tokenizers` applies it, with one space before each word. It also gives the rows that may be wrong.

    Those have a rare kind of grapheme or white space, or they end in a space that the tokenizer keeps.
    """
    kernel = _normalizer.Normalizer(*parts_of(table), None, _traits(), True, False, True, keeps_last_space)

    def normalize(batch: TextBatch) -> tuple[TextBatch, Ints]:
        data, offsets, doubts = kernel.normalize(batch)
        return TextBatch.from_offsets(data, offsets), np.flatnonzero(doubts)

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


CACHE_BITS = 19
LARGEST_SCORE = 1e30  # sums of larger ones may not be finite
_UNKNOWN_PENALTY = 10


class UnigramEncoder:
    """`pieces` and `scores` go by id, with "" for a piece that no text gives. One piece must be "▁", and none hold NUL.

    An unknown character scores 10 below `lowest_score`. It is spelled by the 256 `byte_ids`; without them, a run of
    such characters gets the id `unknown`. With `whole_line` ties break as in SentencePiece, else as in `tokenizers`.
    """

    def __init__(
        self,
        pieces: Sequence[str],
        scores: Sequence[float],
        *,
        unknown: int,
        lowest_score: float,
        byte_ids: Sequence[int] = (),
        whole_line: bool,
        cache_bits: int = CACHE_BITS,
    ) -> None:
        text = joined(pieces)
        if " " in text:  # the libraries have replaced every space before they look for pieces
            text = joined("" if " " in piece else piece for piece in pieces)
        text = text.replace(SPACE, " ")
        by_id, spelling = np.array(scores, np.float64), np.array(byte_ids, np.uint32)
        trie, cuts = Trie(codes_of(text), by_id.astype(np.float32)), _cuts(text)
        if not whole_line:  # sums start from 0 at each space, and nowhere else
            cuts[:] = np.tile(np.arange(256) == ord(" "), 256)
        unknown_score = lowest_score - _UNKNOWN_PENALTY
        self._workers = PerThread(
            lambda: UnigramWorker(trie, by_id, cuts, unknown, unknown_score, spelling, whole_line, cache_bits)
        )

    def encode(self, batch: TextBatch) -> IdBatch:
        return IdBatch(*self._workers.get().encode(batch))


def user_defined_score(piece: str) -> float:
    """In SentencePiece such a piece competes with the others, from a head start."""
    return 0.1 * (len(piece.encode()) - 1)


def _cuts(pieces: str) -> Bytes:
    """For each two bytes, 1 if a word may end between them: a character does, and no piece has them side by side."""
    data = np.frombuffer(pieces.encode(), np.uint8)
    cuts = np.ones((256, 256), np.uint8)
    cuts[data[:-1], data[1:]] = cuts[:, 0x80:0xC0] = 0
    return cuts.ravel()
