"""Other paths: a tokenizer.json with no compiled encoder, `decode`, a small text, and one large document."""

import subprocess
import sys
from pathlib import Path

from timing import BART_PREP, HERE, Bench, Command

UNCOMPILED = {"SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct", "mBERT": "google-bert/bert-base-multilingual-cased"}


def download(model: str) -> Path:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    command: Command = [sys.executable, HERE / "group_unigram.py", "download", "tokenizer.json", model]
    return Path(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())


def run(bench: Bench) -> None:
    for name, model in UNCOMPILED.items():
        tokenizer = download(model)
        for text in map(bench.text, ("english.txt", "cjk.txt")):
            commands = {
                "encode": bench.ours("encode", text, "--tokenizer", tokenizer, "-o", bench.out / "data"),
                "tokenizers": bench.peer("hf_ids", text, tokenizer),
            }
            bench.race(f"No compiled encoder: {name} on {text.name}", commands)

    ours, theirs = bench.tokenizers("corpus.txt")
    commands = {
        "encode": bench.ours("encode", bench.text(), "--tokenizer", ours, "-o", bench.out / "data"),
        "decode": bench.confined("sh", "-c", 'exec "$0" decode "$1/data" >"$1/text"', BART_PREP, bench.out),
    }
    bench.race("Decoding", commands)

    text, tokenizers_1 = bench.text("cjk-10MB.txt"), bench.python_with("tokenizers", "tokenizers==1.0.0")
    commands = {
        "encode": bench.ours("encode", text, "--tokenizer", ours, "-o", bench.out / "data"),
        "tokenizers 1.0": bench.peer("hf_1_encode", text, theirs, python=tokenizers_1),
    }
    bench.longer(5).race("A small text", commands)

    words: Command = ["run", bench.text("english.txt"), text, "--valid-docs=0", "-o", bench.out / "job"]
    commands = {way: bench.ours(*words, f"--documents={way}") for way in ("lines", "file")}
    bench.race("One large document", commands, apart=True)
