"""Real processes that are killed, interrupted, starved of disk, or run twice at once."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from support import BART_PREP, CORPUS_LINES, cli, contents, write_lines

import bart_prep

FLAGS = ["-v", "400", "--num-shards", "2", "-t", "1"]

# Runs the command in a child for each step number, and has the child signal itself at that change to the file system.
# Forking spares the start of a new Python for each.
AT_EACH_CHANGE = """
import itertools, os, shutil, signal, sys
import bart_prep.cli, bart_prep.pipeline.local

signal.signal(signal.SIGINT, signal.default_int_handler)  # as on a terminal; a shell's background job ignores it
number, stride, start, *arguments = sys.argv[1:]
for step in itertools.count(0, int(stride)):
    out = f"stopped-{step}"
    shutil.copytree(start, out)
    if os.fork() == 0:
        changes = itertools.count()
        def stop(event, details):
            changing = event in ("os.rename", "os.remove", "os.rmdir") or (event == "open" and details[1] == "x")
            if changing and next(changes) == step:
                os.kill(os.getpid(), int(number))
        sys.addaudithook(stop)
        sys.argv = ["bart-prep", *arguments, "-o", out]
        bart_prep.cli.main()
    status = os.waitstatus_to_exitcode(os.wait()[1])
    if status == 0:
        break
    assert status in (-9, 128 + int(number)), status
"""


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """What an undisturbed run writes."""
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "corpus.txt", CORPUS_LINES[:300])
    cli("run", "corpus.txt", "-o", "undisturbed", *FLAGS)
    return contents(tmp_path / "undisturbed")


def passes_check(folder):
    try:
        return bart_prep.check(folder, threads=1).ok
    except bart_prep.DataError:
        return False


def data_in(files):
    return {name: content for name, content in files.items() if name.startswith("data-bin") and content}


@pytest.mark.parametrize(
    ("number", "stride", "over_old"),
    [(signal.SIGKILL, 1, False), (signal.SIGKILL, 3, True), (signal.SIGTERM, 7, False), (signal.SIGINT, 11, True)],
)
def test_stopped_at_any_moment_the_same_command_finishes_the_job(tmp_path, expected, number, stride, over_old):
    os.mkdir("start")
    if over_old:
        cli("run", "corpus.txt", "-o", "start", "-v", 300, "--num-shards", 3)
    old = contents(tmp_path / "start")
    arguments = [str(int(number)), str(stride), "start", "run", "corpus.txt", *FLAGS]
    stopping = subprocess.run([sys.executable, "-c", AT_EACH_CHANGE, *arguments], capture_output=True, text=True)
    assert stopping.returncode == 0, stopping.stderr[-2000:]
    assert "Traceback" not in stopping.stderr
    folders = list(tmp_path.glob("stopped-*"))
    assert len(folders) > 60 // stride
    for folder in folders:
        if passes_check(folder):
            found = {name: content for name, content in data_in(contents(folder)).items() if "/." not in name}
            assert found in (data_in(expected), data_in(old)), folder
        cli("run", "corpus.txt", "-o", folder, *FLAGS)
        assert contents(folder) == expected, folder
        shutil.rmtree(folder)


@pytest.mark.parametrize("limit", [100, 5000, 30000])
def test_a_full_disk_is_explained_and_the_same_command_finishes_the_job(tmp_path, expected, limit):
    done = subprocess.run(
        [*BART_PREP, "run", "corpus.txt", "-o", "out", *FLAGS],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert done.returncode == 1
    assert "Free some space" in done.stderr
    assert "Traceback" not in done.stderr
    assert not passes_check(tmp_path / "out")
    cli("run", "corpus.txt", "-o", "out", *FLAGS)
    assert contents(tmp_path / "out") == expected


def test_runs_at_once_on_one_folder_do_not_corrupt_it(tmp_path, expected):
    command = [*BART_PREP, "run", "corpus.txt", "-o", "out", *FLAGS]
    runs = [subprocess.Popen(command + flags) for flags in ([], ["--seed", "1", "-v", "300"], [])]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert passes_check(tmp_path / "out")
    cli("run", "corpus.txt", "-o", "out", *FLAGS)
    assert contents(tmp_path / "out") == expected


def test_decode_into_a_closed_pipe_is_quiet(corpus, bpe, tmp_path):
    cli("encode", corpus, "--tokenizer", bpe, "-o", tmp_path)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([*BART_PREP, "decode", tmp_path], env=ascii_only).endswith("🙂\n".encode())
    with subprocess.Popen([*BART_PREP, "decode", tmp_path], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
