"""Times whole processes, which take turns, and keeps the medians."""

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
