"""Unigram: encoding with xlm-roberta-base's model, and training, each beside its library.

Run as a program, this file is those peers: group_unigram.py NAME ARGUMENT...
"""

import subprocess
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from timing import Bench, Command

XLMR = "FacebookAI/xlm-roberta-base"
TRAINING_LINES, HELD_OUT_LINES = slice(0, None, 6), slice(3, None, 30)  # a sixth of the corpus, and other lines


def run(bench: Bench) -> None:
    text, out = bench.text(), bench.out

    def peer(name: str, *arguments: str | Path) -> Command:
        return bench.confined(sys.executable, __file__, name, *arguments)

    def output_of(name: str, *arguments: str | Path) -> str:
        return subprocess.run(peer(name, *arguments), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    model, as_json = (Path(output_of("download", name)) for name in ("sentencepiece.bpe.model", "tokenizer.json"))
    commands = {
        "encode": bench.ours("encode", text, "--tokenizer", model, "-o", out / "model"),
        "encode, tokenizer.json": bench.ours("encode", text, "--tokenizer", as_json, "-o", out / "json"),
        "sentencepiece": bench.peer("sentencepiece_encode", text, model),
    }
    bench.race("Unigram: encoding with XLM-R", commands)

    sample = bench.folder / "unigram-sample.txt"
    with sample.open("wb") as file:
        file.writelines(lines_of(text, TRAINING_LINES))
    commands = {
        "train-tokenizer": bench.ours("train-tokenizer", sample, "--model-type=unigram", "-o", out / "ours"),
        "sentencepiece": peer("train", sample, out / "theirs", str(bench.threads)),
    }

    def verify() -> None:
        ours, theirs = (
            int(output_of("tokens", out / name, text)) for name in ("ours/spm.unigram.model", "theirs.model")
        )
        print(f"Held-out tokens: {ours:,} beside the library's {theirs:,} ({ours / theirs - 1:+.2%})")
        assert ours <= 1.01 * theirs

    bench.race(f"Unigram: training on {sample.stat().st_size / 1e6:.0f} MB", commands, verify)


def lines_of(text: str | Path, chosen: slice) -> Iterator[bytes]:
    with open(text, "rb") as file:
        yield from islice(file, chosen.start, None, chosen.step)


def download(name: str, model: str = XLMR) -> None:
    from huggingface_hub import hf_hub_download

    print(hf_hub_download(model, name))


def train(text: str, prefix: str, threads: str) -> None:
    """With the settings of our model: no normalization, and bytes for rare characters."""
    import sentencepiece

    sentencepiece.SentencePieceTrainer.train(
        input=text,
        model_prefix=prefix,
        vocab_size=32000,
        hard_vocab_limit=False,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=int(threads),
    )


def tokens(model: str, text: str) -> None:
    import sentencepiece

    lines = [line.rstrip(b"\n") for line in lines_of(text, HELD_OUT_LINES)]
    print(sum(map(len, sentencepiece.SentencePieceProcessor(model).encode(lines))))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
