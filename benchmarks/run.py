"""Times bart-prep beside its peers: whole processes, taking turns, medians. See docs/benchmarks.md."""

import argparse
import filecmp
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).parent
BART_PREP = Path(sys.executable).with_name("bart-prep")
Command = list[str | Path]

# A virtual machine may hand free memory back to its host. The next program to touch it then waits, for seconds or not
# at all, by chance. So a throwaway process touches some before every command, ours and the peers' alike.
TOUCH_MEMORY = (
    "import mmap; pages = mmap.mmap(-1, 3 << 29, mmap.MAP_PRIVATE); pages.madvise(mmap.MADV_HUGEPAGE); "
    "pages[::4096] = bytes(len(pages) // 4096)"
)


class Bench:
    def __init__(self, folder: Path, threads: int, rounds: int) -> None:
        self.folder, self.threads, self.rounds = folder, threads, rounds
        self.out = folder / "out"
        self.results_path = folder / "results.json"

    def longer(self, factor: int) -> "Bench":
        """With more rounds, for short commands whose times are close."""
        return Bench(self.folder, self.threads, factor * self.rounds)

    def text(self, name: str = "corpus.txt") -> Path:
        for needed in ("corpus.txt", name):
            if not (self.folder / needed).exists():
                subprocess.run([sys.executable, HERE / "texts.py", self.folder, needed], check=True)
        return self.folder / name

    def confined(self, *command: str | Path, threads: int | None = None) -> Command:
        """On as many CPUs as it has threads, or its reading and writing would get a core for nothing."""
        cpus = sorted(os.sched_getaffinity(0))[: threads or self.threads]
        return ["taskset", "--cpu-list", ",".join(map(str, cpus)), *command]

    def ours(self, *arguments: str | Path, threads: int | None = None) -> Command:
        return self.confined(BART_PREP, *arguments, f"--threads={threads or self.threads}", threads=threads)

    def peer(self, name: str, *arguments: Path) -> Command:
        return self.confined(sys.executable, HERE / "peers.py", name, str(self.threads), *arguments)

    def made(self, name: str, *arguments: str | Path) -> Path:
        """An output of ours that a timed command reads."""
        subprocess.run([*self.ours(*arguments), "-o", self.folder / name], check=True, capture_output=True)
        return self.folder / name

    def race(self, title: str, commands: dict[str, Command], verify: Callable[[], None] = lambda: None) -> None:
        """Runs the commands in turn, round after round. They write below `out`, which each round starts without."""
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
        for _ in range(self.rounds):
            shutil.rmtree(self.out, ignore_errors=True)
            self.out.mkdir()
            for name, command in commands.items():
                runs[name].append(measure(command, self.folder / "last.log"))
            verify()
        shutil.rmtree(self.out)
        print(f"\n{title}")
        results = json.loads(self.results_path.read_text()) if self.results_path.exists() else {}
        results[title] = {}
        for name, measured in runs.items():
            seconds, memory = zip(*measured, strict=True)
            row = results[title][name] = {"seconds": statistics.median(seconds), "mib": max(memory)}
            print(
                f"  {name:<34}{row['seconds']:9.3f} s  ({min(seconds):.3f} to {max(seconds):.3f}){row['mib']:7.0f} MiB"
            )
        self.results_path.write_text(json.dumps(results, indent=1))


def measure(command: Command, log_path: Path) -> tuple[float, float]:
    """Seconds and peak MiB."""
    os.sync()  # or it would pay for writing out what the command before it left in the cache
    subprocess.run([sys.executable, "-c", TOUCH_MEMORY], check=True)
    with log_path.open("w") as log:
        started = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{command} failed:\n{log_path.read_text()[-2000:]}")
    return seconds, usage.ru_maxrss / 1024


def against_the_fastest(bench: Bench, name: str, **more: Command) -> None:
    text = bench.text(name)
    tokenizer = bench.made(f"{text.stem}-bpe", "train-tokenizer", text) / "tokenizer.json"
    commands = {
        "train-tokenizer": bench.ours("train-tokenizer", text, "-o", bench.out / "tokenizer"),
        "gigabpe": bench.peer("gigabpe_train", text),
        "encode": bench.ours("encode", text, "--tokenizer", tokenizer, "-o", bench.out / "data"),
        "gigatoken": bench.peer("gigatoken_encode", text, tokenizer),
    }
    bench.race(f"{name} ({text.stat().st_size / 1e6:.0f} MB)", commands | more)


def core(bench: Bench) -> None:
    text, multiword = bench.text(), bench.out / "multiword"
    more = {
        "train-tokenizer, multi-word": bench.ours("train-tokenizer", text, "-o", multiword, "--multiword-share=0.2"),
        "encode, multi-word": bench.ours("encode", text, "--tokenizer", multiword, "-o", bench.out / "phrases"),
    }
    against_the_fastest(bench.longer(2), "corpus.txt", **more)


def threads(bench: Bench) -> None:
    text = bench.text()
    tokenizer = bench.made("corpus-bpe", "train-tokenizer", text)
    encoded = bench.made("encoded", "encode", text, "--tokenizer", tokenizer, "--format=text")
    files = sorted(bench.made("eighths", "shard", text, "--num-shards=8", "--valid-docs=0").glob("shard-*"))
    steps: dict[str, Command] = {
        "train-tokenizer": ["train-tokenizer", text],
        "count-words": ["count-words", text],
        "shard": ["shard", text],
        "shard, 8 files to 8": ["shard", *files, "--num-shards=8"],
        "encode": ["encode", text, "--tokenizer", tokenizer],
        "preprocess": ["preprocess", encoded, "--srcdict", bench.made("dict.txt", "make-dict", tokenizer)],
    }
    for step, arguments in steps.items():
        commands = {
            f"--threads={count}": bench.ours(*arguments, "-o", bench.out / str(count), threads=count)
            for count in (1, bench.threads)
        }
        bench.longer(7 if step == "encode" else 3).race(f"Threads: {step}", commands)


def texts(bench: Bench) -> None:
    from huggingface_hub import hf_hub_download

    for name in ("english.txt", "cjk.txt", "other.txt"):
        against_the_fastest(bench.longer(7 if name == "other.txt" else 1), name)
    bart = Path(hf_hub_download("facebook/bart-large-cnn", "tokenizer.json"))
    ours = bench.ours("encode", bench.text(), "--tokenizer", bart, "-o", bench.out)
    bench.race("Pretrained BART", {"encode": ours, "gigatoken": bench.peer("gigatoken_encode", bench.text(), bart)})


def recipe(bench: Bench) -> None:
    """It also shows that both ways give the same tokenizer and the same bytes, at full size."""
    program = shutil.which("fairseq-preprocess", path=(env := os.environ.get("BART_PREP_FAIRSEQ_ENV")) and f"{env}/bin")
    if program is None:
        print("\nThe usual recipe is left out: it needs fairseq. See configs/fairseq-environment.yml.")
        return
    text, out = bench.text(), bench.out
    flags: Command = ["--only-source", "--trainpref", out / "text.bpe", "--srcdict", out / "run/dict.txt"]

    def verify() -> None:
        ours, theirs = (
            json.loads((out / name).read_bytes())["model"] for name in ("run/tokenizer/tokenizer.json", "hf.json")
        )
        assert (ours["vocab"], ours["merges"]) == (theirs["vocab"], theirs["merges"])
        for folder in ("builtin", "direct/corpus"):
            assert all(
                filecmp.cmp(out / folder / name, out / "real" / name, False) for name in ("train.bin", "train.idx")
            )

    commands = {
        "run": bench.ours("run", text, "-o", out / "run"),
        "Hugging Face, train": bench.peer("hf_train", text, out / "hf.json"),
        "encode, unsplit": bench.ours(
            "encode", text, "--tokenizer", out / "run", "--max-length=0", "-o", out / "direct"
        ),
        "Hugging Face, encode to text": bench.peer("hf_encode", text, out / "hf.json", out / "text.bpe"),
        "preprocess": bench.ours("preprocess", *flags, "--destdir", out / "builtin"),
        "fairseq-preprocess": bench.confined(program, *flags, f"--workers={bench.threads}", "--destdir", out / "real"),
    }
    bench.race("The usual recipe", commands, verify)


def sentencepiece(bench: Bench) -> None:
    text = bench.text()
    for name, flag in {
        "BPE": "--normalize=none",
        "NFKC": "--normalize=nfkc",
        "Unigram": "--model-type=unigram",
    }.items():
        folder = bench.made(f"spm-{name}", "train-tokenizer", text, "--backend=sentencepiece", "-m", "0.02", flag)
        [model] = folder.glob("*.model")
        ours = bench.ours("encode", text, "--tokenizer", model, "-o", bench.out)
        peer = bench.peer("sentencepiece_encode", text, model)
        bench.race(f"SentencePiece: {name}", {"encode": ours, "sentencepiece": peer})


def shard_and_encode(bench: Bench, *names: str) -> dict[str, Command]:
    tokenizer, commands = bench.made("corpus-bpe", "train-tokenizer", bench.text()), {}
    for text in map(bench.text, names):
        out = bench.out / text.name
        commands[f"shard {text.name}"] = bench.ours("shard", text, "-o", out / "shards")
        commands[f"encode {text.name}"] = bench.ours("encode", text, "--tokenizer", tokenizer, "-o", out / "data")
    return commands


def formats(bench: Bench) -> None:
    bench.longer(3).race("Formats", shard_and_encode(bench, "corpus.txt", "corpus.jsonl", "corpus.jsonl.gz"))


def scale(bench: Bench) -> None:
    commands = shard_and_encode(bench, "corpus.txt", "tenfold.txt")
    counts = bench.out / "counts"
    commands["count-words tenfold.txt"] = bench.ours("count-words", bench.text("tenfold.txt"), "-m", "0", "-o", counts)
    commands["check tenfold.txt"] = bench.ours("check", bench.out / "tenfold.txt/data")
    commands["shard corpus.txt, in 200MB"] = bench.ours("shard", bench.text(), "--memory=200MB", "-o", bench.out / "s")
    bench.race("Size", commands)


def start(bench: Bench) -> None:
    commands: dict[str, Command] = {
        "--help": [BART_PREP, "--help"],
        "import click": [sys.executable, "-c", "import click"],
    }
    bench.longer(7).race("Start-up", commands)


# A child's peak memory starts from its parent's, so the groups that make this process larger come last.
GROUPS = {group.__name__: group for group in (start, core, threads, formats, scale, sentencepiece, texts, recipe)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"some of: {' '.join(GROUPS)} (all)")
    parser.add_argument("--folder", type=Path, default=Path(".cache/bench"), help="for the texts and the results")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for chosen in options.groups or GROUPS:
        GROUPS[chosen](Bench(options.folder.resolve(), options.threads, options.rounds))
