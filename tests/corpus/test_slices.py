"""The slices of a file give exactly what the whole file gives."""

import gzip
import json
import random

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.reading import read_in_slices, written

from bart_prep import DataError, ReadSettings
from bart_prep.corpus.documents import InputFile
from bart_prep.corpus.slices import cut_into_slices


def outcome(*arguments, **options):
    try:
        return read_in_slices(*arguments, **options)
    except DataError as error:
        return str(error)


LINES = [
    b"",
    b"",
    b" \t",
    b"\xc2\xa0",
    b"\xa0",
    b"\xffbad",
    b"\xef\xbb\xbfmark",
    b"a\rb",
    b"<|endoftext|>",
    b"word",
    b"long " * 9,
]


@given(
    st.lists(st.sampled_from([*LINES, b"a hole " * 20 + bytes(8)]), min_size=3, max_size=30),
    st.sampled_from([b"\n", b"\r\n"]),
    st.sampled_from(["utf-8", "latin-1", "cp1252"]),
    st.sampled_from(["auto", "lines", "blank-line", "file", "jsonl"]),
    st.randoms(use_true_random=False),
)
def test_cut_into_slices_text_add_up_to_the_file(tmp_path, lines, end, encoding, kind, generator):
    lines = [b'{"text": "%s"}' % line if kind == "jsonl" and line else line for line in lines]
    content = generator.choice([b"", b"\xef\xbb\xbf"]) + end.join(lines) + generator.choice([b"", end])
    file = written(tmp_path, content, "a.jsonl" if kind == "jsonl" else "a.txt")
    for on_error in ("fail", "skip", "replace"):
        settings = ReadSettings(documents=kind.replace("jsonl", "lines"), encoding=encoding, on_error=on_error)
        whole, size = outcome(file, settings, 10**9), generator.randrange(1, 60)
        assert outcome(file, settings, size) == whole
        if isinstance(whole, str):
            assert outcome(file, settings, size, lines_known=False) == whole


@pytest.mark.parametrize("options", [{}, {"documents": "lines"}, {"encoding": "cp1251"}])
def test_slices_are_no_larger_than_asked_and_not_much_smaller(tmp_path, options):
    file = written(tmp_path, b"one line\r\nand another\r\n\r\n" * 120_000)
    options = {"documents": "blank-line"} | options
    parts = cut_into_slices(file, ReadSettings(**options), 700_000)
    assert [part.number for part in parts] == list(range(5))
    assert all(699_900 < part.size <= 700_000 for part in parts[:-1])
    assert read_in_slices(file, ReadSettings(**options), 700_000)[1].documents == 120_000 * (
        2 if options["documents"] == "lines" else 1
    )


def test_parquet_is_sliced_by_row_group(tmp_path):
    texts = [random.Random(row).randbytes(20).hex() if row % 9 else " " for row in range(100)]
    texts[77] = None
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), tmp_path / "a.parquet", row_group_size=7)
    file, skipping = InputFile(tmp_path / "a.parquet", "a.parquet"), ReadSettings(on_error="skip")
    assert len(cut_into_slices(file, skipping, 1)) == 15 > len(cut_into_slices(file, skipping, 1500)) > 2
    assert outcome(file, skipping, 1) == outcome(file, skipping, 1500) == read_in_slices(file, skipping, 10**9)
    assert outcome(file, ReadSettings(), 1, lines_known=False).startswith("a.parquet:78: ")


TEXT = "one\ntwo\n" * 50


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.txt", gzip.compress(TEXT.encode(), 0), {}),
        ("a.txt", TEXT.encode("utf-16"), {}),
        ("a.txt", TEXT.encode("utf-16-le"), {}),
        ("a.txt", TEXT.encode(), {"encoding": "iso2022_jp"}),
        ("a.txt", TEXT.replace("\n", "\r").encode(), {}),
        ("a.txt", TEXT.encode(), {"documents": "blank-line"}),
        ("a.txt", TEXT.encode(), {"documents": "file"}),
        ("a.txt", b"PK\x03\x04" + TEXT.encode(), {"on_error": "skip"}),
        ("a.csv", f"text\n{TEXT}".encode(), {}),
        ("a.json", json.dumps([{"text": "one"}] * 50, indent=1).encode(), {}),
    ],
    ids=range(10),
)
def test_what_cannot_be_cut_safely_is_read_whole(tmp_path, name, content, options):
    assert cut_into_slices(written(tmp_path, content, name), ReadSettings(**options), 20) == []


def test_a_file_is_read_by_its_own_settings(tmp_path):
    path = written(tmp_path, b'{"body": "one"}\n' * 9, "a.jsonl").path
    file = InputFile(path, "a.jsonl", reading=ReadSettings(text_field="body"))
    assert read_in_slices(file, ReadSettings(), 40)[1].documents == 9
