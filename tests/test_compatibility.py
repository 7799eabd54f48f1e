"""The two promises of a release. Run this file to add new names to stored/interface.txt."""

import dataclasses
import inspect
import json
import shutil

import pytest
from support import ROOT, cli, contents

import bart_prep
from bart_prep.cli import COMMANDS
from bart_prep.cli import cli as command_line

STORED = ROOT / "tests/stored"


def interface():
    for command in COMMANDS:
        for parameter in command_line.get_command(None, command).params:
            if not getattr(parameter, "hidden", True):
                yield from (f"bart-prep {command} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    for name in bart_prep.__all__:
        public = getattr(bart_prep, name)
        yield name
        if inspect.isfunction(public):
            for place, one in enumerate(inspect.signature(public).parameters.values()):
                yield f"{name}({one.name})" if one.kind is one.KEYWORD_ONLY else f"{name}({place}: {one.name})"
        for field in dataclasses.fields(public) if dataclasses.is_dataclass(public) else ():
            yield f"{name}.{field.name}" + (f" = {field.default!r}" if name.endswith("Settings") else "")


def released():
    return set((STORED / "interface.txt").read_text().splitlines())


def test_nothing_public_has_gone_and_nothing_new_is_unlisted():
    assert set(interface()) == released()


@pytest.mark.parametrize("sample", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_what_a_release_stored_opens_whole(sample, tmp_path, monkeypatch):
    """Each holds corpus.txt, and what the three commands below made of it."""
    shutil.copytree(sample, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    before = contents(tmp_path)
    flags = ["-v", 300, "--num-shards", 2, "--valid-docs", 2]
    assert "tokenizer in out/tokenizer is up to date" in cli("run", "corpus.txt", "-o", "out", *flags).stderr
    cli("count-words", "corpus.txt", "-o", "counts")
    cli("encode", "out/shards", "--tokenizer", "out", "-o", "encoded", "--format", "text")
    assert contents(tmp_path) == before
    assert json.loads(cli("status", "out", "--json").stdout)["done"]
    texts = [text for split in ("train", "valid") for text in bart_prep.decode("out", split=split)]
    assert sorted(texts) == sorted((tmp_path / "corpus.txt").read_text().splitlines())
    cli("train-tokenizer", "--word-counts", "counts", "-o", "again", "-v", 300)
    assert contents(tmp_path / "again") == contents(tmp_path / "out/tokenizer")
    stored = contents(tmp_path / "out")
    shutil.rmtree("out")
    cli("run", "corpus.txt", "-o", "out", *flags)
    assert contents(tmp_path / "out") == stored


if __name__ == "__main__":
    (STORED / "interface.txt").write_text("".join(f"{line}\n" for line in sorted(released() | set(interface()))))
