"""`run --slurm` and `status`, on a real cluster."""

import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from support import BART_PREP, CORPUS_LINES, ROOT, cli, contents, write_lines
from support.slurm_cluster import MAX_ARRAY_SIZE, call, pausing, slurm, tasks_of, until  # noqa: F401

AWKWARD = 'it\'s a "path", with $HOME $(touch x) 100%j [é]'


class Run:
    """One `run` command, on four files in a folder with an awkward name."""

    def __init__(self, env, parent):
        self.env, self.cwd = env, parent / AWKWARD
        self.out, self.corpus = self.cwd / "out, $x", self.cwd / "a $b, c"
        self.arguments, self.options = [f"{self.corpus.name}/*.txt"], ["-v", 500, "--num-shards", 3]
        for number in range(4):
            write_lines(self.corpus / f"{number}.txt", CORPUS_LINES[number::8])

    def __call__(self, *options, status=0):
        command = ["run", *self.arguments, *self.options, *options]
        return call(self.env, *BART_PREP, *command, cwd=self.cwd, status=status)

    def submit(self, *options, status=0):
        return self("-o", self.out.name, "--slurm", "--slurm-tasks", 2, "--slurm-cpus", 2, *options, status=status)

    def larger_than_each_file(self):
        """With slices of this size, the files are read whole, and are work for several tasks."""
        return max(path.stat().st_size for path in self.corpus.iterdir()) + 100

    def jobs(self):
        record = json.loads((self.out / "logs/manifest-slurm.json").read_text())
        return {job["name"]: job for job in record["counts"]["jobs"]}

    def status(self, **changes):
        return json.loads(call(self.env | changes, *BART_PREP, "status", self.out, "--json").stdout)

    def settle(self):
        until(lambda: not call(self.env, "squeue", "-h").stdout)

    def assert_as_local(self):
        """Returns what the local run printed."""
        printed = self("-o", "local").stdout.replace("local/", f"{self.out.name}/")
        made = {name: data for name, data in contents(self.out).items() if not name.startswith("logs")}
        assert made == contents(self.cwd / "local")
        return printed.partition("Next:")[0]


@pytest.fixture
def run(slurm, tmp_path):  # noqa: F811
    yield Run(slurm, tmp_path)
    call(slurm, "scancel", "--partition=test")


def test_the_pipeline_gives_the_bytes_of_a_local_run_and_then_has_nothing_to_submit(run):
    shards = MAX_ARRAY_SIZE + 2
    run.options = ["-v", 500, "--num-shards", shards, "-m", 0.0001, "--special-token", "<it's $x>", "--seed", 5]
    printed = run.submit("--wait", "--slurm-tasks", 100, "--slurm-cpus", 1).stdout
    assert run.assert_as_local() in printed
    jobs = run.jobs()
    sizes = {name: len(job["tasks"]) for name, job in jobs.items() if job["tasks"]}
    assert sizes == {"scatter": 1, "count": 7, "encode": MAX_ARRAY_SIZE}  # four small files are one task's work
    assert {node for _, node in tasks_of(run.env, jobs["encode"]["id"]).values()} == {"n1", "n2"}
    for name in ("tokenizer", "shard"):  # they only put together what the arrays made
        log = (run.out / f"logs/{name}-{jobs[name]['id']}.log").read_text()
        assert "Counting" not in log and "Task" not in log
    assert run.status()["done"]
    assert "nothing was submitted" in run.submit().stderr

    (run.out / "data-bin/shard-00011/train.bin").unlink()
    assert [one["shard"] for one in run.status()["steps"] if one["state"] != "done"] == ["shard-00011", None]
    run.submit("--wait", "--slurm-tasks", 100)
    assert {name: job["tasks"] for name, job in run.jobs().items()} == {"encode": [1], "check": None}
    run.assert_as_local()


@pytest.mark.parametrize(
    "options",
    [
        ["--backend", "sentencepiece", "--valid-docs", 0, "--no-shuffle", "--tmp-dir", "tmp, $y", "--max-length", 50],
        ["--model-type", "unigram", "--valid-docs", 5],
        ["--stages", "300,400", "--dropout", 0.1, "--multiword-share", 0.1, "--valid", "a $b, c/3.txt"],
    ],
)
def test_settings_reach_the_jobs(run, options):
    run.options = ["-v", 500, "--shard-size", "100kB", *options]
    run.submit("--wait")
    run.assert_as_local()
    assert run.status()["done"]


def test_one_file_is_shared_in_slices_and_many_shards_are_checked_by_an_array(run):
    for number in range(1, 4):
        (run.corpus / f"{number}.txt").unlink()
    run.options = ["-v", 500, "--num-shards", 17, "-m", 0.00002, "--slice-size", "15kB", "--no-keep-shards"]
    run.submit("--wait")
    arrays = {name for name, job in run.jobs().items() if job["tasks"] == [0, 1]}
    assert arrays == {"index", "scatter", "count", "encode", "scan"}
    assert "Checking" not in (run.out / f"logs/check-{run.jobs()['check']['id']}.log").read_text()
    run.assert_as_local()
    assert run.status()["done"]


def test_sources_with_duplicates_and_languages_give_the_bytes_of_a_local_run(run):
    write_lines(run.corpus / "3.txt", CORPUS_LINES[::16] + CORPUS_LINES[-99:])
    lines = ['dedup = "near"', "max_line_repeats = 3", "language_alpha = 0.5", "max_data_gb = 0", "min_chars = 9"]
    for name, pattern in {"en": "[0-2].txt", "sv": "3.txt"}.items():
        lines += ["[[source]]", f'name = "{name}"', f'language = "{name}"', f'paths = "{run.corpus.name}/{pattern}"']
    run.arguments = ["--config", write_lines(run.cwd / "job.toml", lines)]
    printed = run.submit("--wait", "--slice-size", run.larger_than_each_file()).stdout
    assert all(
        run.jobs()[name]["tasks"] == [0, 1]
        for name in ("lines", "repeats", "sign", "dedup", "scatter", "count", "encode")
    )
    assert run.assert_as_local() in printed
    assert run.status()["done"] and run.status()["sources"]["sv"]["dropped"]["duplicate"]["documents"] > 50


def test_a_sites_submit_limit_gets_advice_and_leaves_no_job(run, tmp_path):
    # Such limits need the accounting daemon. So a wrapper refuses the third job, in the words of the real sbatch.
    script = f"""#!/bin/sh
        [ "$(squeue -h -o %F | sort -u | wc -l)" -lt 2 ] && exec {shutil.which("sbatch")} --hold "$@"
        echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1"""
    write_lines(tmp_path / "bin/sbatch", [script]).chmod(0o755)
    run.env = run.env | {"PATH": f"{tmp_path / 'bin'}:{run.env['PATH']}"}
    assert "this run has 9. None is left in the queue. With --slurm-tasks 1 it has 7" in run.submit(status=1).stderr
    run.settle()


def test_a_failure_cancels_what_depends_on_it_and_only_what_is_missing_is_resubmitted(run, bpe):
    run.options = ["--tokenizer", bpe, "--num-shards", 3, "--format", "text"]
    run.options += ["--slice-size", run.larger_than_each_file()]
    good = (run.corpus / "1.txt").read_bytes()
    (run.corpus / "1.txt").write_bytes(b"fine\nR\xe4ksm\xf6rg\xe5s\n" + good)
    error = run.submit("--wait", status=1).stderr
    jobs = run.jobs()
    task = f"{jobs['scatter']['id']}_1"
    assert f"scatter task {task} failed" in error and "1.txt:2:" in error
    for name in ("plan", "shard", "encode", "check"):
        assert {state for state, _ in tasks_of(run.env, jobs[name]["id"]).values()} == {"CANCELLED"}
    status = run.status()
    assert [one["state"] for one in status["steps"]] == ["done", "done", "failed", "stale", "stale"]
    assert status["steps"][2]["task"] == task and "1.txt:2:" in Path(status["steps"][2]["log"]).read_text()
    assert run.status(PATH="") == status  # the logs tell the same where SLURM cannot
    assert f"(task {task}) {run.out}/logs/scatter-{task}.log" in call(run.env, *BART_PREP, "status", run.out).stdout

    (run.corpus / "1.txt").write_bytes(good)
    run.submit("--wait")
    assert run.jobs()["scatter"]["tasks"] == [1]
    run.assert_as_local()


def test_queued_jobs_show_in_status_and_stop_a_second_run(run):
    run.submit("--slurm-option=--hold", "--slurm-throttle", 1, "--slurm-time", "7:00", "--slurm-memory", "1G")
    jobs = run.jobs()
    shown = call(run.env, "scontrol", "show", "job", jobs["encode"]["id"]).stdout
    assert all(one in shown for one in ("ArrayTaskThrottle=1", "TimeLimit=00:07:00", "MinMemoryNode=1G", "CPUs/Task=2"))
    assert {one["state"] for one in run.status()["steps"]} == {"queued"}
    advice = run.submit(status=1).stderr
    assert run("-o", run.out.name, status=1).stderr == advice
    call(run.env, *advice[advice.index("scancel") :].split())
    run.settle()
    assert {one["state"] for one in run.status()["steps"]} == {"stale"}


def test_a_task_that_is_killed_midway_is_named_and_redone(run, tmp_path):
    run.env, pause = pausing(run.env, tmp_path, "shard-00001/train.idx")
    run.submit()
    pid, task = pause(), f"{run.jobs()['encode']['id']}_1"
    until(lambda: [one["state"] for one in run.status()["steps"][3:]] == ["done", "running", "done", "queued"])
    os.kill(pid, signal.SIGKILL)
    run.settle()
    assert [(one["shard"], one["task"]) for one in run.status()["steps"] if one["state"] == "failed"] == [
        ("shard-00001", task)
    ]
    run.submit("--wait")
    assert {name: job["tasks"] for name, job in run.jobs().items()} == {"encode": [1], "shard": None, "check": None}
    run.assert_as_local()


@pytest.mark.parametrize(
    ("name", "index", "file"), [("encode", "_1", "shard-00001/train.idx"), ("shard", "", "shards/shard-00001.txt")]
)
def test_a_task_that_is_requeued_midway_recovers_by_itself(run, bpe, tmp_path, name, index, file):
    run.env, pause = pausing(run.env, tmp_path, file)
    run.options = ["--tokenizer", bpe, "--num-shards", 3]
    run.submit()
    pause()
    task = run.jobs()[name]["id"] + index
    call(run.env, "scontrol", "requeue", task)
    run.settle()
    log = (run.out / f"logs/{name}-{task}.log").read_text()
    assert "REQUEUE" in log and log.count("The task finished.") == 1
    assert run.status()["done"]
    run.assert_as_local()


def test_what_sbatch_refuses_is_reported_and_leaves_no_job(run):
    error = run.submit("--slurm-partition", "absent", status=1).stderr
    assert "sbatch failed" in error and "partition" in error
    assert not call(run.env, "squeue", "-h").stdout


def test_a_dry_run_prints_the_scripts_and_writes_nothing(corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = ["--config", ROOT / "configs/slurm.toml", "--slurm-account", "a b", "--slurm-option=--mem-per-cpu=2G"]
    printed = cli("run", corpus, "-o", "o ut", "--slurm", "--dry-run", "--num-shards", 3, *config).stdout
    jobs = {part.partition(":")[0]: part.splitlines() for part in printed.split("\n==> ")[1:]}
    assert list(jobs) == ["scatter", "plan", "count", "tokenizer", "encode", "shard", "check"]
    assert shlex.split(jobs["encode"][0])[2:] == [
        "--account=a b",
        "--time=4:00:00",
        "--nodes=1",
        "--cpus-per-task=4",
        "--mem-per-cpu=2G",
        "--job-name=bart-prep-encode",
        f"--output={tmp_path}/o ut/logs/encode-%A_%a.log",
        "--open-mode=append",
        "--array=0-2%20",
        "--dependency=afterok:TOKENIZER",
        "--kill-on-invalid-dep=yes",
    ]
    encode = "bart_prep run --task-count=3 --step=encode '--output-dir=o ut'"
    assert encode in jobs["encode"]
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--wait"], 2, "--wait needs --slurm"),
        (["--slurm-cpus", 2], 2, "--slurm-cpus needs --slurm"),
        (["--slurm", "-"], 2, "is a pipe"),
        (["--slurm", "-v", 10], 2, "smaller than the alphabet"),
        (["--slurm", "--slurm-option", "qos=long"], 2, "one long option"),
        (["--slurm", "--slurm-option=--output=x"], 2, "lose track"),
        (["--slurm", "-o", "a\\b"], 2, "backslash"),
        (["--slurm", "--dry-run", "--container", "absent.sif"], 1, "absent.sif does not exist"),
        (["--slurm"], 1, "no sbatch"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_submitted(
    corpus, tmp_path, monkeypatch, options, status, message
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    assert message in cli("run", corpus, "-o", "out", *options, status=status).stderr
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("piped", [False, True])
def test_status_goes_by_the_outputs_when_the_corpus_is_gone(tmp_path, piped):
    text, out = write_lines(tmp_path / "text.txt", CORPUS_LINES[::4]), tmp_path / "out"
    cli("run", "-" if piped else text, "-o", out, "-v", 400, "--num-shards", 2, stdin=text.read_bytes())
    text.unlink()
    shown = cli("status", out, "--json")
    assert json.loads(shown.stdout)["done"] and "outputs alone" in shown.stderr
    (out / "data-bin/shard-00001/train.bin").unlink()
    assert [line.split()[0] for line in cli("status", out).stdout.splitlines()] == ["done"] * 4 + ["stale"]


@pytest.mark.parametrize("place", ["given", "out/tokenizer"])
def test_the_last_job_needs_only_the_output_folder(tmp_path, bpe, place):
    text, out = write_lines(tmp_path / "text.txt", CORPUS_LINES[::4]), tmp_path / "out"
    given = shutil.copytree(bpe, tmp_path / place, ignore=shutil.ignore_patterns("manifest*"))
    printed = cli("run", text, "-o", out, "--tokenizer", given).stdout
    text.unlink()
    shutil.rmtree(tmp_path / "given", ignore_errors=True)
    assert cli("run", "--finish", "-o", out).stdout == printed
    (out / "data-bin/shard-00000/train.idx").unlink()
    assert "unfinished" in cli("run", "--finish", "-o", out, status=1).stderr


def test_the_users_function_cleans_on_the_nodes_and_a_change_to_its_file_is_submitted(run):
    code = write_lines(
        run.cwd / "my filter.py", ["def clean(text):", "    return text.upper() if len(text) % 3 else None"]
    )
    run.options += ["--clean-with", f"{code.name}:clean", "--dedup", "exact", "--slice-size", 20_000]
    printed = run.submit("--wait").stdout
    assert "dropped: clean-with: my filter.py:clean" in printed and run.assert_as_local() in printed
    assert "nothing was submitted" in run.submit().stderr
    write_lines(code, ["def clean(text):", "    raise ValueError('not today')"])
    assert "ValueError: not today" in run.submit("--wait", status=1).stderr
