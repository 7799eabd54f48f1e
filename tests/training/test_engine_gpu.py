"""These need GPUs, and skip without them, in CI too."""

import os
import subprocess

import pytest
from support import BART_PREP
from support.pretraining import count_gpus, environment
from support.transformers_engine import arguments, history, out, recipe  # noqa: F401

pytestmark = pytest.mark.slow

# ruff: noqa: F811 (the fixture `out` is imported)


def train_on(gpus, *words):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:gpus]
    env = environment() | {"CUDA_VISIBLE_DEVICES": ",".join(visible)}
    done = subprocess.run([*BART_PREP, *arguments(*words)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.skipif(count_gpus() < 1, reason="needs a GPU")
@pytest.mark.parametrize("precision", ["default", "fp16"])
def test_half_precision_on_a_gpu_learns_what_the_cpu_does(out, tmp_path, precision):
    import torch

    config = recipe(tmp_path, cpu=False, update_freq=1, dropout=0, max_update=30, num_workers=1)
    said = train_on(1, out, tmp_path / "gpu", config, *(["--fp16"] if precision == "fp16" else []))
    bf16 = precision == "default" and torch.cuda.get_device_capability()[0] >= 8
    assert f"on 1 GPU in {'bf16' if bf16 else 'fp16'}" in said
    train_on(0, out, tmp_path / "cpu", config)
    assert history(tmp_path / "gpu", "eval_loss") == pytest.approx(history(tmp_path / "cpu", "eval_loss"), rel=0.03)


@pytest.mark.skipif(count_gpus() < 2, reason="needs two GPUs")
def test_two_gpus_resume_from_one(out, tmp_path):
    config = recipe(tmp_path, cpu=False, update_freq=1, num_workers=1)
    train_on(1, out, tmp_path / "model", config, "--max_steps", 10)
    said = train_on(2, out, tmp_path / "model", config, "--max_steps", 30)
    assert "on 2 GPUs" in said and "Resuming from checkpoint-10" in said
    valid = history(tmp_path / "model", "eval_loss")
    assert valid[30] < valid[10]
