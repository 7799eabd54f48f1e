"""The pre-tokenizers on real Hindi, Tamil, Khmer and English, and the memory that training on Chinese takes.

As a group of run.py it times them. Run by itself, `group_scripts.py FOLDER` prints the table of docs/vocabulary.md:
characters per token on held-out lines, which are the same on any machine.
"""

import re
import sys
import tempfile
from pathlib import Path

from timing import Bench

PRETOKENIZERS = ("gpt2", "marks", "punctuation")
# The Debian packages, the script's block of code points, and a vocabulary size that suits so little text.
SCRIPTS = {
    "Hindi": (["libreoffice-l10n-hi"], "\u0900-\u097f", 4_000),
    "Tamil": (["libreoffice-l10n-ta"], "\u0b80-\u0bff", 4_000),
    "Khmer": (["libreoffice-l10n-km", "libreoffice-help-km"], "\u1780-\u17ff", 8_000),
}
MULTIWORD_SHARE = 0.2


def text_of(language: str, folder: Path) -> Path:
    """The packages' distinct lines that are mostly in the script."""
    import make_corpus

    packages, block, _ = SCRIPTS[language]
    path = folder / f"{language.lower()}.txt"
    if not path.exists():
        everything = folder / f"{language.lower()}-packages.txt"
        make_corpus.build(packages, re.compile("/share/doc/"), everything)
        lines = everything.read_bytes().decode().split("\n")
        path.write_bytes(
            "".join(f"{one}\n" for one in lines if 2 * len(re.findall(f"[{block}]", one)) > len(one)).encode()
        )
    return path


def chinese(folder: Path, megabytes: int) -> Path:
    """5,000 characters drawn by Zipf's law, with a comma every 12 or so, so that hardly a word comes twice."""
    import numpy as np

    path, generator = folder / f"chinese-{megabytes}.txt", np.random.default_rng(0)
    weights = 1 / np.arange(10, 5010)
    with path.open("wb") as file:
        for _ in range(megabytes):
            codes = (0x4E00 + generator.choice(5000, 333_300, p=weights / weights.sum())).astype("<u2")
            codes[generator.random(len(codes)) < 1 / 12] = ord("，")
            codes[299::300] = ord("\n")
            file.write(codes.tobytes().decode("utf-16-le").encode())
    return path


def run(bench: Bench) -> None:
    khmer = bench.folder / "khmer-repeated.txt"
    khmer.write_bytes(text_of("Khmer", bench.folder).read_bytes() * 5)
    for text in (bench.text("english.txt"), khmer):
        commands = {}
        for name in PRETOKENIZERS:
            flag, out = f"--pretokenizer={name}", bench.out / name
            tokenizer = bench.made(f"{text.stem}-{name}", "train-tokenizer", text, flag) / "tokenizer.json"
            commands[f"train-tokenizer, {name}"] = bench.ours("train-tokenizer", text, flag, "-o", out / "tokenizer")
            commands[f"encode, {name}"] = bench.ours("encode", text, "--tokenizer", tokenizer, "-o", out / "data")
        commands["gigabpe"] = bench.peer("gigabpe_train", text)
        if text == khmer:  # on the larger text it would take minutes
            commands["Hugging Face, encode, punctuation"] = bench.peer("hf_encode", text, tokenizer, bench.out / "ids")
        bench.race(f"Pre-tokenizers: {text.name} ({text.stat().st_size / 1e6:.0f} MB)", commands)
    once, small, large = Bench(bench.folder, bench.threads, 1), chinese(bench.folder, 100), chinese(bench.folder, 990)
    commands = {
        "train-tokenizer, 100 MB": bench.ours("train-tokenizer", small, "-o", bench.out / "small"),
        "gigabpe, 100 MB": bench.peer("gigabpe_train", small),
        "train-tokenizer, 990 MB": bench.ours("train-tokenizer", large, "-o", bench.out / "large"),
    }
    once.race("Chinese", commands)
    large.unlink()


def print_lengths(folder: Path) -> None:
    from vocabulary import print_table, split

    from bart_prep import TrainSettings, compare, train_tokenizer

    texts = {language: (text_of(language, folder), size) for language, (_, _, size) in SCRIPTS.items()}
    texts["English"] = Bench(folder, 1, 1).text("english.txt"), 32_000
    variants = [{"pretokenizer": name} for name in PRETOKENIZERS]
    variants += [{"pretokenizer": name, "multiword_share": MULTIWORD_SHARE} for name in PRETOKENIZERS[1:]]
    rows = []
    for language, (text, size) in texts.items():
        with tempfile.TemporaryDirectory() as temporary:
            training, held_out = split(text, Path(temporary))
            tokenizers = [
                train_tokenizer(training, Path(temporary, str(at)), settings=TrainSettings(vocab_size=size, **variant))
                for at, variant in enumerate(variants)
            ]
            plain, *others = (one.chars_per_token for one in compare(tokenizers, held_out["All languages"]))
        gains = [f"{other:.2f} ({other / plain - 1:+.0%})" for other in others]
        rows.append([f"{language}, {text.stat().st_size / 1e6:.1f} MB", f"{size:,}", f"{plain:.2f}", *gains])
    print_table(["Text", "Entries", *PRETOKENIZERS, *(f"{name}, multi-word" for name in PRETOKENIZERS[1:])], rows)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print_lengths(Path(sys.argv[1]))
