"""The compiled reader of encoded text against `str.split`, and `count_frequencies` on top of it."""

import itertools
import shutil
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORPUS_LINES, cli, read_lines, read_sequences, write_lines

from bart_prep.base.errors import DataError
from bart_prep.base.workers import Workers
from bart_prep.data import encoded_text
from bart_prep.data.dictionary import BUILT_IN, Dictionary
from bart_prep.data.encoded_text import Binarizer
from bart_prep.data.preprocess_dictionaries import count_frequencies, count_symbols

WHITE = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace() and chr(code) not in "\r\n"]
# Around the length at which a symbol stops being its own key, and with bytes that begin white space elsewhere.
KNOWN = [
    "a",
    "a\0",
    "\0",
    "Ġthe",
    "¡",
    "\u200b",
    "、",
    "ᚁ",
    "\x1b",
    *("x" * size for size in (7, 8, 9, 15, 16, 17, 5000)),
]
SYMBOLS = [*BUILT_IN, *KNOWN, "with space"]
UNKNOWN = ["b", "x" * 14, "x" * 15 + "y", "x" * 4999, "🙂"]
PIECES = (
    st.sampled_from([*KNOWN, *UNKNOWN, *BUILT_IN]) | st.sampled_from([" ", " ", "\n", "\r\n"]) | st.sampled_from(WHITE)
)


class Collected(list):
    def __init__(self):
        self.blocks, self.turns = {}, itertools.count()

    def add_ids_in_turn(self, turn, ids):
        self.blocks[turn] = ids.tolist()

    def add_sizes(self, sizes):
        rest = iter(self.blocks.pop(next(self.turns)))
        self += [[next(rest) for _ in range(size)] for size in sizes]


def lines_of(text):
    return [line.split() for line in text.removesuffix("\n").split("\n")]


def binarized(path, symbols):
    found = Collected()
    with Workers(2) as workers:
        text = encoded_text.EncodedTextReader(path, workers, lambda amount: None)
        counts = Binarizer(Dictionary(symbols, [1] * len(symbols))).binarize(text, 1, found)
    return found, counts


@given(pieces=st.lists(PIECES, min_size=1, max_size=200), block_size=st.sampled_from([1, 7, 64, 300, 1 << 20]))
def test_ids_and_counts_are_those_of_str_split(tmp_path_factory, pieces, block_size):
    path, text = tmp_path_factory.getbasetemp() / "pieces.bpe", "".join(pieces)
    path.write_bytes(text.encode())
    with pytest.MonkeyPatch.context() as patch, Workers(2) as workers:
        patch.setattr(encoded_text, "BLOCK_SIZE", block_size)
        found, counts = binarized(path, SYMBOLS)
        counted, _ = count_symbols([path], workers)
    lines = lines_of(text)
    assert found == [[*(SYMBOLS.index(word) if word in SYMBOLS else 3 for word in line), 2] for line in lines]
    assert counts.unknown_tokens == sum(line.count(3) for line in found)
    assert counted == Counter(word for line in lines for word in [*line, "</s>"])


@pytest.mark.slow
def test_every_code_point_separates_or_not_as_in_python(tmp_path):
    text = "".join(f"a{chr(code)}a\n" for code in range(sys.maxunicode + 1) if code != 13 and code >> 11 != 27)
    (tmp_path / "all.bpe").write_bytes(text.encode())
    found, _ = binarized(tmp_path / "all.bpe", [*BUILT_IN, "a"])
    assert found == [[*(4 if word == "a" else 3 for word in line), 2] for line in lines_of(text)]


@pytest.mark.parametrize("text", ["a " * 5000, " " * 5000 + "a", "\n" * 5000, "a\n" * 5000, "a a\r"])
def test_the_densest_texts_fit_the_buffers(tmp_path, text):
    (tmp_path / "dense.bpe").write_bytes(text.encode())
    assert binarized(tmp_path / "dense.bpe", [*BUILT_IN, "a"])[0] == [[4] * len(line) + [2] for line in lines_of(text)]
    assert count_frequencies(tmp_path / "dense.bpe", [*BUILT_IN, "a"], 1)[4] == text.count("a")


def test_a_line_without_end_is_refused_before_it_fills_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(encoded_text, "BLOCK_SIZE", 100)
    monkeypatch.setattr(encoded_text, "LONGEST_LINE", 1000)
    with pytest.raises(DataError, match=r"long.bpe:3: this line has over 1.0 kB"):
        binarized(write_lines(tmp_path / "long.bpe", ["a", "a", "a " * 5000]), [*BUILT_IN, "a"])


@pytest.fixture(scope="module")
def made(corpus, bpe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frequencies")
    cli("shard", corpus, "-o", folder / "shards", "--num-shards", 3)
    cli("encode", folder / "shards", "--tokenizer", bpe, "-o", folder / "encoded", "--format", "text")
    cli("encode", folder / "shards", "--tokenizer", bpe, "-o", folder / "data-bin")
    cli("preprocess", folder / "encoded", "-o", folder / "sorted", "--max-unk-rate", 1)
    cli("make-dict", bpe, "-o", folder / "dict.txt")
    return folder


@pytest.mark.parametrize(
    "names",
    [
        ["encoded"],
        ["data-bin"],
        ["sorted"],
        ["encoded", "encoded/shard-00000.bpe"],
        ["encoded/shard-00000.bpe", "data-bin/shard-00001", "sorted/shard-00002"],
    ],
)
def test_counts_from_gives_the_training_frequencies_in_the_tokenizers_order(made, bpe, tmp_path, names):
    counted = Counter(word for path in made.glob("encoded/shard-*.bpe") for word in path.read_text("utf-8").split())
    cli("make-dict", bpe, "-o", tmp_path / "dict.txt", *(f"--counts-from={made / name}" for name in names))
    symbols = [line.split()[0] for line in read_lines(made / "dict.txt")]
    assert read_lines(tmp_path / "dict.txt") == [f"{symbol} {counted[symbol]}" for symbol in symbols]


def test_frequencies_are_by_fairseq_id(made):
    symbols = Dictionary.read(made / "dict.txt").symbols
    counted = Counter(id for ids in read_sequences(made / "data-bin/shard-00000/train") for id in [*ids, 2])
    for source in ("encoded/shard-00000.bpe", "data-bin/shard-00000"):
        assert count_frequencies(made / source, symbols, 2) == [counted[id] for id in range(len(symbols))]


def test_a_few_foreign_symbols_count_as_unknown(tmp_path):
    text = write_lines(tmp_path / "text.bpe", ["a " * 2000, "b <unk>"])
    assert count_frequencies(text, [*BUILT_IN, "a"], 1) == [0, 0, 2, 2, 2000]


def test_counts_from_refuses_what_the_tokenizer_did_not_encode(made, spm, tmp_path):
    raw = write_lines(tmp_path / "raw.txt", CORPUS_LINES[:100])
    held_out = write_lines(tmp_path / "held-out/valid.bpe", ["▁the"]).parent
    for source, message in (
        (raw, "are not the tokenizer's"),
        (made / "data-bin", "are not the tokenizer's"),
        (made / "shards", "holds no fairseq data"),
        (held_out, "holds no training data"),
        (tmp_path / "absent", "does not exist"),
    ):
        assert message in cli("make-dict", spm, "-o", tmp_path / "dict.txt", "--counts-from", source, status=1).stderr
    assert not (tmp_path / "dict.txt").exists()


def test_counts_from_leaves_out_the_valid_splits_of_a_multilingual_folder(made, tmp_path):
    shard = made / "data-bin/shard-00000"
    shutil.copytree(shard, tmp_path / "sv", ignore=shutil.ignore_patterns("dict.txt", "manifest-*"))
    shutil.copy(shard / "dict.txt", tmp_path)
    assert (tmp_path / "sv/valid.bin").exists()
    symbols = Dictionary.read(made / "dict.txt").symbols
    counted = Counter(id for ids in read_sequences(shard / "train") for id in [*ids, 2])
    assert count_frequencies(tmp_path, symbols, 1) == [counted[id] for id in range(len(symbols))]
