"""Training in little memory gives the same merges, or is refused with a sample size that fits."""

import os
import re
import resource
import subprocess
import threading
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BART_PREP, CORPUS_LINES, naive, require, write_lines

from bart_prep import DataError
from bart_prep.base.batch import TextBatch
from bart_prep.base.workers import Workers
from bart_prep.bpe import bpe_training, word_counting
from bart_prep.bpe._merger import Merger
from bart_prep.bpe._scanner import Scanner
from bart_prep.bpe.vocabulary import Vocabulary


def chinese(characters):
    """Characters by Zipf's law, with a comma every 12 or so, so that hardly a word comes twice."""
    generator, weights = np.random.default_rng(0), 1 / (np.arange(5000) + 10)
    codes = (0x4E00 + generator.choice(5000, characters, p=weights / weights.sum())).astype("<u2")
    codes[generator.random(characters) < 1 / 12] = 0xFF0C
    text = codes.tobytes().decode("utf-16-le")
    return [text[at : at + 300] for at in range(0, characters, 300)]


def count(lines, workers):
    counter = word_counting.WordCounter()
    list(workers.map(counter.add, TextBatch.of(lines).split_by_size(20_000)))
    return counter.finish(workers)


def train(lines, size, threads, room):
    with pytest.MonkeyPatch.context() as patch, Workers(threads) as workers:
        patch.setattr(bpe_training, "_ENOUGH_ROOM", room)
        vocabulary = Vocabulary.initial(naive.BART_TOKENS)
        return bpe_training.MergeTrainer.from_scratch(
            vocabulary, count(lines, workers), size, min_frequency=0, workers=workers
        ).learn()


@given(naive.documents, st.integers(261, 300), st.integers(1, 3), st.sampled_from([0, 100, 400]))
def test_the_merges_are_the_same_however_little_room_the_lists_have(lines, size, threads, room):
    assert train(lines, size, threads, room) == naive.hf_train(lines, size)


@pytest.mark.parametrize(("threads", "size"), [(1, 2000), (3, 2000), (2, 65_535), (2, 65_536)])
def test_so_they_are_on_chinese_and_english_with_cells_of_either_width(threads, size):
    lines = chinese(6000 if size > 2000 else 40_000) + CORPUS_LINES[:200] * 3
    assert train(lines, size, threads, 0) == naive.hf_train(lines, size)


@pytest.mark.parametrize("tokens", [65_530, 65_531, 70_000])
def test_ids_at_the_edge_of_sixteen_bits(tokens):
    special = [f"<{number}>" for number in range(tokens - 256)]
    with Workers(1) as workers:
        counts = count(["hug hugs hugging"], workers)
        ours = bpe_training.MergeTrainer.from_scratch(
            Vocabulary.initial(special), counts, tokens + 5, min_frequency=0, workers=workers
        )
        assert ours.learn() == naive.train({b"hug": 1, b" hugs": 1, b" hugging": 1}, tokens + 5, special)


@pytest.mark.parametrize("threads", [1, 3, 12])
def test_counts_are_the_same_when_tables_are_set_aside_and_added_up(threads, monkeypatch):
    for name, value in {"_BYTES_FOR_ALL_TABLES": 50_000, "_MIN_BYTES_PER_TABLE": 0, "_WORDS_AT_A_TIME": 700}.items():
        monkeypatch.setattr(word_counting, name, value)
    lines = chinese(50_000) + CORPUS_LINES
    with Workers(threads) as workers:
        counts = count(lines, workers)
    expected = Counter(word for words in Scanner(False, False).split(TextBatch.of(lines)) for word in words)
    assert sorted(zip(counts.words.to_bytes(), counts.counts.tolist(), strict=True)) == sorted(expected.items())


def test_counting_stops_before_the_memory_is_full(monkeypatch):
    monkeypatch.setattr(word_counting, "memory_left", lambda: 1_200_000)
    with Workers(1) as workers:
        with pytest.raises(DataError, match=r"pass -m 0\.0001 "):
            count(chinese(300_000), workers)
        assert len(count(chinese(100_000 // 3), workers)) > 2000


def test_a_failed_allocation_while_adding_up_names_a_smaller_sample(monkeypatch):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr(word_counting, "sum_word_counts", fail)
    with Workers(1) as workers, pytest.raises(DataError, match=r"ran out of memory.*pass -m 0\.00005 "):
        count(["x" * 1000] * 100, workers)


@pytest.mark.slow
def test_under_a_real_limit_the_named_sample_fits_and_gives_what_it_gives_without_one(tmp_path):
    require(os.path.exists("/proc/self/statm"), "Linux")
    corpus = write_lines(tmp_path / "zh.txt", chinese(5_000_000))

    def run(name, limit, *flags):
        command = [*BART_PREP, "train-tokenizer", corpus, "-o", tmp_path / name, "-t", "1", *flags]
        limited = ["bash", "-c", f'ulimit -v {limit} && exec "$@"', "bash", *command]
        return subprocess.run(limited, capture_output=True, text=True)

    refused = run("whole", 450_000)
    assert refused.returncode == 1 and "Learning merges" not in refused.stderr, refused.stderr
    [fitting] = re.findall(r"pass -m ([\d.]+) ", refused.stderr)
    assert 0.001 < float(fitting) < 0.015
    for name, limit in (("limited", 450_000), ("free", "unlimited")):
        done = run(name, limit, "-m", fitting)
        assert done.returncode == 0, done.stderr
    assert (tmp_path / "limited/tokenizer.json").read_bytes() == (tmp_path / "free/tokenizer.json").read_bytes()


def test_a_helper_without_work_goes_to_sleep():
    require(hasattr(resource, "RUSAGE_THREAD"), "Linux")
    merger, sleeps = Merger(2, 256, 300, None), []

    def assist():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
        merger.assist(1)
        sleeps.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before)

    helper = threading.Thread(target=assist)
    helper.start()
    time.sleep(0.5)
    merger.dismiss()
    helper.join()
    assert sleeps[0] > 10  # a thread that spins or yields gives up the processor of its own accord only for the GIL
