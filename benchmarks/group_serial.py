"""The work for each GB that more cores cannot share: that of a file's one reader, and that done under the GIL."""

import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from timing import Bench, Command

PY_SPY = Path(sys.executable).with_name("py-spy")
SAMPLES_A_SECOND = 500


def gil_seconds(bench: Bench, command: Command) -> float:
    """How long any thread of the command holds the GIL, by sampling."""
    profile, times = bench.folder / "gil.txt", []
    spy = [PY_SPY, "record", "--gil", "--nonblocking", f"--rate={SAMPLES_A_SECOND}", "--format=raw", "-o", profile]
    for _ in range(bench.rounds):
        profile.unlink(missing_ok=True)
        bench.out.mkdir()
        # py-spy's exit status says nothing of the command, which has just been timed without it.
        subprocess.run([*spy, "--", *command], capture_output=True, check=False)
        shutil.rmtree(bench.out)
        counts = re.findall(rb" (\d+)\n", profile.read_bytes())  # a stack read in mid-change may hold any bytes
        times.append(sum(map(int, counts)) / SAMPLES_A_SECOND)
    return statistics.median(times)


def run(bench: Bench) -> None:
    """Each figure is the difference between a large text and a small one, so it leaves out starting up."""
    small, large = bench.text("documents.txt"), bench.text("long.txt")
    gigabytes = (large.stat().st_size - small.stat().st_size) / 1e9
    tokenizer = bench.made("english-bpe", "train-tokenizer", bench.text("english.txt"))
    steps: dict[str, Command] = {
        "count-words": ["-m", "0"],
        "shard": ["--num-shards=1"],
        "encode": ["--tokenizer", tokenizer],
    }
    for step, flags in steps.items():
        arguments = {text.name: [step, text, *flags, "-o", bench.out / "made"] for text in (small, large)}
        commands = {name: bench.ours(*rest) for name, rest in arguments.items()}
        few, many = bench.race(f"Serial: {step}", commands, apart=True).values()
        # With one thread, which leaves py-spy a core of its own.
        short, long = (gil_seconds(bench, bench.ours(*rest, threads=1)) for rest in arguments.values())
        cpu, main = ((many[key] - few[key]) / gigabytes for key in ("cpu", "main_thread"))
        print(f"  for each GB: {cpu:.2f} CPU s; main thread {main:.2f} s; GIL {(long - short) / gigabytes:.2f} s")
