"""`shard` on the same documents in each format of table, and on ten times as many.

Run as a program, it writes the corpus as one table: group_tables.py CORPUS TABLE TIMES
"""

import csv
import filecmp
import json
import subprocess
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from timing import Bench

SUFFIXES = ("jsonl", "csv", "json", "arrow", "parquet")


def run(bench: Bench) -> None:
    def shard(name: str, times: int, *flags: str) -> list[str | Path]:
        table = bench.folder / name
        if not table.exists():
            subprocess.run([sys.executable, __file__, bench.text(), table, str(times)], check=True)
        return bench.ours("shard", table, "-o", bench.out / name, *flags)

    def verify() -> None:
        first, *others = (bench.out / f"table.{suffix}/shard-00000.jsonl" for suffix in SUFFIXES)
        assert all(filecmp.cmp(first, other, shallow=False) for other in others)

    bench.race("Tables", {f"shard table.{suffix}": shard(f"table.{suffix}", 1) for suffix in SUFFIXES}, verify)
    # With a buffer smaller than the corpus, any growth is the reader's.
    for suffix in ("csv", "arrow"):
        sizes = {f"table.{suffix}": 1, f"tenfold.{suffix}": 10}
        commands = {f"shard {name}": shard(name, times, "--memory=100MB") for name, times in sizes.items()}
        Bench(bench.folder, bench.threads, 1).race(f"Tables: ten times the {suffix}, in 100MB", commands)
        (bench.folder / f"tenfold.{suffix}").unlink()


def records(corpus: Path, times: int) -> Iterator[dict[str, int | str]]:
    for _ in range(times):
        with corpus.open(encoding="utf-8", newline="\n") as lines:
            yield from ({"id": id, "text": line[:-1]} for id, line in enumerate(lines))


def write(rows: Iterator[dict[str, int | str]], path: Path, suffix: str) -> None:
    if suffix in ("arrow", "parquet"):
        import pyarrow.parquet

        schema = pyarrow.schema({"id": pyarrow.int64(), "text": pyarrow.string()})
        # `datasets` saves Arrow in batches of 1,000 rows.
        new, size = (pyarrow.ipc.new_stream, 1000) if suffix == "arrow" else (pyarrow.parquet.ParquetWriter, 100_000)
        with new(str(path), schema) as writer:
            while batch := list(islice(rows, size)):
                writer.write_table(pyarrow.Table.from_pylist(batch, schema))
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if suffix == "csv":
            csv.writer(file).writerow(["id", "text"])
            csv.writer(file).writerows(row.values() for row in rows)
        elif suffix == "json":
            json.dump(list(rows), file, ensure_ascii=False)
        else:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


if __name__ == "__main__":
    corpus, table = map(Path, sys.argv[1:3])
    write(records(corpus, int(sys.argv[3])), table.with_name("unfinished"), table.suffix[1:])
    table.with_name("unfinished").replace(table)
