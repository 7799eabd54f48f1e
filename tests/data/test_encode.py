import json
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS_LINES, cli, contents, naive, read_lines, read_sequences, write_lines

from bart_prep.base.batch import IdBatch, TextBatch
from bart_prep.corpus import reader as reading
from bart_prep.data.id_mapping import IdMapping
from bart_prep.data.sequences import SequenceBuilder
from bart_prep.tokenizer.loading import load_tokenizer


@pytest.fixture(scope="module")
def bytes_only(corpus, tmp_path_factory):
    """A tokenizer with no merges: a token is a byte, so lengths can be counted by eye."""
    folder = tmp_path_factory.mktemp("bytes")
    cli("train-tokenizer", corpus, "-o", folder, "-v", 261)
    return load_tokenizer(folder)


def pieces(tokenizer, text, max_length):
    builder = SequenceBuilder(tokenizer, IdMapping(tokenizer.token_list), max_length)
    sequences = builder.build(tokenizer.encoder()(TextBatch.of([text]), None))
    ids = IdBatch(sequences.ids, [0, *sequences.sizes.cumsum()])
    return [ids.ids[start : end - 1].tolist() for start, end in zip(ids.offsets, ids.offsets[1:], strict=False)]


@pytest.mark.parametrize("threads", [1, 4])
def test_ids_are_hugging_faces_at_any_thread_count(corpus, bpe, tmp_path, monkeypatch, threads):
    monkeypatch.setattr(reading, "BLOCK_SIZE", 3000)
    cli("encode", corpus, "--tokenizer", bpe, "-o", tmp_path, "--max-length", 0, "-t", threads)
    assert read_sequences(tmp_path / "corpus/train") == naive.hf_ids(bpe / "tokenizer.json", CORPUS_LINES)
    assert cli("decode", tmp_path).stdout == corpus.read_text()
    assert cli("decode", tmp_path, "--limit", 2).stdout.splitlines() == CORPUS_LINES[:2]


@pytest.mark.parametrize(
    ("max_length", "expected"),
    [
        (16, ["One. Two!", " Three four."]),
        (9, ["One. Two!", " Three", " four."]),
        (12, ['He said "no"', " at 3.14 pm."]),
        (16, ['Say "no."', " Then go on now"]),
        (12, ["Pi is", " 3.14159265"]),
        (4, ["abcd", "efgh", "i"]),
        (7, ["語語", "語語", "語"]),
        (17, ["語。", "語語語語語"]),
        (17, ["「語。」", "語語語"]),
        (10, ["Ended.\n", "Next one"]),
        (9, ["just fits"]),
    ],
)
def test_a_long_document_is_cut_at_the_best_place_that_fits(bytes_only, max_length, expected):
    assert list(map(bytes_only.decode, pieces(bytes_only, "".join(expected), max_length))) == expected


@given(st.lists(naive.texts, min_size=1).map(". ".join).filter(bool), st.integers(1, 30), st.booleans())
def test_pieces_fit_and_join_to_the_documents_ids(bpe, bytes_only, text, max_length, merges):
    tokenizer = load_tokenizer(bpe) if merges else bytes_only
    found = pieces(tokenizer, text, max_length)
    assert all(0 < len(piece) <= max_length for piece in found)
    assert list(chain(*found)) == naive.hf_ids(tokenizer.path, [text])[0]
    if max_length >= 4 and not merges:
        assert "".join(map(tokenizer.decode, found)) == text


def test_sentencepiece_documents_are_cut_at_sentence_ends(spm, tmp_path):
    corpus = write_lines(tmp_path / "a.txt", ["This is a list of names. " * 400 + "End."])
    cli("encode", corpus, "--tokenizer", spm, "-o", tmp_path / "data")
    lines = cli("decode", tmp_path / "data").stdout.splitlines()
    assert all(line.endswith(".") for line in lines)
    assert " ".join(lines) == read_lines(corpus)[0]
    assert 1000 < max(map(len, read_sequences(tmp_path / "data/a/train"))) <= 1021


@pytest.mark.parametrize("size", [65499, 65500])
def test_real_fairseq_writes_the_same_bytes_and_loads_ours(fairseq, corpus, bpe, tmp_path, size):
    spec = json.loads((bpe / "tokenizer.json").read_text())
    ids = [
        *list(spec["model"]["vocab"])[:5],
        *(f"filler{n}" for n in range(size - 2000)),
        *list(spec["model"]["vocab"])[5:],
    ]
    spec["model"]["vocab"] = {token: id for id, token in enumerate(ids)}
    (tmp_path / "t.json").write_text(json.dumps(spec))
    cli("make-dict", tmp_path / "t.json", "-o", tmp_path / "dict.txt")
    for form in ("bin", "text"):
        cli("encode", corpus, "--tokenizer", tmp_path / "t.json", "-o", tmp_path / form, "--format", form)
    flags = [
        "--trainpref",
        tmp_path / "text/corpus.bpe",
        "--srcdict",
        tmp_path / "dict.txt",
        "--destdir",
        tmp_path / "real",
    ]
    fairseq("fairseq-preprocess", "--only-source", *flags)
    for name in ("train.bin", "train.idx", "dict.txt"):
        assert (tmp_path / "bin/corpus" / name).read_bytes() == (tmp_path / "real" / name).read_bytes()
    assert (tmp_path / "real/train.idx").read_bytes()[17] == (8 if size < 65500 else 9)
    script = (
        "import json, sys; from fairseq.data import Dictionary, data_utils;"
        "d = Dictionary.load(sys.argv[1] + '/dict.txt');"
        "data = data_utils.load_indexed_dataset(sys.argv[1] + '/train');"
        "print(json.dumps([d.indices, data[7].tolist()]))"
    )
    indices, sequence = json.loads(fairseq("python", "-c", script, tmp_path / "bin/corpus").splitlines()[-1])
    assert indices == spec["model"]["vocab"]
    assert sequence == [*naive.hf_ids(tmp_path / "t.json", [CORPUS_LINES[7]])[0], 2]


def test_keep_lines_gives_a_line_for_each_line(bpe, tmp_path):
    (tmp_path / "train.de").write_bytes(b"eins\r\n\r\nbad \xff\r\n" + b"lang " * 2000 + b"\r\n\r\nEnde")
    flags = ["--keep-lines", "--on-error", "skip"]
    result = cli("encode", tmp_path / "train.de", "--tokenizer", bpe, "-o", tmp_path, *flags)
    assert [bool(line) for line in read_lines(tmp_path / "train.bpe.de")] == [True, False, False, True, False, True]
    assert "1 (invalid UTF-8)" in result.stderr


@pytest.mark.parametrize("form", ["bin", "text"])
def test_tasks_share_a_shard_folder_and_an_old_layout_does_not_linger(corpus, bpe, tmp_path, form):
    flags = [tmp_path / "shards", "--tokenizer", bpe, "--format", form]
    for shards in (5, 3):
        cli("shard", corpus, "-o", tmp_path / "shards", "--num-shards", shards)
        for task in range(2):
            cli("encode", *flags, "-o", tmp_path / "tasks", "--task-index", task, "--task-count", 2)
    cli("encode", *flags, "-o", tmp_path / "alone")
    assert contents(tmp_path / "tasks") == contents(tmp_path / "alone")
    if form == "text":
        assert sorted(path.stem for path in (tmp_path / "tasks").glob("*.bpe")) == [
            *(f"shard-0000{n}" for n in range(3)),
            "valid",
        ]
    else:
        assert (
            cli("decode", tmp_path / "tasks/shard-00002", "--split", "valid").stdout
            == (tmp_path / "shards/valid.txt").read_text()
        )


def test_two_inputs_with_one_name_are_refused(bpe, tmp_path):
    inputs = [write_lines(tmp_path / name, ["text"]) for name in ("a/news.txt", "b/news.jsonl")]
    assert "would both become" in cli("encode", *inputs, "--tokenizer", bpe, "-o", tmp_path / "data", status=2).stderr


def test_a_failure_keeps_the_earlier_output_whole(bpe, tmp_path):
    corpus = write_lines(tmp_path / "a.txt", ["text"])
    cli("encode", corpus, "--tokenizer", bpe, "-o", tmp_path / "data")
    before = contents(tmp_path / "data")
    corpus.write_bytes(b"text\n\xff\n")
    cli("encode", corpus, "--tokenizer", bpe, "-o", tmp_path / "data", status=1)
    assert contents(tmp_path / "data") == before
