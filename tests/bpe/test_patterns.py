"""The scanner under each pre-tokenizer, against the regular expression as `tokenizers` runs it."""

import random
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS_LINES, cli, naive
from tokenizers import Regex, pre_tokenizers

from bart_prep.base.batch import TextBatch
from bart_prep.bpe._scanner import Scanner
from bart_prep.bpe.patterns import PRETOKENIZERS, pattern_of
from bart_prep.tokenizer.loading import load_tokenizer

PIECES = [*"as1²     .,;:('’<[«।🙂\t\n\xa0\u3000é語क\u093f\u0301\u200d\u200b\U00011001\U00010400", "ll"]
texts = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)


@cache
def library(pretokenizer, phrases):
    return pre_tokenizers.Split(Regex(pattern_of(pretokenizer, phrases)), "isolated")


def assert_same_cuts(lines, pretokenizer, phrases):
    ours = Scanner(False, phrases, pretokenizer).split(TextBatch.of(lines))
    for line, words in zip(lines, ours, strict=True):
        assert words == [word.encode() for word, _ in library(pretokenizer, phrases).pre_tokenize_str(line)]


@pytest.mark.parametrize(
    ("pretokenizer", "phrases", "words"),
    [
        ("gpt2", False, 'He| said|,| "|don|\'t|."| <|s|>| ह|ि|न|्|द|ी।'),
        ("marks", False, 'He| said|,| "|don|\'t|."| <|s|>| हिन्दी|।'),
        ("punctuation", False, 'He| said,| "don\'t."| <|s>| हिन्दी।'),
        ("marks", True, "so it is|,| and was|.| Then"),
        ("punctuation", True, "so it is, and was.| Then"),
    ],
)
def test_worked_examples(pretokenizer, phrases, words):
    [ours] = Scanner(False, phrases, pretokenizer).split(TextBatch.of([words.replace("|", "")]))
    assert b"|".join(ours).decode() == words


@pytest.mark.parametrize(("pretokenizer", "phrases"), list(product(PRETOKENIZERS, [False, True])))
@given(lines=st.lists(texts, max_size=12))
def test_scanner_cuts_as_the_pattern_does(lines, pretokenizer, phrases):
    assert_same_cuts(lines, pretokenizer, phrases)


@pytest.mark.parametrize(("pretokenizer", "phrases"), [("marks", True), ("punctuation", False), ("punctuation", True)])
def test_scanner_on_every_short_string_of_awkward_pieces(pretokenizer, phrases):
    pieces = ["s", "\u093f", "1", " ", "\u3000", ",", "'", "’", "«", "🙂", "<", ""]
    assert_same_cuts(sorted(set(map("".join, product(pieces, repeat=4)))), pretokenizer, phrases)


@pytest.mark.parametrize(("pretokenizer", "phrases"), list(product(PRETOKENIZERS, [False, True])))
def test_texts_and_words_that_are_longer_than_the_scanners_window(pretokenizer, phrases):
    generator = random.Random(0)
    lines = ["".join(generator.choices(PIECES, k=size)) for size in [300_000, 5, 9000, 0, 30_000]]
    lines += ["a" * size + " b\u3000 語" for size in range(16_360, 16_390)]
    lines += [f"a{one * 40_000}b c" for one in " 語,"]
    assert_same_cuts(lines, pretokenizer, phrases)


@pytest.mark.parametrize("pretokenizer", ["marks", "punctuation"])
def test_scanner_on_every_code_point(pretokenizer):
    """A run of one class is one word, so a code point in the wrong class makes a cut, or hides one."""
    characters = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    assert_same_cuts([characters[at : at + 1025] for at in range(0, len(characters), 1024)], pretokenizer, False)


def test_the_patterns_of_saved_tokenizers_stay():
    letter, sign = r"[\p{L}\p{M}\u200C\u200D]", r"[^\s\p{L}\p{M}\u200C\u200D\p{N}]"
    word, white = rf"(?:{letter}+(?:['’]{letter}+)*|\p{{N}}+)", r"\s+(?!\S)|\s+"
    assert pattern_of("gpt2", True) == (
        r"'s|'t|'re|'ve|'m|'ll|'d| ?(?:\p{L}+|\p{N}+)(?: \p{L}+| \p{N}+)*| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
    )
    assert pattern_of("marks", False) == rf"'s|'t|'re|'ve|'m|'ll|'d| ?{letter}+| ?\p{{N}}+| ?{sign}+|{white}"
    assert pattern_of("punctuation", True) == (rf" ?{sign[:-1]}<\[]?{word}(?:[,;:]? {word})*{sign}*| ?{sign}+|{white}")


@pytest.mark.parametrize(
    "flags", [["--multiword-share", "0.2"], ["--add-prefix-space", "--pretokenizer", "punctuation"]]
)
def test_a_text_of_many_windows_has_the_librarys_ids(corpus, tmp_path, flags):
    cli("train-tokenizer", corpus, "-o", tmp_path, "-v", 900, *flags)
    lines = [" ".join(CORPUS_LINES * 5), "short", "\n".join(CORPUS_LINES)]
    encoded = load_tokenizer(tmp_path).encoder()(TextBatch.of(lines), None)
    assert encoded.to_lists() == naive.hf_ids(tmp_path / "tokenizer.json", lines)


def test_dropout_in_a_text_of_many_windows_goes_by_its_own_seed(bpe):
    encode, long = load_tokenizer(bpe).encoder(dropout=0.3), " ".join(CORPUS_LINES)
    together = encode(TextBatch.of([long, "the last text", long]), np.array([1, 2, 3], np.uint64)).to_lists()
    alone = [
        encode(TextBatch.of([text]), np.array([seed], np.uint64)) for text, seed in [("the last text", 2), (long, 3)]
    ]
    assert together[1:] == [one.ids.tolist() for one in alone] and together[0] != together[2]
