"""What deduplication, the filters and `inspect` cost beside plain `shard`, and beside datatrove."""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from timing import HERE, Bench, Command

FILTERS = ["--min-chars=25", "--min-letter-share=0.5", "--max-repeat-share=0.3"]
DATATROVE = ["datatrove==0.10.1", "orjson", "regex", "tokenizers", "xxhash"]  # with what its deduplication imports


def with_duplicates(corpus: Path, times: int) -> Iterator[bytes]:
    """The corpus has no duplicates, so every tenth line gives way to an earlier one. Each round's lines are new."""
    recent: deque[bytes] = deque(maxlen=10_005)
    for round in range(times):
        with corpus.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                recent.append(b"%d %s" % (round, line) if round else line)
                yield recent[-1 if number % 10 else 0]


def text_file(bench: Bench, times: int) -> Path:
    path, unfinished = bench.folder / f"duplicates-{times}.txt", bench.folder / "unfinished.txt"
    if not path.exists():
        corpus = bench.text()
        with unfinished.open("wb") as file:
            file.writelines(with_duplicates(corpus, times))
        unfinished.replace(path)
    return path


def json_lines(bench: Bench) -> Path:
    """A file for each thread, since datatrove gives a file to one process."""
    folder, unfinished = bench.folder / f"duplicates-in-{bench.threads}", bench.folder / "unfinished"
    if not folder.exists():
        unfinished.mkdir(exist_ok=True)
        with ExitStack() as stack:
            files = [stack.enter_context((unfinished / f"{one}.jsonl").open("wb")) for one in range(bench.threads)]
            for number, line in enumerate(with_duplicates(bench.text(), 1)):
                record = json.dumps({"text": line[:-1].decode()}, ensure_ascii=False)
                files[number % len(files)].write(f"{record}\n".encode())
        unfinished.replace(folder)
    return folder


def count_lines(folder: Path, pattern: str) -> int:
    total = 0
    for path in folder.glob(pattern):
        with path.open("rb") as lines:
            total += sum(1 for _ in lines)
    return total


def run(bench: Bench) -> None:
    def shard(corpus: Path, name: str, *flags: str) -> Command:
        return bench.ours("shard", corpus, "-o", bench.out / name, *flags)

    text, held_out = text_file(bench, 1), bench.folder / "held-out.txt"
    with text.open("rb") as lines:
        held_out.write_bytes(b"".join(islice(lines, 0, 20_000 * 60, 60)))
    commands = {
        "shard": shard(text, "plain"),
        "shard --dedup exact": shard(text, "exact", "--dedup=exact"),
        "shard --dedup normalized": shard(text, "normalized", "--dedup=normalized"),
        "shard, three filters": shard(text, "filtered", *FILTERS),
        "shard --exclude, 20,000 lines": shard(text, "excluded", f"--exclude={held_out}"),
        "inspect": bench.ours("inspect", text),
    }
    bench.longer(3).race("Cleaning", commands, apart=True)

    def verify() -> None:
        assert count_lines(bench.out / "ours", "shard-*") == count_lines(bench.out / "datatrove/kept", "*.jsonl") > 0

    records = json_lines(bench)
    python = bench.python_with("datatrove", *DATATROVE)
    peer: Command = [python, HERE / "datatrove_dedup.py", str(bench.threads), records]
    commands = {
        "shard --dedup exact": shard(records, "ours", "--dedup=exact", "--valid-docs=0"),
        "datatrove": bench.confined(*peer, bench.out / "datatrove"),
    }
    bench.race("Exact deduplication of JSON Lines", commands, verify)

    commands = {}
    for times in (1, 10):
        text = text_file(bench, times)
        commands[f"--dedup exact in 200MB, {times}x"] = shard(text, str(times), "--dedup=exact", "--memory=200MB")
        commands[f"inspect, {times}x"] = bench.ours("inspect", text)
    bench.race("Cleaning: size", commands)
