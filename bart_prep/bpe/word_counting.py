"""Refusing a sample that does not fit the memory. The machine's size may stop a training, but never change it.

Counting words on all threads.
"""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bart_prep.base.batch import Bytes, Ints, TextBatch
from bart_prep.base.errors import DataError
from bart_prep.base.report import format_size
from bart_prep.base.workers import PerThread, Workers, memory_limit
from bart_prep.bpe._counter import Counter
from bart_prep.bpe._scanner import Scanner


def memory_left() -> int:
    """The bytes that this process may still allocate."""
    import resource

    try:
        pages = Path("/proc/self/statm").read_text().split()[:2]
    except OSError:
        return memory_limit()
    mapped, resident = (int(count) * os.sysconf("SC_PAGE_SIZE") for count in pages)
    left, address_space = memory_limit() - resident, resource.getrlimit(resource.RLIMIT_AS)[0]
    return max(0, min(left, address_space - mapped) if address_space > 0 else left)


def too_large(problem: str, fitting_text: float, also: str = "") -> DataError:
    """`fitting_text` is the bytes of a sample that fits, or 0 if none does. `also` is another way out."""
    advice = "Give it more memory, or lower --vocab-size"
    if fitting_text >= 1000:
        step = 10 ** (int(math.log10(fitting_text)) - 1)  # two digits, rounded down
        gigabytes = f"{fitting_text // step * step / 1e9:.7f}".rstrip("0").rstrip(".")
        advice = f"A smaller sample fits: pass -m {gigabytes} (--max-data-gb). Or give the job more memory"
    return DataError(f"{problem}, and this job has {format_size(memory_limit())}. {advice}{also}.")


_MOST_THREADS = 16  # that add tables up
_WORDS_AT_A_TIME = 500_000  # that a thread adds up
_ALL_TABLES = 400_000_000  # bytes for the threads' hash tables together
_SMALLEST_TABLE = 70_000_000  # with many threads, each may still have this much
_BYTES_A_WORD = 17  # beside its text: an offset, a count and a bucket
_MARGIN = 0.85  # the share of the memory that a recommended sample is to fill
_WORST_BYTES_A_BYTE = 12  # the memory of counting and training, for text in which no word comes twice


@dataclass(frozen=True)
class WordCounts:
    """Distinct words, in no particular order, and how often each occurs."""

    words: TextBatch
    counts: Ints
    buckets: Bytes  # a byte of each word's hash, by which the work of adding tables up is divided

    @classmethod
    def of(cls, words: TextBatch, counts: Ints) -> "WordCounts":
        counter = Counter()
        counter.expect(len(words))
        counter.add_counted(words, counts)
        return _exported(counter)

    def __len__(self) -> int:
        return len(self.counts)

    def at_least(self, count: int) -> "WordCounts":
        if count <= 1:
            return self
        kept = self.counts >= count
        return WordCounts(self.words[kept].compact(), self.counts[kept], self.buckets[kept])

    @property
    def memory(self) -> int:
        return len(self.words.data) + _BYTES_A_WORD * len(self)

    def require_memory(self, need: Callable[[float, float], float]) -> None:
        """Refuses, and names a sample that fits, unless `need(distinct words, their bytes)` can still be allocated."""
        left, size = memory_left(), len(self.words.data)
        if need(len(self), size) <= left:
            return
        some = slice(None, None, 1 + len(self) // 100_000)
        counts, lengths = self.counts[some].astype(float), self.words[some].lengths

        def fits(share: float) -> bool:
            kept = 1 - (1 - share) ** counts  # each word's chance to be in that share of the text
            words, text = len(self) * kept.mean(), size * np.average(kept, weights=lengths)
            table = text + _BYTES_A_WORD * words
            return bool(table + max(need(words, text), 2 * table) <= _MARGIN * (left + self.memory))

        share = next(filter(fits, (0.95**step for step in range(1, 200))), 0) if len(self) else 0
        needed = format_size(memory_limit() - left + need(len(self), size))
        raise too_large(
            f"Training on {len(self):,} distinct words needs about {needed} of memory",
            share * sum(int(np.dot(self.words[rows].lengths, self.counts[rows])) for rows in _slices(len(self))),
            ", or leave out rare words with --min-word-count 2",
        )


def _slices(rows: int) -> list[slice]:
    return [slice(start, start + _WORDS_AT_A_TIME) for start in range(0, rows, _WORDS_AT_A_TIME)]


class WordCounter:
    """Any number of threads may call `add` at once.

    A hash table takes several times the memory of its words. So a thread whose table has grown large sets the words
    aside and starts afresh, and what has been set aside is added up whenever it has doubled.
    """

    def __init__(self, *, prefix_space: bool = False, phrases: bool = False, pretokenizer: str = "gpt2") -> None:
        self._scanners = PerThread(lambda: Scanner(prefix_space, phrases, pretokenizer))
        self._counters: dict[int, Counter] = {}  # by thread
        self._text_bytes: dict[int, int] = defaultdict(int)  # that each thread has been given
        self._set_aside: list[WordCounts] = []
        self._lock = threading.Lock()
        self._memory = memory_left()

    def add(self, batch: TextBatch) -> None:
        thread = threading.get_ident()
        counter = self._counters.setdefault(thread, Counter())
        self._text_bytes[thread] += int(batch.lengths.sum())
        with self._advising():
            counter.count(self._scanners.get(), batch)
            threads = len(self._counters)
            if counter.memory() > min(max(_ALL_TABLES / threads, _SMALLEST_TABLE), self._memory / 6 / threads):
                table, self._counters[thread] = _exported(counter), Counter()
                del counter
                self._put_aside(table)

    @contextmanager
    def _advising(self) -> Iterator[None]:
        """Should an allocation fail in spite of the budget, the error still names a smaller sample."""
        try:
            yield
        except MemoryError:
            fitting = min(self._memory / _WORST_BYTES_A_BYTE, sum(self._text_bytes.values()) / 2)
            raise too_large("Counting the sample's words ran out of memory", fitting) from None

    def _put_aside(self, table: WordCounts) -> None:
        with self._lock:
            self._set_aside.append(table)
            held, first = sum(one.memory for one in self._set_aside), self._set_aside[0].memory
            # Adding up needs room for a copy. A third of the memory is left to the hash tables.
            if held > min(max(2 * first, _ALL_TABLES), self._memory / 3):
                if first > self._memory / 3.5:
                    problem = (
                        f"The distinct words so far take {format_size(first)}, counting needs over three times that"
                    )
                    raise too_large(problem, self._memory / _WORST_BYTES_A_BYTE)
                # The other threads soon wait for the lock. Each helper needs memory, so only large machines get any.
                with Workers(min(max(len(self._counters) // 4, 1), _MOST_THREADS)) as helpers:
                    self._set_aside = [add_up(self._set_aside, helpers)]

    def finish(self, workers: Workers) -> WordCounts:
        counters = (self._counters.pop(thread) for thread in list(self._counters))
        with self._advising():
            tables, self._set_aside = [*self._set_aside, *workers.map(_exported, counters)], []
            return add_up(tables, workers)


def add_up(tables: Sequence[WordCounts], workers: Workers) -> WordCounts:
    """A few buckets at a time, so that it needs little memory beside the tables and their sum."""
    if len(tables) == 1:
        return tables[0]
    most = sum(map(len, tables))
    parts = min(max(min(workers.threads, _MOST_THREADS), most // _WORDS_AT_A_TIME), 256)

    def add_part(part: int) -> WordCounts:
        first, last = 256 * part // parts, 256 * (part + 1) // parts - 1
        rows = [np.flatnonzero(table.buckets - np.uint8(first) <= last - first) for table in tables]
        counter = Counter()
        for table, chosen in zip(tables, rows, strict=True):
            counter.expect(len(chosen))
            counter.add_counted(table.words[chosen], table.counts[chosen])
        return _exported(counter)

    data = np.empty(sum(len(table.words.data) for table in tables), np.uint8)
    offsets, counts, buckets = np.zeros(most + 1, np.int64), np.empty(most, np.int64), np.empty(most, np.uint8)
    words = size = 0
    for part in workers.map(add_part, range(parts)):
        rows = slice(words, words + len(part))
        offsets[1:][rows], counts[rows], buckets[rows] = part.words.ends + size, part.counts, part.buckets
        data[size : size + len(part.words.data)] = part.words.data
        words, size = rows.stop, size + len(part.words.data)
    for array, length in ((data, size), (offsets, words + 1), (counts, words), (buckets, words)):
        array.resize(length, refcheck=False)
    return WordCounts(TextBatch.from_offsets(data, offsets), counts, buckets)


def _exported(counter: Counter) -> WordCounts:
    data, offsets, counts, shares = counter.export()
    return WordCounts(TextBatch.from_offsets(data, offsets), counts, shares)
