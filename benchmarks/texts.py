"""Makes one of the benchmark's texts from FOLDER/corpus.txt, or that corpus itself. Usage: texts.py FOLDER NAME"""

import gzip
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import make_corpus

_ENGLISH = re.compile(r"\b(the|of|and|to|is|that|with)\b")
_CJK = re.compile("[\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]")
_OTHER_PACKAGES = ["linux-doc-6.1", "postgresql-doc-15", "python3.11-doc"]
_OTHER_SIZE = 30_000_000
_LINES_IN_A_DOCUMENT = 25
_WORDS_IN_A_LINE = 2000
# These are another text, so many times over.
_REPEATS = {
    "tenfold.txt": ("corpus.txt", 10),
    "linux-fourfold.txt": ("linux.txt", 4),
    "long.txt": ("documents.txt", 20),
    "huge.txt": ("documents.txt", 267),
}


def source_code(folder: Path) -> Iterator[str]:
    """The words of each text file of Linux's source, so many to a line. No line comes twice."""
    deb, seen = make_corpus.download("linux-source-6.1", folder), set()
    with tempfile.TemporaryDirectory(dir=folder) as root:
        subprocess.run(["dpkg-deb", "-x", deb, root], check=True)
        with tarfile.open(f"{root}/usr/src/linux-source-6.1.tar.xz", "r|xz") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                text = archive.extractfile(member).read().decode(errors="replace")
                words = [] if "\0" in text or "\ufffd" in text else text.split()
                for start in range(0, len(words), _WORDS_IN_A_LINE):
                    line = " ".join(words[start : start + _WORDS_IN_A_LINE])
                    if hash(line) not in seen:
                        seen.add(hash(line))
                        yield f"{line}\n"


def lines_of(name: str, folder: Path) -> Iterator[str]:
    if name == "linux.txt":
        yield from source_code(folder / "debs")
        return
    if name == "linux-sample.txt":  # still so large that the shuffle sorts it on disk
        with (folder / "linux.txt").open(encoding="utf-8", newline="\n") as lines:
            yield from islice(lines, 0, None, 4)
        return
    if name == "other.txt":  # technical manuals, none of which is in the corpus
        make_corpus.build(_OTHER_PACKAGES, re.compile(r"/translations/"), folder / "manuals.txt")
        with (folder / "manuals.txt").open("rb") as manuals:
            yield from map(bytes.decode, manuals.readlines(_OTHER_SIZE))
        return
    if name == "cjk-10MB.txt":
        size = 0
        yield from (line for line in lines_of("cjk.txt", folder) if (size := size + len(line.encode())) <= 10**7)
        return
    if name == "documents.txt":  # of about 5 kB each
        english = lines_of("english.txt", folder)
        while joined := " ".join(line[:-1] for line in islice(english, _LINES_IN_A_DOCUMENT)):
            yield f"{joined}\n"
        return
    with (folder / "corpus.txt").open(encoding="utf-8", newline="\n") as lines:
        if name == "english.txt":
            yield from (line for line in lines if line.isascii() and _ENGLISH.search(line))
        elif name == "cjk.txt":
            yield from (line for line in lines if len(_CJK.findall(line)) > len(line) / 3)
        elif name.startswith("corpus.jsonl"):
            yield from (json.dumps({"id": id, "text": line[:-1]}) + "\n" for id, line in enumerate(lines))
        else:
            yield from lines


def main(folder: Path, name: str) -> None:
    unfinished = folder / "unfinished.txt"
    if name == "corpus.txt":
        make_corpus.build(make_corpus.PACKAGES, make_corpus.SKIP, unfinished)
        unfinished.with_suffix(".json").replace(folder / "corpus.json")
    elif name in _REPEATS:
        once, times = _REPEATS[name]
        lines = [line.encode() for line in lines_of(once, folder)]
        with unfinished.open("wb") as file:
            for round in range(times):
                # `run` leaves out every copy of a valid document. With so few documents, that would be a fifth of all.
                mark = b"%d " % round if round and once == "documents.txt" else b""
                file.write(mark + mark.join(lines))
    else:
        with (gzip.open if name.endswith(".gz") else open)(unfinished, "wt", encoding="utf-8", newline="\n") as file:
            file.writelines(lines_of(name, folder))
    unfinished.replace(folder / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
