"""`pairs` beside the classic route: encode each side with `tokenizers`, then run fairseq-preprocess."""

import filecmp
import json
import os
import shutil
from pathlib import Path

from timing import Bench, Command

_LINES_IN_A_PAIR = 7  # six make the source, and the next is the target


def write_pairs(corpus: Path, prefix: Path) -> None:
    """PREFIX.source and PREFIX.target, and the same pairs as PREFIX.jsonl."""
    with (
        corpus.open(encoding="utf-8", newline="\n") as file,
        prefix.with_suffix(".source").open("w", encoding="utf-8") as sources,
        prefix.with_suffix(".target").open("w", encoding="utf-8") as targets,
        prefix.with_suffix(".jsonl").open("w", encoding="utf-8") as table,
    ):
        lines = filter(None, (" ".join(line.split()) for line in file))
        for *parts, target in zip(*[lines] * _LINES_IN_A_PAIR, strict=False):
            print(source := " ".join(parts), file=sources)
            print(target, file=targets)
            print(json.dumps({"source": source, "target": target}, ensure_ascii=False), file=table)


def run(bench: Bench) -> None:
    program = shutil.which("fairseq-preprocess", path=(env := os.environ.get("BART_PREP_FAIRSEQ_ENV")) and f"{env}/bin")
    if program is None:
        print("\nPairs are left out: the classic route needs fairseq. See configs/fairseq-environment.yml.")
        return
    prefix, out = bench.folder / "pairs", bench.out
    write_pairs(bench.text(), prefix)
    tokenizer = bench.made("corpus-bpe", "train-tokenizer", bench.text())
    dictionary = bench.made("dict.txt", "make-dict", tokenizer)
    ours: Command = ["--tokenizer", tokenizer, "--max-length=0"]  # the classic route cuts nothing
    theirs: Command = ["-s", "source", "-t", "target", "--trainpref", out / "bpe", "--destdir", out / "classic"]
    theirs += ["--srcdict", dictionary, "--joined-dictionary", bench.fairseq_workers()]
    commands = {
        "pairs, two files": bench.ours("pairs", prefix, *ours, "-o", out / "files"),
        "pairs, JSON Lines": bench.ours("pairs", prefix.with_suffix(".jsonl"), *ours, "-o", out / "table"),
    }
    unframed = bench.folder / "unframed.json"  # it adds no <s> and </s>
    unframed.write_text(json.dumps(json.loads((tokenizer / "tokenizer.json").read_bytes()) | {"post_processor": None}))
    for side in ("source", "target"):
        paths = prefix.with_suffix(f".{side}"), unframed, out / f"bpe.{side}"
        commands[f"Hugging Face, encode the {side}s"] = bench.peer("hf_encode", *paths)
    commands["fairseq-preprocess"] = bench.confined(program, *theirs)

    def verify() -> None:
        names = [f"train.source-target.{side}.{end}" for side in ("source", "target") for end in ("bin", "idx")]
        for folder in ("files", "table"):
            assert filecmp.cmpfiles(out / folder, out / "classic", names, shallow=False)[0] == names

    bench.race("Pairs", commands, verify)
