"""Tables of word counts: how they are made from a sample, written to disk, checked and added up.

A table of N words holds N, then N counts and N + 1 offsets (all 64-bit and little-endian), and then the words' bytes.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bart_prep.base.batch import TextBatch, offsets_of
from bart_prep.base.errors import DataError
from bart_prep.base.manifest import Manifest
from bart_prep.base.ranges import SharedFile
from bart_prep.base.workers import Workers
from bart_prep.bpe.word_counting import WordCounter, WordCounts, sum_word_counts
from bart_prep.corpus.sampling import TrainingText
from bart_prep.settings.tokenizer_settings import CountSettings
from bart_prep.shuffle.sorted_runs import stable_order
from bart_prep.tokenizer.byte_level import normalize_unicode

_MOST_TEXT = 2**52  # the bytes that a table may stand for: 4 PB, so that no sum of counts overflows
_LAST_UTF8_BYTE = 0xF4


class StoredTable(NamedTuple):
    """A table that is the only file of a manifest in `folder`."""

    folder: Path
    manifest: Manifest


def count_sample(
    sample: TrainingText, settings: CountSettings, workers: Workers, *, phrases: bool = False
) -> WordCounts:
    """Counts the words as the built-in trainer of the model type needs them, or else a BPE's phrases.

    The text is first normalized as the model will normalize it. The counts of several parts add up.
    """
    if settings.model_type == "unigram":
        from bart_prep.tokenizer.sentence_piece import make_model_normalizer
        from bart_prep.tokenizer.unigram_trainer import empty_unigram_model

        normalize = make_model_normalizer(empty_unigram_model(settings))
        counter = WordCounter(pretokenizer="marks")
    else:
        normalize = partial(normalize_unicode, normalize=settings.normalize)
        counter = WordCounter(
            prefix_space=settings.add_prefix_space, phrases=phrases, pretokenizer=settings.pretokenizer
        )
    sample.feed("Counting phrases" if phrases else "Counting words", lambda batch: counter.add(normalize(batch)))
    return counter.finish(workers)


def write_table(file: SharedFile, table: WordCounts, *, ordered: bool = False) -> None:
    """Writes a table. If it is `ordered`, its bytes do not depend on how threads and tasks shared the counting."""
    rows = stable_order(table.words.hashes(0).view(np.int64)) if ordered else slice(None)
    words = table.words[rows]
    for column in ([len(table)], table.counts[rows], offsets_of(words.lengths)):
        file.write(np.ascontiguousarray(column, "<i8"))
    file.write(words.join())


def add_up_tables(stored: Sequence[StoredTable], workers: Workers) -> WordCounts:
    """Returns the sum of the tables. They are added a few at a time, so the memory depends on the sum alone."""
    tables: list[WordCounts] = []
    for folder, manifest in stored:
        file = manifest.outputs[0]
        tables.append(_parse_table(file.read_verified(folder), folder / file.path))
        if sum(map(len, tables[1:])) > len(tables[0]):
            tables = [sum_word_counts(tables, workers)]
    return sum_word_counts(tables, workers)


def _parse_table(content: bytes, path: Path) -> WordCounts:
    """Returns the table in a file's content, after checking every number in it.

    A checksum shows only that the file is what its writer wrote, and a kernel follows the offsets without checks.
    """
    damaged = DataError(f"{path} is damaged. Remove it, and run `bart-prep count-words` again.")
    words = int.from_bytes(content[:8], "little")
    text_start = 16 * (words + 1)
    if text_start > len(content):
        raise damaged
    numbers = np.frombuffer(content, np.int64, 2 * words + 1, 8)
    counts, offsets = numbers[:words], numbers[words:]
    text = np.frombuffer(content, np.uint8)[text_start:]
    if offsets[0] != 0 or offsets[-1] != len(text) or (offsets[1:] <= offsets[:-1]).any() or (counts < 1).any():
        raise damaged
    if np.dot(np.diff(offsets), counts.astype(float)) > _MOST_TEXT or text.max(initial=0) > _LAST_UTF8_BYTE:
        raise damaged
    return WordCounts.of(TextBatch.from_offsets(text, offsets), counts)
