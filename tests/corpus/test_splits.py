"""Only the train split of a downloaded dataset is corpus."""

import json
from pathlib import Path

import pytest
from support import cli, require, write_lines

from bart_prep import DataError
from bart_prep.corpus.files import open_corpus_files

BOOKS = "a.txt b.txt c.txt d.txt e.txt f.txt contest.txt The_Test_of_Time.txt the-last-train.txt"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made(names):
    for name in names.split():
        write_lines(Path("d", name), [json.dumps({"text": name}) if "json" in name else name])


def found(*corpus, **options):
    with open_corpus_files(corpus, **options) as files:
        return {file.name.removeprefix("d/") for file in files}


@pytest.mark.parametrize(
    ("corpus", "others"),
    [
        ("data/train-00000-of-00001.jsonl", "data/test-00000-of-00001.jsonl data/extra-00000-of-00001.jsonl README.md"),
        ("train.txt", "dev.txt test.txt README.md LICENSE"),
        ("wiki.train.raw", "wiki.valid.raw wiki.test.raw"),
        ("Train.jsonl", "Test.jsonl"),
        ("train_sft.jsonl more.jsonl", "test_sft.jsonl validation_matched.jsonl"),
        ("train/0.jsonl train/test-1.jsonl", "val.jsonl test/0.jsonl"),
        (
            "en/c4-train.00001-of-01024.json",
            "en/c4-validation.00000-of-00008.json sv/c4-validation.00000-of-00001.json",
        ),
        ("part-0.jsonl", "test-00000-of-00001.jsonl"),
        (f"{BOOKS} news.train.txt", "news.test.txt"),
        (BOOKS, ""),
        ("a.txt test.txt", ""),
    ],
)
def test_the_other_splits_are_left_out_and_named(corpus, others):
    made(f"{corpus} {others}")
    said = []
    assert found("d", left_out=said) == found("d/**") == set(corpus.split())
    assert all(f"d/{name}" in " ".join(said) for name in others.split()) and bool(said) == bool(others)


def test_what_the_user_names_is_read():
    made("train/a.jsonl validation/a.jsonl test/a.jsonl")
    said = []
    assert found("d", "d/test/a.jsonl", left_out=said) == {"train/a.jsonl", "test/a.jsonl"}
    assert "test" not in said[0]
    assert found("d/test") == found("d/te*/*") == {"test/a.jsonl"}
    assert found("d", splits=["valid"]) == {"validation/a.jsonl"}
    assert len(found("d", splits=None)) == 3


def test_a_download_without_its_train_split_is_refused():
    made("validation-00000-of-00001.jsonl test-00000-of-00001.jsonl")
    with pytest.raises(DataError, match="d has no train split, only test, valid"):
        found("d")


def test_a_saved_dataset_gives_its_train_split():
    try:
        import datasets
    except ImportError:
        require(False, "datasets")
    splits = {name: datasets.Dataset.from_dict({"text": [name]}) for name in ("train", "test", "unsupervised")}
    datasets.DatasetDict(splits).save_to_disk("d")
    assert found("d") == {"train/data-00000-of-00001.arrow"}


def test_the_held_out_splits_serve_as_valid_and_as_excluded_text():
    write_lines(Path("d/train.txt"), ["one", "two", "in the test"])
    write_lines(Path("d/validation.txt"), ["held out"])
    write_lines(Path("d/test.txt"), ["in the test"])
    write_lines(Path("e/train.txt"), ["two"])
    write_lines(Path("e/test.txt"), ["in the test"])
    said = cli("shard", "d", "--valid", "d", "--exclude", "e", "-o", "out").output
    assert "d/test.txt" in said
    assert [Path(f"out/{name}.txt").read_text() for name in ("shard-00000", "valid")] == ["one\n", "held out\n"]
