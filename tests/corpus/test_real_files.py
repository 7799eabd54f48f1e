"""Real files from Debian's packages, each with its known right reading. The packages are downloaded, not installed."""

import gzip
import html
import random
import re
import shutil
import statistics
import subprocess
import sysconfig
from pathlib import Path

import pytest
from support import require
from support.reading import read

pytestmark = pytest.mark.slow

PACKAGES = (
    "debian-faq-ja debian-faq-ru debian-faq-zh-cn debian-reference-de debian-reference-ja display-dhammapada "
    "golang-github-pierrec-lz4-dev wamerican"
)
UNSPACED = "[\u3041-\u30ff\u4e00-\u9fff]"


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    """Returns a function that gives the text of the files with some name."""
    folder = tmp_path_factory.mktemp("debian")
    download = ["apt-get", "download", "-qq", *PACKAGES.split()]
    require(shutil.which("apt-get") and not subprocess.run(download, cwd=folder).returncode, "Debian's packages")
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, folder], check=True)

    def text_of(pattern):
        paths = sorted(path for path in folder.rglob(pattern) if not path.is_symlink())
        assert paths
        return "".join(
            (gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()).decode("utf-8-sig")
            for path in paths
        )

    return text_of


def paragraphs_of(text):
    return [part for part in re.split(r"\n\s*\n", text) if part.strip()]


def sections_of(pages):
    """The paragraphs of each section of some HTML pages. The sections are shuffled, like the pages of a crawl."""
    sections = [re.findall(r"(?s)<p>(.*?)</p>", section) for section in re.split("<h[23]", pages)]
    sections = [[" ".join(html.unescape(re.sub("<[^>]*>", "", part)).split()) for part in parts] for parts in sections]
    sections = [list(filter(None, parts)) for parts in sections if any(parts)]
    return random.Random(0).sample(sections, len(sections))


def as_published(text):
    return text, "passages"


def without_blank_lines(text):
    return "\n".join(paragraphs_of(text)), "passages"


def like_cc100(pages):
    documents = list(map("\n".join, sections_of(pages)))
    return "\n\n".join(documents), documents


def like_bert(pages):
    documents = [re.sub(r"(?<=[.?!]) ", "\n", "\n".join(parts)) for parts in sections_of(pages)]
    return "\n\n".join(documents), documents


def like_tinystories(pages):
    documents = list(map("\n".join, sections_of(pages)))
    return "".join(f"{document}\n<|endoftext|>\n" for document in documents), documents


def a_sentence_on_each_line(text):
    lines = re.split(r"(?<=[.?!]) ", " ".join(text.split()))
    return "\n".join(lines), lines


def with_empty_rows(pages):
    documents, chance = list(map(" ".join, sections_of(pages))), random.Random(0).random
    return "".join(document + ("\n\n" if chance() < 0.07 else "\n") for document in documents), documents


def line_by_line(text):
    return text, text.splitlines()


@pytest.mark.parametrize(
    ("name", "lay_out"),
    [
        ("Mark.Twain-Tom.Sawyer.txt", as_published),
        ("Mark.Twain-Tom.Sawyer.txt", without_blank_lines),
        ("pg1661.txt", as_published),
        ("pg1661.txt", a_sentence_on_each_line),
        ("dhammapada-polish-transl.txt", as_published),
        ("debian-faq.ja.txt.gz", as_published),
        ("debian-faq.ru.txt.gz", as_published),
        ("debian-faq.zh-cn.txt.gz", as_published),
        ("debian-reference.de.txt.gz", as_published),
        ("debian-reference.ja.txt.gz", as_published),
        ("ch*.de.html", like_cc100),
        ("ch*.ja.html", like_cc100),
        ("ch*.de.html", like_bert),
        ("ch*.de.html", like_tinystories),
        ("ch*.de.html", with_empty_rows),
        ("ch*.ja.html", with_empty_rows),
        ("american-english", line_by_line),
    ],
)
def test_the_right_reading(debian, tmp_path, name, lay_out):
    text, expected = lay_out(debian(name))
    documents, _ = read(tmp_path, text.encode())
    assert read(tmp_path, gzip.compress(text.replace("\r", "").replace("\n", "\r\n").encode(), 1))[0] == documents
    if expected != "passages":
        assert documents == expected
        return
    joined = "\n".join(documents)
    assert "".join(joined.split()) == "".join(text.split())
    assert 3000 < statistics.median(len(document.encode()) for document in documents) < 5000
    space_inside_a_word = f"{UNSPACED} (?={UNSPACED})"
    assert len(re.findall(space_inside_a_word, joined)) == len(re.findall(space_inside_a_word, text))
    break_inside_a_sentence = f"(?m)^[^|]{{30,}}(?:[a-zа-я]|{UNSPACED})\r?\n *(?:[a-zа-я]|{UNSPACED})".replace(
        "[^|]", "[^|\n]"
    )
    assert len(re.findall(break_inside_a_sentence, joined)) < len(re.findall(break_inside_a_sentence, text)) / 8


@pytest.mark.parametrize("name", ["argparse.py", "textwrap.py", "difflib.py"])
def test_source_code_stays_as_it_is(tmp_path, name):
    code = Path(sysconfig.get_path("stdlib"), name).read_text()
    assert read(tmp_path, code.encode(), name, documents="file")[0] == [code.rstrip()]
