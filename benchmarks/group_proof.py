"""Whether pretraining on our data helps: a small BART is tuned to translate, beside the same model from random weights.

The pairs are English and German dialogue from six of Wesnoth's campaigns. The text for pretraining is that of five
others, in both languages but not aligned, and Debian's fortunes. The plans are the defaults, for a smaller model
and with a higher rate in pretraining.
"""

import argparse
import gettext
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path

import make_corpus
from timing import BART_PREP, Bench

PAIRED = make_corpus.family("wesnoth-1.16", "httt utbs trow nr dm low")
UNPAIRED = make_corpus.family("wesnoth-1.16", "dw did ei sotbe tsg")
FORTUNES = ["fortunes", "fortunes-de"]
LONGEST = 200  # characters
SCORES = ("bleu", "chrf", "rougeL", "valid_loss")
RANDOM_WEIGHTS = (
    "import sys, transformers as t; t.set_seed(int(sys.argv[2])); "
    "t.AutoModelForSeq2SeqLM.from_config(t.AutoConfig.from_pretrained(sys.argv[1])).save_pretrained(sys.argv[1])"
)


@dataclass(frozen=True)
class Size:
    lines: int = 5000  # of text; there are about 37,000
    pairs: int = 3000  # for training; valid and test each have a tenth as many
    vocabulary: int = 2000
    width: int = 64
    layers: int = 2
    positions: int = 128
    seeds: int = 2
    tokens: int = 0  # for each training; 0 is the default plan


def translations(packages: list[str], debs: Path) -> Iterator[tuple[str, str]]:
    for package in packages:
        with tempfile.TemporaryDirectory() as root:
            subprocess.run(["dpkg-deb", "-x", make_corpus.download(package, debs), root], check=True)
            for path in sorted(Path(root).rglob("de/LC_MESSAGES/*.mo")):
                with path.open("rb") as file:
                    catalogue = gettext.GNUTranslations(file)._catalog
                for pair in catalogue.items():
                    if isinstance(pair[0], str) and pair[0] and "^" not in pair[0]:  # not plurals, the header or hints
                        english, german = (" ".join(make_corpus.TAG.sub("", text).split()) for text in pair)
                        if len(english) >= make_corpus.MIN_CHARS and german != english:
                            yield english, german


def write_data(folder: Path, debs: Path, size: Size) -> None:
    generator = random.Random(0)
    pairs = [pair for pair in dict(translations(PAIRED, debs)).items() if max(map(len, pair)) <= LONGEST]
    generator.shuffle(pairs)
    held = max(size.pairs // 10, 1)
    if len(pairs) < size.pairs + 2 * held:
        sys.exit(f"There are only {len(pairs):,} pairs, valid and test included. Lower --pairs.")
    splits = {"test": pairs[:held], "valid": pairs[held : 2 * held], "train": pairs[2 * held :][: size.pairs]}
    for split, rows in splits.items():
        for side, language in enumerate(("en", "de")):
            (folder / f"{split}.{language}").write_text("".join(f"{row[side]}\n" for row in rows), "utf-8")
    lines = {text for pair in translations(UNPAIRED, debs) for text in pair}
    for package in FORTUNES:
        lines.update(make_corpus.package_lines(make_corpus.download(package, debs), make_corpus.SKIP))
    text = sorted(lines.difference(*pairs))
    generator.shuffle(text)
    (folder / "text.txt").write_text("".join(f"{line}\n" for line in text[: size.lines]), "utf-8")


def prove(bench: Bench, size: Size) -> None:
    """It resumes where it was stopped, since every command does."""
    folder, debs = bench.folder / "-".join(["proof", *map(str, vars(size).values())]), bench.folder / "debs"
    for one in (folder, debs):
        one.mkdir(parents=True, exist_ok=True)

    def command(*words: object) -> str:
        with (folder / "log.txt").open("a") as log:
            full = bench.confined(BART_PREP, *map(str, words))
            done = subprocess.run(full, cwd=folder, stdout=subprocess.PIPE, stderr=log, text=True)
        if done.returncode:
            sys.exit(f"bart-prep {words[0]} failed. See {log.name}.")
        return done.stdout

    write_data(folder, debs, size)
    shape = {"layers": size.layers, "embed-dim": size.width, "ffn-embed-dim": 4 * size.width, "attention-heads": 4}
    recipe = [f"{side}-{name} = {value}" for side in ("encoder", "decoder") for name, value in shape.items()]
    recipe += [f"max-{side}-positions = {size.positions}" for side in ("source", "target")]
    (folder / "model.toml").write_text("\n".join(["[fairseq]", "lr = 5.4e-3", *recipe, ""]))
    command("run", "text.txt", "-o", "out", "-v", size.vocabulary)
    sides = ["--source-lang", "en", "--target-lang", "de"]
    command("pairs", "train", "--valid", "valid", "--test", "test", *sides, "--tokenizer", "out", "-o", "pairs")
    print(f"\nThe proof: {size}")
    results = {}
    for seed in range(1, size.seeds + 1):
        budget = ["--tokens", size.tokens] if size.tokens else []
        training = ["--engine", "transformers", *budget, "--", "--seed", seed]
        command("pretrain", "out", "--config", "model.toml", "--save-dir", f"pretrained-{seed}", *training)
        if not (folder / f"random-{seed}").exists():
            shutil.rmtree(folder / "exported", ignore_errors=True)
            command("export-hf", f"pretrained-{seed}", "-o", "exported")
            subprocess.run(
                [sys.executable, "-c", RANDOM_WEIGHTS, folder / "exported", str(seed)], check=True, capture_output=True
            )
            (folder / "exported").rename(folder / f"random-{seed}")
        for start in (f"pretrained-{seed}", f"random-{seed}"):
            tuned = f"tuned-{start}"
            command("finetune", "pairs", "--from", start, "--config", "translation", "--save-dir", tuned, *training)
            found = json.loads(command("evaluate", "pairs", "--model", tuned, "--json"))
            rows = map(json.loads, (folder / tuned / "training-log.jsonl").read_text().splitlines())
            found["valid_loss"] = min(filter(None, (row.get("valid_loss") for row in rows)))
            found |= {"loss": json.loads(command("evaluate", "out", "--model", start, "--json"))["loss"]}
            results[start] = found
            print(
                f"  {start:<14}"
                + "".join(f"{name} {found[name]:6.2f}   " for name in SCORES)
                + f"denoising loss before tuning {found['loss']:.3f}",
                flush=True,
            )
    (folder / "results.json").write_text(json.dumps(results, indent=1))


def run(bench: Bench) -> None:
    prove(bench, Size())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path(".cache/bench"))
    parser.add_argument("--threads", type=int, default=2)
    for field in fields(Size):
        parser.add_argument(f"--{field.name}", type=int, default=field.default)
    options = vars(parser.parse_args())
    prove(Bench(options.pop("folder").resolve(), options.pop("threads"), 1), Size(**options))
