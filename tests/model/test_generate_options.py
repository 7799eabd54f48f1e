"""What `generate` reads and prints, and how it searches. The model has random weights."""

import csv
import gzip
import json
import shutil

import pytest
from support import cli, write_lines
from support.exporting import lively_model, load_exported, needing

from bart_prep.model.search import choose_default_search

pytestmark = pytest.mark.slow

TEXTS = ["A: Lunch at one?\nB: Yes.", "", 'She said "no", twice.', "short", "The longest of them all, " * 3 + "truly."]


@pytest.fixture(scope="module")
def model(bpe, tmp_path_factory):
    folder = shutil.copytree(bpe, tmp_path_factory.mktemp("generate") / "model")
    model = lively_model("BartForConditionalGeneration", 2000)
    model.final_logits_bias[0, :300] = -100  # so that it writes words
    model.save_pretrained(folder)
    return folder


def rows_of(*arguments, **options):
    return [json.loads(line) for line in cli("generate", *arguments, "--json", **options).stdout.splitlines()]


def test_a_table_gives_one_output_for_each_row(model, tmp_path):
    with (tmp_path / "test.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "dialogue", "summary"), *((7, text, "the answer") for text in TEXTS)])
    records = "".join(json.dumps({"dialogue": text, "summary": "the answer"}) + "\n" for text in TEXTS)
    (tmp_path / "test.jsonl.gz").write_bytes(gzip.compress(records.encode()))
    flags = ["--text-field", "dialogue", "--max-length", 4]
    rows = rows_of(model, tmp_path / "test.csv", *flags, "--batch-size", 1)
    assert [row["source"] for row in rows] == TEXTS and [bool(row["output"]) for row in rows] == list(map(bool, TEXTS))
    assert rows_of(model, tmp_path / "test.jsonl.gz", *flags) == rows == rows_of(model, *flags, stdin=records)
    assert cli("generate", model, tmp_path / "test.csv", *flags).stdout.count("\n") == len(TEXTS)
    assert "--text-field" in cli("generate", model, tmp_path / "test.csv", status=1).stderr


def test_a_skipped_row_keeps_its_place(model, tmp_path):
    file = write_lines(tmp_path / "in.jsonl", ['{"text": "one"}', '{"text": ', '{"text": "three"}'])
    assert "in.jsonl:2" in (refused := cli("generate", model, file, status=1)).stderr and not refused.stdout
    done = cli("generate", model, file, "--on-error", "skip", "--max-length", 2)
    assert list(map(bool, done.stdout.splitlines())) == [True, False, True] and "Skipped: 1" in done.stderr


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--no-repeat-ngram-size 1", {"no_repeat_ngram_size": 1}),
        ("--min-length 6", {"min_new_tokens": 6}),
        ("--beam 3 --length-penalty 5", {"num_beams": 3, "length_penalty": 5.0, "early_stopping": True}),
    ],
)
def test_the_search_is_that_of_transformers(model, tmp_path, flags, settings):
    loaded, tokenizer = load_exported(model)
    loaded.final_logits_bias[0, 2] = -100 if "repeat" in flags else 30  # it would rather stop at once
    loaded.save_pretrained(folder := shutil.copytree(model, tmp_path / "model"))

    def theirs(**settings):
        ids = loaded.generate(**tokenizer("A text.", return_tensors="pt"), max_new_tokens=9, **settings)
        return tokenizer.decode(ids[0], skip_special_tokens=True).strip()

    [row] = rows_of(folder, "--max-length", 8, *flags.split(), stdin="A text.\n")
    assert row["output"] == theirs(**settings)
    assert "beam" in flags or row["output"] != theirs()


def test_a_search_that_cannot_be_is_refused(model):
    assert "more than --max-length" in cli("generate", model, "--min-length", 9, "--max-length", 3, status=2).stderr
    assert "Add --beam" in cli("generate", model, "--length-penalty", 2, stdin="a\n", status=2).stderr


def test_an_output_stays_one_line(model, monkeypatch):
    loaded, tokenizer = load_exported(model)
    ids = needing("torch").tensor([[2, *tokenizer("a\nb\u2028c").input_ids]])
    monkeypatch.setattr(type(loaded), "generate", lambda *_, **__: ids)
    assert cli("generate", model, stdin="x\n").stdout == "a b c\n"
    assert rows_of(model, stdin="x\n") == [{"source": "x", "output": "a\nb\u2028c"}]


@pytest.mark.parametrize(("target", "blocked"), [("the old bridge is gone", 3), ("नदी में नाव", None)])
def test_repeats_are_blocked_only_if_the_targets_have_none(bpe, tmp_path, target, blocked):
    write_lines(tmp_path / "train.source", ["a"] * 5), write_lines(tmp_path / "train.target", [target] * 5)
    cli("pairs", tmp_path / "train", "--tokenizer", bpe, "-o", tmp_path / "pairs")
    targets = tmp_path / "pairs/train.source-target.target"
    assert choose_default_search("summarization", targets).get("no_repeat_ngram_size") == blocked
    assert choose_default_search("translation", targets) == {"num_beams": 5, "early_stopping": True}
