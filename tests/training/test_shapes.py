"""The shapes of a pretraining's batches, at BART's own length."""

import random
import subprocess

import pytest
from support import BART_PREP, CORPUS_LINES, cli, write_lines
from support.pretraining import environment
from support.transformers_engine import arguments, history, out, recipe, train  # noqa: F401

from bart_prep.model.training_log import read_progress

pytestmark = pytest.mark.slow

# ruff: noqa: F811 (the fixture `out` is imported)


@pytest.fixture
def steps(out, monkeypatch):
    """For each batch: its shape, its tokens with and without the padding, and the graphs compiled after it."""
    from torch._dynamo.utils import counters

    from bart_prep.training.trainer_process import RecipeTrainer

    found = []

    def noting(self, model, batch, *others, plain=RecipeTrainer.training_step):
        sides = batch["input_ids"], batch["labels"]
        real = int((sides[0] != 1).sum() + (sides[1] != -100).sum())
        loss = plain(self, model, batch, *others)
        shape = (*sides[0].shape, sides[1].shape[1])
        found.append((shape, real, sum(side.numel() for side in sides), counters["stats"]["unique_graphs"]))
        return loss

    monkeypatch.setattr(RecipeTrainer, "training_step", noting)
    return found


@pytest.mark.parametrize("paragraphs", [(1,), (1, 2, 4, 8, 16, 40)])
def test_few_shapes_and_little_padding(steps, bpe, tmp_path, monkeypatch, paragraphs):
    import torch

    monkeypatch.setattr("transformers.Trainer.training_step", lambda *batch: torch.tensor(1.0))  # only batches matter
    chance = random.Random(0)
    count = 12_000 * len(paragraphs) // sum(paragraphs)
    documents = [" ".join(chance.choices(CORPUS_LINES, k=chance.choice(paragraphs))) for _ in range(count)]
    cli("run", write_lines(tmp_path / "text.txt", documents), "-o", tmp_path / "out", "--tokenizer", bpe)
    config = recipe(tmp_path, tokens_per_sample=1024, max_tokens=4096, disable_validation=True)
    train(tmp_path / "out", tmp_path / "model", config, "--num_train_epochs", 1)
    shapes, real, padded, _ = zip(*steps, strict=True)
    padding = 1 - sum(real) / sum(padded)
    print(f"{len(set(shapes))} shapes in {len(shapes)} batches, {padding:.1%} padding")
    assert all(source % 32 == target % 32 == 0 for _, source, target in shapes)
    assert padding < 0.06
    assert read_progress(tmp_path / "model").padding == pytest.approx(padding, abs=0.001)


def test_compiling_is_done_once_for_all_shapes_and_layers_and_changes_no_loss(steps, out, tmp_path):
    config = recipe(tmp_path, encoder_layers=2, decoder_layers=2, dropout=0, label_smoothing=0.1, max_update=40)
    train(out, tmp_path / "compiled", config, "--torch_compile_backend", "aot_eager")
    shapes, _, _, graphs = zip(*steps, strict=True)
    print(f"{graphs[-1]} graphs for {len(set(shapes))} shapes in {len(shapes)} batches")
    assert len(set(shapes)) > 8
    # One for each side's layers and one for the loss. A batch of one sample, or without padding, may need its own.
    assert graphs[-1] - graphs[0] <= 4
    train(out, tmp_path / "plain", config)
    assert history(tmp_path / "compiled", "loss") == pytest.approx(history(tmp_path / "plain", "loss"), rel=1e-4)


def test_without_a_compiler_it_warns_and_trains(out, tmp_path):
    words = arguments(out, tmp_path / "model", recipe(tmp_path, max_update=2), "--torch_compile")
    variables = environment() | {"CXX": "missing", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    said = subprocess.run([*BART_PREP, *words], env=variables, capture_output=True, text=True).stderr
    assert "Warning: Training without torch.compile" in said and "Done: 2 updates" in said
