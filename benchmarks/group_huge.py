"""The whole job on 20 GB of long documents, once each way: each step's time, and the peaks of memory and disk."""

from timing import Bench


def run(bench: Bench) -> None:
    text, once = bench.text("huge.txt"), Bench(bench.folder, bench.threads, 1)
    try:
        for flag in ("--keep-shards", "--no-keep-shards"):
            command = bench.ours("run", text, flag, "-o", bench.out / "job")
            once.race(f"Huge: {text.stat().st_size / 1e9:.0f} GB, {flag}", {"run": command})
            for line in bench.log_path.read_text().splitlines():
                print(f"    {line}")
    finally:
        text.unlink()
