"""Real fairseq as it runs on GPUs: several processes, pytorch_ddp and loader workers. Most tests use CPUs for it."""

import json
import math
import shlex
import shutil
import socket
import subprocess
from collections import Counter

import pytest
from support import CORPUS_LINES, cli, write_lines
from support.pretraining import TINY, environment, pretrain, records

from bart_prep.model.training_log import read_progress

pytestmark = pytest.mark.usefixtures("fairseq")

# Added to a copy of the plug-in. It notes each sample that is trained on, and lets pytorch_ddp run without a GPU.
SPY = """
import json, os, zlib, torch
_step, _ddp = fairseq_tasks.BartDenoisingTask.train_step, torch.nn.parallel.DistributedDataParallel.__init__

def _noting(self, sample, model, criterion, optimizer, update_num, ignore_grad=False):
    with open(os.environ["SEEN"], "a") as file:
        for id, source in zip(sample["id"].tolist(), [] if ignore_grad else sample["net_input"]["src_tokens"]):
            row = [self.datasets["train"].epoch, id, zlib.crc32(source[source != 1].numpy().tobytes())]
            file.write(json.dumps(row) + "\\n")
    return _step(self, sample, model, criterion, optimizer, update_num, ignore_grad)

def _on_cpus(self, *arguments, device_ids=None, output_device=None, **keywords):
    _ddp(self, *arguments, **keywords)

fairseq_tasks.BartDenoisingTask.train_step, torch.nn.parallel.DistributedDataParallel.__init__ = _noting, _on_cpus
if "pytorch_ddp" in sys.argv:  # this run saves its position as earlier releases did, with fairseq's count alone
    fairseq_trainer.IteratorState = lambda *arguments: None
"""


@pytest.fixture(scope="module")
def out(bpe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    text = write_lines(folder / "corpus.txt", CORPUS_LINES[::15])
    cli("run", text, "-o", folder / "out", "--tokenizer", bpe, "--valid-docs", 3)
    return folder / "out"


@pytest.fixture(scope="module")
def legs(out):
    """The logs and the samples of one training, which changes its processes and its batches within the first epoch."""
    spy = shutil.copytree(shlex.split(cli("pretrain", out, "--dry-run").stdout)[3], out.parent / "spy/spying_plugin")
    (spy / "__init__.py").write_text((spy / "__init__.py").read_text() + SPY)
    seen, logs = out.parent / "seen.jsonl", []
    for processes, words in [
        (2, ["--max-update", 3, "--max-tokens", 512, "--ddp-backend", "pytorch_ddp"]),
        (1, ["--max-update", 5, "--max-tokens", 400, "--seed", 2]),
        (1, ["--max-update", 7, "--max-tokens", 300]),
        (1, ["--max-epoch", 3, "--max-tokens", 300]),
    ]:
        words += ["--user-dir", spy, "--distributed-world-size", processes, "--num-workers", 1, "--log-interval", 1]
        command = cli("pretrain", out, "--dry-run", "--", *TINY, *words).stdout
        with socket.create_server(("127.0.0.1", 0)) as free:
            meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
        env = environment() | {"SEEN": str(seen), "GLOO_SOCKET_IFNAME": "lo"} | (meeting if processes > 1 else {})
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        ranks = [
            subprocess.Popen(shlex.split(command), env=env | {"RANK": str(n)}, **streams) for n in range(processes)
        ]
        logs.append("".join(rank.communicate()[0] for rank in ranks))
        assert [rank.returncode for rank in ranks] == [0] * processes, logs[-1][-3000:]
    return logs, [json.loads(line) for line in seen.read_text().splitlines()]


def test_two_processes_get_past_the_second_update_with_pytorch_ddp(legs):
    assert "training on 2 devices" in legs[0][0]
    assert [one["num_updates"] for one in records(legs[0][0], "train_inner")] == ["1", "2", "3"]


def test_each_sample_comes_once_an_epoch_though_the_processes_and_the_batches_change(legs):
    logs, seen = legs
    assert ["epoch 1 goes on with its" in log for log in logs] == [False, True, True, False]
    assert "(epoch 1 @ 7 updates)" in logs[3]
    count = int(logs[0].partition(" samples from")[2].partition(" samples from")[0].split()[-1])  # valid's is first
    assert count > 40
    assert Counter((epoch, id) for epoch, id, _ in seen) == {
        (epoch, id): 1 for epoch in (1, 2, 3) for id in range(count)
    }


def test_loader_workers_give_new_noise_in_each_epoch(legs):
    second, third = ({noise for epoch, _, noise in legs[1] if epoch == wanted} for wanted in (2, 3))
    assert len(second & third) < len(second) / 10


def test_the_log_has_the_update_and_the_losses_that_fairseq_printed(legs, out):
    rows = [json.loads(line) for line in (out / "checkpoints/training-log.jsonl").read_text().splitlines()]
    printed = records("".join(legs[0]), "train_inner")
    logged = [row for row in rows if "train_loss" in row]
    assert [row["update"] for row in logged] == [int(one["num_updates"]) for one in printed]
    assert [row["train_loss"] for row in logged] == pytest.approx(
        [float(one["loss"]) * math.log(2) for one in printed], abs=1e-3
    )
    progress, valid = read_progress(out / "checkpoints"), records(legs[0][-1], "valid")[-1]
    assert progress.update == int(valid["valid_num_updates"])
    assert progress.valid_loss == pytest.approx(float(valid["valid_loss"]) * math.log(2), abs=1e-4)


def test_other_samples_within_an_epoch_are_refused_and_other_data_begins_it_again(bpe, out, tmp_path):
    saved = ["--save-dir", tmp_path / "model", "--", *TINY, "--log-format", "simple", "--log-interval", 1]
    pretrain(out, *saved, "--max-update", 4)
    assert "-- --max-epoch 1" in pretrain(out, *saved, "--max-tokens", 100, status=1).stderr
    cli("run", write_lines(tmp_path / "less.txt", CORPUS_LINES[:15]), "-o", tmp_path / "less", "--tokenizer", bpe)
    done = pretrain(tmp_path / "less", *saved, "--max-update", 5)
    assert "Warning: The data has changed since the checkpoint, so epoch 1 begins again." in done.stderr
    assert "epoch 001:      1 / " in done.stdout


@pytest.mark.parametrize("gpus", [1, 2])
def test_on_real_gpus_the_loss_falls_in_fp16_and_training_resumes_on_one(out, fairseq, tmp_path, gpus):
    if int(fairseq("python", "-c", "import torch; print(torch.cuda.device_count())")) < gpus:
        pytest.skip(f"needs {gpus} GPUs, and a fairseq whose PyTorch is built for CUDA")
    words = ["--save-dir", tmp_path, "--", *TINY[1:], "--num-workers", 1, "--update-freq", 1, "--log-interval", 1]
    first = pretrain(out, *words, "--distributed-world-size", gpus, "--max-update", 41).stdout
    second = pretrain(out, *words, "--distributed-world-size", 1, "--max-update", 60).stdout
    assert f"training on {gpus} devices" in first
    updates = records(first + second, "train_inner")
    assert [int(one["num_updates"]) for one in updates] == list(range(1, 61))
    assert "loss_scale" in updates[-1]
    assert float(updates[-1]["loss"]) < float(updates[0]["loss"]) - 1.5
