"""Sources, filters, duplicates, weights and languages, against a naive version."""

import json
import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CORPUS_LINES, cli, contents, read_lines, write_lines
from support.naive_cleaning import folded, reason_to_drop

import bart_prep
from bart_prep import FilterSettings, ReadSettings, ShardSettings, Source


def counts_in(folder):
    return json.loads((folder / "manifest-shards.json").read_text())["counts"]


def epochs_in(folder):
    epochs = {}
    for name, shard in counts_in(folder)["shards"].items():
        epochs.setdefault(shard["epoch"], []).extend(read_lines(folder / name))
    return list(epochs.values())


def naive(sources, dedup, excluded, min_chars):
    """For each source, the documents that stay, and why the others go."""
    key = folded if dedup == "normalized" else str
    seen, banned = set(), set(map(folded, excluded))
    for files in sources:
        kept, dropped = [], Counter()
        for text in (text for file in files for text in file):
            reason = reason_to_drop(text, min_chars=min_chars) or ("excluded" if folded(text) in banned else None)
            reason = reason or ("duplicate" if dedup != "none" and key(text) in seen else None)
            if reason:
                dropped[reason] += 1
            else:
                seen.add(key(text))
                kept.append(text)
        yield kept, dropped


texts = st.builds("{}{}".format, st.sampled_from(["a", "A", "é b", "e\u0301  B", "long text "]), st.integers(0, 12))


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.lists(st.lists(st.lists(texts, max_size=40), min_size=1, max_size=2), min_size=1, max_size=3),
    st.sampled_from(["none", "exact", "normalized"]),
    st.lists(texts, max_size=4),
    st.sampled_from([0, 3]),
    st.lists(st.sampled_from([0.5, 1, 2, 3.25]), min_size=3, max_size=3),
    st.sampled_from([1000, 10**6]),
    st.integers(1, 4),
    st.booleans(),
)
def test_the_shards_hold_what_a_naive_version_keeps(
    tmp_path_factory, sources, dedup, excluded, min_chars, weights, memory, threads, shuffle
):
    folder = tmp_path_factory.mktemp("sources")
    for number, files in enumerate(sources):  # so that something is always left
        files[0] = [*files[0], *(f"only in {number}, {line}" for line in range(20))]
    corpus = [
        Source(name=f"s{n}", paths=[write_lines(folder / f"{n}-{f}.txt", one) for f, one in enumerate(files)], weight=w)
        for n, (files, w) in enumerate(zip(sources, weights, strict=False))
    ]
    exclude = [write_lines(folder / "test.txt", excluded)] if excluded else []
    options = ShardSettings(
        dedup=dedup, exclude=exclude, memory=memory, valid_docs=3, epochs=2, num_shards=2, shuffle=shuffle
    )
    bart_prep.shard(
        corpus, folder / "out", settings=options, filtering=FilterSettings(min_chars=min_chars), threads=threads
    )

    expected = list(naive(sources, dedup, excluded, min_chars))
    valid, accounts = read_lines(folder / "out/valid.txt"), counts_in(folder / "out")["sources"]
    assert len(set(valid)) == 3 and set(valid) <= {text for kept, _ in expected for text in kept}
    least, most = Counter(), Counter()
    for source, files, (kept, dropped) in zip(corpus, sources, expected, strict=True):
        account, trained = accounts[source.name], [text for text in kept if text not in valid]
        dropped += Counter({"copy of a valid document": len(kept) - len(trained) - account["valid"]["documents"]})
        assert {reason: one["documents"] for reason, one in account["dropped"].items()} == dropped
        assert account["kept"] == {"documents": len(trained), "bytes": len("".join(trained).encode())}
        for unit, size in (("documents", lambda text: 1), ("bytes", lambda text: len(text.encode()))):
            parts = [account["kept"], account["valid"], *account["dropped"].values()]
            assert sum(one[unit] for one in parts) == account["read"][unit] == sum(map(size, sum(files, [])))  # noqa: RUF017
        least.update(trained * math.floor(source.weight))
        most.update(trained * math.ceil(source.weight))
    epochs = epochs_in(folder / "out")
    assert all(least <= Counter(epoch) <= most for epoch in epochs)
    assert sum(account["written"]["documents"] for account in accounts.values()) == len(epochs[0])


@pytest.fixture
def job(tmp_path, monkeypatch):
    """The current folder, with two sources that overlap. Returns a function that writes job.toml."""
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "a/0.txt", CORPUS_LINES[:300])
    write_lines(tmp_path / "a/1.txt", CORPUS_LINES[250:400])
    write_lines(
        tmp_path / "b.jsonl", (json.dumps({"body": line}) for line in CORPUS_LINES[350:450] + CORPUS_LINES[-99:])
    )

    def write(general="", a="", b=""):
        tables = f'[[source]]\nname = "a"\npaths = ["a"]\n{a}\n'
        tables += '[[source]]\nname = "b"\npaths = "b.jsonl"\ntext_field = "body"'
        (tmp_path / "job.toml").write_text(f"{general}\n{tables}\n{b}\n")
        return ["--config", "job.toml"]

    return write


def test_the_bytes_do_not_depend_on_threads_memory_tasks_or_slices(job, tmp_path):
    flags = [
        *job('dedup = "normalized"\nmin_chars = 30', "weight = 0.6", "weight = 2.5"),
        "--num-shards",
        3,
        "--epochs",
        2,
    ]
    cli("shard", *flags, "-o", "alone", "-t", 1)
    cli("shard", *flags, "-o", "tight", "-t", 4, "--memory", "20kB")
    for index in (2, 0, 1):
        cli("shard", *flags, "-o", "tasks", "--task-index", index, "--task-count", 3, "--slice-size", "7kB")
    for phase in ("sign", "dedup", "scatter", "plan", "gather"):
        for task in [[]] if phase == "plan" else (["--task-count=2", f"--task-index={index}"] for index in (1, 0)):
            cli("shard", *flags, "-o", "phases", "--phase", phase, "--slice-size", "11kB", *task)
    assert "Reading" not in cli("shard", *flags, "-o", "phases").stderr
    for other in ("tight", "tasks", "phases"):
        assert contents(tmp_path / other) == contents(tmp_path / "alone")
        assert counts_in(tmp_path / other) == counts_in(tmp_path / "alone")
        assert "up to date" in cli("shard", *flags, "-o", other).stderr


def numbered(folder, name, count, **options):
    return Source(
        name=name, paths=write_lines(folder / f"{name}.txt", (f"{name} {n}" for n in range(count))), **options
    )


def test_a_fraction_is_drawn_anew_each_epoch_and_copies_lie_apart(tmp_path):
    corpus = [numbered(tmp_path, "half", 4000, weight=0.5), numbered(tmp_path, "twice", 2000, weight=2)]
    bart_prep.shard(corpus, tmp_path / "out", settings=ShardSettings(epochs=2, valid_docs=0))
    epochs = epochs_in(tmp_path / "out")
    first, second = ({text for text in epoch if text.startswith("half")} for epoch in epochs)
    assert 1870 < len(first) < 2130 and 890 < len(first & second) < 1110  # four standard deviations
    places = {}
    for place, text in enumerate(epochs[0]):
        places.setdefault(text, []).append(place / len(epochs[0]))
    gaps = [pair[1] - pair[0] for pair in places.values() if len(pair) == 2]
    assert len(gaps) == 2000 and abs(sum(gaps) / 2000 - 1 / 3) < 0.02  # the mean distance of two uniform numbers


def test_the_valid_split_is_chosen_before_the_weights(tmp_path):
    for weight in (0.05, 1, 4):
        corpus = [numbered(tmp_path, "a", 500, weight=weight), numbered(tmp_path, "b", 500)]
        bart_prep.shard(corpus, tmp_path / str(weight), settings=ShardSettings(valid_docs=20, memory=9000))
    assert len({(tmp_path / f"{weight}/valid.txt").read_bytes() for weight in (0.05, 1, 4)}) == 1


def test_adding_a_source_changes_no_others_order(tmp_path):
    old, new = numbered(tmp_path, "old", 300, weight=1.5), numbered(tmp_path, "new", 300)
    for name, corpus in {"before": [old], "after": [new, old]}.items():
        bart_prep.shard(corpus, tmp_path / name, settings=ShardSettings(valid_docs=0))
    assert [[text for text in epochs_in(tmp_path / "after")[0] if text.startswith("old")]] == epochs_in(
        tmp_path / "before"
    )


def test_no_copy_of_the_users_valid_text_is_trained_on(tmp_path):
    valid = write_lines(tmp_path / "valid.txt", ["a 1", "a 2", "elsewhere"])
    bart_prep.shard([numbered(tmp_path, "a", 5, weight=2)], tmp_path / "out", settings=ShardSettings(valid=valid))
    assert sorted(epochs_in(tmp_path / "out")[0]) == ["a 0", "a 0", "a 3", "a 3", "a 4", "a 4"]


def test_one_document_repeated_beyond_the_memory(tmp_path):
    corpus = write_lines(tmp_path / "a.txt", ["again"] * 3000 + ["once"])
    cli("shard", corpus, "-o", tmp_path / "out", "--dedup", "exact", "--memory", "20kB", "--valid-docs", 0)
    assert sorted(epochs_in(tmp_path / "out")[0]) == ["again", "once"]


def test_dropped_text_can_be_read_and_a_greedy_filter_is_named(job, tmp_path):
    done = cli("run", *job('dedup = "exact"', "min_chars = 200"), "-o", "out", "-v", 300)
    assert 'The filter "too short" drops' in done.stderr and "of the documents of a." in done.stderr
    for reason in ("too-short", "duplicate"):
        examples = list(map(json.loads, read_lines(tmp_path / f"out/dropped/{reason}.jsonl")))
        assert 0 < len([one for one in examples if one["source"] == "a"]) <= 50
        for one in examples:
            line = read_lines(tmp_path / one["file"])[one["line"] - 1]
            assert (json.loads(line)["body"] if one["source"] == "b" else line).startswith(one["text"])
    sources = json.loads(cli("status", "out", "--json").stdout)["sources"]
    assert sources == counts_in(tmp_path / "out/shards")["sources"] and sources["a"]["read"]["documents"] == 450
    assert "dropped: too short" in done.stdout
    cli("run", "a", "-o", "out", "-v", 300)
    assert not (tmp_path / "out/dropped").exists()


def test_the_tokenizer_learns_from_the_mixture(tmp_path):
    def merged(**options):
        corpus = [
            Source(name="a", paths=write_lines(tmp_path / "a.txt", [*["qq"] * 99, *(f"xx {n}" for n in range(30))])),
            Source(name="b", paths=write_lines(tmp_path / "b.txt", (f"zz {n}" for n in range(20))), **options),
        ]
        training, sharding = bart_prep.TrainSettings(vocab_size=262), ShardSettings(dedup="exact", valid_docs=0)
        bart_prep.run(corpus, tmp_path / "out", training=training, sharding=sharding)
        return read_lines(tmp_path / "out/tokenizer/merges.txt")[1:]

    assert (merged(), merged(weight=2)) == (["x x"], ["z z"])


def test_python_sources_take_the_commands_settings_unless_they_have_their_own(job, tmp_path):
    corpus = [Source(name="a", paths="a"), Source(name="b", paths=["b.jsonl"], reading=ReadSettings(text_field="body"))]
    bart_prep.shard(corpus, "python", filtering=FilterSettings(min_chars=40))
    cli("shard", *job("min_chars = 40"), "-o", "config")
    assert contents(tmp_path / "python") == contents(tmp_path / "config")
    assert "up to date" in cli("shard", "--config", "job.toml", "-o", "python").stderr


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"b": '[[source]]\nname = "a"\npaths = "c"'}, 2, "job.toml, [[source]] number 3: Two sources have the name a"),
        ({"b": "weight = -1"}, 2, "job.toml, [[source]] number 2: weight must be a number above 0"),
        ({"a": 'drop = ["("]'}, 2, "job.toml, [[source]] number 1: drop"),
        ({"a": "vocab_size = 3"}, 2, "job.toml, [[source]] number 1: unknown key vocab_size. A source takes only"),
        ({"b": "wieght = 3"}, 2, "job.toml, [[source]] number 2: unknown key wieght. Did you mean weight?"),
        ({"a": 'language = "sv"'}, 2, "job.toml, [[source]] number 2: The source a has a language, and b has not"),
        ({"a": 'language = "../x"'}, 2, "job.toml, [[source]] number 1: language must be a code"),
        ({"b": '[[source]]\nname = "c"'}, 2, "job.toml, [[source]] number 3: this source has no paths"),
        (
            {"b": '[[source]]\nname = "c"\npaths = "a/1.txt"'},
            2,
            "job.toml, [[source]] number 3: a/1.txt is in the sources a and c",
        ),
        (
            {"b": '[[source]]\nname = "c"\npaths = "gone"'},
            1,
            "job.toml, [[source]] number 3: Source c: gone does not exist",
        ),
        (
            {"b": "min_chars = 99999"},
            1,
            "job.toml, [[source]] number 2: Nothing is left of the source b, since all was dropped: 199",
        ),
        ({"general": 'corpus = "a"'}, 2, "name no other corpus"),
        ({"general": "language_alpha = 0.5"}, 2, "give each [[source]] in the config a language"),
    ],
)
def test_a_bad_source_is_named_with_its_line(job, changes, status, message):
    assert message in cli("run", *job(**changes), "-o", "out", "-v", 300, status=status).stderr


def test_languages_are_in_every_shard_and_alpha_sets_their_shares(job, tmp_path):
    flags = [*job("", 'language = "en"', 'language = "sv"'), "-o", "out", "-v", 400, "--valid-docs", 10]
    printed = cli("run", *flags, "--num-shards", 3, "--language-alpha", 0.25).stdout
    a, b = counts_in(tmp_path / "out/shards")["sources"].values()
    ratio = b["read"]["bytes"] / a["read"]["bytes"]
    assert a["weight"] == 1 and b["weight"] == pytest.approx(ratio**-0.75, abs=1e-4)
    assert b["written"]["bytes"] / a["written"]["bytes"] == pytest.approx(ratio**0.25, rel=0.15)
    assert a["valid"]["documents"] + b["valid"]["documents"] == 10
    assert f"{b['written']['bytes'] / (a['written']['bytes'] + b['written']['bytes']):.1%}" in printed
    names = {"dict.txt", *(f"{language}/{name}" for language in ("en", "sv") for name in ("train.bin", "valid.bin"))}
    assert all(names <= set(contents(tmp_path / f"out/data-bin/shard-0000{n}")) for n in range(3))
    symbols = [line.split()[0] for line in read_lines(tmp_path / "out/data-bin/shard-00002/dict.txt")]
    vocabulary = json.loads((tmp_path / "out/tokenizer/vocab.json").read_text())
    assert [symbols.index(tag) + 4 for tag in ("[en]", "[sv]")] == [vocabulary["[en]"], vocabulary["[sv]"]]
    assert "The language sv has" in cli("run", *flags, "--num-shards", 250, status=1).stderr


def test_another_set_of_languages_ends_as_a_fresh_run(job, tmp_path):
    layouts = [
        ("", "", 3),
        ('language = "en"', 'language = "sv"', 3),
        ('language = "fi"', 'language = "en"', 2),
        ("", "", 1),
    ]
    for number, (a, b, shards) in enumerate(layouts):
        for out in ("out", f"fresh-{number}"):
            cli("run", *job("", a, b), "-o", out, "-v", 300, "--num-shards", shards)
        assert contents(tmp_path / "out") == contents(tmp_path / f"fresh-{number}")
        assert len(list(tmp_path.glob("out/data-bin/*"))) == shards
