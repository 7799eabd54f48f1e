"""Learning merges from word counts.

With hug x10, pug x5, pun x12, bun x4 and hugs x5, the pair "u g" is the most frequent (20) and is merged first.
Then come "u n" (16) and "h ug" (15). Among equally frequent pairs, the one with the smallest ids wins.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bart_prep.base.batch import Bytes, IdBatch, Ids, Ints
from bart_prep.base.errors import DataError
from bart_prep.base.machine import memory_limit, usable_cpus
from bart_prep.base.report import Advance, size_text
from bart_prep.base.workers import Workers
from bart_prep.bpe._merger import Merger
from bart_prep.bpe.counting import WordCounts
from bart_prep.bpe.encoding import Encoder
from bart_prep.bpe.vocabulary import SPACE, Vocabulary

_MOST_PARTS = 8  # the main thread adds up every part's tallies, so more parts stop paying
_BYTES_A_CELL = 20  # the cell, up to three places, and the words that it was copied from
_MOST_CELLS_A_PART = 4_000_000_000


@dataclass(frozen=True)
class _Words:
    """Word i is `id_of[symbols[starts[i]:ends[i]]]`."""

    symbols: Bytes | Ids
    id_of: Ids
    starts: Ints
    ends: Ints
    counts: Ints


def train(
    vocabulary: Vocabulary, counts: WordCounts, size: int, *, min_frequency: int, workers: Workers, advance: Advance
) -> None:
    """Grows a vocabulary that has no merges yet to `size` tokens, or until no pair is left."""
    words = _Words(counts.words.data, vocabulary.byte_ids(), counts.words.starts, counts.words.ends, counts.counts)
    _learn(vocabulary, words, size - len(vocabulary.ids), min_frequency, workers, advance)


def extend(
    vocabulary: Vocabulary,
    counts: WordCounts,
    more: int,
    *,
    phrases: bool,
    pretokenizer: str,
    across_words: bool,
    min_frequency: int,
    workers: Workers,
    advance: Advance,
) -> None:
    """Adds up to `more` tokens after the last id. `phrases` says that the counts are of phrases.

    With `across_words`, each new token starts a word and reaches into another.
    """
    encoder = Encoder(vocabulary, phrases=phrases, pretokenizer=pretokenizer)
    encoded = IdBatch.concatenate(list(workers.map(encoder.encode, counts.words.pieces(1 << 20))))
    del encoder
    identity = np.arange(max(vocabulary.ids.values()) + 1, dtype=np.uint32)
    words = _Words(encoded.ids, identity, encoded.offsets[:-1], encoded.offsets[1:], counts.counts)
    _learn(vocabulary, words, more, min_frequency, workers, advance, across_words=across_words)


def _learn(
    vocabulary: Vocabulary,
    words: _Words,
    more: int,
    min_frequency: int,
    workers: Workers,
    advance: Advance,
    across_words: bool = False,
) -> None:
    ids = vocabulary.ids
    tokens = [""] * (max(ids.values()) + 1)
    for token, id in ids.items():
        tokens[id] = token
    wanted, continuing = len(tokens) + more, bool(vocabulary.merges)
    opens = [token.startswith(SPACE) and token != SPACE for token in tokens] if across_words else None
    parts = min(workers.threads, _MOST_PARTS)
    merger = Merger(parts, len(tokens), max(wanted, len(tokens)), opens)
    _lay_out(merger, words, parts, workers)
    lowest = max(min_frequency, 1)
    floor = max(_floor_for(words, max(more, 1)), lowest)
    while len(tokens) < wanted:
        _for_each_part(merger.count_pairs, parts, workers)
        merger.choose_pairs(floor)
        _for_each_part(merger.list_places, parts, workers)
        with _assisted(merger, parts):
            while len(tokens) < wanted and (best := merger.take_best()):
                left, right = pair = tokens[best[0]], tokens[best[1]]
                id = ids.setdefault(token := left + right, len(tokens))
                if id == len(tokens):
                    tokens.append(token)
                    if id % 100 == 0:
                        advance(100)
                elif continuing:
                    continue  # an old token that could not be reached stays so: its id keeps its meaning
                vocabulary.merges.append(pair)
                merger.merge(id)
        if floor == lowest:
            break
        floor = max(floor // 8, lowest)


def _floor_for(words: _Words, merges: int) -> int:
    """A count that the last merge is likely to reach. Too low a one costs time and memory, too high a second index.

    A merge makes at most one word whole, so it reaches the count of the word of that rank. In text without spaces few
    words recur, and a guess from the text's size is nearer.
    """
    lengths = words.ends - words.starts
    guess = int(np.dot(lengths, words.counts)) // (128 * merges)
    above = words.counts[(words.counts > guess) & (lengths > 1)]
    return int(np.partition(above, -merges)[-merges]) if len(above) >= merges else guess


def _lay_out(merger: Merger, words: _Words, parts: int, workers: Workers) -> None:
    """Deals the words out to the parts."""
    lengths = words.ends - words.starts
    cells = int(lengths.sum()) + len(lengths)
    if cells * _BYTES_A_CELL > memory_limit() or cells > parts * _MOST_CELLS_A_PART:
        raise DataError(
            f"Training on {len(lengths):,} distinct words needs about {size_text(cells * _BYTES_A_CELL)} of memory, "
            f"and this job has {size_text(min(memory_limit(), parts * _MOST_CELLS_A_PART * _BYTES_A_CELL))}. "
            "Leave out rare words with --min-word-count 2 or more, or take a smaller sample with --max-data-gb."
        )

    def lay_out(part: int) -> None:
        rows = np.flatnonzero(lengths[part::parts] > 1) * parts + part
        # Sixteen-bit keys sort in linear time. The few larger counts need not be in order, only next to their equals.
        rows = rows[np.argsort(np.minimum(words.counts[rows], 0xFFFF).astype(np.uint16), kind="stable")]
        merger.lay_out(part, words.symbols, words.id_of, words.starts[rows], words.ends[rows], words.counts[rows])

    _for_each_part(lay_out, parts, workers)


def _for_each_part(work: Callable[[int], None], parts: int, workers: Workers) -> None:
    list(workers.map(work, range(parts)))


@contextmanager
def _assisted(merger: Merger, parts: int) -> Iterator[None]:
    """Helpers wait for work by spinning, so there are never more than the spare processors."""
    with ThreadPoolExecutor(parts) as helpers:
        try:
            for part in range(1, min(parts, usable_cpus())):
                helpers.submit(merger.assist, part)
            yield
        finally:
            merger.dismiss()
    merger.recall()
