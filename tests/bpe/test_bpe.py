"""The scanner, the counter, the merge loop and the encoder, against `tokenizers` and against their naive twins."""

import random
import runpy
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import CORPUS_LINES, ROOT, naive
from tokenizers import pre_tokenizers

from bart_prep import DataError
from bart_prep.base.batch import IdBatch, TextBatch
from bart_prep.base.workers import Workers
from bart_prep.bpe import bpe_training
from bart_prep.bpe._scanner import Scanner
from bart_prep.bpe.bpe_encoding import ByteLevelEncoder
from bart_prep.bpe.vocabulary import Vocabulary, token_to_bytes
from bart_prep.bpe.word_counting import WordCounter, WordCounts


def count(lines, threads=1, prefix_space=False):
    counter = WordCounter(prefix_space=prefix_space)
    with Workers(threads) as workers:
        list(workers.map(counter.add, TextBatch.of(lines).split_by_size(40 if len(lines) < 100 else 5000)))
        return counter.finish(workers)


def train(counts, size, special=naive.BART_TOKENS, min_frequency=0, threads=1):
    vocabulary = Vocabulary.initial(special)
    with Workers(threads) as workers:
        return bpe_training.MergeTrainer.from_scratch(
            vocabulary, counts, size, min_frequency=min_frequency, workers=workers
        ).learn()


def counted(words):
    return WordCounts.of(TextBatch.of(words), np.array(list(words.values())))


def hf_split(text, prefix_space=False):
    pieces = pre_tokenizers.ByteLevel(add_prefix_space=prefix_space).pre_tokenize_str(text)
    return [token_to_bytes(piece) for piece, _ in pieces]


@given(naive.documents, st.booleans())
def test_scanner_cuts_as_tokenizers_does(lines, prefix_space):
    expected = [hf_split(line, prefix_space) for line in lines]
    assert Scanner(prefix_space, False).split(TextBatch.of(lines)) == expected


@given(naive.documents, st.booleans())
def test_scanner_cuts_as_the_regular_expression_does(lines, phrases):
    assert Scanner(False, phrases).split(TextBatch.of(lines)) == [naive.split(line, phrases) for line in lines]


def test_scanner_on_every_short_string_of_awkward_pieces():
    pieces = ["a", "s", "ll", "'", " ", "1", ".", "\n", "\u3000", "é", ""]
    lines = sorted({a + b + c + d for a in pieces for b in pieces for c in pieces for d in pieces})
    assert Scanner(False, False).split(TextBatch.of(lines)) == [hf_split(line) for line in lines]


@pytest.mark.slow
def test_class_table_is_that_of_the_installed_tokenizers():
    table = runpy.run_path(str(ROOT / "scripts/make_unicode_classes.py"))["table"]()
    assert (ROOT / "bart_prep/bpe/unicode_classes.txt").read_text() == table


@pytest.mark.parametrize("threads", [1, 3])
def test_counter_counts_every_word(threads):
    counts = count(CORPUS_LINES, threads)
    expected = Counter(word for line in CORPUS_LINES for word in hf_split(line))
    assert sorted(zip(counts.words.to_bytes(), counts.counts.tolist(), strict=True)) == sorted(expected.items())


def test_worked_example():
    lines = ["hug"] * 10 + ["pug"] * 5 + ["pun"] * 12 + ["bun"] * 4 + ["hugs"] * 5
    assert train(count(lines), 264).merges == [("u", "g"), ("u", "n"), ("h", "ug")]


@given(
    naive.documents, st.integers(261, 300), st.integers(0, 3), st.integers(1, 4), st.sampled_from(["ab", "aa", "<x>"])
)
@example(["aaa", "aaaa", "aaaaa aaaaaaa"], 280, 0, 2, "<x>")
@example(["abab", "ababab ab"], 280, 0, 1, "ab")
@example(["ab cd ef", "  \t\t   "], 280, 0, 1, "<x>")
def test_trainer_equals_tokenizers_and_the_naive_one(lines, size, min_frequency, threads, extra):
    special = [*naive.BART_TOKENS, extra]
    ours = train(count(lines, threads), size, special, min_frequency, threads)
    assert ours == naive.hf_train(lines, size, special, min_frequency)
    words = Counter(word for line in lines for word in naive.split(line))
    assert ours == naive.train(words, size, special, min_frequency)


@pytest.mark.parametrize(("threads", "size", "prefix_space"), [(1, 3000, False), (2, 400, True), (16, 50000, False)])
def test_trainer_equals_tokenizers_on_real_text(threads, size, prefix_space):
    ours = train(count(CORPUS_LINES, threads, prefix_space), size, threads=threads)
    assert ours == naive.hf_train(CORPUS_LINES, size, prefix_space=prefix_space)


def test_trainer_is_exact_when_it_must_index_again_for_rarer_pairs():
    words = Counter(word for line in CORPUS_LINES[:60] for word in hf_split(line)) + Counter({b" often": 10**7})
    assert train(counted(words), 500, threads=3) == naive.train(words, 500)


def test_counts_above_32_bits():
    words = {b"xy": 2**31 + 1, b"pq": 2**40, b"cd": 2**31 - 1, b"xyz": 2**32, b"ab": 7, b"abab": 1}
    ours = train(counted(words), 270)
    assert ours.merges[:4] == [("p", "q"), ("x", "y"), ("xy", "z"), ("c", "d")]
    assert ours == naive.train(words, 270)


def test_a_job_that_cannot_fit_is_refused_with_advice(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    with pytest.raises(DataError, match="--min-word-count"):
        train(counted({b"a" * 100_000: 1}), 300)


@given(naive.documents, naive.documents, st.integers(261, 300))
def test_encoder_equals_tokenizers_and_the_naive_one(learned_from, lines, size):
    vocabulary = naive.hf_train(learned_from, size)
    lines += learned_from
    ours = ByteLevelEncoder(vocabulary, cache_bits=10).encode(TextBatch.of(lines)).to_lists()
    assert ours == [one.ids for one in naive.hf_tokenizer(vocabulary).encode_batch(lines)]
    assert ours == [naive.encode(vocabulary, line) for line in lines]


@given(naive.documents, st.randoms(use_true_random=False))
def test_encoder_follows_merges_in_any_order_and_listed_twice(lines, generator):
    vocabulary = naive.hf_train(lines, 290)
    vocabulary.merges += vocabulary.merges[::3]
    generator.shuffle(vocabulary.merges)
    ours = ByteLevelEncoder(vocabulary, cache_bits=10).encode(TextBatch.of(lines)).to_lists()
    assert ours == [one.ids for one in naive.hf_tokenizer(vocabulary).encode_batch(lines)]


@pytest.mark.parametrize("cache_bits", [9, 12, 21])
def test_encoder_is_exact_when_threads_share_a_cache_that_fills(cache_bits):
    vocabulary = naive.hf_train(CORPUS_LINES, 1000)
    generator = random.Random(0)
    lines = CORPUS_LINES + ["".join(generator.choices("aeinrst語", k=size)) for size in range(400)] * 2
    encoder = ByteLevelEncoder(vocabulary, cache_bits=cache_bits)
    with Workers(4) as workers:
        ours = IdBatch.concatenate(list(workers.map(encoder.encode, TextBatch.of(lines).split_by_size(3000))))
    assert ours.to_lists() == [one.ids for one in naive.hf_tokenizer(vocabulary).encode_batch(lines)]


def test_encoder_tells_apart_words_that_start_alike_once_it_knows_them():
    lines = [letter * size + end for letter in "a\0é" for size in range(20) for end in ("", "b")]
    lines += [" ".join(lines), " a" * 100]  # words that lie far apart, and close together
    vocabulary = naive.hf_train(lines, 1000)  # so each word is one token
    expected = [one.ids for one in naive.hf_tokenizer(vocabulary).encode_batch(lines)]
    encoder = ByteLevelEncoder(vocabulary, cache_bits=12)
    for _ in range(3):  # merged, then from the shared cache, then from the thread's own table
        assert encoder.encode(TextBatch.of(lines)).to_lists() == expected


def test_a_megabyte_of_one_character():
    lines = ["a" * 2**20, " " * 2**20]
    vocabulary = train(count(lines), 1000)
    assert len(vocabulary.merges) == 40
    assert ByteLevelEncoder(vocabulary).encode(TextBatch.of(lines)).lengths.tolist() == [1, 1]
