"""The batch fits the model and the card, and a GPU that runs out of memory all the same ends the training."""

import socket
import subprocess

import pytest
from support import BART_PREP, ROOT, cli, write_lines
from support.pretraining import TINY, environment, pretend_gpus
from support.transformers_engine import arguments, out, recipe, train  # noqa: F401

from bart_prep.model.architecture import ModelSize
from bart_prep.model.training_record import TrainingRecord
from bart_prep.training.recipe import Recipe

pytestmark = pytest.mark.slow

# ruff: noqa: F811 (the fixture `out` is imported)

# A stand-in for a small card: fairseq's loss fails as CUDA does, for any training batch of more than 128 tokens.
SMALL_CARD = """
import sys
if "--user-dir" in sys.orig_argv:
    import torch

    def on_a_small_card(scores, *others, plain=torch.nn.functional.nll_loss, **named):
        if torch.is_grad_enabled() and len(scores) > 128:
            raise RuntimeError("CUDA out of memory. Tried to allocate 1.54 GiB.")
        return plain(scores, *others, **named)

    torch.nn.functional.nll_loss = on_a_small_card
"""


def plan_on(gib, monkeypatch, out, folder, *lines, engine="transformers", tokens="300B"):
    pretend_gpus(monkeypatch, 1, gib << 30)
    config = write_lines(folder / "recipe.toml", ["[fairseq]", *lines])
    words = ["--engine", engine, "--config", config, "--save-dir", folder / "model", "--tokens", tokens]
    cli("pretrain", out, *words, "--dry-run", "--for-tasks")
    return TrainingRecord.read(folder / "model").plan


@pytest.mark.parametrize(
    ("engine", "gib", "arch", "tokens"),
    [
        ("transformers", 80, "bart_base", 32_768),
        ("transformers", 16, "bart_base", 16_384),
        ("transformers", 16, "bart_large", 4096),
        ("transformers", 4, "bart_large", 1024),
        ("fairseq", 80, "bart_base", 8192),
        ("fairseq", 16, "bart_large", 4096),
    ],
)
def test_the_batch_follows_the_card_and_the_update_does_not(out, tmp_path, monkeypatch, engine, gib, arch, tokens):
    plan = plan_on(gib, monkeypatch, out, tmp_path, f'arch = "{arch}"', engine=engine)
    assert (plan.max_tokens, plan.max_tokens * plan.update_freq) == (tokens, 524_288)


def test_a_small_update_has_the_same_size_on_any_card(out, tmp_path, monkeypatch):
    small, large = (plan_on(gib, monkeypatch, out, tmp_path, tokens="2B") for gib in (8, 80))
    assert small.max_tokens < large.max_tokens / 2
    assert small.room_per_update == pytest.approx(large.room_per_update, rel=0.07)


def test_the_users_batch_stays(out, tmp_path, monkeypatch):
    assert plan_on(4, monkeypatch, out, tmp_path, "max-tokens = 50_000").max_tokens == 50_000


def test_the_vocabulary_counts():
    options = Recipe.load(ROOT / "configs/pretrain-large.toml").model_options
    bart, mbart = (ModelSize.of(options, rows) for rows in (50_265, 250_027))
    assert bart.parameters == 406_291_456  # as transformers counts facebook/bart-large
    assert mbart.bytes_to_train(8192) > 1.8 * bart.bytes_to_train(8192)


def test_with_transformers_it_ends_with_a_batch_that_works(out, tmp_path, monkeypatch):
    import torch

    from bart_prep.training import trainer_process

    def on_a_small_card(scores, *others, plain=trainer_process.cross_entropy, **named):
        if len(scores) > 256:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 1.54 GiB.")
        return plain(scores, *others, **named)

    monkeypatch.setattr(trainer_process, "cross_entropy", on_a_small_card)
    words = [out, tmp_path / "model", recipe(tmp_path, max_update=4)]
    assert "-- --max_tokens 256." in train(*words, status=1)
    assert "Done: 4 updates" in train(*words, "--max_tokens", 256)


def test_with_fairseq_no_update_is_skipped(out, fairseq, tmp_path):
    write_lines(tmp_path / "card/sitecustomize.py", [SMALL_CARD])
    words = ["pretrain", out, "--save-dir", tmp_path / "model", "--", *TINY, "--max-update", "2", "--max-tokens"]
    variables = environment() | {"PYTHONPATH": str(tmp_path / "card")}
    failed, done = (
        subprocess.run([*BART_PREP, *words, tokens], env=variables, capture_output=True, text=True, timeout=200)
        for tokens in ("256", "128")
    )
    assert failed.returncode == 1 and "-- --max-tokens 128." in failed.stderr and "Done" not in failed.stderr
    assert done.returncode == 0 and "Done: 2 updates" in done.stderr


def test_processes_that_planned_different_batches_do_not_train(out, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    command = [*BART_PREP, *arguments(out, tmp_path / "model", recipe(tmp_path, max_update=2), "--max_tokens")]
    variables = environment() | meeting | {"GLOO_SOCKET_IFNAME": "lo"}
    ranks = [
        subprocess.Popen([*command, tokens], env=variables | {"RANK": rank, "LOCAL_RANK": rank}, stderr=subprocess.PIPE)
        for rank, tokens in (("0", "512"), ("1", "256"))
    ]
    for rank in ranks:
        assert b"Set max-tokens in the recipe" in rank.communicate(timeout=200)[1]
        assert rank.returncode
    assert not list(tmp_path.glob("model/checkpoint-*"))
