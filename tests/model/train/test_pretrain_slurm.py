"""scripts/slurm/train.sh on a real SLURM, with CPU processes in place of GPUs."""

import re
import socket

import pytest
from support import cli
from support.pretraining import TINY, environment, records
from support.slurm_cluster import SCRIPTS, call, ended, sbatch, slurm, until  # noqa: F401

TRAIN = SCRIPTS / "train.sh"


@pytest.fixture(scope="module")
def out(corpus, bpe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("train") / "it's $OUT"
    cli("run", corpus, "-o", folder, "--tokenizer", bpe, "--num-shards", 2)
    return folder


@pytest.fixture
def env(slurm, fairseq):  # noqa: F811
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return environment(slurm) | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "GLOO_SOCKET_IFNAME": "lo"}


def test_two_nodes_train_together_then_save_requeue_and_resume(env, out, tmp_path):
    arguments = [out, "--save-dir", "model", "--", *TINY, "--max-update", 120, "--log-interval", 1]
    job = sbatch(env, "--nodes=2", "--ntasks-per-node=1", TRAIN, *arguments, cwd=tmp_path)
    log = tmp_path / f"slurm-{job}.out"

    def running():
        return call(env, "squeue", "-h", "-j", job).stdout

    until(lambda: (log.exists() and records(log.read_text(), "train_inner")) or not running())
    assert running(), log.read_text()
    call(env, "scancel", "--batch", "--signal=USR1", job)  # what SLURM sends before the time limit
    assert ended(env, job) == ["COMPLETED"], log.read_text()

    before, after = log.read_text().split("The time limit is near.")
    assert "training on 2 devices" in before
    stopped = int(re.findall(r"Saved checkpoint .* @ (\d+) updates", before)[-1])
    assert stopped < 120
    assert re.search(rf"Loaded checkpoint .*checkpoint_last.pt \(epoch \d+ @ {stopped} updates\)", after)
    updates = records(before + after, "train_inner")
    assert [int(one["num_updates"]) for one in updates] == list(range(1, 121))
    assert max(float(one["wpb"]) for one in updates) > 1024  # more than one process's batch
    assert not list(tmp_path.glob(".bart-prep-stop-*"))


def test_a_failure_fails_the_job_and_is_not_requeued(env, out, tmp_path):
    job = sbatch(env, TRAIN, out, "--save-dir", "model", "--", *TINY, "--mask", 3, cwd=tmp_path)
    assert ended(env, job) == ["FAILED"]
    assert (tmp_path / f"slurm-{job}.out").read_text().count("Error: --mask must be from 0 to 1") == 1


def test_gpus_without_a_task_each_are_refused(env, out, tmp_path):
    job = sbatch(env | {"SLURM_GPUS_ON_NODE": "4"}, "--ntasks-per-node=1", TRAIN, out, cwd=tmp_path)
    assert ended(env, job) == ["FAILED"]
    assert "--ntasks-per-node=4" in (tmp_path / f"slurm-{job}.out").read_text()
