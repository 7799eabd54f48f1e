import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import CORPUS_LINES, cli, require, write_lines

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that uses the fixture `fairseq`, `slurm` or `hub`, however indirectly, gets the marker of that name."""
    for item in items:
        for name in {"fairseq", "slurm", "hub"}.intersection(item.fixturenames):
            item.add_marker(name)
        if "fairseq" in item.name.partition("[")[2]:  # a case of a test for both engines asks for the fixture itself
            item.add_marker("fairseq")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """About 500 kB of real English, with some lines in other scripts. The lines are `support.CORPUS_LINES`."""
    return write_lines(tmp_path_factory.mktemp("corpus") / "corpus.txt", CORPUS_LINES)


@pytest.fixture(scope="session")
def bpe(corpus, tmp_path_factory):
    """The folder of a byte-level BPE of 2,000 tokens."""
    folder = tmp_path_factory.mktemp("bpe")
    cli("train-tokenizer", corpus, "-o", folder, "-v", 2000)
    return folder


@pytest.fixture(scope="session")
def spm(corpus, tmp_path_factory):
    """The folder of a SentencePiece BPE of 2,000 tokens."""
    folder = tmp_path_factory.mktemp("spm")
    cli("train-tokenizer", corpus, "-o", folder, "-v", 2000, "--backend", "sentencepiece")
    return folder


@pytest.fixture(scope="session")
def hub():
    """`hub(name, file)` is the path of a file of a pretrained model."""
    from huggingface_hub import hf_hub_download

    def download(name, file="tokenizer.json"):
        try:
            return Path(hf_hub_download(name, file))
        except Exception as error:
            return require(False, f"{name} from the Hugging Face Hub ({type(error).__name__})")

    return download


@pytest.fixture(scope="session")
def fairseq():
    """`fairseq(program, *arguments)` runs a program of the real fairseq's environment, and returns its stdout."""
    env = os.environ.get("BART_PREP_FAIRSEQ_ENV", "")
    require(env and Path(env, "bin/fairseq-train").exists(), "fairseq: see configs/fairseq-environment.yml")

    def run(program, *arguments):
        variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "LD_PRELOAD")}
        variables["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
        command = [Path(env, "bin", program), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=variables)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    return run
