"""Spelling, packing and noise, on cases worked out by hand. Tokens are separated by | here."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bart_prep.bpe.vocabulary import ALPHABET
from bart_prep.denoising.noise import Noise, NoiseSettings
from bart_prep.denoising.samples import PackedSamples
from bart_prep.denoising.spelling import Spelling

MASK = 4


def encoded(tokens):
    tokens = tokens.split("|")
    symbols = list(dict.fromkeys(["<s>", "<pad>", "</s>", "<unk>", "<mask>", *tokens]))
    return Spelling(symbols), np.array([symbols.index(token) for token in tokens]), symbols


def outcomes(tokens, times=300, tags=(), **amounts):
    spelling, ids, symbols = encoded(tokens)
    noise = Noise(NoiseSettings(**amounts), MASK, len(symbols), tags)
    sources = (noise(ids, spelling, np.random.default_rng(seed)) for seed in range(times))
    return Counter("|".join(symbols[id] for id in source) for source in sources)


@pytest.mark.parametrize(
    ("tokens", "expected"),  # S starts a sentence, W a word, c a character, and - nothing
    [
        ("<s>|Pi|Ġis|Ġ3|.|14|.|ĠRe|ally|?|!|ĠYes|</s>|No|</s>", "SSWWcccWcccSSSS"),
        ('He|Ġsaid|Ġ"|go|."|ĠShe|Ġwent|.|)|ĠSo', "SWWccSWccS"),
        ("a|Ġbird|.|Ċ|C|Ċ|d", "SWcSWWW"),
        ("ä¸Ń|æĸ|ĩ|ãĢĤ|ä¸|Ń|ãĢĤ|ãĢį|A|Ġb", "SW-cS-ccSW"),  # 中文。中。」A b
        ("a|ĠÃ|¥|ðł|®·|íķľ", "SW-W-c"),  # a å𠮷한
        ("▁Pi|▁|3|.|14|.|▁Next|中文|字|。|「|カ|ー", "SWccccWWWcSWc"),
        ("▁a|<0xE4>|<0xB8>|<0xAD>|！|b|<U+000A>|c", "SW--cSWW"),
        ("play|##ing|.|next", "ScWS"),
    ],
)
def test_what_each_token_starts(tokens, expected):
    spelling, ids, _ = encoded(tokens)
    assert "".join("-cWS"[start] for start in spelling.find_starts(ids)) == expected


WORDS = "the|river|runs|past|old|stone|bridge|and|small|village|saw|today"


@pytest.mark.parametrize(
    "tokens",
    [
        "13|262|11",
        "|".join(map(str, range(200))) + "|▁",
        *(f"riv@@|er|st@@|one|{stray}" for stray in ("plain", "Ġ@@", "▁", "##news")),
        "riv|er</w>|st|one</w>|Ġ",
        *(f"{WORDS}|{stray}" for stray in ("plain", "Ġgantija", "▁", "ħobż")),
    ],
)
def test_a_dictionary_that_marks_no_word_starts_is_refused_whatever_stray_symbol_it_has(tokens):
    with pytest.raises(ValueError, match="where words start"):
        encoded(tokens)


@pytest.mark.parametrize(
    "symbols",
    [
        ["Ġa", "Ġb", "x@@"],
        ["▁a", "▁", *WORDS.split("|"), *WORDS.upper().split("|")],
        ["Ġa", *ALPHABET, *map(str, range(999))],
    ],
    ids=["a stray @@", "SentencePiece with few spaces", "bytes with few spaces"],
)
def test_a_vocabulary_with_few_word_starts_is_taken(symbols):
    assert Spelling(symbols).join_bytes(np.array([0])) == b" a"


def test_sentences_take_every_order_within_their_document():
    found = outcomes("<s>|ĠAlpha|.|ĠB|b|!|ĠC|?|</s>|ĠDelta|.|ĠE|!|ĠOpen|</s>", permute_sentences=1)
    a, b, c = "ĠAlpha|.", "ĠB|b|!", "ĠC|?"
    firsts = [(a, b, c), (a, c, b), (b, a, c), (b, c, a), (c, a, b), (c, b, a)]
    assert set(found) == {
        f"<s>|{'|'.join(one)}|</s>|{two}|</s>"
        for one in firsts
        for two in ("ĠDelta|.|ĠE|!|ĠOpen", "ĠE|!|ĠDelta|.|ĠOpen")
    }


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        ({}, {"<mask>|Ġc|d", "a|b|<mask>"}),
        ({"replace_length": 0}, {"Ġc|d", "a|b"}),
        ({"replace_length": -1}, {"<mask>|<mask>|Ġc|d", "a|b|<mask>|<mask>"}),
        ({"mask": 0.25, "mask_length": "subword"}, {"<mask>|b|Ġc|d", "a|<mask>|Ġc|d", "a|b|<mask>|d", "a|b|Ġc|<mask>"}),
        ({"mask": 0, "rotate": 1}, {"a|b|Ġc|d", "Ġc|d|a|b"}),
        ({"mask": 0, "insert": 0.1}, {"<mask>|a|b|Ġc|d", "a|b|<mask>|Ġc|d", "a|b|Ġc|d|<mask>"}),
        ({"mask": 0, "insert": 1, "max_source_positions": 6}, {"a|b|Ġc|d"}),
    ],
)
def test_each_kind_of_noise_on_two_words(amounts, expected):
    found = outcomes("<s>|a|b|Ġc|d|</s>", **({"mask": 0.5, "mask_length": "word"} | amounts))
    assert set(found) == {f"<s>|{text}|</s>" for text in expected}


def test_random_tokens_are_never_separators_or_padding():
    found = outcomes("<s>|a|Ġb|</s>", mask=1, mask_length="word", mask_random=1)
    assert {token for source in found for token in source.split("|")[1:-1]} == {"<mask>", "a", "Ġb"}


@pytest.mark.parametrize("document", ["Ġb", "a|Ġb", "|".join(["a", *["Ġb"] * 299])])
def test_short_documents_are_masked_as_much_as_long_ones(document):
    documents = 600 // len(document.split("|"))
    found = outcomes("<s>" + f"|{document}|</s>" * documents, times=50, mask=0.3)
    tokens = Counter(token for source in found.elements() for token in source.split("|"))
    assert tokens["</s>"] == 50 * documents
    assert 0.25 < 1 - (tokens["a"] + tokens["Ġb"]) / (50 * 600) < 0.29


class Sequences(list):
    @property
    def sizes(self):
        return [len(sequence) for sequence in self]


def test_a_long_sequence_is_cut_at_a_sentence_then_a_word_then_a_character():
    spelling, ids, symbols = encoded("Alpha|.|ĠB|Ġc|d|e|Ã|¥|f|</s>")
    samples = PackedSamples(Sequences([ids]), spelling, 6, pack=False)
    texts = ["|".join(symbols[id] for id in samples[index][1:-1]) for index in range(len(samples))]
    assert texts == ["Alpha|.", "ĠB", "Ġc|d|e", "Ã|¥|f"]


@given(st.lists(st.lists(st.integers(5, 8), max_size=30), min_size=1, max_size=12), st.integers(3, 40), st.booleans())
def test_packing_keeps_every_token_within_the_limit(documents, limit, pack):
    spelling, _, _ = encoded("a|Ġb|.|¥")
    samples = PackedSamples(Sequences(np.array([*one, 2]) for one in documents), spelling, limit, pack=pack)
    packed = [samples[index].tolist() for index in range(len(samples))]
    assert [len(sample) for sample in packed] == samples.sizes.tolist()
    assert all(sample[0] == 0 and sample[-1] == 2 and 2 < len(sample) <= limit for sample in packed)
    assert [id for sample in packed for id in sample if id > 2] == [id for one in documents for id in one]
    if pack:  # the next sample's first document would not have fitted
        assert all(len(sample) + following.index(2) > limit for sample, following in pairwise(packed))
    else:
        assert all(sample.count(2) == 1 for sample in packed)
