"""These need GPUs, and skip without them, in CI too."""

import os
import subprocess

import pytest
from support import BART_PREP, cli
from support.pretraining import count_gpus, environment
from support.transformers_engine import arguments, history, out, recipe, train  # noqa: F401

pytestmark = pytest.mark.slow

# ruff: noqa: F811 (the fixture `out` is imported)


def train_on(gpus, *words, status=0):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")[:gpus]
    env = environment() | {"CUDA_VISIBLE_DEVICES": ",".join(visible)}
    done = subprocess.run([*BART_PREP, *arguments(*words)], env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


@pytest.mark.skipif(count_gpus() < 1, reason="needs a GPU")
@pytest.mark.parametrize("flags", [[], ["--fp16"], ["--torch_compile"]], ids=" ".join)
def test_half_precision_on_a_gpu_learns_what_the_cpu_does(out, tmp_path, flags):
    import torch

    config = recipe(tmp_path, cpu=False, update_freq=1, dropout=0, max_update=30, num_workers=1)
    said = train_on(1, out, tmp_path / "gpu", config, *flags)
    assert "on 1 GPU" in said and "Warning" not in said
    used = torch.load(tmp_path / "gpu/training_args.bin", weights_only=False)
    bf16 = "--fp16" not in flags and torch.cuda.is_bf16_supported(including_emulation=False)
    assert (used.bf16, used.fp16) == (bf16, not bf16)
    train(out, tmp_path / "cpu", config, "--use_cpu", "--dataloader_num_workers", 0)
    assert history(tmp_path / "gpu", "eval_loss") == pytest.approx(history(tmp_path / "cpu", "eval_loss"), rel=0.03)


@pytest.mark.skipif(count_gpus() < 1, reason="needs a GPU")
def test_a_batch_that_is_too_large_for_the_card_names_the_flag(corpus, bpe, tmp_path):
    cli("run", corpus, "-o", tmp_path / "out", "--tokenizer", bpe)
    config = recipe(tmp_path, cpu=False, encoder_embed_dim=8, encoder_ffn_embed_dim=1 << 21, max_tokens=1 << 17)
    said = train_on(1, tmp_path / "out", tmp_path / "model", config, status=1)
    assert "ran out of memory" in said and "-- --max_tokens 65536" in said and "Traceback" not in said


@pytest.mark.skipif(count_gpus() < 2, reason="needs two GPUs")
def test_two_gpus_resume_from_one(out, tmp_path):
    config = recipe(tmp_path, cpu=False, update_freq=1, num_workers=1)
    train_on(1, out, tmp_path / "model", config, "--max_steps", 10)
    said = train_on(2, out, tmp_path / "model", config, "--max_steps", 30)
    assert "on 2 GPUs" in said and "Resuming from checkpoint-10" in said
    valid = history(tmp_path / "model", "eval_loss")
    assert valid[30] < valid[10]
