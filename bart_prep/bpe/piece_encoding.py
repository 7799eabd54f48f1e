"""SentencePiece's BPE, put as merges of bytes so that the compiled encoder runs it.

It starts from characters, and joins the two neighbours that spell the best piece, the leftmost if there are several.
So the first merges here assemble each known character from its bytes, and then every way to cut a piece in two is a
merge, in the pieces' order. The order of one piece's cuts is of no concern, since the same text always comes down to
the same two halves. Bytes that are left over, alone or half assembled, belong to unknown characters.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bart_prep.base.batch import Bytes, Hashes, IdBatch, TextBatch, offsets_of
from bart_prep.bpe._encoder import Worker
from bart_prep.bpe._ranks import Ranks
from bart_prep.bpe._scanner import JoinScanner
from bart_prep.bpe.encoding import CACHE_BITS, MOST_IDS, MOST_MERGES, CachingEncoder

_SPACE = "▁"


def can_encode(pieces: Collection[str], size: int) -> bool:
    """Whether all the characters of the pieces are pieces too, and the kernel has ids and ranks enough."""
    text = "".join(pieces)
    # A character has up to two runs of leading bytes, and a piece gives fewer merges than it has bytes.
    fits = 3 * size + 256 <= MOST_IDS and len(text.encode()) <= MOST_MERGES
    return fits and " " not in text and all(one in pieces for one in {_SPACE, *text})


class PieceEncoder(CachingEncoder):
    """`pieces` has the ids of the ordinary pieces, best first; all the model's ids are below `size`.

    `unknown` is the id that a run of unknown characters gets, or the 256 ids that spell them byte by byte.
    """

    def __init__(self, pieces: Mapping[str, int], size: int, unknown: int | Sequence[int]) -> None:
        characters = {piece.encode(): id for piece, id in pieces.items() if len(piece) == 1} | {b" ": pieces[_SPACE]}
        leads = dict.fromkeys(bytes([byte]) for byte in range(256))
        leads |= dict.fromkeys(one[:end] for one in characters for end in range(2, len(one)))
        ids = {lead: id for id, lead in enumerate(leads, size)} | characters
        merges = [(ids[one[:-1]], ids[one[-1:]], id) for one, id in ids.items() if len(one) > 1]
        merges += [
            (pieces[piece[:cut]], pieces[piece[cut:]], id)
            for piece, id in pieces.items()
            for cut in range(1, len(piece))
            if piece[:cut] in pieces and piece[cut:] in pieces
        ]
        lefts, rights, results = np.array(merges, np.uint32).T.copy()
        byte_ids = np.array([ids[bytes([byte])] for byte in range(256)], np.uint32)
        ranks = Ranks(byte_ids, lefts, rights, results)
        cuts = _cuts(pieces)
        super().__init__(lambda: Worker(ranks, JoinScanner(False, cuts), False, 0), CACHE_BITS)
        self._size, self._unknown, self._leads = size, unknown, TextBatch.of(leads)

    def encode(self, batch: TextBatch, seeds: Hashes | None = None) -> IdBatch:
        encoded = super().encode(batch)
        ids, offsets = encoded.ids, encoded.offsets
        left_over = np.flatnonzero(ids >= self._size)
        if not len(left_over):
            return encoded
        if isinstance(self._unknown, int):
            ids[left_over] = self._unknown
            repeats = left_over[(np.diff(left_over, prepend=-2) == 1) & ~np.isin(left_over, offsets)]
            return IdBatch(np.delete(ids, repeats), offsets - np.searchsorted(repeats, offsets))
        leads = self._leads[ids[left_over] - self._size]
        spelled = np.array(self._unknown, np.uint32)[leads.join()]
        firsts, more = offsets_of(leads.lengths)[:-1], leads.lengths - 1
        ids[left_over] = spelled[firsts]
        ids = np.insert(ids, np.repeat(left_over + 1, more), np.delete(spelled, firsts))
        return IdBatch(ids, offsets + offsets_of(more)[np.searchsorted(left_over, offsets)])


def _cuts(pieces: Collection[str]) -> Bytes:
    """For each two bytes, 1 if no piece has them side by side. A space may be in the text as either character."""
    marked = b"\xff".join(piece.encode() for piece in pieces)
    spaced = marked.replace(_SPACE.encode(), b" ")
    cuts = np.ones((256, 256), np.uint8)
    for text in (marked, spaced):
        data = np.frombuffer(text, np.uint8)
        cuts[data[:-1], data[1:]] = 0
    first, _, last = _SPACE.encode()
    cuts[last] &= cuts[ord(" ")]
    cuts[:, first] &= cuts[:, ord(" ")]
    cuts[0xFF] = cuts[:, 0xFF] = 1
    return cuts.ravel()
