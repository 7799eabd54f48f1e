"""Files that change behind our back, with their size and time as they were, and what earlier runs leave."""

import os
import shutil
import tracemalloc

import pytest
from support import CORPUS_LINES, cli, contents, write_lines

from bart_prep.shuffle.shards import Publish

RUN = ["run", "corpus.txt", "-v", 400, "--num-shards", 2, "-o"]


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "corpus.txt", CORPUS_LINES[:400])
    return tmp_path


def damage(path, share=0.5, filling=b"\0"):
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(int(status.st_size * share))
        file.write(filling * min(64, status.st_size - file.tell()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("filling", [b"\0", b"\xff", b"e"])
@pytest.mark.parametrize("share", [0.01, 0.06, 0.11, 0.6])  # keys, hashes, offsets, text
@pytest.mark.parametrize("phases", [["scatter"], ["scatter", "plan"]], ids=["scattered", "planned"])
def test_damaged_runs_are_made_again(work, phases, share, filling):
    for phase in phases:
        cli("shard", "corpus.txt", "-o", "out/shards", "--num-shards", 2, "--phase", phase)
    [runs] = work.glob("out/shards/.bart-prep-work/*.runs")
    damage(runs, share, filling)
    assert "is made again" in cli(*RUN, "out").stderr
    cli(*RUN, "fresh")
    assert contents(work / "out") == contents(work / "fresh")


@pytest.mark.parametrize(
    "name",
    [
        "shards/shard-00001.txt",
        "shards/valid.txt",
        "tokenizer/tokenizer.json",
        "dict.txt",
        "data-bin/shard-00001/train.bin",
        "data-bin/shard-00000/valid.idx",
    ],
)
def test_a_damaged_output_is_made_again(work, name):
    flags = ["--max-length", 100] * name.startswith("shards")  # so that they are read
    cli(*RUN, "out")
    damage(work / "out" / name)
    cli(*RUN, "out", *flags)
    cli(*RUN, "fresh", *flags)
    assert contents(work / "out") == contents(work / "fresh")


@pytest.mark.parametrize("command", [["encode", "--tokenizer", "out"], ["train-tokenizer"], ["count-words"]])
def test_whoever_reads_a_shard_verifies_it(work, command):
    cli(*RUN, "out")
    damage(work / "out/shards/shard-00001.txt", filling=b"e")
    assert "shard-00001.txt is damaged" in cli(*command, "out/shards", "-o", "made", status=1).stderr


@pytest.mark.parametrize("loss", [damage, os.unlink])
def test_shard_writes_a_lost_shard_again(work, loss):
    command = ["shard", "corpus.txt", "-o", "out", "--num-shards", 3]
    cli(*command)
    whole = contents(work / "out")
    loss(work / "out/shard-00001.txt")
    cli(*command)
    assert contents(work / "out") == whole
    (work / "out/shard-00002.txt").unlink()
    for index in range(2):
        cli(*command, "--task-index", index, "--task-count", 2)
    assert contents(work / "out") == whole


def test_an_input_that_changes_after_it_was_read_stops_the_run(work, monkeypatch):
    with monkeypatch.context() as patch:
        write = Publish.write
        patch.setattr(
            Publish, "write", lambda *given: (write_lines(work / "corpus.txt", CORPUS_LINES[:9]), write(*given))[1]
        )
        assert "corpus.txt changed during the run" in cli(*RUN, "out", status=1).stderr
    assert "8 to train on" in cli(*RUN, "out").stdout


def test_data_of_another_corpus_goes_when_the_format_changes(work):
    other = ["run", write_lines(work / "other.txt", CORPUS_LINES[400:600]), "-o", "out", "-v", 400]
    cli(*RUN, "out")
    cli(*RUN, "out", "--format", "text")
    assert len(list(work.glob("out/data-bin/*/train.bin"))) == 2  # it is still this job's
    cli(*other, "--format", "text")
    assert not list(work.glob("out/data-bin/**/*.bin"))
    cli("preprocess", "out/encoded", "--srcdict", "out/dict.txt", "--destdir", "out/data-bin")
    cli(*other, "--format", "text")
    cli("check", "out")
    cli(*RUN, "out", "--format", "text")
    assert not list(work.glob("out/data-bin/**/*.bin"))
    cli(*other)
    assert not list(work.glob("out/encoded/*"))


def test_check_refuses_folders_of_two_shuffles(work, bpe):
    for seed in (0, 1):
        cli("run", "corpus.txt", "-o", seed, "--tokenizer", bpe, "--num-shards", 2, "--seed", seed, "--no-keep-shards")
    shutil.copytree("0/data-bin/shard-00001", "1/data-bin/shard-00001", dirs_exist_ok=True)
    assert "shard-00001 was encoded from an earlier layout" in cli("check", 1, status=1).stderr


@pytest.mark.parametrize("flags", [[], ["--tmp-dir", "shared"]])
def test_the_temporary_copy_is_private(work, flags):
    cli("shard", "corpus.txt", "-o", "out", "--phase", "scatter", *flags)
    [runs] = work.rglob("*.runs")
    assert runs.parent.stat().st_mode & 0o077 == 0


def test_a_planted_temporary_folder_is_refused(work):
    command = ["shard", "corpus.txt", "-o", "out", "--tmp-dir", "shared"]
    cli(*command, "--phase", "scatter")
    [scratch] = (work / "shared").iterdir()
    scratch.symlink_to(scratch.rename(work / "elsewhere"))
    assert "belongs to someone else, or is a link" in cli(*command, status=1).stderr


def test_memory_does_not_grow_with_the_copies_of_a_valid_document(work):
    def peak(copies):
        (work / "corpus.txt").write_bytes(b"ok\n" * copies + b"one\ntwo\n")
        command = ["shard", "corpus.txt", "-o", copies, "--valid", "valid.txt", "--memory", "1MB", "--phase"]
        cli(*command, "sign")
        tracemalloc.start()
        try:
            for phase in ("settle", "scatter", "plan"):
                cli(*command, phase)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    write_lines(work / "valid.txt", ["ok"])
    assert peak(1_000_000) - peak(100_000) < 900_000 * 2


def test_a_file_that_is_found_damaged_while_a_phase_is_planned_is_made_again(work):
    tables = []
    for language, lines in (("de", CORPUS_LINES[:300]), ("en", CORPUS_LINES[300:400])):
        write_lines(work / f"{language}.txt", lines)
        tables.append(f'[[source]]\nname = "{language}"\nlanguage = "{language}"\npaths = ["{language}.txt"]\n')
    (work / "job.toml").write_text('language_alpha = 0.5\ndedup = "exact"\n' + "".join(tables))
    shard = ["shard", "--config", "job.toml", "-o"]
    cli(*shard, "out", "--phase", "sign")
    cli(*shard, "out", "--phase", "dedup")
    damage(next(work.glob("out/.bart-prep-work/*.sizes")))
    assert "is damaged" in cli(*shard, "out", "--phase", "scatter", status=1).stderr
    for phase in ("sign", "dedup", "scatter"):
        cli(*shard, "out", "--phase", phase)
    cli(*shard, "out")
    cli(*shard, "fresh")
    assert contents(work / "out") == contents(work / "fresh")
