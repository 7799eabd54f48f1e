"""Learns the merges of a byte-level BPE from word counts.

With hug x10, pug x5, pun x12, bun x4 and hugs x5, the pair "u g" is the most frequent (20) and is merged first.
Then come "u n" (16) and "h ug" (15). Among equally frequent pairs, the one with the smallest ids wins.

The kernel does the merging, and the header of `_merger.pyx` explains its terms. In short: the words are dealt out to
"parts", one for each thread, and take a "cell" for each symbol. Each frequent pair has a list of the "places" where it
occurs, and the lists share a fixed "room". Pairs that are rarer than a "floor" are ignored until no others are left.
This module chooses the floor and the room, and takes the kernel through its steps.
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
from bart_prep.bpe.bpe_encoding import ByteLevelEncoder
from bart_prep.bpe.vocabulary import SPACE, Vocabulary
from bart_prep.bpe.word_counting import WordCounts, memory_left

_MAX_PARTS = 8  # the main thread adds up every part's pair counts, so more parts stop paying
_MAX_CELLS_PER_PART = 2_000_000_000  # half of what its 32-bit places can address, since parts differ in size
_MAX_SKETCH_BITS = 25  # a sketch of pair counts has at most 2**25 buckets
_ENOUGH_ROOM = 80_000_000  # places that the lists may always have, at four bytes each


@dataclass(frozen=True)
class _Words:
    """Distinct words and their counts. The token ids of word i are `id_of[symbols[starts[i]:ends[i]]]`."""

    symbols: Bytes | Ids
    id_of: Ids
    starts: Ints
    ends: Ints
    counts: Ints


class MergeTrainer:
    """Adds merges to a vocabulary. Make one with `from_scratch` or `from_vocabulary`, and then call `learn`.

    It copies the words, so the caller can free the counts before `learn`. A pair that occurs fewer than `min_frequency`
    times is never merged.
    """

    @classmethod
    def from_scratch(
        cls, vocabulary: Vocabulary, counts: WordCounts, size: int, *, min_frequency: int, workers: Workers
    ) -> "MergeTrainer":
        """Returns a trainer that grows a vocabulary without merges to `size` tokens, or until no pair is left."""
        new_tokens = size - len(vocabulary.ids)

        def memory_needed(words: float, text_bytes: float) -> float:
            cells = text_bytes + words
            # The words are sorted, and then copied to the cells. After that, lists and pairs take the words' place.
            sorting = 32 * words
            merging = _least_room(cells) * 4 + _pair_memory(cells, new_tokens) - text_bytes
            return max(sorting, cell_size(size) * cells + max(8 * words, merging))

        counts.require_memory(memory_needed)
        words = _Words(counts.words.data, vocabulary.byte_ids(), counts.words.starts, counts.words.ends, counts.counts)
        return cls(vocabulary, words, new_tokens, min_frequency, workers, across_words=False)

    @classmethod
    def from_vocabulary(
        cls,
        vocabulary: Vocabulary,
        counts: WordCounts,
        more: int,
        *,
        pretokenizer: str,
        phrases: bool,
        min_frequency: int,
        workers: Workers,
    ) -> "MergeTrainer":
        """Returns a trainer that adds up to `more` tokens after the last id of a vocabulary that has merges.

        With `phrases`, the counts are of phrases, and each new token starts a word and reaches into another.
        """
        encoder = ByteLevelEncoder(vocabulary, phrases=phrases, pretokenizer=pretokenizer)
        sample = counts.words[:: 1 + len(counts) // 10_000]
        ids_per_byte = len(encoder.encode(sample).ids) / max(sample.size, 1)

        def memory_needed(words: float, text_bytes: float) -> float:
            cells = text_bytes * ids_per_byte + words
            # The ids are held twice while the batches are joined. The cells and the lists then take less.
            return 8 * cells + 32 * words + _pair_memory(cells, more)

        counts.require_memory(memory_needed)

        def encode(batch: TextBatch) -> IdBatch:
            encoded = encoder.encode(batch)
            return IdBatch(encoded.ids.copy(), encoded.offsets)  # without the encoder's scratch space

        encoded = IdBatch.concatenate(list(workers.map(encode, counts.words.split_by_size(1 << 20))))
        identity = np.arange(max(vocabulary.ids.values()) + 1, dtype=np.uint32)
        words = _Words(encoded.ids, identity, encoded.offsets[:-1], encoded.offsets[1:], counts.counts)
        return cls(vocabulary, words, more, min_frequency, workers, across_words=phrases)

    def __init__(
        self,
        vocabulary: Vocabulary,
        words: _Words,
        new_tokens: int,
        min_frequency: int,
        workers: Workers,
        across_words: bool,
    ) -> None:
        self._vocabulary = vocabulary
        self._workers = workers
        self._new_tokens = max(new_tokens, 0)
        self._tokens = tokens = [""] * (max(vocabulary.ids.values()) + 1)  # by id
        for token, id in vocabulary.ids.items():
            tokens[id] = token
        self._target_size = len(tokens) + self._new_tokens
        self._had_merges = bool(vocabulary.merges)
        self._min_count = max(min_frequency, 1)
        self._total_symbols = int(np.dot(words.ends - words.starts, words.counts))  # in the whole text
        self._floor = max(_guess_floor(words, self._total_symbols, max(new_tokens, 1)), self._min_count)
        cells = len(words.symbols) + len(words.counts)
        self._parts = parts = max(min(workers.threads, _MAX_PARTS), 1 + cells // _MAX_CELLS_PER_PART)
        starts_word = [token.startswith(SPACE) and token != SPACE for token in tokens] if across_words else None
        self._merger = merger = Merger(parts, len(tokens), self._target_size, starts_word)

        def lay_out(part: int) -> None:
            # The words are dealt out in turn. Those of one symbol have no pairs, and are left out.
            rows = np.flatnonzero(words.ends[part::parts] - words.starts[part::parts] > 1) * parts + part
            # Sixteen-bit keys sort in linear time. The few larger counts need only be next to their equals.
            rows = rows[np.argsort(np.minimum(words.counts[rows], 0xFFFF).astype(np.uint16), kind="stable")]
            merger.lay_out(part, words.symbols, words.id_of, words.starts, words.ends, words.counts, rows)

        self._for_each_part(lay_out)

    def learn(self, label: str = "Learning merges") -> Vocabulary:
        """Adds the merges to the vocabulary, and returns it. `label` is that of the progress bar. Call it only once.

        It merges in rounds. Between them it makes the lists anew, and lowers the floor if no pair is left above it.
        """
        merger = self._merger
        floor = self._floor
        cells = merger.cells()
        # With seven places for each cell, the lists never have to be made anew.
        room = min(7 * cells + 1024 * self._parts, max(_ENOUGH_ROOM, cells // 5))
        affordable_room = (memory_left() - _pair_memory(cells, self._new_tokens)) / 4
        room = min(room, int(max(affordable_room, _least_room(cells))))
        with report.progress(label, self._new_tokens) as advance:
            while len(self._tokens) < self._target_size:
                if not merger.has_pairs():
                    self._count_pairs(floor)
                freed_by_packing = (cells - merger.cells()) * cell_size(self._target_size) // 4
                self._make_lists(room + freed_by_packing)
                with self._helper_threads():
                    self._merge_listed_pairs(advance)
                if len(self._tokens) == self._target_size or (floor == self._min_count and not merger.has_pairs()):
                    break
                if not merger.has_pairs():
                    floor = max(floor // 8, self._min_count)
                self._for_each_part(merger.pack)
        del self._merger  # frees its memory
        return self._vocabulary

    def _count_pairs(self, floor: int) -> None:
        """Counts the pairs, and keeps those that occur at least `floor` times."""
        # Bytes form few pairs, so only a vocabulary with merges needs a sketch. Its buckets average half the floor.
        buckets = 0
        if self._vocabulary.merges and floor > 1:
            buckets = min(2 * self._total_symbols // floor, self._merger.cells())
        self._merger.set_floor(floor, min(buckets.bit_length(), _MAX_SKETCH_BITS))
        self._for_each_part(self._merger.sketch_pairs)
        self._for_each_part(self._merger.count_pairs)
        self._merger.keep_pairs()

    def _make_lists(self, room: int) -> None:
        """Lists the places of as many of the best pairs as fit."""
        self._merger.choose_lists(room // 2)  # the other half is for the pairs that merging makes
        self._for_each_part(lambda part: self._merger.list_places(part, room // self._parts))

    def _merge_listed_pairs(self, advance: Advance) -> None:
        """Merges until the vocabulary is full, no pair is above the floor, or the best pair has no list."""
        merger = self._merger
        tokens = self._tokens
        vocabulary = self._vocabulary
        while len(tokens) < self._target_size and (best := merger.take_best()):
            left, right = tokens[best[0]], tokens[best[1]]
            id = vocabulary.ids.setdefault(left + right, len(tokens))
            if id == len(tokens):
                tokens.append(left + right)
                if id % 100 == 0:
                    advance(100)
            elif self._had_merges:
                continue  # an old token that no merge made must stay unused, so that its id keeps its meaning
            vocabulary.merges.append((left, right))
            merger.merge(id)

    def _for_each_part(self, work: Callable[[int], None]) -> None:
        list(self._workers.map(work, range(self._parts)))

    @contextmanager
    def _helper_threads(self) -> Iterator[None]:
        """Runs threads that merge in the other parts while the main thread merges in the first.

        They spin for a moment before they sleep, so there are never more of them than spare processors.
        """
        with ThreadPoolExecutor(self._parts) as helpers:
            try:
                for part in range(1, min(self._parts, self._workers.threads, usable_cpus())):
                    helpers.submit(self._merger.assist, part)
                yield
            finally:
                self._merger.dismiss()
        self._merger.recall()


def _least_room(cells: float) -> float:
    """Returns the fewest places that the lists may have. With fewer, making them anew would take too long."""
    return cells / 8


def _pair_memory(cells: float, merges: int) -> float:
    """Returns the bytes that the pairs' counts take. It was measured on Chinese, which has the most pairs."""
    return min(20 * cells, 8000 * max(merges, 0))


def _guess_floor(words: _Words, symbols: int, merges: int) -> int:
    """Returns a count that the last merge is likely to reach.

    Too low a floor costs time and memory, and too high a one costs a second count of the pairs. A merge makes at most
    one word whole, so the n-th merge reaches the count of the n-th most frequent word. In text without spaces few words
    recur, and a guess from the text's size is nearer.
    """
    guess = symbols // (128 * merges)
    rows = np.flatnonzero(words.counts > guess)
    above = words.counts[rows][words.ends[rows] - words.starts[rows] > 1]
    return int(np.partition(above, -merges)[-merges]) if len(above) >= merges else guess
