"""The first thing to run on a GPU: the GPU tests, and BART base on generated text beside a plain Trainer script.

It needs no network, and the extras `train` and `test`. It uses the first visible GPU.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from timing import HERE, Bench

import bart_prep
from bart_prep.model.architecture import ModelSize
from bart_prep.model.training_record import TrainingRecord
from bart_prep.training.recipe import Recipe

# The makers' figures for dense bf16, in TFLOP/s. The first name that fits a card counts.
PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312, "L40S": 362}
GPU_TESTS = ["training/test_engine_gpu.py"]


@dataclass(frozen=True)
class Size:
    words: int = 8_000_000
    vocabulary: int = 50_264  # with <mask>, that of facebook/bart-base
    updates: int = 8  # the first half of them warm up
    recipe: str = "base"
    compiler: str = "inductor"


def write_text(path: Path, size: Size) -> None:
    """Made-up words with Zipf's frequencies, in sentences of about 20 words and documents of 1 to 200 sentences."""
    random = np.random.default_rng(0)
    syllables = [first + second for first in "bdfghklmnprstvz" for second in "aeiou"]
    lengths = random.integers(1, 5, 2 * size.vocabulary)
    words = np.array(["".join(random.choice(syllables, length)) for length in lengths], object)
    shares = 1 / np.arange(3, len(words) + 3)
    text = words[random.choice(len(words), size.words, p=shares / shares.sum())].tolist()
    sentences = [" ".join(text[start : start + 20]).capitalize() + "." for start in range(0, len(text), 20)]
    with path.open("w") as file:
        start = 0
        while start < len(sentences):
            count = int(200 ** random.random())
            print(*sentences[start : start + count], file=file)
            start += count


def operations_per_token(data: Path, save_dir: Path, tokens_per_sample: int) -> float:
    """The operations of matrix products, forward and backward, for each target token.

    Padding does not count, and nor does the half of the decoder's attention that is masked.
    """
    config = json.loads((save_dir / "config.json").read_text())
    dataset = bart_prep.DenoisingDataset(data, tokens_per_sample=tokens_per_sample)
    samples = [dataset[index] for index in range(min(len(dataset), 500))]
    source, target = (np.array([len(sample[side]) for sample in samples], float) for side in ("input_ids", "labels"))
    width = config["d_model"]
    encoder_layer = source * (4 * width + 2 * config["encoder_ffn_dim"] + 2 * source)
    decoder_layer = target * (6 * width + 2 * config["decoder_ffn_dim"] + target + 2 * source) + source * 2 * width
    layers = config["encoder_layers"] * encoder_layer + config["decoder_layers"] * decoder_layer
    return float(6 * width * (layers + target * config["vocab_size"]).sum() / target.sum())


def compare_trainings(bench: Bench, size: Size) -> dict[str, dict[str, float]]:
    folder = bench.folder / "gpu"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write_text(folder / "text.txt", size)
    data = folder / "data"
    bart_prep.run(folder / "text.txt", data, training=bart_prep.TrainSettings(vocab_size=size.vocabulary))
    ours = [size.recipe, "--max_steps", str(size.updates)]
    compiled = folder / "compiled"
    trainings = {
        "compiled": ["ours", data, compiled, *ours, "--torch_compile", "--torch_compile_backend", size.compiler],
        "not compiled": ["ours", data, folder / "eager", *ours, "--torch_compile", "false"],
        "plain Trainer": ["plain", data, folder / "plain", compiled],
    }
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}
    results = {}
    for name, arguments in trainings.items():
        command = [sys.executable, HERE / "gpu_trainings.py", *arguments]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
        found = json.loads(done.stdout.splitlines()[-1])
        plan = TrainingRecord.read(compiled).plan
        if not results:
            operations = operations_per_token(data, compiled, plan.tokens_per_sample)
            model = ModelSize.of(Recipe.load(Path(size.recipe)).model_options, size.vocabulary + 1)
            print(f"\nTraining on {found['card']}: {plan.describe()['Batch']}")
            print(f"  {plan.parameters:,} parameters; {operations / 1e6:,.0f} million operations for each token")
            print(f"  The plan estimates {model.bytes_to_train(plan.max_tokens) / 2**30:.1f} GiB")
        speed = statistics.median(found["speeds"][size.updates // 2 :])
        teraflops = speed * operations / 1e12
        peak = next((peak for card, peak in PEAKS.items() if card in found["card"]), None)
        warming_up = sum(plan.tokens_per_update * (1 / one - 1 / speed) for one in found["speeds"])
        results[name] = {"tokens_per_second": speed, "teraflops": teraflops, "gib": found["bytes"] / 2**30}
        print(
            f"  {name:<15}{speed:9,.0f} tokens/s{teraflops:7.1f} TFLOP/s"
            + (f" ({teraflops / peak:.1%} of the peak)" if peak else "")
            + f"{results[name]['gib']:7.1f} GiB{warming_up:5.0f} s lost to warming up",
            flush=True,
        )
    shutil.rmtree(folder)
    return results


def run(bench: Bench) -> None:
    import torch

    if not torch.cuda.is_available():
        sys.exit("This group needs a GPU that PyTorch sees.")
    compare_trainings(bench, Size())
    tests = [HERE.parent / "tests" / name for name in GPU_TESTS]
    if subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "4", *tests]).returncode:
        sys.exit("The GPU tests failed.")
