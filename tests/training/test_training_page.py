"""`status --html`, as a real browser reads it."""

import math
import re
import shutil

import pytest
from support import ROOT, cli
from support.browser import as_the_browser_reads_it

from bart_prep.model.training_log import LogRow, append_row


def charts_in(page):
    """By each chart's name, the points of each of its lines."""
    found = re.findall(r'<svg [^>]*aria-label="([^"]*)">(.*?)</svg>', page)
    return {name: list(map(points_in, re.findall(r'points="([^"]*)"', chart))) for name, chart in found}


def points_in(line):
    return [tuple(map(float, point.split(","))) for point in line.split()]


@pytest.mark.slow
def test_a_long_training_gives_a_small_page_that_shows_its_one_spike(tmp_path):
    (save_dir := tmp_path / "<img src=x>").mkdir()
    for update in range(1, 20_001):
        loss = {7777: 10.0, 9000: math.nan}.get(update, 2.0)
        append_row(
            save_dir, LogRow("fairseq", update, loss, None if update % 5000 else 4.0, 5e-9 * update, None, 250_000.0)
        )
    cli("status", save_dir, "--html", tmp_path / "page.html")
    page = as_the_browser_reads_it(tmp_path / "page.html", tmp_path / "browser")
    assert len(page) < 60_000 and "<img" not in page and "first at update 9,000" in page
    (train, valid), (rate,), (speed,) = charts_in(page).values()
    spike, level = min(train, key=lambda point: point[1]), train[0][1]
    assert (spike[0] - train[0][0]) / (train[-1][0] - train[0][0]) == pytest.approx(7777 / 20_000, abs=0.001)
    assert len(valid) == 4 and (level - valid[0][1]) / (level - spike[1]) == pytest.approx(2 / 8)
    assert rate[-1][1] == spike[1] and len({y for _, y in speed}) == 1  # both 10 and 0.0001 are at the top
    assert ">0.0001<" in page and ">250,000<" in page


def test_a_run_shows_the_trainings_on_its_data(tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/trained", tmp_path / "stored")
    cli("status", stored / "pairs", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "fairseq-tuned</h2>" in page and list(map(len, *charts_in(page).values())) == [2, 1]
    assert page.count("The log has no values") == 2  # the release that wrote it logged only losses


def test_a_file_of_the_users_is_not_replaced_and_no_training_is_an_error(corpus, tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    cli("status", ROOT / "tests/stored/trained/fairseq", "--html", tmp_path / "mine.html", status=1)
    assert (tmp_path / "mine.html").read_text() == "mine"
    assert "no training" in cli("status", tmp_path, "--html", tmp_path / "page.html", status=1).stderr
