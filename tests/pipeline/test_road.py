"""The one road through `run`: what the tokenizer learns from, how often things are read, and what is kept."""

import json
import os
import random
import shutil
import sys
from collections import Counter

import pytest
from support import CORPUS_LINES, cli, contents, read_lines, write_lines

import bart_prep

LINES = [line for line in CORPUS_LINES if len(line) < 500][:400]
_opened = None
sys.addaudithook(lambda event, details: _opened is not None and event == "open" and _opened.update([str(details[0])]))


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "corpus.txt", LINES)
    return tmp_path


def run(*flags, out="out", corpus="corpus.txt", status=0):
    return cli("run", corpus, "-o", out, "-v", 400, *flags, status=status)


def opened_by(*arguments):
    global _opened
    _opened = counts = Counter()
    try:
        cli(*arguments)
    finally:
        _opened = None
    return counts


def everything(out="out"):
    return list(bart_prep.decode(out)), list(bart_prep.decode(out, split="valid"))


@pytest.mark.parametrize("shuffle", ["--shuffle", "--no-shuffle"])
@pytest.mark.parametrize("backend", ["builtin", "sentencepiece"])
def test_the_tokenizer_depends_on_neither_the_shards_nor_a_filter_that_drops_nothing(work, shuffle, backend):
    sample = ["-m", 2e-5, shuffle, "--backend", backend, "-t", 1]
    run(*sample)
    for number, flags in enumerate([["--num-shards", 7, "--epochs", 2], ["--min-chars", 1, "--no-keep-shards"]]):
        run(*sample, *flags, out=number)
        assert contents(work / str(number) / "tokenizer") == contents(work / "out/tokenizer")
    shutil.rmtree("0/tokenizer")
    assert "Reading the corpus" not in run(*sample, "--num-shards", 7, "--epochs", 2, out=0).stderr
    assert contents(work / "0/tokenizer") == contents(work / "out/tokenizer")


def test_the_tokenizer_learns_from_the_first_documents_of_the_shuffle(work):
    run("-m", 2e-5, "--num-shards", 5)
    lines, counts = everything()[0], json.loads((work / "out/tokenizer/manifest-tokenizer.json").read_text())["counts"]
    head = lines[: -(-len(lines) * 20_000 // counts["text_bytes"])]
    assert counts["sampled_bytes"] == len("".join(head).encode()) == pytest.approx(20_000, rel=0.2)
    cli("train-tokenizer", write_lines(work / "head.txt", head), "-o", "head", "-v", 400)
    assert contents(work / "head") == contents(work / "out/tokenizer")


def test_without_shuffling_the_sample_is_spread_over_the_corpus(work):
    write_lines(work / "corpus.txt", [f"{word} {number}" for word in ("first", "last") for number in range(2000)])
    run("--no-shuffle", "-m", 4e-6)
    assert {"first", "last"} <= json.loads((work / "out/tokenizer/vocab.json").read_text()).keys()


@pytest.mark.parametrize("flags", [[], ["--epochs", 2], ["--dedup", "exact"], ["--exclude", "test.txt"]])
def test_no_copy_of_a_given_valid_document_is_trained_on_or_learned_from(work, flags):
    valid = [*LINES[:20], "zqzqzq " * 60]
    write_lines(work / "corpus.txt", [*LINES, *valid, *valid])
    write_lines(work / "test.txt", ["unseen"])
    summary = run("--valid", write_lines(work / "mine.txt", valid), *flags).stdout
    assert (set(everything()[0]), everything()[1]) == (set(LINES[20:]), valid)
    assert "copy of a valid document 62 " in " ".join(summary.split())
    assert "zq" not in (work / "out/tokenizer/merges.txt").read_text()


def test_a_run_opens_each_input_once_and_not_at_all_if_it_has_nothing_to_do(work):
    for number, line in enumerate(LINES):
        write_lines(work / f"text/{number}.txt", [line])
    for expected in (1, 0):  # without --documents, 32 of the files are also opened for their layout
        counts = opened_by("run", "text", "-o", "out", "-v", 400, "--num-shards", 4, "--documents", "lines")
        assert max([count for name, count in counts.items() if name.startswith("text/")], default=0) == expected


def test_manifests_record_the_defaults_too(work):
    run()
    for name, key, value in [("tokenizer", "pretokenizer", "marks"), ("shards", "shard_size", 1_500_000_000)]:
        manifest = json.loads((work / f"out/{name}/manifest-{name}.json").read_text())
        assert (manifest["version"], manifest["settings"][key], manifest["settings"]["seed"]) == (2, value, 0)


CHOICES = [
    [["-v", 400], ["-v", 330], ["-v", 400, "--model-type", "unigram"], ["-v", 330, "-m", 1e-5]],
    [[], ["--num-shards", 2], ["--shard-size", "20kB"]],
    [[], [], ["--seed", 1], ["--no-shuffle"], ["--epochs", 2]],
    [[], [], ["--valid-docs", 0], ["--valid-docs", 9], ["--valid", "mine.txt"]],
    [[], [], ["--min-chars", 40], ["--dedup", "exact"]],
    [[], ["--max-length", 30]],
    [[], ["--memory", "30kB"], ["--no-keep-shards"]],
    [["corpus.txt"], ["corpus.txt", "mine.txt", "more.txt"]],
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_changes_and_losses_a_run_ends_as_a_fresh_one(work, seed):
    def data(out):
        return {name: one for name, one in contents(work / out).items() if not name.startswith("shards/")}

    generator, flags = random.Random(seed), [options[0] for options in CHOICES]
    write_lines(work / "mine.txt", LINES[:5])
    write_lines(work / "more.txt", [*LINES[100:120], "Something new."])
    for _ in range(8):
        place = generator.randrange(len(CHOICES))
        flags[place] = generator.choice(CHOICES[place])
        files = sorted(path for path in work.glob("out/**/*") if path.is_file() and "manifest" not in path.name)
        for path in generator.sample(files, generator.randrange(3) if files else 0):
            path.unlink() if generator.random() < 0.5 or "dropped" in str(path) else path.write_bytes(b"other")
        arguments = [word for option in flags for word in option]
        cli("run", "-o", "out", *arguments)
        cli("run", "-o", "fresh", *arguments)
        lasting = [
            {name: one for name, one in data(out).items() if name[0] != "." and "dropped" not in name}
            for out in ("out", "fresh")
        ]
        assert lasting[0] == lasting[1], arguments
        for shard in work.glob("out/shards/*.txt"):
            assert (
                "--no-keep-shards" in arguments
                or shard.read_bytes() == (work / "fresh/shards" / shard.name).read_bytes()
            )
        assert json.loads(cli("status", "out", "--json").stdout)["done"]
        shutil.rmtree("fresh")


def test_a_tokenizer_that_fits_badly_is_named(work, bpe):
    assert "fits" not in cli("run", "corpus.txt", "-o", "english", "--tokenizer", bpe).stderr
    write_lines(work / "hindi.txt", [f"नदी रात में बढ़ी और सुबह पुराना पुल नहीं था {number}" for number in range(50)])
    assert "fits this text badly" in cli("run", "hindi.txt", "-o", "hindi", "--tokenizer", bpe).stderr


def test_a_training_flag_at_its_default_counts_as_given(bpe):
    done = cli("run", "corpus.txt", "-o", "out", "--tokenizer", bpe, "--vocab-size", 32000, status=2)
    assert "leave out the training options" in done.stderr


@pytest.mark.parametrize("flags", [[], ["--dedup", "normalized"], ["--no-keep-shards"]])
def test_a_folder_with_checkpoints_keeps_its_tokenizer_and_valid_split(work, flags):
    run(*flags)
    write_lines(work / "out/checkpoints/checkpoint_last.pt", ["weights"])
    tokenizer, valid = contents(work / "out/tokenizer"), everything()[1]
    assert "Reading" not in run(*flags).stderr
    shutil.rmtree("out/shards")
    more = [f"A new line, number {number}." for number in range(600)]
    write_lines(work / "more.txt", [valid[0], *more])
    said = cli("run", "more.txt", "corpus.txt", "-o", "out", "--seed", 5, *flags).stderr
    assert "Keeping the tokenizer" in said and f"Keeping the {len(valid)} valid documents" in said
    assert (contents(work / "out/tokenizer"), everything()[1]) == (tokenizer, valid)
    assert set(more) <= set(everything()[0]) and not set(valid).intersection(everything()[0])
    assert json.loads(cli("status", "out", "--json").stdout)["done"]
    again = ["run", "more.txt", "corpus.txt", "-o", "out", "--seed", 5, *flags]
    assert "would run" not in cli(*again, "--dry-run").output
    assert "Reading" not in cli(*again).stderr
    assert "Leave out --valid-docs" in cli(*again, "--valid-docs", 99, status=1).stderr


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["--drop-line", "^Menu"], ["--drop-line", "^Menu", "--drop-line", "^Page"]),
        (["--drop-line", "^Menu"], []),
        ([], ["--drop-line", "^Menu"]),
        (["--max-line-repeats", 300], ["--max-line-repeats", 300]),  # only with more.txt is "Page" too frequent
        (["--max-line-repeats", 300, "--dedup", "exact"], ["--max-line-repeats", 300, "--dedup", "exact"]),
    ],
)
def test_kept_valid_documents_are_not_trained_on_when_cleaning_gives_them_another_text(work, first, later):
    def pages(numbers, menu):
        return [f"{menu}\nStory {number}, told once.\nPage {number % 2}\n" for number in numbers]

    def stories(texts):
        return {int(text.partition("Story ")[2].partition(",")[0]) for text in texts}

    write_lines(work / "corpus.txt", pages(range(400), "Menu"))
    run(*first, "--valid-docs", 20, "--documents", "blank-line")
    write_lines(work / "out/checkpoints/checkpoint_last.pt", ["weights"])
    valid = everything()[1]
    write_lines(
        work / "more.txt", pages([*stories(valid), *range(400, 800)], "Menu two" if first and later else "Menu")
    )
    for seed in (1, 2):  # and again, now that the split is a kept one
        cli("run", "more.txt", "corpus.txt", "-o", "out", "--seed", seed, "--documents", "blank-line", *later)
        train, kept = everything()
        assert kept == valid and len(valid) == 20
        assert stories(train) == set(range(800)) - stories(valid)


@pytest.mark.parametrize("flags", [[], ["--dedup", "exact"], ["--dedup", "near", "--memory", "1M", "-t", 3]])
def test_all_pages_that_were_cleaned_to_a_valid_document_stay_out_of_training(work, flags):
    pages = (f"Menu {site}\nStory {number}\n" for site in "abc" for number in range(3000))
    write_lines(work / "corpus.txt", pages)
    run("--drop-line", "^Menu", "--valid-docs", 20, "--documents", "blank-line", *flags)
    write_lines(work / "out/checkpoints/checkpoint_last.pt", ["weights"])
    valid = everything()[1]
    for seed in (1, 2):  # and again, now that the split is a kept one
        cli("run", "corpus.txt", "-o", "out", "--seed", seed, "--documents", "blank-line")
        train, kept = everything()
        assert kept == valid and len(valid) == 20
        stories = Counter(text[len("Menu a\n") :] for text in train)
        assert stories == {story: 3 for number in range(3000) if (story := f"Story {number}") not in valid}


def test_each_language_keeps_its_valid_split(work):
    def sources(*more):
        tables = (f'[[source]]\nname = "{name}"\npaths = "{name}.txt"\nlanguage = "{name[:2]}"' for name in more)
        return ["run", "--config", write_lines(work / "job.toml", tables), "-o", "out", "-v", 400]

    for number, name in enumerate(["en", "sv", "sv2", "de"]):
        write_lines(work / f"{name}.txt", LINES[number::4])
    cli(*sources("en", "sv"))
    write_lines(work / "out/checkpoints/checkpoint_last.pt", ["weights"])
    valid = {name: read_lines(work / f"out/shards/valid.{name}.txt") for name in ("en", "sv")}
    cli(*sources("sv2", "en", "sv"))
    assert valid == {name: read_lines(work / f"out/shards/valid.{name}.txt") for name in valid}
    assert json.loads(cli("status", "out", "--json").stdout)["done"]
    assert "The languages have changed" in cli(*sources("en", "sv", "de"), status=1).stderr


def test_only_a_request_for_another_tokenizer_stops_a_folder_with_checkpoints(work, bpe):
    run()
    write_lines(work / "out/checkpoints/checkpoint_last.pt", ["weights"])
    before = contents(work / "out")
    for flags, message in [(["-v", 32000], "with this --vocab-size"), (["--tokenizer", bpe], "is not the tokenizer")]:
        error = cli("run", "corpus.txt", "-o", "out", *flags, status=1).stderr
        assert message in error and "out/checkpoints" in error
    assert contents(work / "out") == before
    os.renames("out/tokenizer", "out/checkpoints/tokenizer")  # a save dir has a copy
    cli("run", "corpus.txt", "-o", "out")
    assert contents(work / "out/tokenizer") == contents(work / "out/checkpoints/tokenizer")
