"""A kernel checks what it is handed, and raises where it would read or write outside its arrays."""

import json
import struct
import zlib

import numpy as np
import pytest
from support import CORPUS_LINES, cli, write_lines

from bart_prep.base.batch import TextBatch
from bart_prep.bpe._merger import Merger
from bart_prep.bpe._ranks import Ranks
from bart_prep.bpe._scanner import JoinScanner, Scanner
from bart_prep.bpe.bpe_encoding import ByteLevelEncoder
from bart_prep.bpe.vocabulary import Vocabulary
from bart_prep.bpe.word_counting import WordCounter, WordCounts

DATA = np.frombuffer(b"some words", np.uint8)
BYTE_IDS = np.arange(256, dtype=np.uint32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def ids(*numbers):
    return np.array(numbers, np.uint32)


@pytest.mark.parametrize(
    ("starts", "ends"), [([0], [11]), ([-1], [3]), ([5], [4]), ([0, 5], [4]), ([0], [2**62]), ([-(2**63)], [0])]
)
def test_texts_outside_their_bytes(starts, ends):
    batch = TextBatch(DATA, ints(*starts), ints(*ends))
    encoder = ByteLevelEncoder(Vocabulary.initial([]), cache_bits=10)
    for kernel in (TextBatch.join, TextBatch.count_characters, WordCounter().add, encoder.encode):
        with pytest.raises(ValueError, match="outside their array"):
            kernel(batch)


def lay_out(index=0, id_of=BYTE_IDS, ends=(4,), counts=(1,), chosen=(0,)):
    Merger(1, 256, 300, None).lay_out(index, DATA, id_of, ints(0), ints(*ends), ints(*counts), ints(*chosen))


MISTAKES = {
    "the byte that ends texts": lambda: ByteLevelEncoder(Vocabulary.initial([])).encode(
        TextBatch.of([b"a \xff b\xff"])
    ),
    "no seeds": lambda: ByteLevelEncoder(Vocabulary.initial([]), dropout=0.1).encode(TextBatch.of(["a"])),
    "too few seeds": lambda: ByteLevelEncoder(Vocabulary.initial([]), dropout=0.1).encode(
        TextBatch.of("ab"), np.ones(1, "u8")
    ),
    "an unknown pattern": lambda: Scanner(False, False, "gpt3"),
    "too few cuts": lambda: JoinScanner(False, np.ones(100, np.uint8)),
    "no cuts between texts": lambda: JoinScanner(False, np.zeros(65536, np.uint8)),
    "an empty word": lambda: WordCounts.of(TextBatch.of(["a", ""]), ints(1, 1)),
    "too few counts": lambda: WordCounts.of(TextBatch.of(["a", "b"]), ints(1)),
    "too few bytes": lambda: Ranks(BYTE_IDS[:9], ids(), ids(), ids()),
    "too few halves": lambda: Ranks(BYTE_IDS, ids(1), ids(), ids(256)),
    "a large id": lambda: Ranks(BYTE_IDS, ids(1), ids(2), ids(2**21)),
    "a repeated pair": lambda: Ranks(BYTE_IDS, ids(1, 1, 1), ids(2, 2, 2), ids(256, 257, 258)),
    "no such part": lambda: lay_out(index=1),
    "a symbol without an id": lambda: lay_out(id_of=BYTE_IDS[:100]),
    "an id without a token": lambda: lay_out(id_of=BYTE_IDS + 1),
    "a word past the end": lambda: lay_out(ends=[11]),
    "no such word": lambda: lay_out(chosen=[1]),
    "a count of zero": lambda: lay_out(counts=[0]),
    "a count that overflows": lambda: lay_out(counts=[2**62]),
    "a token too many": lambda: Merger(1, 256, 300, None).merge(300),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_other_mistakes(mistake):
    lay_out()
    with pytest.raises(ValueError):
        MISTAKES[mistake]()


# For a table of n words: where to write which number.
DAMAGE = {
    "a huge size": lambda n: (0, 2**60),
    "a negative size": lambda n: (0, -1),
    "a smaller size": lambda n: (0, n - 1),
    "a huge count": lambda n: (1, 2**62),
    "a negative count": lambda n: (1, -5),
    "a wild offset": lambda n: (n + 11, 2**40),
    "a negative offset": lambda n: (n + 11, -(2**63)),
    "an empty word": lambda n: (n + 2, 0),
    "a long last word": lambda n: (2 * n + 1, 2**20),
    "bytes that are no text": lambda n: (2 * n + 9, -1),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_word_counts_that_are_damaged_under_a_matching_checksum(damage, tmp_path):
    cli("count-words", write_lines(tmp_path / "a.txt", CORPUS_LINES[:30]), "-o", tmp_path / "counts")
    table, manifest = tmp_path / "counts/word-counts.bin", tmp_path / "counts/manifest-word-counts.json"
    content, record = bytearray(table.read_bytes()), json.loads(manifest.read_bytes())
    at, number = DAMAGE[damage](struct.unpack_from("<q", content)[0])
    struct.pack_into("<q", content, 8 * at, number)
    table.write_bytes(content)
    record["outputs"][0]["checksum"] = f"{zlib.crc32(bytes(content)):08x}"
    manifest.write_text(json.dumps(record))
    done = cli("train-tokenizer", "--word-counts", tmp_path / "counts", "-o", tmp_path / "out", status=1)
    assert "word-counts.bin is damaged" in done.stderr
