"""What many tests share. The readers here use none of the product's code."""

import logging
import os
import struct
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from click.testing import CliRunner

from bart_prep.cli import cli as command_line

ROOT = Path(__file__).parents[2]
BART_PREP = [sys.executable, "-m", "bart_prep"]  # for tests that need a process of its own

_OTHER_SCRIPTS = [
    "Räksmörgås är gott, men {} stycken är för många. Vill du ha en?",
    "Съешь же ещё этих мягких булок, да выпей {} чашек чаю!",
    "今日は{}人が図書館に来ました。明日も開いています。",
    "这座城市有{}座桥。每一座都有自己的故事。",
    "It's {}\u00a0km — we'll  walk\tthere, won't we? 🙂",
]
_PARAGRAPHS = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
CORPUS_LINES = list(dict.fromkeys(filter(None, _PARAGRAPHS)))
CORPUS_LINES += [line.format(number) for number in range(40) for line in _OTHER_SCRIPTS]


def require(present, what):
    """Skips on a user's machine, and fails in CI, where everything is installed."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def cli(*arguments, status=0, stdin=None):
    """Runs a command in this process. The result has `stdout` and `stderr`."""
    try:
        result = CliRunner().invoke(command_line, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    finally:
        logging.getLogger("bart_prep").handlers.clear()
    assert result.exit_code == status, result.output
    return result


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def read_lines(path):
    return path.read_bytes().decode().split("\n")[:-1]


def read_sequences(prefix):
    """The sequences of PREFIX.bin and PREFIX.idx, each without its final </s>."""
    index = Path(f"{prefix}.idx").read_bytes()
    _, _, code, count = struct.unpack_from("<9sQBQ", index)
    ids = np.fromfile(f"{prefix}.bin", {8: np.uint16, 9: np.uint32}[code]).tolist()
    ends = np.cumsum(np.frombuffer(index, np.int32, count, 26)).tolist()
    assert all(ids[end - 1] == 2 for end in ends)
    return [ids[start : end - 1] for start, end in zip([0, *ends], ends, strict=False)]


def contents(folder):
    """Every file below a folder by its relative name. Manifests hold times, so only their presence counts."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): None if "manifest" in path.name else path.read_bytes() for path in files}


def mutated(content, generator):
    """The bytes with a few random edits."""
    content = bytearray(content)
    for _ in range(generator.randrange(1, 4)):
        at = generator.randrange(len(content) + 1)
        replacement = generator.choice([b"", b"\xff", b"\0", b"\n", b" ", b'"', generator.randbytes(4)])
        content[at : at + generator.choice([len(replacement), len(replacement), 0, 1, 999])] = replacement
    return bytes(content)
