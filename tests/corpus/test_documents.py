"""Which lines of a text file make a document, and how they are joined."""

import json
import random
import textwrap
import time
from pydoc_data.topics import topics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS_LINES, cli, read_lines, write_lines
from support.reading import read, written
from support.toy_text import sentences

from bart_prep import DataError, ReadSettings
from bart_prep.base.batch import TextBatch
from bart_prep.base.workers import Workers
from bart_prep.corpus.files import open_corpus_files
from bart_prep.corpus.line_groups import Grouping
from bart_prep.corpus.reader import Reader

PROSE = [line for line in CORPUS_LINES if line.isascii() and line.endswith(".") and "-" not in line and len(line) > 150]
PROSE = [line for line in PROSE if max(map(len, line.split())) < 40]


def as_file(groups, gap="\n\n"):
    return (gap.join(map("\n".join, groups)) + "\n").encode()


@pytest.mark.parametrize("paragraphs", [1, 2, 5, 300])
@pytest.mark.parametrize("gap", ["\n\n", "\n \n\n"])
def test_a_wrapped_book_gives_its_paragraphs(tmp_path, paragraphs, gap):
    book = PROSE[:paragraphs]
    texts, tally = read(tmp_path, as_file((textwrap.wrap(one, 72, initial_indent="  ") for one in book), gap))
    assert (texts, tally.read_as) == (book, {"text with blank lines between documents": 1})


def test_a_wrapped_book_without_blank_lines_is_not_cut_into_scraps(tmp_path):
    content = as_file((textwrap.wrap(one, 72, initial_indent="  ") for one in PROSE[:100]), "\n")
    with pytest.raises(DataError, match=r"a\.txt is wrapped.*--documents file"):
        read(tmp_path, content)
    assert read(tmp_path, content, documents="file")[0] == ["\n".join(PROSE[:100])]


@pytest.mark.parametrize(("count", "sizes"), [(3, (2, 4)), (20, (1, 4)), (2000, (1, 25)), (2000, (5, 5))])
def test_blank_lines_between_short_groups_end_documents(tmp_path, count, sizes):
    size = random.Random(0).randint
    groups = [sentences("en", size(*sizes), seed) for seed in range(count)]
    assert read(tmp_path, as_file(groups), block_size=999)[0] == list(map(" ".join, groups))


def test_long_groups_are_documents_if_the_subject_changes_between_them(tmp_path):
    articles = [[" ".join(part.split()) for part in text.split("\n\n") if part.strip()] for text in topics.values()]
    articles = [lines for lines in articles if len(lines) > 12]
    assert len(read(tmp_path, as_file(articles))[0]) == len(articles) > 20
    lines = [line for article in articles for line in article]
    assert read(tmp_path, as_file(lines[at : at + 40] for at in range(0, len(lines), 40)))[0] == lines


@pytest.mark.parametrize("share", [0, 0.001, 0.01, 0.04, 0.95, 1])
@pytest.mark.parametrize("lines", [CORPUS_LINES, sentences("sv", 3000), [f"text {n:050}" for n in range(900)]], ids=len)
def test_stray_and_doubled_blank_lines_leave_a_document_on_each_line(tmp_path, lines, share):
    chance = random.Random(0).random
    content = "".join(line + "\n" * (1 + (chance() < share) * (1 + (chance() < 0.3))) for line in lines)
    texts, tally = read(tmp_path, content.encode())
    assert (texts, tally.read_as) == (lines, {"text with a document on each line": 1})


@pytest.mark.parametrize(
    ("lines", "text"),
    [
        ("\n\nA well-\r\n  known \nbook.\n\n \nMore.\n\n", "A well-known book.\nMore."),
        ("A dash -\nor two --\nor one--\ntight", "A dash - or two -- or one--tight"),
        ("\u3000这座城\n市有“桥”\n和 Linux\n系统。\nOK", "这座城市有“桥”和 Linux 系统。OK"),
        ("ภาษา\nไทย\n한국어\n문장", "ภาษาไทย 한국어 문장"),
        ("It ends.\n  An indent\nbegins one.", "It ends.\nAn indent begins one."),
        (f"Title\n{'é' * 201}\n{'é' * 200}\nend", f"Title\n{'é' * 201}\n{'é' * 200} end"),
    ],
    ids=range(6),
)
def test_a_file_as_one_document(tmp_path, lines, text):
    assert read(tmp_path, lines.encode(), block_size=3, documents="file")[0] == [text]


def test_lines_that_were_not_wrapped_keep_a_space_between_them(tmp_path):
    groups = [["หัวข้อ", "ภาษาไทย" * 30, "ไทย"]] * 9
    assert read(tmp_path, as_file(groups))[0] == list(map(" ".join, groups))


@given(
    st.lists(st.text("ab-. \t\r\n\xa0é語。“ไ\u3000", max_size=12)),
    st.booleans(),
    st.sampled_from(["file", "blank-line"]),
)
def test_joining_changes_nothing_but_white_space(texts, wrapped, documents):
    joined = Grouping(documents, wrapped).join(TextBatch.of(texts)).to_strings()
    assert ["".join(text.split()) for text in joined] == ["".join(text.split()) for text in texts]
    assert all(text == text.strip() for text in joined)


def test_a_folder_of_articles_with_a_bad_file_and_an_empty_one(tmp_path):
    for name, content in {"a": b"One\ntwo.\n\nThree.", "b": b"bad\n\n\xff", "c": b"", "d": b"Four."}.items():
        written(tmp_path, content, f"in/{name}.txt")
    flags = ["--documents", "file", "--on-error", "skip", "--valid-docs", 0, "--no-shuffle"]
    said = cli("shard", tmp_path / "in", "-o", tmp_path / "out", *flags).output
    assert "a document in each file (4 files)" in said and "blank" in said and "invalid UTF-8" in said
    texts = [json.loads(line)["text"] for line in read_lines(tmp_path / "out/shard-00000.jsonl")]
    assert texts == ["One two.\nThree.", "Four."]


@pytest.mark.parametrize("change", ["append", "rewrite", "replace"])
@pytest.mark.parametrize("early", [True, False])
def test_a_file_that_changes_stops_the_reading(tmp_path, change, early):
    path = write_lines(tmp_path / "a.txt", range(1000))

    def alter(*_):
        if change == "replace":
            write_lines(tmp_path / "b.txt", range(5)).rename(path)
        with path.open("r+b" if change == "rewrite" else "ab") as file:
            file.write(b"9")

    with (
        Workers(1) as workers,
        open_corpus_files(path) as [file],
        pytest.raises(DataError, match=r"a\.txt has changed"),
    ):
        time.sleep(0.02)  # past the resolution of the file's time
        reader = Reader(file, ReadSettings(), workers, block_size=2000)
        alter() if early else None
        list(reader.map(len if early else alter))
