"""The benchmark group `gpu`, at a tiny size on the CPU."""

import pytest
from support import ROOT
from support.transformers_engine import out, recipe  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("out")
def test_it_reports_all_three_trainings(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from group_gpu import Size, compare_trainings
    from timing import Bench

    size = Size(words=20_000, vocabulary=504, updates=4, recipe=str(recipe(tmp_path)), compiler="eager")
    results = compare_trainings(Bench(tmp_path, 1, 1), size)
    assert list(results) == ["compiled", "not compiled", "plain Trainer"]
    # By hand: 6 x (8,192 x 0.8 in the encoder + 10,240 + 2,048 x 0.8 in the decoder + 16,160 for the output
    # + 7,600 for attention over about 60 tokens).
    for row in results.values():
        assert 1e12 * row["teraflops"] / row["tokens_per_second"] == pytest.approx(253_000, rel=0.1)
    assert "The plan estimates" in capsys.readouterr().out
