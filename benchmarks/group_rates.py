"""The sweep of the learning rate: the valid loss after pretraining on real English, by width, budget and rate.

All but the rate follows the default plan. `--threads` trainings run at a time. Without a GPU, the sweep is smaller.
"""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from timing import BART_PREP, Bench

from bart_prep.model.training_log import read_progress


@dataclass(frozen=True)
class Sweep:
    vocabulary: int
    tokens_per_sample: int
    rates: dict[tuple[int, int, str], list[float]]  # those to try, by width, layers on each side, and budget


ON_A_GPU = Sweep(
    vocabulary=32_000,
    tokens_per_sample=1024,
    rates={
        (768, 6, "10M"): [1e-4, 2e-4, 4.5e-4],
        (256, 6, "10M"): [4.5e-4, 7.8e-4, 1.35e-3],
        (64, 6, "10M"): [7.8e-4, 1.35e-3, 2.7e-3, 5.4e-3],
        (768, 6, "1M"): [5e-5, 1e-4, 2e-4, 4.5e-4],
        (256, 6, "1M"): [2e-4, 4.5e-4, 7.8e-4, 1.35e-3],
        (64, 6, "1M"): [7.8e-4, 1.35e-3, 2.7e-3, 5.4e-3],
    },
)
ON_A_CPU = Sweep(
    vocabulary=4000,
    tokens_per_sample=128,
    rates={
        (768, 6, "0.25M"): [1.5e-4, 4.5e-4],
        (256, 6, "0.25M"): [1.5e-4, 4.5e-4, 1.35e-3],
        (64, 6, "0.25M"): [4.5e-4, 1.35e-3, 2.7e-3, 5.4e-3],
        (64, 6, "1M"): [1.35e-3, 2.7e-3],
        (256, 2, "1M"): [4.5e-4, 1.35e-3, 2.7e-3],
        (64, 2, "1M"): [1.35e-3, 2.7e-3, 5.4e-3],
    },
)


def print_final_loss(sweep: Sweep, data: Path, trial: tuple[int, int, str, float]) -> None:
    """Trains one model. The log of a training that fails or diverges stays beside the data."""
    width, layers, budget, rate = trial
    save_dir = data.with_name(f"{width}-{layers}-{budget}-{rate}")
    shutil.rmtree(save_dir, ignore_errors=True)
    shape = {"layers": layers, "embed-dim": width, "ffn-embed-dim": 4 * width}
    shape["attention-heads"] = max(2, width // 64)
    flags = {f"{side}-{name}": value for side in ("encoder", "decoder") for name, value in shape.items()}
    flags |= {
        "lr": rate,
        "tokens-per-sample": sweep.tokens_per_sample,
        "save-interval-updates": 10**6,
        "num-workers": 0,
    }
    recipe = Path(f"{save_dir}.toml")
    recipe.write_text("[fairseq]\n" + "".join(f"{name} = {value}\n" for name, value in flags.items()))
    command = ["env", "OMP_NUM_THREADS=1", BART_PREP, "pretrain", data, "--engine=transformers", "--config", recipe]
    with Path(f"{save_dir}.log").open("w") as log:
        done = subprocess.run([*command, "--save-dir", save_dir, "--tokens", budget, "--", "--bf16"], stderr=log)
    outcome = f"failed: see {log.name}" if done.returncode else f"{read_progress(save_dir).valid_loss:.3f}"
    shutil.rmtree(save_dir, ignore_errors=True)
    print(f"  width {width:4}, {layers} + {layers} layers, {budget:>5} tokens, rate {rate:<8g} {outcome}", flush=True)


def run(bench: Bench) -> None:
    import torch

    sweep = ON_A_GPU if torch.cuda.is_available() else ON_A_CPU
    (bench.folder / "rates").mkdir(exist_ok=True)
    data = bench.made("rates/data", "run", bench.text("english.txt"), f"--vocab-size={sweep.vocabulary}")
    trials = [(*setting, rate) for setting, rates in sweep.rates.items() for rate in rates]
    print("\nThe valid loss by learning rate")
    with ThreadPoolExecutor(bench.threads) as pool:
        list(pool.map(partial(print_final_loss, sweep, data), trials))
