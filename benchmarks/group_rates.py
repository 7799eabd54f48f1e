"""The sweep of the learning rate: the valid loss after pretraining on real English, by width, budget and rate.

All but the rate follows the default plan. It needs a GPU, which `--threads` trainings share at a time.
"""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from timing import BART_PREP, Bench

from bart_prep.model.training_log import read_progress

LAYERS = {768: 6, 256: 4, 64: 2}  # on each side, by width
# The rates to try for each width and budget.
SWEEP = {
    (768, "26M"): [1e-4, 2e-4, 4.5e-4],
    (256, "26M"): [2e-4, 4.5e-4, 1.35e-3],
    (64, "26M"): [4.5e-4, 1.5e-3, 5.4e-3],
    (768, "2.6M"): [5e-5, 1e-4, 2e-4, 4.5e-4],
    (256, "2.6M"): [2e-4, 4.5e-4, 1.35e-3],
    (64, "2.6M"): [4.5e-4, 1.5e-3, 5.4e-3],
}


def final_loss(data: Path, width: int, budget: str, rate: float) -> float | None:
    """Trains one model, and returns its valid loss, or None if the training has failed or diverged."""
    save_dir = data.with_name(f"{width}-{budget}-{rate}")
    shape = {"layers": LAYERS[width], "embed-dim": width, "ffn-embed-dim": 4 * width, "attention-heads": width // 64}
    lines = [f"{side}-{name} = {value}" for side in ("encoder", "decoder") for name, value in shape.items()]
    recipe = Path(f"{save_dir}.toml")
    recipe.write_text("\n".join(["[fairseq]", f"lr = {rate}", "save-interval-updates = 1_000_000", *lines]))
    command = [BART_PREP, "pretrain", data, "--engine=transformers", "--config", recipe, "--save-dir", save_dir]
    with Path(f"{save_dir}.log").open("w") as log:
        done = subprocess.run([*command, "--tokens", budget, "--", "--dataloader_num_workers", "0"], stderr=log)
    loss = None if done.returncode else read_progress(save_dir).valid_loss
    shutil.rmtree(save_dir, ignore_errors=True)
    print(f"  width {width:4}, {budget:>5} tokens, rate {rate:<8g} valid loss {loss}", flush=True)
    return loss


def run(bench: Bench) -> None:
    (bench.folder / "rates").mkdir(exist_ok=True)
    data = bench.made("rates/data", "run", bench.text("english.txt"))
    trials = [(*setting, rate) for setting, rates in SWEEP.items() for rate in rates]
    print("\nLearning rates")
    with ThreadPoolExecutor(bench.threads) as pool:
        losses = list(pool.map(lambda trial: final_loss(data, *trial), trials))
    (bench.folder / "rates.json").write_text(json.dumps(list(zip(trials, losses, strict=True))))
