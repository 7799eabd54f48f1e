"""Every script's sentence ends apply with every kind of tokenizer, for cutting and for permutation."""

import json
import random
import re
from itertools import accumulate, permutations

import numpy as np
import pytest
import tokenizers
from support import CORPUS_LINES, cli, write_lines

import bart_prep
from bart_prep.data.dictionary import Dictionary
from bart_prep.denoising.noise import Noise, NoiseSettings
from bart_prep.denoising.spelling import SENTENCE, Spelling

# Some words, the signs that end a sentence, and what stands between two words. SentencePiece makes ？ and ！ narrow.
SCRIPTS = {
    "Hindi": ("नदी रात में बढ़ी सुबह पुराना पुल गाँव", "।॥", " "),
    "Urdu": ("یہ میری کتاب ہے اور ہم", "۔؟", " "),
    "Amharic": ("ይህ መጽሐፍ የእኔ ነው እና", "።", " "),
    "Chinese": ("河水 夜里 上涨 早晨 旧桥 村子", "。？！", ""),
}
ENDS = "।॥۔؟።。？！?!"
KINDS = {
    "gpt2": ["--pretokenizer", "gpt2"],
    "unigram": ["--model-type", "unigram"],
    "sentencepiece": ["--backend", "sentencepiece"],
}
_RANDOM = random.Random(0)
DOCUMENTS = [
    gap.join(gap.join(_RANDOM.choices(words.split(), k=4)) + end for _ in range(12))
    for words, ends, gap in SCRIPTS.values()
    for end in ends * 12
]


@pytest.fixture(scope="module", params=KINDS)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    corpus = write_lines(folder / "corpus.txt", DOCUMENTS)
    cli("run", corpus, "-o", folder / "out", "-v", 335, "--max-length", 45, "--valid-docs", 1, *KINDS[request.param])
    return folder / "out"


def test_long_documents_are_cut_at_sentence_ends(folder):
    parts = list(bart_prep.decode(folder))
    assert len(parts) > 1.5 * len(DOCUMENTS)
    assert all(part[-1] in ENDS for part in parts)


def test_whole_sentences_change_places(folder):
    samples, moved = bart_prep.DenoisingDataset(folder, mask=0.0, pack=False), set()
    spelling = Spelling(Dictionary.read(folder / "dict.txt").symbols)
    for index in range(len(samples)):
        texts = (spelling.join_bytes(samples[index][name][1:-1]).decode() for name in ("labels", "input_ids"))
        before, after = (re.findall(rf"\S.*?[{ENDS}]", text) for text in texts)
        assert sorted(before) == sorted(after)
        moved |= {before[0][-1]} if before != after else set()
    assert len(moved) == sum(len(ends) for _, ends, _ in SCRIPTS.values())


@pytest.mark.parametrize(
    "sentences",
    [
        "Am 27. Mai kam Dr. Müller z. B. mit ca. 12 Büchern.| Prof. Weber bzw. Frau Ost blieb zuhause.| Ähnlich war es",
        'Mr. Smith of the U.S. Navy asked "Why?" Dr.\nWho left.| He said "go."| It was (not at all).|\nNext',
        "Он жил на ул. Ленина, т. е. в центре.| В 1990 г. Иванов уехал!| Это всё",
        "a text without capitals, e.g. this one, has sentences.| they move also.| the end",
        "이것은 첫 문장이다.| 둘째 문장",
    ],
    ids=range(5),
)
def test_cutting_and_permutation_take_only_the_sure_ends(bpe, tmp_path, sentences):
    expected = sentences.split("|")
    tokenizer = tokenizers.Tokenizer.from_file(str(bpe / "tokenizer.json"))
    ids = np.array(tokenizer.encode("".join(expected), add_special_tokens=False).ids)
    corpus = write_lines(tmp_path / "a.jsonl", [json.dumps({"text": "".join(expected)})])
    ends = set(accumulate(expected))
    for limit in range(len(tokenizer.encode(expected[0], add_special_tokens=False).ids), len(ids), 3):
        cli("encode", corpus, "--tokenizer", bpe, "-o", tmp_path / "data", "--max-length", limit)
        assert next(iter(bart_prep.decode(tmp_path / "data"))).rstrip() in ends
    spelling = Spelling(Dictionary.read(tmp_path / "data/a/dict.txt").symbols)
    pieces = np.split(ids, np.flatnonzero(spelling.find_starts(ids) == SENTENCE)[1:])
    assert [spelling.join_bytes(piece).decode() for piece in pieces] == expected


def test_moved_sentences_are_spelled_as_the_tokenizer_would_spell_that_text(bpe):
    tokenizer = tokenizers.Tokenizer.from_file(str(bpe / "tokenizer.json"))
    spelling = Spelling([tokenizer.id_to_token(id) for id in range(tokenizer.get_vocab_size())])
    noise = Noise(NoiseSettings(permute_sentences=1), 4, tokenizer.get_vocab_size())
    openings = sorted({word for line in CORPUS_LINES for word in line.split() if word.isalpha() and word.istitle()})
    openings = [word for word in openings if len(word) < 10]
    first_places = set()
    for seed in range(200):
        sentences = [f"{word} is one of these." for word in random.Random(seed).sample(openings, 3)]
        end = " " * (seed % 2)
        target = np.array(tokenizer.encode(" ".join(sentences) + end).ids)
        source = noise(target, spelling, np.random.default_rng(seed)).tolist()
        [order] = (order for order in permutations(sentences) if tokenizer.encode(" ".join(order) + end).ids == source)
        first_places.add(order.index(sentences[0]))
        tight = Noise(NoiseSettings(permute_sentences=1, max_source_positions=len(target)), 4, noise.vocab_size)
        assert len(tight(target, spelling, np.random.default_rng(seed))) <= len(target)
    assert first_places == {0, 1, 2}


def test_no_space_shows_which_sentence_came_first(folder):
    samples = bart_prep.DenoisingDataset(folder, mask=0.0, pack=False)
    spelling = Spelling(Dictionary.read(folder / "dict.txt").symbols)
    for sample in map(samples.__getitem__, range(len(samples))):
        before, after = (spelling.join_bytes(sample[name][1:-1]).decode() for name in ("labels", "input_ids"))
        assert (before.count(" "), before.startswith(" ")) == (after.count(" "), after.startswith(" "))
