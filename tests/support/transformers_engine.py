"""What the tests of `--engine transformers` share."""

import json
from importlib.util import find_spec

import pytest

from support import CORPUS_LINES, cli, require, write_lines

TINY = {
    **{
        f"{side}-{size}": value
        for side in ("encoder", "decoder")
        for size, value in (("layers", 1), ("attention-heads", 2))
    },
    "encoder-embed-dim": 32,
    "encoder-ffn-embed-dim": 64,
    "tokens-per-sample": 64,
    "max-tokens": 512,
    "lr": 0.003,
    "warmup-updates": 5,
    "total-num-update": 1000,
    "num-workers": 0,
    "cpu": True,
}


@pytest.fixture(scope="module")
def out(bpe, tmp_path_factory):
    """Two shards of a few batches each."""
    require(all(map(find_spec, ("torch", "transformers", "accelerate"))), "bart-prep[train]")
    folder = tmp_path_factory.mktemp("engine")
    text = write_lines(folder / "text.txt", CORPUS_LINES[:150])
    cli("run", text, "-o", folder / "out", "--tokenizer", bpe, "--num-shards", 2, "--valid-docs", 30)
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in the processes that the tests start, so that both add up in the same order
    yield folder / "out"
    torch.set_num_threads(threads)


def recipe(folder, base=TINY, **flags):
    flags = base | {name.replace("_", "-"): value for name, value in flags.items()}
    lines = [f"{name} = {json.dumps(value)}" for name, value in flags.items()]
    return write_lines(folder / f"recipe-{len(list(folder.glob('recipe-*')))}.toml", ["[fairseq]", *lines])


def arguments(data, save_dir, config, *words, start=None, command="pretrain"):
    options = [
        "--engine",
        "transformers",
        "--save-dir",
        save_dir,
        "--config",
        config,
        *(["--from", start] if start else []),
    ]
    return list(map(str, [command, data, *options, "--", *words]))


def train(*positional, status=0, **named):
    """Trains in this process, and returns what it said."""
    return cli(*arguments(*positional, **named), status=status).stderr


def history(save_dir, name):
    """What the Trainer logged under a name, by update and not rounded."""
    last = max(save_dir.glob("checkpoint-*"), key=lambda path: int(path.name.partition("-")[2]))
    rows = json.loads((last / "trainer_state.json").read_text())["log_history"]
    return {row["step"]: row[name] for row in rows if name in row}


def watching(folder):
    """Variables under which each process notes the samples that it makes, and a function that gives a rank's.

    A note is the epoch, the sample's index, and the number of samples in that epoch. At the third epoch a process
    makes the file `waiting` in the folder, and waits for the file `go`.
    """
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(_WATCH.format(folder=str(folder)))

    def seen(rank):
        return [tuple(map(int, line.split())) for line in (folder / f"seen-{rank}").read_text().splitlines()]

    return {"PYTHONPATH": str(folder)}, seen


_WATCH = """
import os, time
from bart_prep.denoising.samples import NoisedSamples

def sample(self, index, epoch, plain=NoisedSamples.sample):
    with open(os.path.join({folder!r}, "seen-" + os.environ.get("RANK", "0")), "a") as file:
        print(epoch, index, len(self.sizes), file=file)
    while epoch == 3 and not os.path.exists(os.path.join({folder!r}, "go")):
        open(os.path.join({folder!r}, "waiting"), "w").close()
        time.sleep(0.1)
    return plain(self, index, epoch)

NoisedSamples.sample = sample
"""
