"""The scanner under each pre-tokenizer, against the regular expression as `tokenizers` runs it."""

from functools import cache
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers

from bart_prep.base.batch import TextBatch
from bart_prep.bpe._scanner import Scanner
from bart_prep.bpe.patterns import PRETOKENIZERS, pattern_of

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
