"""The two promises of a release. Run this file to add new names to stored/interface.txt."""

import dataclasses
import inspect
import json
import re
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


@pytest.fixture(params=sorted(STORED.glob("format-*/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def commands(request, tmp_path, monkeypatch):
    """The commands that a release ran. The current folder is a copy of their inputs and of what they wrote."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for job in tmp_path.glob("*/manifest-run.json"):  # the one file with absolute paths; SAMPLE stands for the folder
        job.write_text(job.read_text().replace("SAMPLE", str(tmp_path)))
    return [line.split() for line in (tmp_path / "commands.txt").read_text().splitlines()]


def output_of(command):
    return command[command.index("-o") + 1]


def test_what_a_release_stored_is_up_to_date_and_stays_untouched(commands, tmp_path):
    def files():
        paths = (path for path in tmp_path.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    before = files()
    for command in commands:
        if command[0] == "run":
            assert json.loads(cli("status", output_of(command), "--json").stdout)["done"]
        assert "up to date" in cli(*command).stderr
    assert files() == before


def test_what_a_release_stored_is_made_again_with_the_same_bytes(commands, tmp_path):
    def records():
        """The manifests, but for the files' times."""
        paths = tmp_path.rglob("*manifest*.json")
        return {path: json.loads(re.sub(r'"mtime_ns": \d+,', "", path.read_text())) for path in paths}

    stored = contents(tmp_path), records()
    for command in commands:
        shutil.rmtree(output_of(command))
    for command in commands:
        cli(*command)
    made = contents(tmp_path), records()
    for model in tmp_path.glob("*/tokenizer/spm.*.model"):  # it has gained the two files that AutoTokenizer needs
        gained = {"tokenizer.json", "tokenizer_config.json"}
        for name in gained:
            del made[0][str(model.with_name(name).relative_to(tmp_path))]
        manifest = made[1][model.with_name("manifest-tokenizer.json")]
        manifest["outputs"] = [file for file in manifest["outputs"] if file["path"] not in gained]
    assert made == stored


def test_stored_data_decodes_and_stored_counts_train(tmp_path):
    sample = shutil.copytree(STORED / "format-1/plain", tmp_path / "sample")
    texts = [text for split in ("train", "valid") for text in bart_prep.decode(sample / "out", split=split)]
    assert sorted(texts) == sorted((sample / "corpus.txt").read_text().splitlines())
    cli("train-tokenizer", "--word-counts", sample / "counts", "-o", tmp_path / "again", "-v", 300)
    assert contents(tmp_path / "again") == contents(sample / "out/tokenizer")


if __name__ == "__main__":
    (STORED / "interface.txt").write_text("".join(f"{line}\n" for line in sorted(released() | set(interface()))))
