"""Encodes text with the compiled BPE encoder, on any number of threads.

`ByteLevelEncoder` runs a byte-level BPE, and `PieceEncoder` runs SentencePiece's BPE on the same kernel.
`LibraryEncoder` only uses its cache of words, in front of another encoder.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import dropwhile

import numpy as np

from bart_prep.base.batch import Bytes, Hashes, IdBatch, TextBatch, offsets_of
from bart_prep.base.workers import PerThread
from bart_prep.bpe._encoder import Cache, Worker
from bart_prep.bpe._ranks import LibraryRanks, Ranks
from bart_prep.bpe._scanner import JoinScanner, Scanner, SpaceScanner
from bart_prep.bpe.vocabulary import Vocabulary, spans_words

# The kernel keeps a merge in 64 bits: 21 for each of its two ids, and 22 for its rank. It reserves the highest values.
MAX_IDS = 2**21 - 3
MAX_MERGES = 2**22 - 1
_CACHE_BITS = 21  # the cache of words has 2**21 slots
_SPACE = "▁"  # as SentencePiece spells it


class CachingEncoder:
    """Gives each thread a worker of the kernel, and holds the cache of encoded words that they share."""

    def __init__(self, make_worker: Callable[[], Worker], cache_bits: int) -> None:
        self._workers = PerThread(make_worker)
        self._cache_bits = cache_bits
        self._cache = Cache(cache_bits)

    def encode(self, batch: TextBatch, seeds: Hashes | None = None) -> IdBatch:
        """Returns the ids of each text. With dropout, each text's seed decides which of its merges are skipped."""
        if self._cache.outworn():  # it is full, and misses so often that an empty one serves better
            self._cache = Cache(self._cache_bits)
        return IdBatch(*self._workers.get().encode(self._cache, batch, seeds))


class ByteLevelEncoder(CachingEncoder):
    """Encodes with a byte-level BPE, exactly as `tokenizers` does.

    `prefix_space`, `phrases` and `pretokenizer` say how text is cut into words: see `patterns.py`. `dropout` is the
    chance that a merge is skipped.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        *,
        prefix_space: bool = False,
        phrases: bool = False,
        pretokenizer: str = "gpt2",
        dropout: float = 0.0,
        cache_bits: int = _CACHE_BITS,
    ) -> None:
        lefts, rights, results = vocabulary.merge_ids()
        # Of a pair that is listed twice, `tokenizers` keeps the later rank.
        pair_keys = lefts.astype(np.int64) << 32 | rights
        _, places_from_end = np.unique(pair_keys[::-1], return_index=True)
        kept = np.sort(len(lefts) - 1 - places_from_end)
        ranks = Ranks(vocabulary.byte_ids(), lefts[kept], rights[kept], results[kept])
        # With `rejoin`, the words of a phrase are encoded and cached one by one, and then merged further together.
        rejoin = phrases and not dropout and _words_come_first(vocabulary)

        def make_worker() -> Worker:
            return Worker(ranks, Scanner(prefix_space, phrases and not rejoin, pretokenizer), rejoin, dropout)

        super().__init__(make_worker, cache_bits)


def _words_come_first(vocabulary: Vocabulary) -> bool:
    """Whether all merges inside words rank before all merges across them, so that words can be cached one by one."""
    spanning = (spans_words(left + right) for left, right in vocabulary.merges)
    return all(dropwhile(lambda spans: not spans, spanning))


class LibraryEncoder(CachingEncoder):
    """Asks another encoder only for the words that it has not met before.

    `encode_words` returns the ids of some strings, with the id `separator` after each. All are below `MAX_IDS`.
    `cuts[a, b]` says whether a word ends between these two bytes. A text's ids must be those of its words.
    """

    def __init__(self, encode_words: Callable[[list[str]], list[int]], separator: int, cuts: Bytes) -> None:
        ranks = LibraryRanks(encode_words, separator)
        cuts[0xFF] = cuts[:, 0xFF] = 1  # this byte ends a text
        super().__init__(lambda: Worker(ranks, SpaceScanner(False, cuts.ravel()), False, 0), _CACHE_BITS)
        self._encode_words = encode_words
        self._separator = separator

    def encode(self, batch: TextBatch, seeds: Hashes | None = None) -> IdBatch:
        encoded = super().encode(batch)
        # A word of more ids than bytes has no room in the kernel, which marks it. Its text is then encoded whole.
        rows = np.unique(np.searchsorted(encoded.offsets, np.flatnonzero(encoded.ids == self._separator), "right") - 1)
        if not len(rows):
            return encoded
        whole = (np.array(self._encode_words([text])[:-1], np.uint32).tobytes() for text in batch[rows].to_strings())
        mended = TextBatch.from_offsets(encoded.ids, 4 * encoded.offsets).replace(dict(zip(rows, whole, strict=True)))
        return IdBatch(mended.join().view(np.uint32), offsets_of(mended.lengths // 4))


def can_encode_pieces(pieces: Collection[str], size: int) -> bool:
    """Whether `PieceEncoder` takes these normal pieces of a model with `size` ids.

    Every character of a piece must be a piece too, and the kernel must have enough ids and ranks.
    """
    text = "".join(pieces)
    # A character has up to two runs of leading bytes, and a piece gives fewer merges than it has bytes.
    fits = 3 * size + 256 <= MAX_IDS and len(text.encode()) <= MAX_MERGES
    return fits and " " not in text and all(character in pieces for character in {_SPACE, *text})


class PieceEncoder(CachingEncoder):
    """Encodes normalized text with SentencePiece's BPE, which is restated as merges of bytes for the compiled encoder.

    SentencePiece starts from characters, and joins the two neighbours that spell the best piece, the leftmost if there
    are several. So the first merges here assemble each known character from its bytes. After those, every way to cut a
    piece in two is a merge, in the pieces' order. The order of one piece's cuts does not matter, since the same text
    always comes down to the same two halves. Bytes that are left over, alone or half assembled, belong to unknown
    characters. These "fragments" have temporary ids from `size` on.

    `pieces` has the ids of the normal pieces, best first, and all the model's ids are below `size`. `unknown` is the id
    that a run of unknown characters gets, or else the 256 ids that spell them byte by byte.
    """

    def __init__(self, pieces: Mapping[str, int], size: int, unknown: int | Sequence[int]) -> None:
        characters = {piece.encode(): id for piece, id in pieces.items() if len(piece) == 1} | {b" ": pieces[_SPACE]}
        fragments = dict.fromkeys(bytes([byte]) for byte in range(256))
        fragments |= dict.fromkeys(char[:end] for char in characters for end in range(2, len(char)))
        ids = {fragment: id for id, fragment in enumerate(fragments, size)} | characters
        merges = [(ids[text[:-1]], ids[text[-1:]], id) for text, id in ids.items() if len(text) > 1]
        merges += [
            (pieces[piece[:cut]], pieces[piece[cut:]], id)
            for piece, id in pieces.items()
            for cut in range(1, len(piece))
            if piece[:cut] in pieces and piece[cut:] in pieces
        ]
        byte_ids = np.array([ids[bytes([byte])] for byte in range(256)], np.uint32)
        ranks = Ranks(byte_ids, *np.array(merges, np.uint32).T.copy())
        cuts = _word_cuts(pieces)
        super().__init__(lambda: Worker(ranks, JoinScanner(False, cuts), False, 0), _CACHE_BITS)
        self._size = size
        self._unknown = unknown
        self._fragments = TextBatch.of(fragments)

    def encode(self, batch: TextBatch, seeds: Hashes | None = None) -> IdBatch:
        encoded = super().encode(batch)
        ids, offsets = encoded.ids, encoded.offsets
        fragments_at = np.flatnonzero(ids >= self._size)
        if not len(fragments_at):
            return encoded
        if isinstance(self._unknown, int):
            # Each run of fragments within a text becomes one unknown token.
            ids[fragments_at] = self._unknown
            follows_fragment = np.diff(fragments_at, prepend=-2) == 1
            repeats = fragments_at[follows_fragment & ~np.isin(fragments_at, offsets)]
            return IdBatch(np.delete(ids, repeats), offsets - np.searchsorted(repeats, offsets))
        # A fragment's first byte takes its place, and its other bytes are inserted after that.
        fragments = self._fragments[ids[fragments_at] - self._size]
        byte_ids = np.array(self._unknown, np.uint32)[fragments.join()]
        first_bytes = offsets_of(fragments.lengths)[:-1]
        inserted = fragments.lengths - 1
        ids[fragments_at] = byte_ids[first_bytes]
        ids = np.insert(ids, np.repeat(fragments_at + 1, inserted), np.delete(byte_ids, first_bytes))
        return IdBatch(ids, offsets + offsets_of(inserted)[np.searchsorted(fragments_at, offsets)])


def _word_cuts(pieces: Collection[str]) -> Bytes:
    """Returns a flat 256 by 256 table with a 1 for each two bytes that no piece has side by side. Words end there."""
    marked = b"\xff".join(piece.encode() for piece in pieces)
    spaced = marked.replace(_SPACE.encode(), b" ")
    cuts = np.ones((256, 256), np.uint8)
    for text in (marked, spaced):
        data = np.frombuffer(text, np.uint8)
        cuts[data[:-1], data[1:]] = 0
    # The text may spell a space either way, so the bytes of ▁ join whatever " " joins.
    first, _, last = _SPACE.encode()
    cuts[last] &= cuts[ord(" ")]
    cuts[:, first] &= cuts[:, ord(" ")]
    cuts[0xFF] = cuts[:, 0xFF] = 1  # this byte ends a text
    return cuts.ravel()
