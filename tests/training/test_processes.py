"""A training's processes: how many there are, and that they live and die together. The ranks are real, on the CPU."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import BART_PREP, cli, write_lines
from support.pretraining import TINY, WITH_TWO_GPUS, environment, flags_of, pretrain
from support.slurm_cluster import until
from support.transformers_engine import arguments, out, recipe  # noqa: F401

from bart_prep.base.errors import DataError
from bart_prep.model.training_log import read_progress, read_rows
from bart_prep.training.save_dir import claim_save_dir

# ruff: noqa: F811 (the fixture `out` is imported)

# Takes the place of PyTorch. Like the real one, it counts whole cards until CUDA has been initialised.
TORCH_WITH_MIG = """
from types import SimpleNamespace
sizes = [80 << 30] * 8
cuda = SimpleNamespace(
    is_available=lambda: True,
    init=lambda: sizes.__setitem__(slice(None), [20 << 30, 10 << 30, 20 << 30]),
    device_count=lambda: len(sizes),
    get_device_properties=lambda gpu: SimpleNamespace(total_memory=sizes[gpu]),
)
"""
# As on Lustre without its flock option. Each file that is put in place is noted, with its rank.
WITHOUT_FLOCK = """
import errno, fcntl, os, sys

def flock(*arguments):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

def note(event, arguments):
    if event == "os.rename":
        with open(os.path.join(os.path.dirname(__file__), "renamed"), "a") as file:
            print(os.environ.get("RANK"), arguments[1], file=file)

fcntl.flock = fcntl.lockf = flock
sys.addaudithook(note)
"""
# The second rank fails at its loss, and the first never comes back from there, as from a collective of NCCL's.
# Loader workers are started as Python 3.14 does.
FAILING_RANK = """
import multiprocessing, os, time
multiprocessing.set_start_method("forkserver", force=True)
if "RANK" in os.environ:
    import torch

    def fail(*arguments, **keywords):
        if os.environ["RANK"] == "1":
            raise RuntimeError("CUDA error: unspecified launch failure")
        time.sleep(600)

    torch.nn.functional.cross_entropy = torch.nn.functional.nll_loss = fail
"""


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_each_engine_asks_its_own_pytorch_for_the_gpus(out, tmp_path, monkeypatch):
    write_lines(tmp_path / "modules/torch.py", [TORCH_WITH_MIG])
    python = ["#!/bin/sh", "echo a banner", f'PYTHONPATH="{tmp_path}/modules" exec "{sys.executable}" "$@"']
    for name in ("python", "fairseq-train"):
        write_lines(tmp_path / "env/bin" / name, python).chmod(0o755)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert flags_of("pretrain", out, "--fairseq-env", tmp_path / "env")["distributed-world-size"] == "3"
    refusal = cli("pretrain", out, "--fairseq-env", tmp_path / "env", "--", "--distributed-world-size", 4, status=2)
    assert "fairseq sees 3 GPUs" in refusal.stderr
    code = "from bart_prep.training.launch import *; print(*Devices.among(list_gpus(), on_cpu=False))"
    answer = subprocess.check_output([tmp_path / "env/bin/python", "-c", code], text=True)
    assert answer.splitlines()[-1] == f"3 False {10 << 30}"


def test_a_dry_run_without_fairseq_plans_for_one_gpu(out, monkeypatch):
    monkeypatch.delenv("BART_PREP_FAIRSEQ_ENV", raising=False)
    monkeypatch.setenv("PATH", os.devnull)
    said = cli("pretrain", out, "--engine", "fairseq", "--dry-run").stderr
    assert "so the plan is for one" in said and said.count("There is no") == 1


@pytest.mark.parametrize(("engine", "plain"), [("fairseq", "1 GPU"), ("transformers", "CPU")])
def test_cards_that_do_not_exist_do_not_count_but_a_dry_run_can_assume_some(out, monkeypatch, engine, plain):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "98,99")
    assert plain in cli("pretrain", out, "--engine", engine, "--dry-run").stderr
    monkeypatch.setenv("WORLD_SIZE", "8")
    assert "8 GPUs" in cli("pretrain", out, "--engine", engine, "--dry-run").stderr


@pytest.mark.usefixtures("fairseq")
def test_fairseqs_crash_file_does_not_block_the_next_try_on_two_ranks(out, tmp_path):
    words = [out, "--save-dir", tmp_path, "--", *TINY, "--max-update", 10]
    pretrain(*words, "--lr", 1e30, status=1)
    assert [path.name for path in tmp_path.glob("*.pt")] == ["crash.pt"]
    assert "training on 2 devices" in pretrain(*words, "--distributed-world-size", 2).stdout
    assert read_progress(tmp_path).update == 10


@pytest.fixture(params=["fairseq", "transformers"])
def two_ranks(request, out, tmp_path):
    """The command of an endless training into tmp_path/model, which starts two ranks with a loader worker each."""
    config = recipe(tmp_path, cpu=False, update_freq=1, num_workers=1, log_interval=1, max_update=99_999)
    words = ["pretrain", out, "--engine", request.param, "--config", config, "--save-dir", tmp_path / "model"]
    if request.param == "transformers":
        return [*WITH_TWO_GPUS, *words]
    request.getfixturevalue("fairseq")
    return [*BART_PREP, *words, "--", "--cpu", "--distributed-world-size", "2"]


def with_site(folder, code):
    """Variables under which each Python first runs this code."""
    return {"PYTHONPATH": str(write_lines(folder / "site/sitecustomize.py", [code]).parent)}


@contextmanager
def started(command, log, **variables):
    """Starts a command in a session of its own, and in the end kills what is left of that."""
    env = environment() | {"CUDA_VISIBLE_DEVICES": ""} | variables
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=env, start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def living(session):
    """The ids of the processes in a session, without the zombies."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, _, its_session = path.read_text().rpartition(")")[2].split()[:4]
            if state != "Z" and int(its_session) == session:
                found.append(int(path.parent.name))
    return found


def goes_on(process, save_dir):
    """Waits for five more updates, and returns whether they came."""
    goal = len(read_rows(save_dir)) + 5
    until(lambda: len(read_rows(save_dir)) >= goal or process.poll() is not None)
    return process.poll() is None


def test_ranks_survive_a_hangup_under_nohup_keep_others_out_and_die_with_bart_prep(two_ranks, out, tmp_path):
    model, log = tmp_path / "model", tmp_path / "log"
    with started(["nohup", *two_ranks], log, **with_site(tmp_path, WITHOUT_FLOCK)) as process:
        assert goes_on(process, model), log.read_text()
        assert len(living(process.pid)) >= 3  # loader workers come and go
        os.killpg(process.pid, signal.SIGHUP)
        words = arguments(out, model, recipe(tmp_path), "--max_steps", 1)
        assert f"Another training is running in {model}" in cli(*words, status=1).stderr
        assert goes_on(process, model), log.read_text()
        process.kill()
        process.wait()
        until(lambda: not living(process.pid), 60)
    updates = [row.update for row in read_rows(model)]
    assert updates == list(range(1, len(updates) + 1))
    assert "Waiting up to 3 s" in cli(*words).stderr
    assert read_progress(model).update == 1 and not (model / ".claim").exists()


def test_all_ranks_and_their_workers_end_when_one_fails(two_ranks, tmp_path):
    with started(two_ranks, tmp_path / "log", **with_site(tmp_path, FAILING_RANK)) as process:
        assert process.wait(240) == 1
        until(lambda: not living(process.pid), 60)
    assert "unspecified launch failure" in (tmp_path / "log").read_text()
    assert not (tmp_path / "model/.claim").exists()


@pytest.mark.parametrize("engine", ["fairseq", "transformers"])
def test_of_a_launchers_ranks_only_the_first_prepares_the_save_dir(request, engine, out, tmp_path):
    if engine == "fairseq":
        request.getfixturevalue("fairseq")
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    variables = meeting | with_site(tmp_path, WITHOUT_FLOCK)
    model, logs = tmp_path / "model", [tmp_path / "log0", tmp_path / "log1"]
    command = [*BART_PREP, "pretrain", out, "--engine", engine, "--save-dir", model]
    command += ["--config", recipe(tmp_path, max_update=2)]
    with (
        started(command, logs[1], RANK="1", LOCAL_RANK="1", **variables) as second,
        started(command, logs[0], RANK="0", LOCAL_RANK="0", **variables) as first,
    ):
        until(lambda: first.poll() or second.poll() or first.poll() == second.poll() == 0)
        assert (first.poll(), second.poll()) == (0, 0), [log.read_text() for log in logs]
    assert read_progress(model).update == 2
    renamed = (tmp_path / "site/renamed").read_text()
    assert f"0 {model}/dict.txt" in renamed and f"1 {model}" not in renamed


def test_a_claim_from_another_node_is_taken_over_and_its_holder_ends_when_it_wakes_up(tmp_path, monkeypatch):
    code = (
        "import pathlib, socket, sys, time; from bart_prep.training.save_dir import claim_save_dir\n"
        "socket.gethostname = lambda: 'another-node'\n"
        "with claim_save_dir(pathlib.Path(sys.argv[1])): time.sleep(600)"
    )
    path = tmp_path / "model/.claim"
    with started([sys.executable, "-c", code, path.parent], tmp_path / "log") as holder:
        until(lambda: path.exists() and path.read_text())
        with pytest.raises(DataError, match="Another training is running"), claim_save_dir(path.parent):
            pass
        holder.send_signal(signal.SIGSTOP)
        os.waitpid(holder.pid, os.WUNTRACED)
        monkeypatch.setattr("bart_prep.training.save_dir._PATIENCE", 2)
        with claim_save_dir(path.parent):
            holder.send_signal(signal.SIGCONT)
            assert holder.wait(60) == 1
            assert path.read_text() == f"{os.getpid()} on {socket.gethostname()}"
    assert "has taken over" in (tmp_path / "log").read_text()
