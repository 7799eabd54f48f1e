"""Real processes that are killed, interrupted, starved of disk, or run twice at once."""

import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from support import BART_PREP, CORPUS_LINES, cli, contents, write_lines
from support.slurm_cluster import pausing

import bart_prep

FLAGS = ["-v", "400", "--num-shards", "2", "-t", "1"]

# Runs the command in a child for each step number, and has the child signal itself at that change to the file system.
# Forking spares the start of a new Python for each.
AT_EACH_CHANGE = """
import errno, fcntl, itertools, os, shutil, signal, sys
import bart_prep.cli, bart_prep.pipeline.run

signal.signal(signal.SIGINT, signal.default_int_handler)  # as on a terminal; a shell's background job ignores it
number, stride, start, *arguments = sys.argv[1:]
if os.environ.get("NO_LOCKS"):  # as on some cluster file systems
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")
    fcntl.flock = refuse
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


@pytest.mark.slow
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


SOURCES = """
dedup = "near"
exclude = ["test.txt"]
language_alpha = 0.5
valid_docs = 2
[[source]]
name = "a"
paths = "corpus.txt"
language = "en"
min_chars = 20
[[source]]
name = "b"
paths = "more.txt"
language = "sv"
max_line_repeats = 1
"""
TASK = ["--task-count=1", "--task-index=0", "--slice-size=15kB"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stride", "stopped", "finishing"),
    [
        (1, ["shard", "--config", "job.toml", "-t", "1"], None),
        (11, ["run", "--config", "job.toml", *FLAGS], None),
        (5, ["run", "--config", "job.toml", "--no-keep-shards", *FLAGS], None),
        (1, ["shard", "corpus.txt", "--phase=scatter", *TASK], ["shard", "corpus.txt"]),
        (
            1,
            ["count-words", "corpus.txt", "-m", "1e-5", "--phase=survey", *TASK],
            ["count-words", "corpus.txt", "-m", "1e-5"],
        ),
        (1, ["count-words", "corpus.txt", "more.txt", "-m", "1e-5"], None),
    ],
    ids=["duplicates", "sources", "unstored", "slices", "survey", "counts"],
)
def test_every_step_survives_a_kill_even_without_locks(tmp_path, monkeypatch, stride, stopped, finishing):
    monkeypatch.chdir(tmp_path)
    for name, lines in {"corpus": CORPUS_LINES[:200], "more": CORPUS_LINES[180:240], "test": CORPUS_LINES[:5]}.items():
        write_lines(tmp_path / f"{name}.txt", lines)
    (tmp_path / "job.toml").write_text(SOURCES)
    os.mkdir("start")
    cli(*finishing or stopped, "-o", "undisturbed")
    command = [sys.executable, "-c", AT_EACH_CHANGE, "9", str(stride), "start", *stopped]
    stopping = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"NO_LOCKS": "1"})
    assert stopping.returncode == 0 and "Traceback" not in stopping.stderr, stopping.stderr[-2000:]
    folders = list(tmp_path.glob("stopped-*"))
    assert len(folders) > 15
    for folder in folders:
        cli(*finishing or stopped, "-o", folder)
        assert contents(folder) == contents(tmp_path / "undisturbed"), folder
        shutil.rmtree(folder)


def test_a_dead_finishers_claim_is_taken_over_and_a_living_ones_is_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(2):
        write_lines(tmp_path / f"text/{number}.txt", CORPUS_LINES[number::20])
    command = ["shard", "text", "-o", "made", "--task-count=2"]
    cli(*command, "--task-index=0")
    env, paused = pausing(os.environ, tmp_path, "work/shard-00000.txt")
    with subprocess.Popen([*BART_PREP, *command, "--task-index=1"], env=env) as finisher:
        try:
            paused()
            assert "another is finishing" in cli(*command, "--task-index=0").stderr
        finally:
            finisher.kill()
    monkeypatch.setattr("bart_prep.base.phases._PATIENCE", 0.5)
    assert "Wrote 1 shard" in cli(*command, "--task-index=0").stderr
    cli("shard", "text", "-o", "alone")
    assert contents(tmp_path / "made") == contents(tmp_path / "alone")


@pytest.mark.parametrize("in_job", [False, True])
def test_in_a_slurm_job_files_reach_the_disk_before_their_manifest(tmp_path, monkeypatch, in_job):
    events, fsync, replace = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda descriptor: (events.append(os.fstat(descriptor).st_ino), fsync(descriptor)))
    monkeypatch.setattr(os, "replace", lambda old, new: (events.append(os.path.basename(new)), replace(old, new)))
    monkeypatch.setenv("SLURM_JOB_ID", "1") if in_job else monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    cli("shard", write_lines(tmp_path / "a.txt", "abc"), "-o", tmp_path / "out")
    inodes = {path.stat().st_ino for path in (tmp_path / "out", *(tmp_path / "out").iterdir())}
    assert inodes & set(events[: events.index("manifest-shards.json")]) == (inodes if in_job else set())


@pytest.mark.parametrize("limit", [100, 5000, 20000])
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
