"""One epoch through a DataLoader with one worker: DenoisingDataset, and the dataset of fairseq's own denoising task."""

import json
import os
import sys
from pathlib import Path

from timing import HERE, Bench, Command


def run(bench: Bench) -> None:
    out = bench.made("loader", "run", bench.text(), "--num-shards=4")
    folder, script = out / "data-bin/shard-00000", HERE / "loaders.py"
    pythons = {"DenoisingDataset": Path(sys.executable)}
    if env := os.environ.get("BART_PREP_FAIRSEQ_ENV"):
        pythons["fairseq"] = Path(env, "bin/python")
    counts = {name: bench.folder / f"loader-{name}.txt" for name in pythons}
    commands: dict[str, Command] = {
        name: bench.confined(python, script, name, folder, counts[name]) for name, python in pythons.items()
    }
    title = "Loader, one worker"
    bench.race(title, commands)
    for name, row in json.loads(bench.results_path.read_text())[title].items():
        tokens = int(counts[name].read_text())
        print(f"  {name}: {tokens:,} target tokens, {tokens / row['seconds']:,.0f} a second with the start-up")
