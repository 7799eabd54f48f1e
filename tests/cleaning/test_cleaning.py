"""`shard` with near-duplicates and repeated lines, against a naive version."""

import json
import os
import random
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli, contents, read_lines, write_lines
from support import naive_cleaning as naive

import bart_prep
from bart_prep import FilterSettings, ShardSettings, Source

MENUS = ["Home | News", " Home | News\r", "We use cookies.", "", " "]


def body(number):
    return " ".join(f"w{word}" for word in random.Random(number).choices(range(9999), k=150))


def write_records(path, texts, **fields):
    return write_lines(path, (json.dumps({"text": text, **fields}) for text in texts))


def trained(folder):
    lines = [(path.suffix, line) for path in sorted(folder.glob("shard-*")) for line in read_lines(path)]
    return [json.loads(line)["text"] if suffix == ".jsonl" else line for suffix, line in lines]


def accounts_in(folder):
    accounts = json.loads((folder / "manifest-shards.json").read_text())["counts"]["sources"]
    for one in accounts.values():
        parts = [one["kept"], one["valid"], *one["dropped"].values()]
        assert sum(part["documents"] for part in parts) == one["read"]["documents"]
        assert sum(part["bytes"] for part in [*parts, *one["changed"].values()]) == one["read"]["bytes"]
    return accounts


def examples_in(folder, name):
    return list(map(json.loads, read_lines(folder / f"dropped/{name}.jsonl")))


@st.composite
def pages(draw):
    """Two of them have a similarity above 0.9, or below 0.1."""
    text = draw(st.sampled_from(["{}", "{} end", "Start {}", "a b"])).format(body(draw(st.integers(0, 5))))
    menu = draw(st.lists(st.sampled_from(MENUS), max_size=1)) * (1 + (text == "a b"))
    return "\n".join(draw(st.permutations([draw(st.sampled_from([text, text.upper()])), *menu])))


@settings(max_examples=15)
@given(
    st.lists(st.lists(pages(), min_size=1, max_size=14), min_size=1, max_size=3),
    st.lists(st.sampled_from([None, 1, 2, 4]), min_size=3, max_size=3),
    st.sampled_from(["none", "normalized", "near"]),
    st.lists(pages(), max_size=2),
    st.sampled_from([30_000, 10**7]),
    st.integers(1, 3),
)
def test_the_shards_hold_what_a_naive_version_keeps(
    tmp_path_factory, sources, limits, dedup, excluded, memory, threads
):
    folder = tmp_path_factory.mktemp("cleaning")
    sources = [
        ([*texts, f"only in {number}"], limit)
        for number, (texts, limit) in enumerate(zip(sources, limits, strict=False))
    ]
    corpus = [
        Source(
            name=f"s{n}",
            paths=write_records(folder / f"{n}.jsonl", texts),
            filtering=FilterSettings(max_line_repeats=limit),
        )
        for n, (texts, limit) in enumerate(sources)
    ]
    exclude = [write_records(folder / "test.jsonl", excluded)] if excluded else []
    options = ShardSettings(dedup=dedup, exclude=exclude, memory=memory, valid_docs=0, shuffle=False)
    bart_prep.shard(corpus, folder / "out", settings=options, threads=threads)

    def same(one, other):
        equal = one == other or (dedup != "none" and naive.folded(one) == naive.folded(other))
        return equal or (dedup == "near" and naive.similarity(one, other) > 0.8)

    counted = [text for texts, limit in sources if limit for text in texts]
    seen, expected = [], []
    for texts, limit in sources:
        edited = (
            dict(zip(counted, naive.without_repeated_lines(counted, limit, dedup == "near"), strict=True))
            if limit
            else {}
        )
        for original, text in ((text, edited.get(text, text)) for text in texts):
            is_test = any(naive.shares_a_passage(one, other) for one in (original, text) for other in excluded)
            if text.strip() and not is_test and (dedup == "none" or not any(same(text, other) for other in seen)):
                expected.append(text)
            if not is_test:
                seen.append(text)
    assert trained(folder / "out") == expected
    accounts_in(folder / "out")


@pytest.fixture
def crawl(tmp_path, monkeypatch):
    """The current folder, with 60 pages, 20 near copies, 5 exact ones, and 3 of another language."""
    monkeypatch.chdir(tmp_path)
    texts = [f"Café {body(n)}" for n in range(60)] + [f"Seen today: Café {body(n)}" for n in range(20)]
    texts = [f"{MENUS[0]}\n{text}\n\nPage {n}\n{MENUS[2]}" for n, text in enumerate([*texts, *texts[55:60]])]
    texts[30] = texts[30].replace("é", "Ã©")
    write_records(tmp_path / "crawl/a.jsonl", texts[:50], meta={"lang": "sv"})
    write_records(tmp_path / "crawl/b.jsonl", texts[50:], meta={"lang": "sv"})
    write_records(tmp_path / "crawl/c.jsonl", map(body, range(100, 103)), meta={"lang": "fi"})
    write_lines(tmp_path / "test.txt", ["Something else", f"{body(40)} and more"])
    flags = ["--dedup=near", "--max-line-repeats=9", r"--drop-line=^Page \d+$", "--where=meta.lang=sv", "--fix-text"]
    return ["crawl", *flags, "--exclude=test.txt"]


def test_all_that_is_taken_is_counted_and_shown(crawl, tmp_path):
    printed = cli("shard", *crawl, "-o", "out", "--valid-docs=0").stdout
    out = tmp_path / "out"
    assert sorted(trained(out)) == sorted(f"Café {body(n)}\n" for n in range(60) if n != 40)
    [account] = accounts_in(out).values()
    dropped = {"near-duplicate": 20, "duplicate": 5, "excluded": 1, "where: meta.lang=sv": 3}
    assert {reason: one["documents"] for reason, one in account["dropped"].items()} == dropped
    changed = {"mojibake": 1, r"line pattern: ^Page \d+$": 85, "repeated lines": 85}
    assert {reason: one["documents"] for reason, one in account["changed"].items()} == changed
    assert all(reason in printed for reason in changed | dropped)
    near = examples_in(out, "near-duplicate")
    assert [(one["line"], one["matched_file"], one["matched_line"]) for one in near] == [
        (11 + n, "crawl/a.jsonl", 1 + n) for n in range(20)
    ]
    assert all(one["text"] == f"Seen today: {one['matched_text']}" for one in near)
    [excluded], [mojibake] = examples_in(out, "excluded"), examples_in(out, "mojibake")
    assert (excluded["line"], excluded["matched_file"], excluded["matched_line"]) == (41, "test.txt", 2)
    assert (mojibake["text"], mojibake["repaired"]) == (f"CafÃ© {body(30)}", f"Café {body(30)}")
    assert {one["text"] for one in examples_in(out, "repeated-lines")} == {f"{MENUS[0]}\n{MENUS[2]}"}
    assert [one["value"] for one in examples_in(out, "where")] == ["fi"] * 3


def test_the_bytes_do_not_depend_on_threads_memory_tasks_or_slices(crawl, tmp_path):
    cli("shard", *crawl, "-o", "alone", "-t", 1)
    cli("shard", *crawl, "-o", "tight", "-t", 4, "--memory", "40kB")
    for index in (2, 0, 1):
        cli("shard", *crawl, "-o", "tasks", "--task-index", index, "--task-count", 3, "--slice-size", "9kB")
    for phase in ("lines", "repeats", "sign", "dedup", "settle", "scatter"):
        for index in (1, 0):
            cli(
                "shard",
                *crawl,
                "-o",
                "phases",
                "--phase",
                phase,
                "--slice-size=13kB",
                "--task-count=2",
                f"--task-index={index}",
            )
    cli("shard", *crawl, "-o", "phases")
    for other in ("tight", "tasks", "phases"):
        assert contents(tmp_path / other) == contents(tmp_path / "alone")
        assert accounts_in(tmp_path / other) == accounts_in(tmp_path / "alone")


@pytest.mark.slow
def test_no_valid_document_has_a_twin_in_training(crawl, tmp_path):
    cli("shard", "crawl", "--dedup=near", "--valid-docs=30", "-o", "split")
    cli("shard", "crawl", "--dedup=near", "--valid=test.txt", "-o", "given")
    valid = [json.loads(line)["text"] for line in read_lines(tmp_path / "split/valid.jsonl")]
    assert len(valid) == 30 and len(trained(tmp_path / "split")) == 33
    assert not any(
        body(n) in one and body(n) in other for n in range(60) for one in valid for other in trained(tmp_path / "split")
    )
    assert not any(body(40) in text for text in trained(tmp_path / "given"))


@pytest.mark.parametrize("flag", ["--exclude", "--valid"])
def test_a_held_out_page_is_known_although_cleaning_changes_it(flag, crawl, tmp_path):
    write_lines(tmp_path / "held.jsonl", read_lines(tmp_path / "crawl/a.jsonl")[45:46])
    cli("shard", "crawl", "--max-line-repeats=9", flag, "held.jsonl", "-o", "out")
    assert not any(body(45) in text for text in trained(tmp_path / "out"))


@pytest.mark.parametrize("documents", ["blank-line", "file"])
def test_a_text_files_lines_are_removed_before_they_are_joined(documents, tmp_path):
    page = [
        "is a book whose lines all come to",
        "an end near the margin, as this",
        "- 1 -",
        "one does, up to the very last of",
        "them.",
    ]
    for n in range(4):
        write_lines(tmp_path / f"books/{n}.txt", ["A HEADER\r", *(f"{n} {line}\r" for line in page)])
    write_lines(tmp_path / "books/empty.txt", ["A HEADER"])
    flags = ["--documents", documents, "--max-line-repeats=3", r"--drop-line= - \d -$", "--valid-docs=0"]
    cli("shard", tmp_path / "books", "-o", tmp_path / "out", *flags)
    assert sorted(trained(tmp_path / "out")) == [
        " ".join(f"{n} {line}" for line in page if "-" not in line) for n in range(4)
    ]
    assert accounts_in(tmp_path / "out")["corpus"]["dropped"]["no line left"]["documents"] == 1


def test_a_page_with_more_copies_and_variants_than_fit_in_memory(tmp_path):
    texts = [body(0)] * 1000 + [f"{body(0)} {n}" for n in range(2000)] + [body(1)]
    cli(
        "shard",
        write_lines(tmp_path / "a.txt", texts),
        "-o",
        tmp_path,
        "--dedup=near",
        "--memory=400kB",
        "--valid-docs=0",
    )
    assert Counter(trained(tmp_path)) == {body(0): 1, body(1): 1}


def test_near_duplicates_do_not_chain(tmp_path):
    """Snapshots of a page that shows the latest 40 items."""
    items = [body(number)[:90] for number in range(639)]
    texts = [". ".join(items[at : at + 40]) for at in range(600)]
    corpus = write_lines(tmp_path / "a.txt", texts)
    for name, flags in {"out": [], "tight": ["--memory=100kB", "-t", 3]}.items():
        cli("shard", corpus, "-o", tmp_path / name, "--dedup=near", "--valid-docs=0", "--no-shuffle", *flags)
    kept = list(map(texts.index, trained(tmp_path / "out")))
    assert contents(tmp_path / "out") == contents(tmp_path / "tight")
    assert kept[0] == 0 and len(kept) < 200 and max(later - one for one, later in pairwise([*kept, 600])) < 10
    assert {one["matched_line"] - 1 for one in examples_in(tmp_path / "out", "near-duplicate")} <= set(kept)


def test_near_duplicates_ignore_punctuation(tmp_path):
    words = [body(number).split() for number in range(30)]
    texts = [form.join(one) for one in words for form in ('", "', "“, „", " – ")]
    cli("shard", write_lines(tmp_path / "a.txt", texts), "-o", tmp_path, "--dedup=near", "--valid-docs=0")
    assert sorted(trained(tmp_path)) == sorted(texts[::3])


def test_the_copies_of_a_page_count_once_for_its_lines(tmp_path):
    texts = [f"Menu\n{body(number)}\nBy author {number}" for number in [*range(11), *[7] * 30]]
    flags = ["--max-line-repeats=10", "--dedup=exact", "--valid-docs=0"]
    cli("shard", write_records(tmp_path / "a.jsonl", texts), "-o", tmp_path, *flags)
    assert sorted(trained(tmp_path)) == sorted({text.removeprefix("Menu\n") for text in texts})


def test_with_near_duplicates_so_do_copies_that_differ_in_a_date(tmp_path):
    texts = [f"Menu\n{body(number)}\nFetched on day {day}" for day, number in enumerate([*range(11), *[7] * 30])]
    flags = ["--max-line-repeats=10", "--dedup=near", "--valid-docs=0"]
    cli("shard", write_records(tmp_path / "a.jsonl", texts), "-o", tmp_path, *flags)
    assert sorted(trained(tmp_path)) == sorted(text.removeprefix("Menu\n") for text in texts[:11])


def test_languages_are_weighed_by_what_is_left(tmp_path):
    sv = write_lines(tmp_path / "sv.txt", [*map(body, range(8)), *(f"{body(0)} {n}" for n in range(50))])
    fi = write_lines(tmp_path / "fi.txt", [body(8), body(9)])
    corpus = [Source(name=path.stem, language=path.stem, paths=path) for path in (sv, fi)]
    bart_prep.shard(corpus, tmp_path / "out", settings=ShardSettings(dedup="near", language_alpha=0, valid_docs=0))
    sv, fi = accounts_in(tmp_path / "out").values()
    assert fi["weight"] == pytest.approx(sv["kept"]["bytes"] / fi["kept"]["bytes"], abs=1e-3)


@pytest.mark.parametrize("command", [["shard", "-o", "out"], ["inspect"]])
def test_a_field_that_no_record_has_is_an_error(command, crawl):
    assert (
        "no record has a value in the field meta.language"
        in cli(*command, "crawl", "--where=meta.language!=fi", status=1).stderr
    )
    assert "--where" in cli(*command, "test.txt", "--where=lang=sv", status=1).stderr


def test_a_similarity_needs_near_duplicates(crawl):
    assert "--dedup near" in cli("shard", "crawl", "-o", "out", "--similarity=0.7", status=2).stderr


@pytest.mark.parametrize(
    ("phases", "pattern"),
    [
        (1, "lines-*.rows"),
        (2, "repeats-*.drops"),
        (3, "sign-0*.rows"),
        (4, "dedup-*.drops"),
        (3, "sign-0*.hits"),
        (5, "settle.drops"),
    ],
)
def test_zeros_in_a_work_file_never_reach_the_shards(phases, pattern, crawl, tmp_path):
    cli("shard", *crawl, "-o", "undisturbed")
    for phase in ("lines", "repeats", "sign", "dedup", "settle")[:phases]:
        cli("shard", *crawl, "-o", "out", "--phase", phase)
    for path in (tmp_path / "out/.bart-prep-work").glob(pattern):
        status = path.stat()
        path.write_bytes(bytes(status.st_size))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    cli("shard", *crawl, "-o", "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "undisturbed")
