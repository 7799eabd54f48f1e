"""The shapes of a pretraining's batches, at BART's own length."""

import random

import pytest
from support import CORPUS_LINES, cli, write_lines
from support.transformers_engine import out, recipe, train  # noqa: F401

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
def test_a_dozen_shapes_at_most_and_under_a_tenth_of_padding(steps, bpe, tmp_path, monkeypatch, paragraphs):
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
    assert len(set(shapes)) <= 12
    assert padding < 0.1
    assert read_progress(tmp_path / "model").padding == pytest.approx(padding, abs=0.001)


def test_each_shape_is_compiled_once(steps, out, tmp_path):
    words = ["--torch_compile", "--torch_compile_backend", "eager", "--max_steps", 60]
    train(out, tmp_path / "model", recipe(tmp_path, tokens_per_sample=8, max_tokens=64), *words)
    shapes, _, _, graphs = zip(*steps, strict=True)
    compiled = [at for at in range(len(steps)) if graphs[at] > (graphs[at - 1] if at else 0)]
    print(f"{graphs[-1]} graphs for {len(set(shapes))} shapes in {len(shapes)} batches")
    assert compiled == sorted(map(shapes.index, set(shapes)))
    assert len(compiled) < len(steps) / 4
