"""What `decode` prints, wherever it prints it."""

import json

import numpy as np
import pytest
import sentencepiece
from support import BART_PREP, cli, write_lines
from support.terminal import shown_on_a_terminal

import bart_prep
from bart_prep.base.output import Output
from bart_prep.data.bin_idx import DatasetWriter

TEXTS = ["one\nline\r\u2028of\x85text", "hello \x1b]0;TITLE\x07 \x9b31m\x7f räv\tend"]


@pytest.fixture(scope="module")
def data(bpe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decode")
    corpus = write_lines(folder / "a.jsonl", [json.dumps({"text": text}) for text in TEXTS])
    cli("encode", corpus, "--tokenizer", bpe, "-o", folder / "data")
    return folder / "data"


def test_json_has_one_printable_line_for_each_sequence(data):
    lines = cli("decode", data, "--json").stdout.splitlines()
    assert list(map(json.loads, lines)) == [{"text": text} for text in TEXTS] and all(map(str.isprintable, lines))


def test_a_terminal_gets_no_control_characters_and_a_pipe_gets_the_text(data):
    assert cli("decode", data).stdout_bytes.decode() == "".join(f"{text}\n" for text in TEXTS)
    shown = shown_on_a_terminal([*BART_PREP, "decode", data])
    assert shown.count("\r\n") == 2 and "TITLE" in shown and "räv" in shown
    assert not set("\x1b\x07\x9b\x7f\x85\r\n").intersection(shown.replace("\r\n", ""))


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("facebook/bart-large-cnn", "tokenizer.json"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"),
        ("google-t5/t5-small", "tokenizer.json"),
        ("google-t5/t5-small", "spiece.model"),
        ("google-bert/bert-base-cased", "tokenizer.json"),
        (None, "with bytes"),
    ],
)
def test_a_large_dataset_is_spelled_as_the_tokenizer_spells_each_sequence(hub, corpus, tmp_path, name, file):
    if not name:
        options = {"vocab_size": 600, "byte_fallback": True, "remove_extra_whitespaces": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(input=corpus, model_prefix=tmp_path / "m", **options)
    path = hub(name, file) if name else tmp_path / "m.model"
    cli("encode", corpus, "--tokenizer", path, "-o", tmp_path / "data")
    tokenizer = bart_prep.Tokenizer.load(path)
    # Any ids at all, and then the same few with spaces, half characters and special tokens among them.
    generator = np.random.default_rng(0)
    few = [0, 1, 2, 3, *tokenizer.encode("a  語 , \U00011001 b ")]
    ids = np.r_[generator.integers(tokenizer.vocab_size, size=11 * tokenizer.vocab_size), generator.choice(few, 30_000)]
    sequences = np.split(ids, np.sort(generator.integers(len(ids), size=len(ids) // 6)))
    [index] = tmp_path.glob("data/*/train.idx")
    for old in index.parent.glob("train.*"):
        old.unlink()
    with Output.in_folder(index.parent, "random").writing() as draft:
        with DatasetWriter(draft, "train", np.uint16) as writer:
            writer.add(ids, np.array(list(map(len, sequences))))
        draft.commit({}, [], {})
    expected = [tokenizer.decode(one[:-1] if list(one[-1:]) == [2] else one) for one in sequences]
    assert list(bart_prep.decode(tmp_path / "data", tokenizer=path)) == expected
    printed = cli("decode", tmp_path / "data", "--tokenizer", path).stdout_bytes.decode()
    assert printed == "".join(f"{text}\n" for text in expected)
