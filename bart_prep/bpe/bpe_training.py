"""Learning merges from word counts.

With hug x10, pug x5, pun x12, bun x4 and hugs x5, the pair "u g" is the most frequent (20) and is merged first.
Then come "u n" (16) and "h ug" (15). Among equally frequent pairs, the one with the smallest ids wins.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bart_prep.base import report
from bart_prep.base.batch import Bytes, IdBatch, Ids, Ints, TextBatch
from bart_prep.base.report import Advance
from bart_prep.base.workers import Workers, usable_cpus
from bart_prep.bpe._merger import Merger, cell_size
from bart_prep.bpe.bpe_encoding import Encoder
from bart_prep.bpe.vocabulary import SPACE, Vocabulary
from bart_prep.bpe.word_counting import WordCounts, memory_left

_MOST_PARTS = 8  # the main thread adds up every part's tallies, so more parts stop paying
_MOST_CELLS_A_PART = 2_000_000_000  # half of what its 32-bit places can address, since parts differ in size
_MOST_SKETCH_BITS = 25
_ENOUGH_ROOM = 80_000_000  # places that the lists may always have, at four bytes each


@dataclass(frozen=True)
class _Words:
    """Word i is `id_of[symbols[starts[i]:ends[i]]]`."""

    symbols: Bytes | Ids
    id_of: Ids
    starts: Ints
    ends: Ints
    counts: Ints


class Trainer:
    """Adds merges to a vocabulary. It copies the words, so the caller can free the counts before `learn`."""

    @classmethod
    def starting(
        cls, vocabulary: Vocabulary, counts: WordCounts, size: int, *, min_frequency: int, workers: Workers
    ) -> "Trainer":
        """Grows a vocabulary that has no merges yet to `size` tokens, or until no pair is left."""
        more = size - len(vocabulary.ids)

        def need(words: float, text: float) -> float:
            cells = text + words
            # Sorting the words comes first, then copying them. The lists and the pairs take the words' place.
            later = _least_room(cells) * 4 + _pair_memory(cells, more) - text
            return max(32 * words, cell_size(size) * cells + max(8 * words, later))

        counts.require_memory(need)
        words = _Words(counts.words.data, vocabulary.byte_ids(), counts.words.starts, counts.words.ends, counts.counts)
        return cls(vocabulary, words, more, min_frequency, workers, across_words=False)

    @classmethod
    def continuing(
        cls,
        vocabulary: Vocabulary,
        counts: WordCounts,
        more: int,
        *,
        pretokenizer: str,
        phrases: bool,
        min_frequency: int,
        workers: Workers,
    ) -> "Trainer":
        """Adds up to `more` tokens after the last id.

        With `phrases`, the counts are of phrases, and each new token starts a word and reaches into another.
        """
        tokens = max(vocabulary.ids.values()) + 1
        encoder = Encoder(vocabulary, phrases=phrases, pretokenizer=pretokenizer)
        some = counts.words[:: 1 + len(counts) // 10_000]
        ids_a_byte = len(encoder.encode(some).ids) / max(some.lengths.sum(), 1)

        def need(words: float, text: float) -> float:
            cells = text * ids_a_byte + words
            # The ids are held twice while the pieces are joined. The cells and the lists then take less.
            return 8 * cells + 32 * words + _pair_memory(cells, more)

        counts.require_memory(need)

        def encode(piece: TextBatch) -> IdBatch:
            encoded = encoder.encode(piece)
            return IdBatch(encoded.ids.copy(), encoded.offsets)  # without the encoder's scratch space

        encoded = IdBatch.concatenate(list(workers.map(encode, counts.words.split_by_size(1 << 20))))
        identity = np.arange(tokens, dtype=np.uint32)
        words = _Words(encoded.ids, identity, encoded.offsets[:-1], encoded.offsets[1:], counts.counts)
        return cls(vocabulary, words, more, min_frequency, workers, across_words=phrases)

    def __init__(
        self, vocabulary: Vocabulary, words: _Words, more: int, min_frequency: int, workers: Workers, across_words: bool
    ) -> None:
        self._vocabulary, self._workers, self._more = vocabulary, workers, max(more, 0)
        self._tokens = tokens = [""] * (max(vocabulary.ids.values()) + 1)
        for token, id in vocabulary.ids.items():
            tokens[id] = token
        self._wanted, self._continuing = len(tokens) + self._more, bool(vocabulary.merges)
        self._lowest = max(min_frequency, 1)
        self._symbols = int(np.dot(words.ends - words.starts, words.counts))  # in the whole text
        self._floor = max(_floor_for(words, self._symbols, max(more, 1)), self._lowest)
        cells = len(words.symbols) + len(words.counts)
        self._parts = parts = max(min(workers.threads, _MOST_PARTS), 1 + cells // _MOST_CELLS_A_PART)
        opens = [token.startswith(SPACE) and token != SPACE for token in tokens] if across_words else None
        self._merger = merger = Merger(parts, len(tokens), self._wanted, opens)

        def lay_out(part: int) -> None:
            rows = np.flatnonzero(words.ends[part::parts] - words.starts[part::parts] > 1) * parts + part
            # Sixteen-bit keys sort in linear time. The few larger counts need only be next to their equals.
            rows = rows[np.argsort(np.minimum(words.counts[rows], 0xFFFF).astype(np.uint16), kind="stable")]
            merger.lay_out(part, words.symbols, words.id_of, words.starts, words.ends, words.counts, rows)

        self._for_each_part(lay_out)

    def learn(self, label: str = "Learning merges") -> Vocabulary:
        with report.progress(label, self._more) as advance:
            self._learn(advance)
        del self._merger
        return self._vocabulary

    def _learn(self, advance: Advance) -> None:
        merger, floor, cells = self._merger, self._floor, self._merger.cells()
        # With seven places for each cell, the lists never have to be made anew.
        room = min(7 * cells + 1024 * self._parts, max(_ENOUGH_ROOM, cells // 5))
        room = min(room, int(max((memory_left() - _pair_memory(cells, self._more)) / 4, _least_room(cells))))
        while len(self._tokens) < self._wanted:
            if not merger.has_pairs():
                self._count_pairs(floor)
            self._make_lists(room + (cells - merger.cells()) * cell_size(self._wanted) // 4)  # with what packing freed
            with self._assisted():
                self._merge(advance)
            if len(self._tokens) == self._wanted or (floor == self._lowest and not merger.has_pairs()):
                break
            if not merger.has_pairs():
                floor = max(floor // 8, self._lowest)
            self._for_each_part(merger.pack)

    def _count_pairs(self, floor: int) -> None:
        # Bytes form few pairs, so only a vocabulary with merges needs a sketch. Its buckets average half the floor.
        buckets = min(2 * self._symbols // floor, self._merger.cells()) if self._vocabulary.merges and floor > 1 else 0
        self._merger.set_floor(floor, min(buckets.bit_length(), _MOST_SKETCH_BITS))
        self._for_each_part(self._merger.sketch_pairs)
        self._for_each_part(self._merger.count_pairs)
        self._merger.keep_pairs()

    def _make_lists(self, room: int) -> None:
        self._merger.choose_lists(room // 2)  # the other half is for the pairs that merging makes
        self._for_each_part(lambda part: self._merger.list_places(part, room // self._parts))

    def _merge(self, advance: Advance) -> None:
        """Until the vocabulary is full, or the merger must index again."""
        merger, tokens, ids, merges = self._merger, self._tokens, self._vocabulary.ids, self._vocabulary.merges
        while len(tokens) < self._wanted and (best := merger.take_best()):
            left, right = pair = tokens[best[0]], tokens[best[1]]
            id = ids.setdefault(token := left + right, len(tokens))
            if id == len(tokens):
                tokens.append(token)
                if id % 100 == 0:
                    advance(100)
            elif self._continuing:
                continue  # an old token that could not be reached stays so: its id keeps its meaning
            merges.append(pair)
            merger.merge(id)

    def _for_each_part(self, work: Callable[[int], None]) -> None:
        list(self._workers.map(work, range(self._parts)))

    @contextmanager
    def _assisted(self) -> Iterator[None]:
        """Helpers spin for a moment before they sleep, so there are never more than the spare processors."""
        with ThreadPoolExecutor(self._parts) as helpers:
            try:
                for part in range(1, min(self._parts, self._workers.threads, usable_cpus())):
                    helpers.submit(self._merger.assist, part)
                yield
            finally:
                self._merger.dismiss()
        self._merger.recall()


def _least_room(cells: float) -> float:
    """With fewer places than this, making the lists anew would take too long."""
    return cells / 8


def _pair_memory(cells: float, merges: int) -> float:
    """The bytes that the pairs' counts take. Measured on Chinese, which has the most pairs."""
    return min(20 * cells, 8000 * max(merges, 0))


def _floor_for(words: _Words, symbols: int, merges: int) -> int:
    """A count that the last merge is likely to reach. Too low a one costs time and memory, too high a second index.

    A merge makes at most one word whole, so it reaches the count of the word of that rank. In text without spaces few
    words recur, and a guess from the text's size is nearer.
    """
    guess = symbols // (128 * merges)
    rows = np.flatnonzero(words.counts > guess)
    above = words.counts[rows][words.ends[rows] - words.starts[rows] > 1]
    return int(np.partition(above, -merges)[-merges]) if len(above) >= merges else guess
