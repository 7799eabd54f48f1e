"""Each step of the Unigram trainer against a naive version, and the whole against the library's trainer."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS_LINES, cli, contents, read_sequences, write_lines

from bart_prep.base.batch import TextBatch
from bart_prep.base.workers import Workers
from bart_prep.bpe.word_counting import WordCounts
from bart_prep.unigram import unigram_training
from bart_prep.unigram.unigram_training import Alphabet, find_seeds

UNIGRAM = ["--model-type", "unigram"]


def tables(longest):
    words = st.text("aab é日🙂\t", min_size=1, max_size=longest)
    return st.dictionaries(words, st.sampled_from([1, 1, 2, 7, 5000]), min_size=1, max_size=12)


def prepared(table):
    words = WordCounts.of(TextBatch.of(table), np.array(list(table.values())))
    alphabet = Alphabet.of(words)
    return alphabet, alphabet.cut_runs(words)


def naive_alphabet(table):
    counts = Counter()
    for word, count in table.items():
        counts.update({one: count * word.count(one) for one in word if one >= " "})
    chosen, covered = {" "}, 0
    for character in sorted(counts, key=lambda one: (-counts[one], one)):
        if covered < 0.9995 * counts.total():
            chosen.add(character)
        covered += counts[character]
    return chosen


def naive_runs(table):
    known = naive_alphabet(table)
    parts = [(part, count) for word, count in table.items() for part in split_at_unknown(word, known)]
    return [(part[at : at + 64], count) for part, count in parts for at in range(0, len(part), 64)]


def split_at_unknown(word, known):
    return "".join(one if one in known else "|" for one in word).split("|")


def naive_substrings(runs):
    """Those that occur twice, and have no one character always before them or always after them."""
    counts, before, after = Counter(), defaultdict(set), defaultdict(set)
    for run, count in runs:
        for start in range(len(run)):
            for end in range(start + 2, min(len(run), start + 16) + 1):
                text = run[start:end]
                counts[text] += count
                before[text].add(run[:start][-1:])
                after[text].add(run[end : end + 1] if len(text) < 16 else "")
    varied = [text for text in counts if all(len(side[text]) > 1 or "" in side[text] for side in (before, after))]
    return sorted(((text, counts[text]) for text in varied if counts[text] > 1), key=lambda one: (-one[1], one[0]))


def all_cuts(text, pieces):
    if not text:
        return [[]]
    firsts = [text[:end] for end in range(1, len(text) + 1) if text[:end] in pieces]
    return [[first, *rest] for first in firsts for rest in all_cuts(text[len(first) :], pieces)]


def probabilities_of(model):
    return dict(zip((piece.replace("▁", " ") for piece in model.pieces()), model.probabilities()[1:], strict=True))


@given(tables(12), st.sampled_from([1, 9]), st.integers(1, 60), st.integers(1, 3))
def test_the_alphabet_the_runs_and_the_seeds(table, repeats, most, threads):
    table = {word * repeats: count for word, count in table.items()}
    alphabet, runs = prepared(table)
    assert sorted(zip(runs.to_strings(), runs.counts, strict=True)) == sorted(naive_runs(table))
    with Workers(threads) as workers:
        found = find_seeds(runs, alphabet, most, ["aa", "▁a"], workers)
    spelled, first = found.to_strings(), 1 + len(alphabet.codes)
    assert spelled[:first] == ["", *sorted(naive_alphabet(table))]
    expected = [one for one in naive_substrings(naive_runs(table)) if one[0] not in ("aa", " a")]
    assert list(zip(spelled[first:], found.counts[first:], strict=True)) == expected[:most]


@given(tables(9))
def test_expected_counts_losses_and_pruning(table):
    alphabet, runs = prepared(table)
    with Workers(2) as workers:
        model = unigram_training.UnigramModel(runs, find_seeds(runs, alphabet, 100, [], workers), workers)
        for _ in range(3):
            pieces, expected = probabilities_of(model), Counter()
            for run, count in naive_runs(table):
                cuts = [(cut, math.prod(map(pieces.get, cut))) for cut in all_cuts(run, pieces)]
                whole = sum(weight for _, weight in cuts)
                for cut, weight in cuts:
                    for piece in cut:
                        expected[piece] += count * weight / whole
            model.estimate()
            assert model.counts[1:].tolist() == pytest.approx([expected[piece] for piece in pieces], abs=1e-6)

            pieces = probabilities_of(model)
            losses = dict(zip(pieces, model.losses()[1:], strict=True))
            for piece in (piece for piece in pieces if len(piece) > 1):
                cuts = [(len(cut), math.prod(map(pieces.get, cut))) for cut in all_cuts(piece, pieces.keys() - {piece})]
                best = [size for size, weight in cuts if weight > 0.999999 * max(weight for _, weight in cuts)]
                assert any(abs(losses[piece] - expected[piece] * (size - 1)) < 1e-5 for size in best)

            size = max(len(alphabet.codes), len(pieces) * 2 // 3)
            model.keep(size)
            assert set(probabilities_of(model)) == set(sorted(pieces, key=lambda piece: -losses[piece])[:size])


def test_huge_counts_and_long_rare_words_stay_finite():
    rare = "".join(map(chr, range(0x4E00, 0x4E40)))
    words = WordCounts.of(TextBatch.of(["a" * 200, " ab", rare, rare[:9]]), np.array([10**13, 10**15, 1, 10**13]))
    with Workers(1) as workers:
        scores = unigram_training.train(words, Alphabet.of(words), 20, [], workers)
    assert {"a" * 16, "▁ab", rare[:9]} <= set(scores)
    assert sum(map(math.exp, scores.values())) == pytest.approx(1, abs=1e-4)


@pytest.fixture(scope="module")
def unigram(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unigram")
    cli("train-tokenizer", corpus, "-o", folder, "-v", 1500, *UNIGRAM, "-t", 1)
    return folder


def test_threads_and_the_division_of_the_work_change_nothing(corpus, unigram, tmp_path, monkeypatch):
    monkeypatch.setattr(unigram_training, "_BLOCK", 999)
    monkeypatch.setattr(unigram_training, "_MIN_SEARCHES", 3)
    cli("train-tokenizer", corpus, "-o", tmp_path, "-v", 1500, *UNIGRAM, "-t", 3)
    assert contents(tmp_path) == contents(unigram)


def test_word_counts_from_tasks_give_the_same_model(unigram, tmp_path):
    files = [write_lines(tmp_path / f"{part}.txt", CORPUS_LINES[part::2]) for part in range(2)]
    for task in range(2):
        cli("count-words", *files, "-o", tmp_path / "counts", *UNIGRAM, "--task-index", task, "--task-count", 2)
    cli("train-tokenizer", "--word-counts", tmp_path / "counts", "-o", tmp_path / "t", "-v", 1500, *UNIGRAM)
    assert contents(tmp_path / "t") == contents(unigram)
    cli("count-words", *files, "-o", tmp_path / "for-bpe")
    refusal = cli("train-tokenizer", "--word-counts", tmp_path / "for-bpe", "-o", tmp_path / "u", *UNIGRAM, status=2)
    assert "counted with --model-type bpe" in refusal.stderr


def test_held_out_text_takes_at_most_a_percent_more_tokens_than_with_the_librarys_trainer(tmp_path):
    corpus = write_lines(tmp_path / "corpus.txt", [line for row, line in enumerate(CORPUS_LINES) if row % 5])
    tokens = {}
    for backend in ("builtin", "sentencepiece"):
        cli("train-tokenizer", corpus, "-o", tmp_path / backend, "-v", 1500, *UNIGRAM, "--backend", backend)
        model = sentencepiece.SentencePieceProcessor(str(tmp_path / backend / "spm.unigram.model"))
        assert len(model) == 1500
        tokens[backend] = sum(map(len, model.encode(CORPUS_LINES[::5])))
    assert tokens["builtin"] <= 1.01 * tokens["sentencepiece"]


def test_special_tokens_that_the_corpus_spells_stay_text(tmp_path):
    special, line = ["[sv]", "###", "▁hej", "ord"], "[sv] hej ### ord\tord.### <mask>"
    corpus = write_lines(tmp_path / "corpus.txt", ["No tab here, so this is no table.", *[line] * 50])
    cli("train-tokenizer", corpus, "-o", tmp_path / "t", *UNIGRAM, *(f"--special-token={one}" for one in special))
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / "t/spm.unigram.model"))
    assert model.id_to_piece([5, 6, 7, 8]) == special
    cli("encode", corpus, "--tokenizer", tmp_path / "t", "-o", tmp_path / "data")
    ids = read_sequences(tmp_path / "data/corpus/train")[1]
    assert ids == model.encode(line) and min(ids) > 8 and model.decode(ids) == line
    cli("encode", corpus, "--tokenizer", tmp_path / "t", "-o", tmp_path / "allowed", "--allow-special", "[sv]")
    assert read_sequences(tmp_path / "allowed/corpus/train")[1].count(5) == 1


@pytest.mark.parametrize("lines", [["a"], ["\x01\x02"], ["語" * 300_000]], ids=["a letter", "controls", "one word"])
def test_odd_corpora_give_a_model_that_loses_nothing(tmp_path, lines):
    result = cli("train-tokenizer", write_lines(tmp_path / "c.txt", lines), "-o", tmp_path / "t", *UNIGRAM)
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / "t/spm.unigram.model"))
    assert f"the vocabulary stopped at {len(model)}" in result.stderr
    assert model.decode(model.encode(f"{lines[0][:99]} b\n")) == f"{lines[0][:99]} b\n"
