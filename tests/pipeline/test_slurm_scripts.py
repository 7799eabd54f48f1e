"""The batch scripts on a real cluster, and how tasks share out work."""

import os
import re
import shutil
import signal
import subprocess

import pytest
from support import BART_PREP, CORPUS_LINES, ROOT, cli, contents, require, write_lines
from support.slurm_cluster import SCRIPTS, call, ended, pausing, sbatch, slurm, tasks_of  # noqa: F401

from bart_prep.base.errors import UsageError
from bart_prep.base.tasks import ALONE, Task, task_from_flags

SHARDS = "my 'shards', $x"


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The current folder. It has four files in `text`, and five shards of them."""
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        write_lines(tmp_path / f"text/{number}.txt", CORPUS_LINES[number::8])
    cli("shard", "text", "-o", SHARDS, "--num-shards", 5)
    return tmp_path


@pytest.fixture
def submit(slurm, here):  # noqa: F811
    def submit(script, array, *arguments, env=slurm):
        options = ["--cpus-per-task=2", *([f"--array={array}"] if array else [])]
        return sbatch(env, *options, SCRIPTS / script, *arguments, cwd=here)

    submit.env, submit.ended = slurm, lambda job: set(ended(slurm, job))
    yield submit
    call(slurm, "scancel", "--partition=test")


def logs(folder, job):
    return "".join(path.read_text() for path in folder.glob(f"slurm-{job}[._]*"))


@pytest.mark.parametrize("array", [None, "0-7", "1-3", "2-8:3", "4,9"])
def test_any_even_array_encodes_each_shard_once_as_a_local_run_does(submit, here, bpe, array):
    job = submit("encode.sh", array, SHARDS, "--tokenizer", bpe, "-o", "made")
    cli("encode", SHARDS, "--tokenizer", bpe, "-o", "local")
    assert submit.ended(job) == {"COMPLETED"}
    assert contents(here / "made") == contents(here / "local")
    if array:
        shares = " ".join(re.findall(r"^Task \d+ of \d+: (.*)", logs(here, job), re.MULTILINE))
        assert sorted(re.findall(r"shard-\d+", shares)) == [f"shard-0000{number}" for number in range(5)]
    if array == "0-7":
        assert {node for _, node in tasks_of(submit.env, job).values()} == {"n1", "n2"}


@pytest.mark.parametrize("script", ["count_words", "encode", "preprocess", "shard", "train_tokenizer"])
@pytest.mark.parametrize("option", ["--mem-per-cpu=100M", "--mem=1G", "--cpus-per-gpu=1"])
def test_the_scripts_take_any_way_of_asking_for_memory_and_cpus(slurm, script, option):  # noqa: F811
    command = ["sbatch", "--test-only", option, *(["--gpus=1"] if "gpu" in option else []), SCRIPTS / f"{script}.sh"]
    done = subprocess.run(command, env=slurm, capture_output=True, text=True)
    assert "mutually exclusive" not in done.stderr
    assert "Invalid generic resource" in done.stderr if "gpu" in option else done.returncode == 0  # it has no GPUs


def test_an_uneven_array_is_refused_unless_it_has_a_task_count(submit, here, bpe):
    arguments = [SHARDS, "--tokenizer", bpe, "-o", "made"]
    job = submit("encode.sh", "0,1,4", *arguments)
    assert submit.ended(job) == {"FAILED"}
    assert logs(here, job).count("--task-count") == 3 and not (here / "made").exists()
    assert submit.ended(submit("encode.sh", "0,1,4", *arguments, "--task-count", 5)) == {"COMPLETED"}
    assert sorted(os.listdir("made")) == ["shard-00000", "shard-00001", "shard-00004"]

    before = (here / "made/shard-00004/train.bin").stat().st_mtime_ns
    assert submit.ended(submit("encode.sh", "1-2", *arguments)) == {"COMPLETED"}
    assert (here / "made/shard-00004/train.bin").stat().st_mtime_ns == before
    cli("encode", SHARDS, "--tokenizer", bpe, "-o", "local")
    assert contents(here / "made") == contents(here / "local")


@pytest.mark.parametrize("array", [None, "0-2%1", "1-6"])
def test_an_array_shards_as_a_local_run_does(submit, here, array):
    assert submit.ended(submit("shard.sh", array, "text", "-o", "made", "--num-shards", 5)) == {"COMPLETED"}
    assert contents(here / "made") == contents(here / SHARDS)
    assert sorted(os.listdir("made")) == sorted(os.listdir(SHARDS))


@pytest.mark.parametrize("mishap", ["killed", "requeued"])
def test_sharding_recovers_from_the_loss_of_the_task_that_finishes(submit, here, mishap):
    env, pause = pausing(submit.env, here, "work/shard-00002.txt")
    arguments = ["text", "-o", "made", "--num-shards", 5]
    job = submit("shard.sh", "0-1%1", *arguments, env=env)
    pid = pause()
    if mishap == "killed":
        os.kill(pid, signal.SIGKILL)
        assert submit.ended(job) == {"COMPLETED", "FAILED"}
        job = submit("shard.sh", "0-2", *arguments)
    else:
        call(env, "scontrol", "requeue", f"{job}_1")
    assert submit.ended(job) == {"COMPLETED"}
    assert contents(here / "made") == contents(here / SHARDS)


@pytest.mark.parametrize("sampling", [["-m", 0], ["-m", 0.0001]])
def test_words_counted_by_an_array_train_the_tokenizer_of_a_local_run(submit, here, sampling):
    assert submit.ended(submit("count_words.sh", "0-2", "text", "-o", "counts", *sampling)) == {"COMPLETED"}
    job = submit("train_tokenizer.sh", "1-2", "--word-counts", "counts", "-o", "made", "-v", 500)
    cli("train-tokenizer", "text", "-o", "local", "-v", 500, *sampling)
    assert submit.ended(job) == {"COMPLETED"}
    assert contents(here / "made") == contents(here / "local")
    assert logs(here, job).count("Wrote 500 tokens") == 1


@pytest.mark.parametrize("engine", ["builtin", "fairseq"])
def test_an_array_preprocesses_to_the_bytes_of_encode(submit, here, bpe, engine, request):
    if engine == "fairseq":
        request.getfixturevalue("fairseq")
    cli("shard", "text", "-o", "two", "--num-shards", 2)
    cli("encode", "two", "--tokenizer", bpe, "-o", "encoded", "--format", "text")
    cli("encode", "two", "--tokenizer", bpe, "-o", "local")
    flags = ["--srcdict", "local/shard-00000/dict.txt", "--destdir", "made", "--engine", engine]
    assert submit.ended(submit("preprocess.sh", "0-1", "encoded", *flags)) == {"COMPLETED"}
    made, local = contents(here / "made"), contents(here / "local")
    data = [name for name in local if "manifest" not in name]
    assert len(data) == 10 and all(made[name] == local[name] for name in data)


@pytest.mark.slow
def test_tasks_that_start_together_leave_one_whole_result(here):
    for attempt in range(3):
        command = [*BART_PREP, "shard", "text", "-o", f"made{attempt}", "--num-shards=5", "--task-count=6"]
        tasks = [subprocess.Popen([*command, f"--task-index={index}"], stderr=subprocess.PIPE) for index in range(6)]
        logs = b"".join(task.communicate()[1] for task in tasks)
        assert [task.returncode for task in tasks] == [0] * 6, logs
        assert logs.count(b"Wrote 5 shards") == 1
        assert contents(here / f"made{attempt}") == contents(here / SHARDS)


def test_a_phase_refuses_to_start_before_the_one_before_it_is_over(here):
    command = ["shard", "text", "-o", "made", "--num-shards", 5]
    cli(*command, "--phase", "scatter", "--task-index", 0, "--task-count", 2)
    assert "scatter phase is unfinished" in cli(*command, "--phase", "plan", status=1).stderr
    assert (
        "plan is one process" in cli(*command, "--phase", "plan", "--task-index=0", "--task-count=2", status=2).stderr
    )


def test_an_array_is_ignored_unless_a_flag_asks_for_it(monkeypatch):
    for name, value in {"ID": 5, "MIN": 1, "MAX": 7, "STEP": 2, "COUNT": 4}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    assert task_from_flags(None, None, False) == ALONE
    assert task_from_flags(None, None, True) == Task(2, 4)
    assert task_from_flags(None, 8, True) == Task(5, 8)
    assert task_from_flags(1, 2, True) == Task(1, 2)
    for index, count in [(None, 5), (0, None), (2, 2)]:
        with pytest.raises(UsageError, match="--task-count"):
            task_from_flags(index, count, True)


def test_the_scripts_pass_shellcheck_and_start_a_container_in_the_same_way():
    require(shutil.which("shellcheck"), "shellcheck")
    call(None, "shellcheck", *SCRIPTS.glob("*.sh"), ROOT / ".ci/local-slurm.sh")
    scripts = [SCRIPTS / f"{name}.sh" for name in ("count_words", "encode", "preprocess", "shard", "train_tokenizer")]
    assert len({re.search(r"(?s)container=\(\).*?\nfi\n", path.read_text())[0] for path in scripts}) == 1
