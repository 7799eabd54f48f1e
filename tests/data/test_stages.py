"""Stages and BPE-dropout: two ways to encode with fewer merges than the vocabulary has."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import tokenizers
from support import CORPUS_LINES, cli, contents, read_lines, read_sequences, write_lines

from bart_prep.base.batch import TextBatch
from bart_prep.tokenizer.loading import load_tokenizer

STAGES = [300, 800, 2000]


def library(folder, dropout=None):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.model.dropout = dropout
    return tokenizer


def library_ids(folder, lines, dropout=None):
    return [encoding.ids for encoding in library(folder, dropout).encode_batch_fast(lines, add_special_tokens=False)]


def encoded(source, tokenizer, folder, *flags):
    cli("encode", source, "--tokenizer", tokenizer, "-o", folder, "--max-length", 0, *flags)
    return read_sequences(folder / source.stem / "train")


@pytest.fixture(scope="module")
def phrases(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("phrases")
    cli("train-tokenizer", corpus, "-o", folder, "-v", 2000, "--multiword-share", 0.2)
    return folder


@pytest.fixture(scope="module")
def staged(corpus, tmp_path_factory):
    out = tmp_path_factory.mktemp("staged")
    cli("run", corpus, "-o", out, "-v", 2000, "--stages", "300,800,2000", "--num-shards", 2, "--max-length", 0)
    return out


@pytest.mark.parametrize("epoch", range(len(STAGES)))
def test_each_epoch_is_encoded_as_by_a_tokenizer_trained_to_its_stage(staged, epoch, tmp_path):
    cli("train-tokenizer", staged / "shards/shard-0000[01].txt", "-o", tmp_path, "-v", STAGES[epoch], "--backend", "hf")
    documents = read_lines(staged / "shards/valid.txt")
    for shard in (2 * epoch, 2 * epoch + 1):
        lines = read_lines(staged / f"shards/shard-{shard:05}.txt")
        assert read_sequences(staged / f"data-bin/shard-{shard:05}/train") == library_ids(tmp_path, lines)
        documents += lines
    assert sorted(documents) == sorted(CORPUS_LINES)


def test_every_stage_has_the_full_dictionary_and_the_fully_merged_valid_split(staged):
    valid = library_ids(staged / "tokenizer", read_lines(staged / "shards/valid.txt"))
    folders = sorted((staged / "data-bin").glob("shard-*"))
    assert len(folders) == 6
    assert len(read_lines(staged / "dict.txt")) == 2000 - 4
    for folder in folders:
        assert (folder / "dict.txt").read_bytes() == (staged / "dict.txt").read_bytes()
        assert read_sequences(folder / "valid") == valid


def test_changing_a_stage_encodes_only_its_epoch_again(corpus, tmp_path):
    def run(stages):
        cli("run", corpus, "-o", tmp_path, "-v", 600, "--stages", stages)
        files = sorted(tmp_path.glob("data-bin/*/train.bin"))
        return [(file.stat().st_mtime_ns, int(np.fromfile(file, np.uint16).max())) for file in files]

    before, after = run("300,600"), run("400,600")
    assert [largest for _, largest in before + after] == [299, 599, 399, 599]
    assert before[1] == after[1]


def test_the_smallest_stage_is_bytes(bpe, corpus, tmp_path):
    lengths = list(map(len, encoded(corpus, bpe, tmp_path, "--stages", 261)))
    assert lengths == [len(line.encode()) for line in CORPUS_LINES]


@pytest.mark.parametrize("stage", [262, 400])
def test_a_merge_that_spells_a_special_token_does_not_shift_the_stages(corpus, stage, tmp_path):
    for size in (stage, 600):
        cli("train-tokenizer", corpus, "-o", tmp_path / str(size), "-v", size + 1, "--special-token", "ing")
    ours = encoded(corpus, tmp_path / "600", tmp_path / "ours", "--stages", stage + 1)
    assert ours == encoded(corpus, tmp_path / str(stage), tmp_path / "trained")
    assert max(map(max, encoded(corpus, tmp_path / "600", tmp_path / "bytes", "--stages", 262))) < 262


def test_stages_of_a_multiword_vocabulary_go_from_words_to_phrases(phrases, corpus, tmp_path):
    cli("train-tokenizer", corpus, "-o", tmp_path / "words", "-v", 1000)
    cli("train-tokenizer", corpus, "-o", tmp_path / "some", "-v", 1800, "--multiword-share", 200 / 1800)
    for stage, name in ((1000, "words"), (1800, "some")):
        ours = encoded(corpus, phrases, tmp_path / f"{name}-data", "--stages", stage)
        assert ours == library_ids(tmp_path / name, CORPUS_LINES)


def test_a_stage_of_pretrained_bart_is_its_merge_list_cut_short(hub, corpus, tmp_path):
    path = hub("facebook/bart-large-cnn")
    spec = json.loads(path.read_bytes())
    spec["model"]["merges"] = spec["model"]["merges"][: 8000 - 265]  # 256 bytes and nine other tokens
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
    assert encoded(corpus, path, tmp_path / "data", "--stages", 8000) == library_ids(tmp_path, CORPUS_LINES)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--stages", "800,300"], "from small to large"),
        (["--stages", "300,3000", "-v", 2000], "beyond --vocab-size"),
        (["--stages", "300,800", "--epochs", 3], "leave out --epochs"),
        (["--stages", "100,400", "-v", 400], "from 261 to 400"),
        (["--stages", "300,800", "--backend", "sentencepiece"], "byte-level BPE"),
        (["--dropout", 1.5], "at most 1"),
    ],
)
def test_stages_and_dropout_that_cannot_be_are_refused(corpus, flags, message, tmp_path):
    assert message in cli("run", corpus, "-o", tmp_path, *flags, status=2).stderr


@pytest.mark.parametrize("flags", [["--stages", 500], ["--dropout", 0.1]])
def test_a_tokenizer_that_a_library_encodes_is_refused(spm, corpus, flags, tmp_path):
    done = cli("encode", corpus, "--tokenizer", spm, "-o", tmp_path / "data", *flags, status=2)
    assert "need a plain byte-level BPE" in done.stderr
    assert not (tmp_path / "data").exists()


def test_dropout_depends_on_the_seed_and_not_on_threads_or_blocks(bpe, corpus, monkeypatch, tmp_path):
    flags = ["--dropout", 0.1, "--seed", 7]
    first = encoded(corpus, bpe, tmp_path / "one", *flags, "-t", 1)
    monkeypatch.setattr("bart_prep.corpus.reader.BLOCK_SIZE", 10_000)
    encoded(corpus, bpe, tmp_path / "many", *flags, "-t", 4)
    assert contents(tmp_path / "one") == contents(tmp_path / "many")
    assert encoded(corpus, bpe, tmp_path / "one", "--dropout", 0.1, "--seed", 8) != first


@pytest.mark.parametrize("kind", ["bpe", "phrases"])
@pytest.mark.parametrize(("dropout", "copies"), [(0.1, 3), (0.5, 1)])
def test_dropout_keeps_the_text_and_adds_as_many_tokens_as_that_of_tokenizers(request, kind, dropout, copies, tmp_path):
    folder, lines = request.getfixturevalue(kind), CORPUS_LINES * copies
    ours = encoded(write_lines(tmp_path / "a.txt", lines), folder, tmp_path, "--dropout", dropout)
    assert library(folder).decode_batch(ours) == lines
    plain = copies * sum(map(len, library_ids(folder, CORPUS_LINES)))
    theirs = sum(map(len, library_ids(folder, lines, dropout)))
    # The library's dropout cannot be seeded. With so many copies, this is over five standard deviations.
    assert sum(map(len, ours)) - plain == pytest.approx(theirs - plain, rel=0.06)


def test_dropout_cuts_a_word_each_way_as_often_as_that_of_tokenizers(bpe):
    lines = [" expression"] * 20_000
    seeds = np.random.default_rng(0).integers(0, 2**63, len(lines), np.uint64)
    ours = Counter(map(tuple, load_tokenizer(bpe).encoder(dropout=0.3)(TextBatch.of(lines), seeds).to_lists()))
    theirs = Counter(map(tuple, library_ids(bpe, lines, 0.3)))
    assert len(ours) > 10
    assert all(abs(ours[cut] - theirs[cut]) <= 6 * math.sqrt(ours[cut] + theirs[cut]) for cut in ours | theirs)


def test_dropout_of_one_leaves_bytes_and_copies_of_a_document_differ(bpe, tmp_path):
    line = max(CORPUS_LINES[:50], key=len)
    copies = write_lines(tmp_path / "copies.txt", [line] * 20)
    assert set(map(len, encoded(copies, bpe, tmp_path / "all", "--dropout", 1))) == {len(line.encode())}
    assert len(set(map(tuple, encoded(copies, bpe, tmp_path / "some", "--dropout", 0.2)))) == 20


@pytest.mark.parametrize("format", ["bin", "text"])
def test_dropout_stays_within_the_stage_and_spares_the_valid_split(bpe, corpus, format, tmp_path):
    shards, data = tmp_path / "shards", tmp_path / "data"
    cli("shard", corpus, "-o", shards, "--epochs", 2, "--no-shuffle")
    flags = ["--dropout", 0.2, "--stages", "500,500", "--format", format, "--max-length", 0]
    cli("encode", shards, "--tokenizer", bpe, "-o", data, *flags)

    def read(name, split):
        if format == "bin":
            return read_sequences(data / name / split)
        lines = read_lines(data / f"{name if split == 'train' else split}.bpe")
        return [[vocab[token] for token in line.split(" ")] for line in lines]

    vocab = library(bpe).get_vocab()
    first, second = read("shard-00000", "train"), read("shard-00001", "train")
    assert first != second
    assert library(bpe).decode_batch(first) == library(bpe).decode_batch(second)
    assert max(map(max, first + second)) == 499
    assert read("shard-00000", "valid") == library_ids(bpe, read_lines(shards / "valid.txt"))
