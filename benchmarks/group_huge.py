"""The whole job, once, on 20 GB of long documents: each step's time, and the peaks of memory and disk."""

from timing import Bench


def run(bench: Bench) -> None:
    text = bench.text("huge.txt")
    try:
        command = bench.ours("run", text, "-o", bench.out / "job")
        Bench(bench.folder, bench.threads, 1).race(f"Huge: {text.stat().st_size / 1e9:.0f} GB", {"run": command})
    finally:
        text.unlink()
    for line in bench.log_path.read_text().splitlines():
        if ": done in " in line:
            print(f"  {line}")
