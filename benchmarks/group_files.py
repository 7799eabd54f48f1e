"""`run` on the same text as one file and as many small ones, and as xz beside unpacking that alone."""

import subprocess
from itertools import islice
from pathlib import Path

from timing import Bench, Command

LINES_IN_A_FILE = 7


def split_up(bench: Bench, files: int) -> tuple[Path, Path]:
    whole, folder = bench.folder / f"files-{files}.txt", bench.folder / f"files-{files}"
    if not whole.exists():
        with bench.text().open("rb") as corpus, (bench.folder / "unfinished.txt").open("wb") as joined:
            for number in range(files):
                text, path = b"".join(islice(corpus, LINES_IN_A_FILE)), folder / f"{number // 1000}/{number}.txt"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text)
                joined.write(text)
        Path(joined.name).replace(whole)
    return whole, folder


def run(bench: Bench) -> None:
    for files in (6000, 60_000, 200_000):
        inputs = dict(zip(("one file", f"{files:,} files"), split_up(bench, files), strict=True))
        # Among very many pieces of the corpus, a few start like markup or a table, and would be refused.
        common: Command = ["-o", bench.out / "job", *["--input-format=text", "--documents=lines"] * (files > 6000)]
        commands = {name: bench.ours("run", path, *common) for name, path in inputs.items()}
        for name, path in inputs.items():
            commands[f"{name}, --dedup exact"] = bench.ours("run", path, "--dedup=exact", *common)
        flags = [*common, "--documents=file", "--memory=50MB"]
        commands["shard, a document in each file"] = bench.ours("shard", split_up(bench, files)[1], *flags)
        rounds = bench if files == 6000 else Bench(bench.folder, bench.threads, 1)
        rounds.race(f"Many files: {inputs['one file'].stat().st_size / 1e6:.0f} MB", commands, apart=True)

    packed = bench.text().with_suffix(".txt.xz")
    if not packed.exists():
        subprocess.run(["xz", "--keep", "-1", "--threads=0", bench.text()], check=True)
    commands = {
        "run, text": bench.ours("run", bench.text(), "-o", bench.out / "job"),
        "run, xz": bench.ours("run", packed, "-o", bench.out / "job"),
        "xz --test": bench.confined("xz", "--test", "--threads=1", packed),
    }
    bench.race("xz", commands, apart=True)
