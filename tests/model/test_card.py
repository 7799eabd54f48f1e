"""The README.md of an exported model, as a Markdown parser and the Hub's own classes read it."""

import json
import re
import shutil
import time
from itertools import pairwise

import pytest
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support import CORPUS_LINES, ROOT, cli, write_lines
from support.exporting import needing
from support.transformers_engine import recipe

from bart_prep.model.card import table

STORED = ROOT / "tests/stored/trained"
TAGGED = ["fairseq-tagged", "transformers-tuned"]
HOSTILE = "<img src=x> *a* [b](c) | `d` $e$"


def cells_of(markdown):
    """The text of each table row's cells. None may hold any markup."""
    rows, tokens = [], MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    for before, token in pairwise(tokens):
        if token.type == "tr_open":
            rows.append([])
        elif before.type in ("td_open", "th_open"):
            assert all(child.type == "text" for child in token.children)
            rows[-1].append("".join(child.content for child in token.children))
    return rows


@given(st.lists(st.sampled_from([*"\\`*_[]()<>|&#!~;:/-. aक", "&amp;", "<b>", "http://"]), max_size=12).map("".join))
def test_a_cell_shows_its_text(text):
    assert cells_of(table(["a", "b"], [[text, "next"]]))[1] == [text.strip(), "next"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A model that is pretrained on two sources, tuned, scored and exported. Every path is given as an absolute one."""
    needing("accelerate"), needing("sacrebleu"), needing("rouge_score")
    root = tmp_path_factory.mktemp("private-folder")
    lines = [line[:80] for line in CORPUS_LINES[:90]]
    sources = {HOSTILE: write_lines(root / "a.txt", [*lines[:40], "no"]), "b": write_lines(root / "b.txt", lines[40:])}
    config = [f"[[source]]\nname = {json.dumps(name)}\npaths = ['{path}']" for name, path in sources.items()]
    cli("run", "--config", write_lines(root / "run.toml", config), "-o", root / "out", "-v", 300, "--min-chars", 3)
    for name in ("train.en", "train.no", "valid.en", "valid.no"):
        write_lines(root / name, [line[:20] for line in (lines[:20] if "train" in name else lines[20:24])])
    sides = ["--source-lang", "en", "--target-lang", "no", "--tokenizer", root / "out"]
    cli("pairs", root / "train", "--valid", root / "valid", *sides, "-o", root / "pairs")
    briefly = ["--engine", "transformers", "--", "--max_steps", 2, "--use_cpu", "--dataloader_num_workers", 0]
    cli("pretrain", root / "out", "--config", recipe(root, max_source_positions=64, max_target_positions=64), *briefly)
    cli("finetune", root / "pairs", "--from", root / "out/checkpoints", "--save-dir", root / "tuned", *briefly)
    (root / "scores.json").write_text(cli("evaluate", root / "pairs", "--model", root / "tuned", "--json").stdout)
    cli("export-hf", root / "tuned", "-o", root / 'it\'s "mine"')
    return root


def test_the_card_tells_the_whole_history_and_no_path(root):
    card = ModelCard.load(root / 'it\'s "mine"/README.md')
    scores, rows = json.loads((root / "scores.json").read_text()), cells_of(card.text)
    assert (card.data.language, card.data.base_model) == (["en", "no"], None)
    assert {one.metric_type: one.metric_value for one in card.data.eval_results} == pytest.approx(
        {name: scores[name] for name in ("bleu", "chrf", "rouge1", "rouge2", "rougeL")}, abs=1e-4
    )
    assert scores["signatures"]["search"].startswith("num_beams:4|")  # fine-tuning's default
    assert ["chrF", f"{scores['chrf']:.2f}", scores["signatures"]["chrf"]] in rows
    assert [HOSTILE, "--min-chars 3", "1 (too short)"] in rows and ["b", "", "50"] in [row[:3] for row in rows]
    assert ["train", "20"] in [row[:2] for row in rows] and ["Vocabulary", "300 tokens, BPE"] in rows
    assert re.findall(r"^## (.*)", card.text, re.M) == ["Usage", "Scores", "Pretraining", "Fine-tuning"]
    assert [[row[0] for row in rows].count(label) for label in ("Updates", "Last valid loss")] == [2, 2]
    assert "private-folder" not in card.content and "checkpoints" not in card.content


@pytest.mark.parametrize(
    "save_dir", ["tuned", STORED / "fairseq", STORED / "transformers-tuned", STORED / "fairseq-tagged"]
)
def test_the_example_prints_what_generate_does(root, tmp_path, monkeypatch, capsys, save_dir):
    monkeypatch.chdir(tmp_path)
    cli("export-hf", root / save_dir, "-o", "it's mine")
    [code] = re.findall(r"```python\n(.*?)```", card := (tmp_path / "it's mine/README.md").read_text(), re.DOTALL)
    exec(code, {})
    printed, language = capsys.readouterr().out, re.findall(r"src_lang='\[(\w+)", card)
    flags, text = ["--source-lang", *language] * len(language), re.search("'(Your text.*?)'", code)[1]
    assert (
        printed.strip() == json.loads(cli("generate", root / save_dir, "--json", *flags, stdin=text).stdout)["output"]
    )


def test_new_scores_reach_the_card_until_the_user_edits_it(root, tmp_path):
    def exported():
        return cli("export-hf", root / "out/checkpoints", "-o", tmp_path).stderr, (tmp_path / "README.md").read_text()

    assert "Bits per byte" not in exported()[1]
    cli("evaluate", root / "out", "--model", root / "out/checkpoints")
    _, text = exported()
    assert "Bits per byte" in text
    (tmp_path / "README.md").write_text(edited := text.replace("---\n", "---\nlicense: mit\n", 1))
    said, text = exported()
    assert "stays as it is" in said and text == edited


@pytest.mark.parametrize("save_dir", TAGGED)
def test_the_scores_of_other_weights_are_left_out(tmp_path, monkeypatch, save_dir):
    needing("torch"), needing("transformers")
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    cli("evaluate", "marks", "--model", "fairseq")
    shutil.copytree("fairseq/scores", f"{save_dir}/scores")
    for name in (save_dir, "fairseq"):
        cli("export-hf", name, "-o", tmp_path / name)
    other, own = (ModelCard.load(tmp_path / name / "README.md").data for name in (save_dir, "fairseq"))
    assert own.eval_results and not other.eval_results and other.language == ["en", "hi"]


def test_data_that_was_made_again_is_questioned(root, tmp_path):
    copy = shutil.copytree(root, tmp_path / "copy")
    assert "newer" not in cli("export-hf", copy / "out/checkpoints", "-o", tmp_path / "exported").stderr
    time.sleep(1)
    cli("run", copy / "a.txt", "-o", copy / "out")
    assert "is newer" in cli("export-hf", copy / "out/checkpoints", "-o", tmp_path / "exported").stderr


def test_a_base_model_from_the_hub_is_named(root, tmp_path):
    cached = tmp_path / "hub/models--some-org--bart-tiny/snapshots/0123"
    cli("export-hf", root / "out/checkpoints", "-o", cached)
    briefly = ["--engine", "transformers", "--", "--max_steps", 1, "--use_cpu", "--dataloader_num_workers", 0]
    cli("finetune", root / "pairs", "--from", cached, "--save-dir", tmp_path / "tuned", *briefly)
    cli("export-hf", tmp_path / "tuned", "-o", tmp_path / "exported")
    assert ModelCard.load(tmp_path / "exported/README.md").data.base_model == "some-org/bart-tiny"
