"""A release keeps the public names of the earlier ones, and opens the data that they stored.

Run this file to add new names to stored/interface.txt. test_stored_models.py covers the samples with trained models.
"""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import pytest
from support import ROOT, cli, contents, write_lines

import bart_prep
from bart_prep.cli import COMMANDS
from bart_prep.cli import cli as command_line
from bart_prep.pipeline.job import Job

STORED = ROOT / "tests/stored"
FORMATS = ["format-1", "format-2"]
SAMPLES = [path for path in sorted(STORED.glob("format-*/*")) if path.name != "trained"]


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
            yield f"{name}.{field.name}"


def released():
    return set((STORED / "interface.txt").read_text().splitlines())


def test_nothing_public_has_gone_and_nothing_new_is_unlisted():
    assert set(interface()) == released()


def enter_copy(sample, tmp_path, monkeypatch):
    """Makes a copy of the sample the current folder, and returns the commands that a release ran to write it."""
    shutil.copytree(sample, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for job in tmp_path.glob("*/manifest-run.json"):  # the one file with absolute paths; SAMPLE stands for the folder
        job.write_text(job.read_text().replace("SAMPLE", str(tmp_path)))
    return [line.split() for line in (tmp_path / "commands.txt").read_text().splitlines()]


def output_of(command):
    return command[command.index("-o") + 1]


def name_of(sample):
    return f"{sample.parent.name}-{sample.name}"


@pytest.mark.parametrize("sample", SAMPLES, ids=name_of)
def test_what_a_release_stored_opens_and_its_commands_still_run(sample, tmp_path, monkeypatch):
    """The bytes may change. The documents may not."""
    commands = enter_copy(sample, tmp_path, monkeypatch)
    default_pretokenizer = "gpt2" if sample.parent.name == "format-1" else "marks"

    def documents(out):
        return sorted([*bart_prep.decode(out), *bart_prep.decode(out, split="valid")])

    runs = [output_of(command) for command in commands if command[0] == "run"]
    stored = list(map(documents, runs))
    for out in runs:
        assert bart_prep.check(out).ok
        assert Job.load(Path(out)).training.pretokenizer == default_pretokenizer
        assert json.loads(cli("status", out, "--json").stdout)["steps"]
    for command in commands:
        cli(*command)
    for out, earlier in zip(runs, stored, strict=True):
        assert json.loads(cli("status", out, "--json").stdout)["done"]
        if out == "jsonl":  # its valid file has some documents in capitals, which have come to count as copies
            valid = set(bart_prep.decode(out, split="valid"))
            earlier = [text for text in earlier if text in valid or text.upper() not in valid]
        assert out == "epochs" or documents(out) == earlier  # there the tokens decide where documents are cut


@pytest.mark.parametrize("sample", sorted(STORED.glob("format-2/*")), ids=name_of)
def test_a_finished_run_of_format_2_is_made_again_with_the_same_tokenizer_and_data(sample, tmp_path, monkeypatch):
    runs = [command for command in enter_copy(sample, tmp_path, monkeypatch) if command[0] == "run"]
    assert runs
    for command in runs:
        out = tmp_path / output_of(command)
        written = {path: path.read_bytes() for path in out.rglob("*") if path.suffix in (".bin", ".txt")}
        cli(*command)
        assert out.name == "jsonl" or {path: path.read_bytes() for path in written} == written  # see above


@pytest.mark.parametrize("stored_format", FORMATS)
def test_stored_shards_encode_to_the_stored_data(tmp_path, stored_format):
    out = shutil.copytree(STORED / stored_format / "plain/out", tmp_path / "out")
    cli("encode", out / "shards", "--tokenizer", out, "-o", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(out / "data-bin")


@pytest.mark.parametrize("delete_shards", [False, True])
def test_after_an_upgrade_a_folder_with_checkpoints_keeps_its_tokenizer_and_valid_split(tmp_path, delete_shards):
    sample = shutil.copytree(STORED / "format-1/plain", tmp_path / "sample")
    out = sample / "out"
    write_lines(out / "checkpoints/checkpoint_last.pt", ["weights"])
    before = contents(out / "tokenizer"), list(bart_prep.decode(out, split="valid"))
    if delete_shards:
        shutil.rmtree(out / "shards")
    for _ in range(2):
        done = cli("run", sample / "corpus.txt", "-o", out, "-v", 300, "--num-shards", 2, "--valid-docs", 2)
        assert "Keeping the tokenizer" in done.stderr
        assert (contents(out / "tokenizer"), list(bart_prep.decode(out, split="valid"))) == before
        assert not set(before[1]).intersection(bart_prep.decode(out))
    error = cli("run", sample / "corpus.txt", "-o", out, "--pretokenizer", "marks", status=1).stderr
    assert "was not trained with this --pretokenizer" in error


def test_a_format_2_folder_with_checkpoints_keeps_its_tokenizer_and_valid_split_for_more_text(tmp_path, monkeypatch):
    run, *_ = enter_copy(STORED / "format-2/plain", tmp_path, monkeypatch)
    out = tmp_path / "out"
    write_lines(out / "checkpoints/checkpoint_last.pt", ["weights"])
    before = contents(out / "tokenizer"), list(bart_prep.decode(out, split="valid"))
    more = [f"Document number {number} came later." for number in range(20)]
    assert "Keeping the tokenizer" in cli(*run, write_lines(tmp_path / "more.txt", more)).stderr
    assert (contents(out / "tokenizer"), list(bart_prep.decode(out, split="valid"))) == before
    assert set(more) <= set(bart_prep.decode(out))
    assert not set(before[1]).intersection(bart_prep.decode(out))


@pytest.mark.parametrize(("stored_format", "tokenizer"), [("format-1", "out/tokenizer"), ("format-2", "from-counts")])
def test_stored_data_decodes_and_stored_counts_train(tmp_path, stored_format, tokenizer):
    sample = shutil.copytree(STORED / stored_format / "plain", tmp_path / "sample")
    texts = [text for split in ("train", "valid") for text in bart_prep.decode(sample / "out", split=split)]
    assert sorted(texts) == sorted((sample / "corpus.txt").read_text().splitlines())
    cli("train-tokenizer", "--word-counts", sample / "counts", "-o", tmp_path / "again", "-v", 300)
    again, stored = contents(tmp_path / "again"), contents(sample / tokenizer)
    spec = json.loads(stored.pop("tokenizer.json"))
    spec["added_tokens"][4] |= {"content": "<mask>", "lstrip": True}  # it has come to take the space before it
    assert json.loads(again.pop("tokenizer.json")) == spec and again == stored


if __name__ == "__main__":
    (STORED / "interface.txt").write_text("".join(f"{line}\n" for line in sorted(released() | set(interface()))))
