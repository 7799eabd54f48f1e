"""A corpus that is given as objects in Python has the same result as the file that holds it."""

import json
import subprocess
import sys
from datetime import date

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import CORPUS_LINES, cli, contents, write_lines

import bart_prep
from bart_prep import DataError, FilterSettings, ReadSettings, ShardSettings, Source, Texts, TrainSettings, UsageError

TEXTS = [*CORPUS_LINES[:200], "Two lines\nin one document", '{"text": "it only looks like JSON"}', "Ünïcödé 🙂"]
SMALL = TrainSettings(vocab_size=300)
FORMS = {
    "strings": lambda texts: Texts(text for text in texts),
    "dicts": lambda texts: ({"text": text, "image": object(), "raw": b"\xff"} for text in texts),
    "list of dicts": lambda texts: [{"text": text} for text in texts],
    "Dataset": lambda texts: datasets.Dataset.from_dict({"id": range(len(texts)), "text": texts}),
    "selected": lambda texts: datasets.Dataset.from_dict({"text": texts[::-1]}).select(range(len(texts))[::-1]),
    "formatted": lambda texts: datasets.Dataset.from_dict({"text": texts}).with_format("numpy"),
    "transformed": lambda texts: datasets.Dataset.from_dict({"text": [text[::-1] for text in texts]}).with_transform(
        lambda rows: {"text": [text[::-1] for text in rows["text"]]}
    ),
    "streamed": lambda texts: datasets.Dataset.from_dict({"text": texts}).to_iterable_dataset(),
    "column": lambda texts: Texts(datasets.Dataset.from_dict({"text": texts})["text"]),
    "Series": lambda texts: Texts(pd.Series(texts)),
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("texts") / "texts.jsonl", [json.dumps({"text": one}) for one in TEXTS])


def documents(out, split="train"):
    return sorted(bart_prep.decode(out, split=split))


@pytest.mark.parametrize("form", FORMS)
def test_run_gives_the_bytes_that_the_file_gives_and_is_then_up_to_date(form, file, tmp_path):
    bart_prep.run(file, tmp_path / "file", training=SMALL)
    bart_prep.run(FORMS[form](TEXTS), tmp_path / "python", training=SMALL)
    assert contents(tmp_path / "python") == contents(tmp_path / "file")
    written = (data := tmp_path / "python/data-bin/shard-00000/train.bin").stat().st_mtime_ns
    bart_prep.run(FORMS[form](TEXTS), tmp_path / "python", training=SMALL)
    assert data.stat().st_mtime_ns == written and bart_prep.status(tmp_path / "python").done
    summary = bart_prep.run(FORMS[form](TEXTS[:50]), tmp_path / "python", training=SMALL)
    assert summary.train_documents + summary.valid_documents == 50


COMMANDS = {
    "shard": lambda corpus, out, bpe: bart_prep.shard(corpus, out),
    "train_tokenizer": lambda corpus, out, bpe: bart_prep.train_tokenizer(corpus, out, settings=SMALL),
    "count_words": lambda corpus, out, bpe: bart_prep.count_words(corpus, out),
    "encode": lambda corpus, out, bpe: bart_prep.encode(corpus, out, tokenizer=bpe),
    "extend_tokenizer": lambda corpus, out, bpe: bart_prep.extend_tokenizer(bpe, corpus, out, add=20),
    "trim": lambda corpus, out, bpe: bart_prep.trim(bpe, corpus, out),
}


@pytest.mark.parametrize("form", ["strings", "dicts", "Dataset"])
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_that_writes_takes_them(command, form, file, bpe, tmp_path):
    COMMANDS[command](file, tmp_path / "file", bpe)
    COMMANDS[command](FORMS[form](TEXTS), tmp_path / "python", bpe)
    assert contents(tmp_path / "python") == contents(tmp_path / "file") != {}


@pytest.mark.parametrize("form", ["strings", "dicts", "Dataset"])
def test_inspect_and_compare_take_them(form, file, bpe):
    assert bart_prep.compare([bpe], FORMS[form](TEXTS)) == bart_prep.compare([bpe], file)
    assert bart_prep.inspect(FORMS[form](TEXTS)).sources[0].lengths == bart_prep.inspect(file).sources[0].lengths


def test_pairs_take_a_dataset_or_dicts_for_each_split(bpe, tmp_path):
    rows = [{"translation": {"de": f"Haus {number}", "en": f"house {number}"}} for number in range(30)]
    settings = bart_prep.PairSettings(source_lang="de", target_lang="en")
    train = datasets.Dataset.from_list(rows[:20])
    bart_prep.pairs(train, tmp_path, valid=iter(rows[20:25]), test=rows[25:], tokenizer=bpe, settings=settings)
    for split, numbers in (("train", range(20)), ("valid", range(20, 25)), ("test", range(25, 30))):
        assert list(bart_prep.decode(tmp_path, split=split)) == [f"Haus {n}\thouse {n}" for n in numbers]


@pytest.mark.parametrize("form", ["strings", "dicts", "Dataset"])
def test_the_valid_split_and_test_sets_may_be_objects_too(form, bpe, tmp_path):
    texts = [f"text number {number}" for number in range(30)]
    sharding = ShardSettings(valid=FORMS[form](texts[:5]), exclude=FORMS[form](texts[5:10]))
    bart_prep.run(FORMS[form](texts), tmp_path, tokenizer=bpe, sharding=sharding)
    assert (documents(tmp_path, "valid"), documents(tmp_path)) == (texts[:5], sorted(texts[10:]))
    assert bart_prep.status(tmp_path).done


def test_objects_and_files_mix_and_the_files_settings_leave_the_strings_alone(bpe, tmp_path):
    (tmp_path / "train.csv").write_bytes("body\nfrom the café\n".encode("latin-1"))
    reading = ReadSettings(text_field="body", input_format="csv", encoding="latin-1")
    corpus = [tmp_path / "train.csv", Texts(["Ünïcödé"]), Texts([{"body": "a récord"}])]
    expected = ["a récord", "from the café", "Ünïcödé"]
    settings = {"tokenizer": bpe, "reading": reading, "sharding": ShardSettings(valid_docs=0)}
    bart_prep.run(corpus, tmp_path / "list", **settings)
    assert documents(tmp_path / "list") == expected
    sources = [Source(name=str(number), paths=part, weight=2) for number, part in enumerate(corpus)]
    bart_prep.run(sources, tmp_path / "sources", **settings)
    assert documents(tmp_path / "sources") == sorted(expected * 2)


def test_where_compares_numpys_numbers_and_dates(tmp_path):
    rows = [{"text": f"text {n}", "score": np.float32(n), "meta": {"day": date(2020, 1, n + 1)}} for n in range(9)]
    filtering = FilterSettings(where=["score>=3", "meta.day<2020-01-06"])
    [shard] = bart_prep.shard(rows, tmp_path, filtering=filtering, settings=ShardSettings(valid_docs=0, shuffle=False))
    assert [json.loads(line)["text"] for line in shard.read_text().splitlines()] == ["text 3", "text 4"]


@pytest.mark.parametrize("bad", [None, float("nan"), "a\ud800", {"body": "x"}, {"text": b"x"}])
def test_a_bad_item_is_named_by_its_number_or_is_skipped_and_counted(bad, bpe, tmp_path):
    with pytest.raises(DataError, match=r"^texts:3: "):
        bart_prep.run(Texts(["one", "two", bad, "four"]), tmp_path / "out", tokenizer=bpe)
    skipping = ReadSettings(on_error="skip")
    summary = bart_prep.run(Texts([bad, "two", "three"]), tmp_path / "out", tokenizer=bpe, reading=skipping)
    assert sum(summary.skipped.values()) == 1 and summary.train_documents + summary.valid_documents == 2


@pytest.mark.parametrize("bad", [5, b"bytes", ("a row",), ["a", "batch"], pa.scalar("text"), np.array(["text"]), pd.NA])
def test_items_of_another_type_are_refused_wherever_they_are_given(bad, file, bpe, tmp_path):
    texts = Texts([bad] * 20)
    for corpus, sharding in (([file, texts], None), (file, ShardSettings(exclude=texts))):
        with pytest.raises(DataError, match=r"(?s)^texts:1: .* is neither a str nor a dict"):
            bart_prep.run(corpus, tmp_path / "out", tokenizer=bpe, sharding=sharding)


@pytest.mark.parametrize("missing", [None, float("nan"), {"text": pd.NaT}, {"text": None}])
def test_missing_values_alone_are_never_read_as_plain_text(missing):
    with pytest.raises(DataError, match=r'^texts:1: .*"text"'):
        bart_prep.inspect(Texts([missing] * 20))


def test_a_source_takes_the_general_settings_that_it_does_not_give(bpe, tmp_path):
    rows = [{"body": text} for text in ("a secret", "an advert", "tiny", "fine text")]
    own = Source(name="own", paths=rows, reading=ReadSettings(on_error="skip"), filtering=FilterSettings(drop="ADV"))
    reset = Source(name="reset", paths=rows, filtering=FilterSettings(min_chars=0, clean_with=None))
    general = {
        "reading": ReadSettings(text_field="body"),
        "filtering": FilterSettings(clean_with=str.upper, drop="(?i)secret", min_chars=5),
    }
    expected = ["FINE TEXT", "an advert", "fine text", "tiny"]
    bart_prep.run([own, reset], tmp_path / "run", tokenizer=bpe, sharding=ShardSettings(valid_docs=0), **general)
    assert documents(tmp_path / "run") == expected and bart_prep.status(tmp_path / "run").done
    [shard] = bart_prep.shard([own, reset], tmp_path / "shards", settings=ShardSettings(valid_docs=0), **general)
    assert sorted(json.loads(line)["text"] for line in shard.read_text().splitlines()) == expected


@pytest.mark.parametrize("filtering", [str.upper, {"min_chars": 3}, ReadSettings()])
def test_settings_of_the_wrong_kind_are_refused(filtering, file, tmp_path):
    with pytest.raises(UsageError, match=r"filtering= takes a bart_prep\.FilterSettings"):
        bart_prep.run(file, tmp_path / "out", filtering=filtering)


@pytest.mark.parametrize(
    "corpus",
    [["A short text."], ["Is it a glob?"], ["a" * 300], ["a/b " * 2000], (text for text in TEXTS), ["a\0"], [1]],
    ids=range(7),
)
def test_strings_that_are_not_wrapped_are_paths_and_the_error_names_texts(corpus, tmp_path):
    with pytest.raises(bart_prep.BartPrepError, match=r"Texts\("):
        bart_prep.run(corpus, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_line_says_nothing_of_python(tmp_path):
    assert "Texts" not in cli("run", "missing.txt", "-o", tmp_path / "out", status=1).stderr


def test_a_generator_of_paths_is_still_paths(file):
    assert bart_prep.inspect(file.parent.glob("*.jsonl")).documents == len(TEXTS)


def test_what_would_iterate_as_something_else_is_refused():
    splits = datasets.DatasetDict(train=FORMS["Dataset"](TEXTS))
    for corpus in (splits, pd.DataFrame({"text": TEXTS}), {"text": TEXTS}):
        with pytest.raises(UsageError, match="Give one split"):
            bart_prep.inspect(corpus)
    with pytest.raises(UsageError, match=r"Texts\(\[text\]\)"):
        Texts("one text")


def test_an_iterator_that_was_read_in_part_is_not_taken_for_the_corpus(tmp_path):
    def fail_once(number):
        return f"text {1 / (number - 5)}"

    texts = Texts(map(fail_once, range(10)))
    with pytest.raises(ZeroDivisionError):
        bart_prep.shard(texts, tmp_path / "out")
    with pytest.raises(UsageError, match="has been read"):
        bart_prep.shard(texts, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_memory_does_not_grow_with_the_texts(bpe, tmp_path):
    code = (
        "import sys, bart_prep; texts = bart_prep.Texts('word ' * 2000 for n in range(int(sys.argv[1]))); "
        f"bart_prep.encode(texts, {str(tmp_path)!r}, tokenizer={str(bpe)!r}, threads=1); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    small, large = (int(subprocess.check_output([sys.executable, "-c", code, count])) for count in ("5000", "25000"))
    assert large - small < 50_000  # kB, for 200 MB more
