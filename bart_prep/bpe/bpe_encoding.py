"""Encoding text with a byte-level BPE, on any number of threads.

SentencePiece's BPE, put as merges of bytes so that the compiled encoder runs it.

It starts from characters, and joins the two neighbours that spell the best piece, the leftmost if there are several.
So the first merges here assemble each known character from its bytes, and then every way to cut a piece in two is a
merge, in the pieces' order. The order of one piece's cuts is of no concern, since the same text always comes down to
the same two halves. Bytes that are left over, alone or half assembled, belong to unknown characters.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import dropwhile

import numpy as np

from bart_prep.base.batch import Bytes, Hashes, IdBatch, TextBatch, offsets_of
from bart_prep.base.workers import PerThread
from bart_prep.bpe._encoder import Cache, Worker
from bart_prep.bpe._ranks import Ranks
from bart_prep.bpe._scanner import JoinScanner, Scanner
from bart_prep.bpe.vocabulary import Vocabulary, spans_words

MOST_IDS = 2**21 - 3
MOST_MERGES = 2**22 - 1
CACHE_BITS = 21


class CachingEncoder:
    """A worker for each thread, and the cache of words that they share."""

    def __init__(self, make_worker: Callable[[], Worker], cache_bits: int) -> None:
        self._workers = PerThread(make_worker)
        self._cache_bits = cache_bits
        self._cache = Cache(cache_bits)

    def encode(self, batch: TextBatch, seeds: Hashes | None = None) -> IdBatch:
        """With dropout, each text's seed decides which of its merges are skipped."""
        if self._cache.outworn():
            self._cache = Cache(self._cache_bits)
        return IdBatch(*self._workers.get().encode(self._cache, batch, seeds))


class Encoder(CachingEncoder):
    def __init__(
        self,
        vocabulary: Vocabulary,
        *,
        prefix_space: bool = False,
        phrases: bool = False,
        pretokenizer: str = "gpt2",
        dropout: float = 0.0,
        cache_bits: int = CACHE_BITS,
    ) -> None:
        lefts, rights, results = vocabulary.merge_ids()
        # Of a pair that is listed twice, `tokenizers` keeps the later rank.
        _, from_end = np.unique((lefts.astype(np.int64) << 32 | rights)[::-1], return_index=True)
        kept = np.sort(len(lefts) - 1 - from_end)
        ranks = Ranks(vocabulary.byte_ids(), lefts[kept], rights[kept], results[kept])
        rejoin = phrases and not dropout and _words_come_first(vocabulary)

        def make_worker() -> Worker:
            return Worker(ranks, Scanner(prefix_space, phrases and not rejoin, pretokenizer), rejoin, dropout)

        super().__init__(make_worker, cache_bits)


def _words_come_first(vocabulary: Vocabulary) -> bool:
    """Whether all merges inside words rank before all merges across them, so that words can be cached one by one."""
    spanning = (spans_words(left + right) for left, right in vocabulary.merges)
    return all(dropwhile(lambda spans: not spans, spanning))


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
