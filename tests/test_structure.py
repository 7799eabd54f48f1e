"""The direction of imports, and what every command owes its user."""

import os
import re
import subprocess
import sys

import pytest
from support import BART_PREP, ROOT, cli

import bart_prep
from bart_prep.cli import COMMANDS

LAYERS = ["cli", "pipeline", "model", "dataset", "tokenizer", "bpe", "corpus", "settings", "base"]
PACKAGE = ROOT / "bart_prep"


def imports(*patterns):
    """The modules that the matching files import."""
    files = [path for pattern in patterns for path in PACKAGE.glob(pattern) if path.suffix in (".py", ".pyx", ".pxd")]
    assert files
    return {name for path in files for name in re.findall(r"^ *(?:from|c?import) ([\w.]+)", path.read_text(), re.M)}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    used = {name.split(".")[1] for name in imports(f"{layer}/**/*", f"{layer}.py") if name.startswith("bart_prep.")}
    assert used <= set(LAYERS[LAYERS.index(layer) :]) - ({"corpus", "settings"} if layer == "bpe" else set())


def test_click_and_fairseq_stay_in_their_places():
    assert "click" not in imports(*(f"{layer}/**/*" for layer in LAYERS[1:]))
    assert not any(name.split(".")[0] == "fairseq" for name in imports("*/*"))
    assert not any(name.startswith("bart_prep") for name in imports("model/plugin/*"))


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *BART_PREP[1:], "--help"], capture_output=True, text=True
    )
    assert all(command in done.stdout for command in COMMANDS)
    assert not re.search(r"\| +(numpy|msgspec|rich|tokenizers|torch)$", done.stderr, re.M)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command):
    assert re.search(rf"Examples?:\n(.*\n)*? +bart-prep {command} ", cli(command, "--help").stdout)


def test_version_and_completion():
    assert bart_prep.__version__ in cli("--version").stdout
    asked = {"_BART_PREP_COMPLETE": "bash_complete", "COMP_WORDS": "bart-prep run --voc", "COMP_CWORD": "2"}
    assert "--vocab-size" in subprocess.run(BART_PREP, env=os.environ | asked, capture_output=True, text=True).stdout
