import gzip
import json
import math
import random
import shlex
from collections import Counter
from html.parser import HTMLParser

import msgspec
import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from support import CORPUS_LINES, ROOT, cli, read_lines, write_lines
from support import naive_cleaning as naive
from support.browser import as_the_browser_reads_it

from bart_prep import Source, inspect
from bart_prep.cleaning import inspect_repeats, inspection
from bart_prep.corpus import reader

PROSE = [f"This is sentence number {number} of a rather plain little corpus." for number in range(200)]
JUNK = {
    "short": ["Read more here"],
    "few_letters": ["2024-01-01 12:00:00 | 404 | 1.5 ms"],
    "repetitive": ["buy it now " * 9],
    "mojibake": [
        *(text.encode().decode("latin-1") for text in ("Un café pour vous deux", "Хорошо дома", "図書館に来ました")),
        "It’s a fine day for a walk".encode().decode("cp1252"),
    ],
    "lost_characters": ["Un caf\ufffd, and nothing more"],
    "control_characters": ["A line in \x1b[31mred, from a log"],
    "markup": ["word " * 3 + "and then <a href='/x'>a link</a>", "Fish &amp; chips for everybody"],
}
HOSTILE = '<script>alert("x")</script><img src=x> \x1b[2J\u202e & more'


def inspected(*arguments):
    return json.loads(cli("inspect", *arguments, "--json").stdout)


@pytest.fixture
def messy(tmp_path):
    junk = [text for texts in JUNK.values() for text in texts]
    return write_lines(tmp_path / "messy.txt", [*PROSE, *junk, "", *[PROSE[5]] * 4, PROSE[7], PROSE[9].upper()])


def test_small_sources_get_exact_figures(messy):
    documents = [line for line in messy.read_text().split("\n") if line]
    report = inspected(messy)
    [source] = report["sources"]
    sizes, lengths = [len(text.encode()) for text in documents], sorted(map(len, documents))
    assert (report["documents"], report["bytes"], source["largest_bytes"]) == (len(sizes), sum(sizes), max(sizes))
    assert report["duplicate_share"] == source["duplicate_share"] == 5 / len(documents)
    assert source["lengths"] == {f"p{n}": lengths[math.ceil(n * len(lengths) / 100) - 1] for n in (1, 10, 50, 90, 99)}
    assert [(one["copies"], one["line"], one["text"]) for one in source["most_repeated"]] == [
        (5, 6, PROSE[5]),
        (2, 8, PROSE[7]),
    ]
    assert source["skipped"] == {"blank": 1} and source["estimates"] == report["estimates"] == []
    bars = Counter(min(int(20 * naive.letter_share(text)), 19) for text in documents)
    assert source["histograms"]["letter_share"] == [bars[bar] / len(documents) for bar in range(20)]
    assert inspected(messy, "--dedup", "normalized")["duplicate_share"] == 6 / len(documents)


@pytest.mark.parametrize("sign", JUNK)
def test_each_sign_is_found_with_its_line(sign, tmp_path):
    found = inspect(write_lines(tmp_path / "a.txt", [*PROSE, *JUNK[sign]])).sources[0].signs[sign]
    assert found.documents == len(JUNK[sign])
    assert found.examples and all(one.text in JUNK[sign][one.line - 201] for one in found.examples)


def test_sound_text_shows_no_mojibake_or_markup(tmp_path):
    texts = ["Il a dit « café\xa0» à SÃO PAULO", "ÚŘÍŠ ještě", "NIÑO, Ø\xa020 mm", "a < b > c & d; vector<int> R&D;"]
    signs = inspect(write_lines(tmp_path / "a.txt", [*texts, *CORPUS_LINES[-5:]])).sources[0].signs
    assert (signs["mojibake"].documents, signs["markup"].documents) == (0, 0)


@pytest.mark.parametrize(
    "text", ["Kumulatīvā sadalījuma funkcija", "Proszę wybrać właściwą nazwę", "საქართველოს ეროვნული"]
)
def test_mojibake_is_found_in_any_language_and_its_repair_recommended(text, tmp_path):
    bad = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in text.encode())
    [source] = inspect(write_lines(tmp_path / "a.txt", [f"{bad} {n}" for n in range(20)])).sources
    assert source.signs["mojibake"].share == 1 and source.recommended["fix_text"] is True


def test_an_example_shows_the_part_that_matters(tmp_path):
    start = " ".join(CORPUS_LINES[:9])[:1500]
    texts = [f"{start} un cafÃ© noir", f"{start} a <br> b", f"{start} Accept cookies now", f"Menu. {'buy now ' * 400}"]
    [source] = inspected(write_lines(tmp_path / "a.txt", texts), "--drop=(?i)accept cookies")["sources"]
    findings = [source["signs"]["mojibake"], source["signs"]["markup"], *source["dropped"].values()]
    marked = [one["text"][slice(*one["mark"])] for finding in findings for one in finding["examples"]]
    assert marked == ["Ã©", "<br>", "Accept cookies"]
    assert source["signs"]["repetitive"]["examples"][-1]["mark"][0] == len("Menu. buy now")


@pytest.mark.parametrize(("pages", "error"), [(200, 0.002), (5000, 0.04)])
def test_a_crawls_menus_and_near_duplicates_are_found_and_come_first(pages, error, cramped, tmp_path):
    generator = random.Random(0)
    bodies = [" ".join(map(str, generator.choices(range(10**5), k=90))) for _ in range(pages)]
    bodies += [f"{body} again" for body in bodies[: pages // 4]]
    texts = [f"Home\n{body}\n Home\n\n{'Cookies' if number % 2 else ''}" for number, body in enumerate(bodies)]
    path = write_lines(tmp_path / "a.jsonl", (json.dumps({"text": text}) for text in texts))
    report = inspect(path)
    [source] = report.sources
    assert report.near_duplicate_share == pytest.approx(0.2, abs=error)
    assert source.repeated_line_share == pytest.approx(1.5 / 2.5, abs=error)
    found = {one.text: one.copies / len(texts) for one in source.repeated_lines}
    assert found == pytest.approx({"Home": 1, "Cookies": 0.5}, abs=2 * error)
    assert cli("inspect", path).stdout.splitlines()[1].startswith("  --dedup near --max-line-repeats 10")


def test_scripts_are_shares_of_the_letters(tmp_path):
    source = inspect(write_lines(tmp_path / "a.txt", ["abcde\u0301 123 яя", "कि 中!"])).sources[0]
    assert source.scripts == {"Latin": 0.5, "Cyrillic": 0.2, "Devanagari": 0.2, "Han": 0.1}


def test_given_filters_are_counted_with_examples(corpus):
    settings = {"min_chars": 30, "min_letter_share": 0.6, "max_repeat_share": 0.2, "drop": ["class"]}
    flags = ["--min-chars=30", "--min-letter-share=0.6", "--max-repeat-share=0.2", "--drop=class"]
    reasons = [naive.reason_to_drop(text, **settings) for text in CORPUS_LINES]
    dropped = inspected(corpus, *flags)["sources"][0]["dropped"]
    assert {reason: one["documents"] for reason, one in dropped.items()} == Counter(filter(None, reasons))
    for reason, finding in dropped.items():
        assert [reasons[one["line"] - 1] for one in finding["examples"]] == [reason] * 3


def test_long_patterns_that_begin_alike_each_have_a_row(messy):
    output = cli("inspect", messy, *(f"--drop=This is sentence number {end}" for end in ("1 ", "2. "))).stdout
    rows = [line for line in output.split("\n\n")[2].splitlines() if line.startswith("Dropped")]
    assert [row.split()[-2] for row in rows] == ["1", "10"]


def test_the_example_config_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "encyclopedia.txt", [f"{text}\n" for text in PROSE[:50]])
    for folder in ("books", "crawl"):
        (tmp_path / folder).mkdir()
    parquet.write_table(pyarrow.table({"body": PROSE[50:100]}), "books/a.parquet")
    records = "\n".join(json.dumps({"text": text}) for text in [*PROSE[90:], *JUNK["lost_characters"]])
    (tmp_path / "crawl/a.jsonl.gz").write_bytes(gzip.compress(records.encode()))
    config = ROOT / "configs/several-sources.toml"
    crawl = inspected("--config", config)["sources"][-1]
    assert (crawl["in_earlier_sources"], crawl["dropped"]["pattern: \\ufffd"]["documents"]) == (10, 1)
    cli("shard", "--config", config, "-o", "out")
    assert len(read_lines(tmp_path / "out/dropped/duplicate.jsonl")) == 10


def test_the_recommended_flags_drop_the_junk_and_nothing_else(messy):
    flags = shlex.split(cli("inspect", messy).stdout.splitlines()[1])
    assert flags[:2] == ["--dedup", "exact"]
    [source] = inspected(messy, *flags)["sources"]
    assert source["changed"]["mojibake"]["documents"] == len(JUNK["mojibake"])
    too_short_once_repaired = 2
    junk = sum(len(texts) for sign, texts in JUNK.items() if sign != "mojibake")
    assert sum(one["documents"] for one in source["dropped"].values()) == junk + too_short_once_repaired
    assert cli("inspect", messy, *flags).stdout.startswith("No further flags are recommended.\n")


def test_advice_suits_the_script_and_never_drops_most_of_a_source(tmp_path):
    chinese = [f"这座城市有{number}座桥，每一座都很美。" for number in range(50)]
    assert inspect(write_lines(tmp_path / "zh.txt", [*chinese, "首页"])).sources[0].recommended == {"min_chars": 10}
    pages = write_lines(tmp_path / "pages.txt", [f"<p>{text}</p>" for text in PROSE])
    output = cli("inspect", pages, "--drop", "sentence").stdout
    assert "HTML markup: 100% of the documents, too many to drop. Extract" in output
    assert 'The filter "pattern: sentence" drops 100%' in output and "--drop" not in output


def test_each_source_has_its_own_settings_and_counts_what_earlier_ones_hold(messy, tmp_path):
    records = [*PROSE[:30], PROSE[0], "Something that only the books have", "Short"]
    books = write_lines(tmp_path / "books.jsonl", [json.dumps({"body": text}) for text in records])
    lines = ["min_chars = 6", "[[source]]", 'name = "web"', f'paths = ["{messy}"]', 'drop = ["it\'s"]']
    lines += ["[[source]]", 'name = "<books>"', f'paths = ["{books}"]', 'text_field = "body"', "weight = 3"]
    config = write_lines(tmp_path / "job.toml", lines)
    report = inspected("--config", config)
    web, second = report["sources"]
    assert (second["name"], second["documents"], second["in_earlier_sources"]) == ("<books>", 33, 30)
    assert second["duplicate_share"] == 31 / 33 and report["duplicate_share"] == 36 / (web["documents"] + 33)
    assert list(web["dropped"]) == ["too short", "pattern: it's"] and second["dropped"]["too short"]["documents"] == 1
    advice = msgspec.toml.decode(cli("inspect", "--config", config).stdout.split("junk to you:")[1].split("\n\n")[0])
    assert advice == {"dedup": "exact", **web["recommended"]} and advice["drop"][0] == "it's"
    output = cli("inspect", "--config", config, "--min-chars=0").stdout
    assert "or as --dedup exact --min-chars 20\n" in output and output.count("min_chars = 20") == 1
    books.write_text("")
    assert "job.toml, [[source]] number 2: Source <books>: " in cli("inspect", "--config", config, status=1).stderr


def test_what_large_sources_have_in_common_is_estimated(cramped, tmp_path):
    spans = {"a": range(20_000), "b": range(10_000, 40_000), "c": range(30_000, 50_000)}
    files = {name: write_lines(tmp_path / name, map("Text {}".format, span)) for name, span in spans.items()}
    report = inspect([Source(name=name, paths=path) for name, path in files.items()])
    assert [one.duplicate_share for one in report.sources] == pytest.approx([0, 1 / 3, 1 / 2], abs=0.03)
    assert report.estimates == ["duplicate_share", "near_duplicate_share"]


@given(st.lists(st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 20), max_size=30), max_size=8))
def test_the_hash_sample_keeps_the_smallest_with_their_copies(batches):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inspect_repeats, "HASH_CAPACITY", 12)
        sample, counts = inspect_repeats.HashSample(), Counter(one for batch in batches for one in batch)
        for batch in batches:
            sample.add(np.array(batch, np.uint64))
        sample.merge()
        assert list(zip(sample.keys.tolist(), sample.copies.tolist(), strict=True)) == sorted(counts.items())[:12]
        assert sample.complete == (len(counts) <= 12)
        assert not sample.complete or sample.duplicates() == counts.total() - len(counts)


@pytest.fixture
def cramped(monkeypatch):
    """Limits so low that a small corpus is a large one."""
    monkeypatch.setattr(inspect_repeats, "HASH_CAPACITY", 4000)
    monkeypatch.setattr(inspect_repeats, "SAMPLE_CAPACITY", 2000)
    monkeypatch.setattr(inspect_repeats, "SKETCH_CAPACITY", 1500)
    monkeypatch.setattr(inspection, "PROFILE_BYTES", 100_000)


@pytest.mark.parametrize(("twice", "of_one"), [(0, 0), (5000, 0), (0, 9000), (3000, 2000)])
def test_large_sources_get_close_estimates_that_say_so(twice, of_one, cramped, tmp_path):
    texts = [f"{'Document' if number % 5 else 'No'} number {number:06}" for number in range(20_000)]
    texts += texts[:twice] + ["Accept all of our cookies"] * of_one
    random.Random(0).shuffle(texts)
    path = write_lines(tmp_path / "a.txt", texts)
    [source] = inspect(path).sources
    assert source.documents == len(texts)
    assert source.duplicate_share == pytest.approx(1 - len(set(texts)) / len(texts), abs=0.03 if twice + of_one else 0)
    assert source.signs["short"].share == pytest.approx(sum(len(text) < 20 for text in texts) / len(texts), abs=0.02)
    if of_one:
        top = source.most_repeated[0]
        assert top.text == texts[top.line - 1] == "Accept all of our cookies"
        assert top.copies == pytest.approx(of_one, rel=0.2)
    assert {"duplicate_share", "signs", "lengths", "scripts", "most_repeated"} <= set(source.estimates)
    assert "~" in next(line for line in cli("inspect", path).stdout.splitlines() if line.startswith("Duplicates"))


def test_threads_and_block_sizes_change_nothing(cramped, monkeypatch, tmp_path):
    generator = random.Random(0)
    for number in range(5):
        lines = [json.dumps({"text": f"Text number {generator.randrange(9000)} <br>"}) for _ in range(4000)]
        write_lines(tmp_path / f"{number}.jsonl", lines)
    (tmp_path / "more.txt.gz").write_bytes(gzip.compress("\n".join(CORPUS_LINES).encode()))
    first = inspected(tmp_path, "--min-chars=21", "-t1")
    monkeypatch.setattr(reader, "BLOCK_SIZE", 20_000)
    assert inspected(tmp_path, "--min-chars=21", "-t4") == first


def test_a_pipe_is_read_and_an_empty_or_broken_corpus_is_an_error(tmp_path):
    assert json.loads(cli("inspect", "-", "--json", stdin="a\na\n").stdout)["duplicate_share"] == 0.5
    assert "no documents" in cli("inspect", write_lines(tmp_path / "empty.txt", [""]), status=1).stderr
    (tmp_path / "bad.txt").write_bytes(b"fine\ncaf\xe9\n")
    assert "bad.txt:2: " in cli("inspect", tmp_path / "bad.txt", status=1).stderr
    assert inspected(tmp_path / "bad.txt", "--on-error=skip")["sources"][0]["skipped"] == {"invalid UTF-8": 1}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.heights = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.heights += [float(value) for name, value in attributes if name == "height"]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.slow
def test_text_stays_text_on_the_terminal_and_in_a_browser(tmp_path):
    corpus, page = write_lines(tmp_path / "<img src=y>.txt", [*PROSE, HOSTILE, HOSTILE]), tmp_path / "page.html"
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\u202e", "\\u202e")
    output = cli("inspect", corpus, "--html", page, "--drop", "<script>\x1b?").stdout
    assert f"2 times, {corpus}:201: {shown}\n" in output and output.replace("\n", "").isprintable()
    read = Page(as_the_browser_reads_it(page, tmp_path / "browser"))
    assert not {"script", "img"} & read.tags and {shown, f"2 times, {corpus}:201", "202"} <= set(read.texts)
    lengths = inspect(corpus).sources[0].histograms["length"]
    assert read.heights[:16] == pytest.approx([share * max(read.heights[:16]) / max(lengths) for share in lengths])


def test_the_page_does_not_replace_the_corpus(messy):
    before = messy.read_bytes()
    cli("inspect", messy, "--html", messy, status=1)
    assert messy.read_bytes() == before
