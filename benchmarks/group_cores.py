"""How the steps scale from one core to all that `--threads` allows, beside the fastest peers on as many."""

from timing import Bench, Command


def run(bench: Bench) -> None:
    text = bench.text("long.txt")
    tokenizer, theirs = bench.tokenizers("english.txt")
    steps: dict[str, Command] = {
        "train-tokenizer": ["train-tokenizer", text],
        "encode": ["encode", text, "--tokenizer", tokenizer],
        "shard": ["shard", text],
        "run": ["run", text],
    }
    commands = {
        f"{step}, --threads={count}": bench.ours(*arguments, "-o", bench.out / step, threads=count)
        for step, arguments in steps.items()
        for count in sorted({1, min(4, bench.threads), bench.threads})
    }
    commands["gigabpe"] = bench.peer("gigabpe_train", text)
    commands["gigatoken"] = bench.peer("gigatoken_encode", text, theirs)
    bench.race(f"Cores ({text.stat().st_size / 1e9:.1f} GB)", commands, apart=True)
