"""scripts/slurm/train.sh with `--engine transformers` on a real SLURM, with CPU processes in place of GPUs."""

import socket
from collections import Counter

from support.pretraining import environment
from support.slurm_cluster import SCRIPTS, call, ended, sbatch, slurm, until  # noqa: F401
from support.transformers_engine import arguments, history, out, recipe, watching  # noqa: F401

# ruff: noqa: F811 (the fixtures are imported)


def test_two_nodes_see_disjoint_samples_through_a_requeue(slurm, out, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    variables, seen = watching(tmp_path / "watch")
    env = environment(slurm) | meeting | variables
    words = arguments(out, "model", recipe(tmp_path), "--max_steps", 30, "--logging_steps", 1, "--eval_strategy", "no")
    job = sbatch(env, "--nodes=2", "--ntasks-per-node=1", SCRIPTS / "train.sh", *words, cwd=tmp_path)
    log = tmp_path / f"slurm-{job}.out"

    def running():
        return call(env, "squeue", "-h", "-j", job).stdout

    until(lambda: (tmp_path / "watch/waiting").exists() or not running())
    assert running(), log.read_text()
    call(env, "scancel", "--batch", "--signal=USR1", job)  # what SLURM sends before the time limit
    until(lambda: list(tmp_path.glob(".bart-prep-stop-*")))
    (tmp_path / "watch/go").touch()
    assert ended(env, job) == ["COMPLETED"], log.read_text()

    before, after = log.read_text().split("The time limit is near.")
    assert "Stopping, since" in before and "Resuming from checkpoint-" in after
    assert list(history(tmp_path / "model", "loss")) == list(range(1, 31))
    assert (tmp_path / "model/config.json").exists()
    samples = seen(0) + seen(1)
    assert min(len(seen(0)), len(seen(1))) > 200
    assert len(set(samples)) == len(samples)
    *whole, _ = sorted(Counter((epoch, size) for epoch, _, size in samples).items())
    assert [(epoch, count) for (epoch, _), count in whole] == [(at, size) for at, ((_, size), _) in enumerate(whole, 1)]
