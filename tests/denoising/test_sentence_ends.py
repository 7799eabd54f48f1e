"""Every script's sentence ends apply with every kind of tokenizer, for cutting and for permutation."""

import random
import re

import pytest
from support import cli, write_lines

import bart_prep
from bart_prep.data.dictionary import Dictionary
from bart_prep.denoising.spelling import Spelling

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
