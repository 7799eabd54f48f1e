"""A training's processes: how many there are, and that they live and die together. The ranks are real, on the CPU."""

import os
import subprocess
import sys

import pytest
from support import CORPUS_LINES, cli, write_lines
from support.pretraining import TINY, flags_of, pretrain

from bart_prep.model.training_log import read_progress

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


@pytest.fixture(scope="module")
def out(bpe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    text = write_lines(folder / "corpus.txt", CORPUS_LINES[::5])
    cli("run", text, "-o", folder / "out", "--tokenizer", bpe, "--valid-docs", 3)
    return folder / "out"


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
    pytest.importorskip("accelerate")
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
