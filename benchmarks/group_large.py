"""`encode` beside gigatoken on texts so large that start-up does not count, and the whole job on the larger one."""

import filecmp

from timing import Bench, Command


def run(bench: Bench) -> None:
    tokenizer = bench.made("english-bpe", "train-tokenizer", bench.text("english.txt")) / "tokenizer.json"
    out = bench.out

    def verify() -> None:
        names = [str(path.relative_to(out / "kept")) for path in out.glob("kept/data-bin/*/*.bin")]
        assert filecmp.cmpfiles(out / "kept", out / "unkept", names, shallow=False)[0] == names != []

    def encoders(name: str) -> dict[str, Command]:
        return {
            "encode": bench.ours("encode", bench.text(name), "--tokenizer", tokenizer, "-o", out / "data"),
            "gigatoken": bench.peer("gigatoken_encode", bench.text(name), tokenizer),
        }

    jobs = {
        "run": bench.ours("run", bench.text("long.txt"), "-o", out / "kept"),
        "run --no-keep-shards": bench.ours("run", bench.text("long.txt"), "--no-keep-shards", "-o", out / "unkept"),
    }
    Bench(bench.folder, bench.threads, 1).race("Large: both jobs write the same bytes", jobs, verify)
    bench.longer(3).race("Large: 1.5 GB of long documents", encoders("long.txt") | jobs, apart=True)
    bench.longer(3).race("Large: 750 MB of short lines", encoders("short.txt"), apart=True)
