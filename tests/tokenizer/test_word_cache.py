"""The cache of words in front of the `tokenizers` library never changes an id."""

import random
import unicodedata

import pytest
from support import CORPUS_LINES, naive
from tokenizers import AddedToken, Regex, Tokenizer, models
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

from bart_prep.base.batch import TextBatch
from bart_prep.bpe.patterns import pattern_of
from bart_prep.tokenizer import hugging_face
from bart_prep.tokenizer.loading import load_tokenizer

PIECES = [*"aAb12       .,'_<$\u0338▁\t\n\r\xa0\u3000\x1c\x01\u200b\u0301¨語éΣİ🙂\ufdfa", "'s", "<x>", "  "]
LLAMA_3 = hugging_face._PUBLISHED_SPLITS[0]["pattern"]["Regex"]
NORMALIZERS = [None, n.NFC(), n.NFKC(), n.Sequence([n.NFKD(), n.Lowercase()]), n.BertNormalizer(), n.StripAccents()]
NORMALIZERS += [n.Strip(), n.Prepend("▁"), n.Replace("a ", "b"), n.Nmt()]
STEPS = [p.Digits(), p.Digits(True), p.Punctuation(), p.Punctuation("merged_with_next"), p.Whitespace()]
STEPS += [p.WhitespaceSplit(), p.BertPreTokenizer(), p.UnicodeScripts(), p.Split(" ", "merged_with_previous")]
STEPS += [p.ByteLevel(prefix, use_regex=cuts) for prefix in (False, True) for cuts in (False, True)]
STEPS += [p.Metaspace("▁", scheme, cuts) for scheme in ("always", "first", "never") for cuts in (False, True)]
STEPS += [p.Split(Regex(pattern), "isolated") for pattern in (LLAMA_3, pattern_of("punctuation", False))]
STEPS += [p.Split(Regex(pattern_of("gpt2", True)), "isolated")]


def test_any_combination_of_steps_gives_the_librarys_ids(tmp_path):
    generator, cached = random.Random(0), 0
    for _ in range(500):
        lines = ["".join(generator.choices(PIECES, k=generator.randrange(25))) for _ in range(150)]
        # Each character is a token, and the last of a piece is another, so the ids show every cut.
        characters = {*"".join(PIECES), *p.ByteLevel.alphabet(), *unicodedata.normalize("NFKD", "".join(PIECES))}
        tokens = ["<unk>", *(one + end for one in sorted(characters) for end in ("", "</w>"))]
        vocabulary = {token: id for id, token in enumerate(tokens)}
        library = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", end_of_word_suffix="</w>"))
        library.normalizer = generator.choice(NORMALIZERS[: generator.choice([4, 10])])
        library.pre_tokenizer = p.Sequence(generator.choices(STEPS, k=generator.randint(1, 3)))
        flags = {name: generator.random() < 0.2 for name in ("lstrip", "rstrip", "single_word", "normalized")}
        library.add_tokens(
            [AddedToken(generator.choice(["<x>", "<x>", " a", "a b", "語a", "b¨", " .  ", "A,", ",", "a語"]), **flags)]
        )
        library.save(str(tmp_path / "tokenizer.json"))
        ours = load_tokenizer(tmp_path / "tokenizer.json")
        cached += hugging_face._find_word_cuts(ours.spec, library) is not None
        expected = [one.ids for one in library.encode_batch_fast(lines)]
        assert ours.encoder()(TextBatch.of(lines), None).to_lists() == expected, ours.spec | {"model": None}
    assert 50 < cached < 450


@pytest.mark.parametrize("normalizer", [n.NFC(), n.NFD(), n.NFKC(), n.NFKD(), n.Lowercase()])
def test_the_trusted_normalizers_keep_a_space_and_leave_no_white_space_before_it(normalizer):
    white = set(map(chr, range(0x3001))).difference("\x1c\x1d\x1e\x1f")
    white = set(filter(str.isspace, white))
    characters = [chr(code) for code in range(1, 0x32000) if not 0xD800 <= code < 0xE000 and chr(code) not in white]
    normalized = normalizer.normalize_str("\0".join(f"{one} {one}" for one in characters)).split("\0")
    alone = normalizer.normalize_str("\0".join(characters)).split("\0")
    assert normalized == [f"{one} {one}" for one in alone] and all(one[-1] not in white for one in alone)


@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-bert/bert-base-multilingual-cased", "answerdotai/ModernBERT-base"],
)
def test_published_tokenizers_use_the_cache_and_keep_their_ids(hub, name):
    lines = [*CORPUS_LINES, " ".join(CORPUS_LINES), "語" * 9000 + " and " + "x" * 40_000, "", " "]
    ours = load_tokenizer(hub(name))
    assert ours.fallback_notice and hugging_face._find_word_cuts(ours.spec, Tokenizer.from_file(str(hub(name)))).any()
    assert ours.encoder()(TextBatch.of(lines), None).to_lists() == naive.hf_ids(hub(name), lines)
