"""`bart_prep.Tokenizer` gives the ids of the .bin files. tests/model/test_published.py tries every model's layout."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS_LINES, ROOT, cli, naive, read_lines, read_sequences, write_lines
from support.denoising import numbered_data
from transformers import AutoTokenizer

import bart_prep
from bart_prep import DataError, Tokenizer, UsageError

LINES = [*CORPUS_LINES[::9], *CORPUS_LINES[-5:], "a <s> b</s> <mask> [CLS] [sv] <sep> c"]
TRAINED = {
    "bpe": [],
    "chatml": ["--preset", "chatml"],
    "multi-word": ["--multiword-share", 0.2, "--normalize", "nfkc"],
    "hf": ["--backend", "hf"],
    "sentencepiece": ["--backend", "sentencepiece"],
    "unigram": ["--model-type", "unigram"],
}
PUBLISHED = ["facebook/bart-large-cnn", "openai-community/gpt2", "google-bert/bert-base-cased", "google-t5/t5-small"]


def encode_file(tmp_path, tokenizer, *flags):
    text = write_lines(tmp_path / "text.txt", LINES)
    cli("encode", text, "--tokenizer", tokenizer, "-o", tmp_path / "data", "--max-length", 0, *flags)
    return read_sequences(tmp_path / "data/text/train")


def assert_gives_the_stored_ids(tmp_path, name):
    stored = encode_file(tmp_path, name)
    for tokenizer in map(Tokenizer.load, (name, tmp_path / "data", tmp_path / "data/text")):
        assert tokenizer.encode_batch(LINES).to_lists() == stored
    copy = pickle.loads(pickle.dumps(tokenizer))
    assert list(map(copy.encode, LINES)) == stored
    assert list(map(copy.decode, stored)) == list(bart_prep.decode(tmp_path / "data"))
    assert copy.vocab_size == 4 + len(read_lines(tmp_path / "data/text/dict.txt"))


@pytest.mark.parametrize("kind", TRAINED)
def test_a_trained_tokenizer_gives_the_stored_ids(kind, corpus, tmp_path):
    cli("train-tokenizer", corpus, "-o", tmp_path / "tokenizer", "-v", 700, "-m", 0.0002, *TRAINED[kind])
    assert_gives_the_stored_ids(tmp_path, tmp_path / "tokenizer")


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_tokenizer_gives_the_stored_ids(name, hub, tmp_path):
    hub(name)
    assert_gives_the_stored_ids(tmp_path, name)


@pytest.mark.parametrize("kind", sorted(TRAINED.keys() - {"chatml"}))
def test_the_mask_of_a_trained_tokenizer_takes_the_space_before_it(kind, corpus, tmp_path):
    cli("train-tokenizer", corpus, "-o", tmp_path, "-v", 700, "-m", 0.0002, *TRAINED[kind])
    library, ours = AutoTokenizer.from_pretrained(tmp_path), Tokenizer.load(tmp_path)
    whole, before = ours.encode("the value"), ours.encode("the")
    assert library("the <mask> value").input_ids == [0, *before, 4, *whole[len(before) :], 2]


@pytest.fixture(scope="module")
def tokenizer(bpe):
    return Tokenizer.load(bpe)


@given(texts=st.lists(st.text()))
def test_any_strings_get_the_librarys_ids_and_come_back(tokenizer, bpe, texts):
    batch = tokenizer.encode_batch(iter(texts))
    assert [ids.tolist() for ids in batch] == naive.hf_ids(bpe / "tokenizer.json", texts)
    assert list(map(tokenizer.decode, batch)) == texts


@pytest.mark.parametrize("kind", ["sentencepiece", "unigram"])
def test_what_no_corpus_file_may_hold_is_encoded_as_sentencepiece_does(kind, corpus, tmp_path):
    cli("train-tokenizer", corpus, "-o", tmp_path, "-v", 700, "-m", 0.0002, *TRAINED[kind])
    texts = ["", " ", "\0", "a\0b \0\0 the", "\n\n", "\ufeffthe"]
    [model] = tmp_path.glob("*.model")
    expected = sentencepiece.SentencePieceProcessor(str(model)).encode(texts)
    assert Tokenizer.load(tmp_path).encode_batch(texts).to_lists() == expected


def test_a_large_batch_is_one_array_in_the_order_of_the_texts(tokenizer, bpe):
    batch = tokenizer.encode_batch(CORPUS_LINES * 3)
    expected = naive.hf_ids(bpe / "tokenizer.json", CORPUS_LINES) * 3
    assert batch.ids.dtype == np.int32 and batch.ids.tolist() == [id for ids in expected for id in ids]
    assert np.diff(batch.offsets).tolist() == list(map(len, expected))
    assert len(batch) == len(expected) and batch[-1].tolist() == expected[-1]


def test_a_run_gives_its_tags_and_the_special_tokens_that_it_allowed(tmp_path):
    sources = [
        bart_prep.Source(name=name, paths=bart_prep.Texts([f"{name} {line}" for line in LINES]), language=name)
        for name in ("en", "sv")
    ]
    bart_prep.run(
        sources,
        tmp_path,
        training=bart_prep.TrainSettings(vocab_size=500, special_token=["<sep>"]),
        sharding=bart_prep.ShardSettings(valid_docs=0),
        encoding=bart_prep.EncodeSettings(allow_special=["<sep>"], max_length=0),
    )
    tokenizer = pickle.loads(pickle.dumps(Tokenizer.load(tmp_path)))
    stored = read_sequences(tmp_path / "data-bin/shard-00000/sv/train")
    assert sorted(tokenizer.encode_batch(f"sv {line}" for line in LINES).to_lists()) == sorted(stored)
    assert len(tokenizer.encode("<sep>")) == 1 < len(tokenizer.encode("[sv]"))
    assert tokenizer.decode([0, 2]) == "<s></s>"


def test_pairs_give_the_users_special_tokens_their_ids(corpus, tmp_path):
    cli("train-tokenizer", corpus, "-o", tmp_path / "t", "-v", 400, "--special-token", "<a>", "--special-token", "[b]")
    bart_prep.pairs([{"source": "<a> x [b] <mask>", "target": "y"}], tmp_path / "pairs", tokenizer=tmp_path / "t")
    [stored] = read_sequences(tmp_path / "pairs/train.source-target.source")
    assert Tokenizer.load(tmp_path / "pairs").encode("<a> x [b] <mask>") == stored and {5, 6} <= set(stored)


def test_a_dictionary_in_another_order_or_of_numbers_is_followed(bpe, tokenizer, tmp_path):
    encode_file(tmp_path, bpe)
    reordered = write_lines(tmp_path / "reordered.txt", read_lines(tmp_path / "data/text/dict.txt")[::-1])
    ids = Tokenizer.load(bpe, dictionary=reordered).encode(LINES[0])
    assert ids == [2003 - id for id in tokenizer.encode(LINES[0])]
    cli("run", tmp_path / "text.txt", "-o", tmp_path / "out", "--tokenizer", bpe)
    numbered = numbered_data(tmp_path / "a/b/numbered", tmp_path / "out")
    with pytest.raises(DataError, match="holds no tokenizer"):
        Tokenizer.load(numbered)
    assert Tokenizer.load(bpe, dictionary=numbered / "dict.txt").encode(LINES[0]) == tokenizer.encode(LINES[0])


@pytest.mark.parametrize("folder", ["format-1/plain/out", "format-2/plain/out"])
def test_a_stored_run_loads(folder):
    out = ROOT / "tests/stored" / folder
    texts = list(bart_prep.decode(out, split="valid"))
    assert Tokenizer.load(out).encode_batch(texts).to_lists() == read_sequences(out / "data-bin/shard-00000/valid")


def test_threads_share_one(bpe):
    tokenizer, expected = Tokenizer.load(bpe), naive.hf_ids(bpe / "tokenizer.json", CORPUS_LINES)
    with ThreadPoolExecutor(6) as threads:
        batches = [threads.submit(tokenizer.encode_batch, CORPUS_LINES * 2) for _ in range(4)]
        assert list(threads.map(tokenizer.encode, CORPUS_LINES)) == expected
    assert all(batch.result().to_lists() == expected * 2 for batch in batches)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_works_after_a_fork(tokenizer):
    expected = tokenizer.encode_batch(CORPUS_LINES * 2).to_lists()  # which has started the threads
    if not (child := os.fork()):
        os._exit(tokenizer.encode_batch(CORPUS_LINES * 2).to_lists() != expected)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
def test_datasets_maps_it_in_several_processes(tokenizer):
    dataset = datasets.Dataset.from_dict({"text": CORPUS_LINES})
    mapped = dataset.map(lambda rows: {"ids": list(tokenizer.encode_batch(rows["text"]))}, batched=True, num_proc=4)
    assert list(mapped["ids"]) == list(map(tokenizer.encode, CORPUS_LINES))


def test_a_pickle_outlives_the_folder_and_changes_only_with_the_tokenizer(bpe, spm, tmp_path):
    """`datasets` takes a pickle's hash for the key of its cache."""
    tokenizer = Tokenizer.load(shutil.copytree(bpe, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    ids = tokenizer.encode(LINES[0])
    assert pickle.loads(pickle.dumps(tokenizer)).encode(LINES[0]) == ids
    code = "import sys, pickle, bart_prep; sys.stdout.buffer.write(pickle.dumps(bart_prep.Tokenizer.load(sys.argv[1])))"
    elsewhere = subprocess.run([sys.executable, "-c", code, bpe], capture_output=True, check=True).stdout
    assert pickle.dumps(tokenizer) == elsewhere != pickle.dumps(Tokenizer.load(spm))


@pytest.mark.parametrize(
    ("call", "argument", "error", "message"),
    [
        ("encode", ["a"], DataError, r"\['a'\] is not a string"),
        ("encode", b"a", DataError, "is not a string"),
        ("encode", "a\ud800", DataError, "surrogates"),
        ("encode_batch", ["a", None], DataError, "None is not a string"),
        ("encode_batch", "one text", UsageError, "call encode"),
        ("encode_batch", {"text": ["a batch of datasets"]}, UsageError, "a list of texts"),
        ("decode", [5, -100], DataError, "-100 is not an id"),
        ("decode", [2000], DataError, "from 0 to 1999"),
    ],
)
def test_bad_input_is_refused(tokenizer, call, argument, error, message):
    with pytest.raises(error, match=message):
        getattr(tokenizer, call)(argument)


def test_characters_that_no_token_spells_are_reported(tmp_path, caplog, monkeypatch):
    spec = {"version": "1.0", "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}}
    monkeypatch.setattr(bart_prep.base.report.LOGGER, "propagate", True)
    assert Tokenizer.load(write_lines(tmp_path / "tokenizer.json", [json.dumps(spec)])).encode("abba") == [4, 4]
    assert "no token for 2 characters" in caplog.text
