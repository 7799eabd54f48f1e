"""What `decode` prints, wherever it prints it."""

import json

import pytest
from support import BART_PREP, cli, write_lines
from support.terminal import shown_on_a_terminal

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
