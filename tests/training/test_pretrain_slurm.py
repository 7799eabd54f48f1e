"""scripts/slurm/train.sh on a real SLURM, with CPU processes in place of GPUs."""

import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import ROOT, cli, write_lines
from support.pretraining import TINY, environment, fairseq_runs, records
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
    kept = "PATH,SLURM_CONF,BART_PREP_FAIRSEQ_ENV,OMP_NUM_THREADS,MASTER_ADDR,MASTER_PORT,GLOO_SOCKET_IFNAME"
    job = sbatch(env, "--nodes=2", "--ntasks-per-node=1", f"--export={kept}", TRAIN, *arguments, cwd=tmp_path)
    log = tmp_path / f"slurm-{job}.out"

    def running():
        return call(env, "squeue", "-h", "-j", job).stdout

    until(lambda: (log.exists() and "Update 1 of 120: " in log.read_text()) or not running())
    assert running(), log.read_text()
    call(env, "scancel", "--batch", "--signal=USR1", job)  # what SLURM sends before the time limit
    assert ended(env, job) == ["COMPLETED"], log.read_text()

    assert re.findall(r"^Update (\d+) of", log.read_text(), re.MULTILINE) == list(map(str, range(1, 121)))
    before, after = fairseq_runs(tmp_path / "model/fairseq.log")
    assert "training on 2 devices" in before
    stopped = int(re.findall(r"Saved checkpoint .* @ (\d+) updates", before)[-1])
    assert stopped < 120
    assert re.search(rf"Loaded checkpoint .*checkpoint_last.pt \(epoch \d+ @ {stopped} updates\)", after)
    updates = records(before + after, "train_inner")
    assert [int(one["num_updates"]) for one in updates] == list(range(1, 121))
    assert max(float(one["wpb"]) for one in updates) > 1024  # more than one process's batch
    assert not list(tmp_path.glob(".bart-prep-stop-*"))
    assert (tmp_path / "model/tokenizer/tokenizer.json").exists()


def test_a_failure_fails_the_job_and_is_not_requeued(env, out, tmp_path):
    job = sbatch(env, TRAIN, out, "--save-dir", "model", "--", *TINY, "--mask", 3, cwd=tmp_path)
    assert ended(env, job) == ["FAILED"]
    assert (tmp_path / f"slurm-{job}.out").read_text().count("Error: --mask must be from 0 to 1") == 1


def test_gpus_without_a_task_each_are_refused(env, out, tmp_path):
    job = sbatch(env | {"SLURM_GPUS_ON_NODE": "4"}, "--ntasks-per-node=1", TRAIN, out, cwd=tmp_path)
    assert ended(env, job) == ["FAILED"]
    assert "--ntasks-per-node=4" in (tmp_path / f"slurm-{job}.out").read_text()


@pytest.fixture(scope="module")
def gpu_cluster(slurm):  # noqa: F811
    """Another cluster of two nodes, where SLURM hands out two harmless devices on each as if they were GPUs.

    A job in its partition `urgent` preempts one in `patient`, after a grace time.
    """
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
    folder.chmod(0o755)
    cluster, env = ROOT / ".ci/local-slurm.sh", slurm | {"SLURM_CONF": str(folder / "slurm.conf")}
    for action in ("start", "stop"):  # the script takes only an empty folder, or one that it has made
        call(env, cluster, action, folder)
    (folder / "gpu0").symlink_to("/dev/null")
    (folder / "gpu1").symlink_to("/dev/zero")
    write_lines(folder / "gres.conf", [f"Name=gpu File={folder}/gpu[0-1]"])
    lines = [
        "GresTypes=gpu",
        "NodeName=DEFAULT Gres=gpu:2",
        "PreemptType=preempt/partition_prio",
        "PreemptMode=REQUEUE",
        "PartitionName=patient Nodes=ALL PriorityTier=1 GraceTime=600",
        "PartitionName=urgent Nodes=ALL PriorityTier=2",
    ]
    shape = {"LOCAL_SLURM_NODES": "2", "LOCAL_SLURM_EXTRA": "\n".join(lines)}
    call(env | shape, cluster, "start", folder)
    try:
        yield env
    finally:
        subprocess.run([cluster, "stop", folder], env=env, check=True)
        shutil.rmtree(folder)


def placed(env, folder, options, arguments=("out",), before=""):
    """What the tasks are told, with a stand-in for bart-prep whose command only says that; and its own arguments."""
    report = "echo task $RANK/$WORLD_SIZE gpu $LOCAL_RANK of $CUDA_VISIBLE_DEVICES"
    lines = ["#!/bin/sh", f'echo "$@" >{folder}/arguments', f"echo '{report}'"]
    write_lines(folder / "bin/bart-prep", lines).chmod(0o755)
    script = folder / "train.sh"
    script.write_text(TRAIN.read_text().replace("set -euo pipefail\n", f"set -euo pipefail\n{before}\n"))
    job = sbatch(env | {"PATH": f"{folder}/bin:{env['PATH']}"}, *options, script, *arguments, cwd=folder)
    states, log = ended(env, job), (folder / f"slurm-{job}.out").read_text()
    assert states == ["COMPLETED"], log
    return sorted(line for line in log.splitlines() if line.startswith("task ")), (folder / "arguments").read_text()


@pytest.mark.parametrize(
    ("options", "before"),
    [
        ("--gpus-per-node=2 --cpus-per-gpu=2 --mem-per-cpu=1G", ""),
        ("--gpus-per-task=1 --cpus-per-task=2 --mem=1G", ""),
        (
            "--gpus-per-node=2 --export=PATH,SLURM_CONF",
            "unset SLURM_NTASKS SLURM_NPROCS",
        ),  # as early SLURM 23.02 leaves them
    ],
)
def test_each_task_has_its_rank_and_sees_all_gpus_of_its_node(gpu_cluster, tmp_path, options, before):
    tasks, _ = placed(gpu_cluster, tmp_path, ["--nodes=2", "--ntasks-per-node=2", *options.split()], before=before)
    assert tasks == [f"task {rank}/4 gpu {rank % 2} of 0,1" for rank in range(4)]


def test_the_first_argument_may_name_the_command(slurm, tmp_path):  # noqa: F811
    assert placed(slurm, tmp_path, [], ["finetune", "pairs"])[1] == "finetune --dry-run --for-tasks pairs\n"
    (tmp_path / "finetune").mkdir()
    assert placed(slurm, tmp_path, [], ["finetune"])[1] == "pretrain --dry-run --for-tasks finetune\n"


def test_preemption_with_a_grace_time_requeues_the_job_and_a_later_failure_does_not(gpu_cluster, tmp_path):
    """The stand-in for the training saves at SIGTERM. Once it has resumed, it ends with the same status unasked."""
    task = ["[ -e saved ] && exit 143", "trap 'touch saved; exit 143' TERM", "touch started", "sleep 600 & wait"]
    write_lines(tmp_path / "task.sh", task)
    write_lines(tmp_path / "bin/bart-prep", ["#!/bin/sh", "echo sh task.sh"]).chmod(0o755)
    env = gpu_cluster | {"PATH": f"{tmp_path}/bin:{gpu_cluster['PATH']}"}
    place = ["--nodelist=n1", "--cpus-per-task=4"]
    job = sbatch(env, *place, "--partition=patient", TRAIN, "out", cwd=tmp_path)
    until((tmp_path / "started").exists, 60)
    urgent = sbatch(env, *place, "--partition=urgent", "--wrap=true", cwd=tmp_path)
    assert (ended(env, urgent), ended(env, job)) == (["COMPLETED"], ["FAILED"])
    assert (tmp_path / f"slurm-{job}.out").read_text().count("The job is being preempted. Requeueing") == 1
    assert "Restarts=1 " in call(env, "scontrol", "show", "job", job).stdout
