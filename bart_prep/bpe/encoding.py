"""Encoding text with a byte-level BPE, on any number of threads."""

from collections.abc import Callable
from itertools import dropwhile

import numpy as np

from bart_prep.base.batch import Hashes, IdBatch, TextBatch
from bart_prep.base.workers import PerThread
from bart_prep.bpe._encoder import Cache, Worker
from bart_prep.bpe._ranks import Ranks
from bart_prep.bpe._scanner import Scanner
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
