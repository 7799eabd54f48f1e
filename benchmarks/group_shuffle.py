"""Counts how often `shard` opens and reads its sorted runs, with so little memory that a GB counts as a large corpus.

Run as a program, this file is one such count: group_shuffle.py TEXT FOLDER
"""

import subprocess
import sys
from pathlib import Path
from typing import Any

from timing import Bench


def run(bench: Bench) -> None:
    print("\nThe shuffle's reads")
    for name in ("linux-sample.txt", "linux.txt", "linux-fourfold.txt"):
        subprocess.run([sys.executable, __file__, bench.text(name), bench.out], check=True)


def count(text: Path, out: Path) -> None:
    import os
    import shutil

    import bart_prep

    opens, reads, read = [], [], os.preadv

    def note_open(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and ".bart-prep-work" in str(arguments[0]):
            opens.append(1)

    def note_read(descriptor: int, buffers: list[memoryview], offset: int) -> int:
        if ".bart-prep-work" in os.readlink(f"/proc/self/fd/{descriptor}"):
            reads.append(len(buffers[0]))
        return read(descriptor, buffers, offset)

    sys.addaudithook(note_open)
    os.preadv = note_read
    bart_prep.shard(text, out, settings=bart_prep.ShardSettings(memory=32_000_000, valid_docs=0), threads=2)
    gigabytes = text.stat().st_size / 1e9
    rates = f"{len(opens) / gigabytes:,.0f} opens and {len(reads) / gigabytes:,.0f} reads"
    print(f"  {gigabytes:.1f} GB: {rates} for each GB, of {sum(reads) / len(reads) / 1e3:,.0f} kB on average")
    shutil.rmtree(out)


if __name__ == "__main__":
    count(Path(sys.argv[1]), Path(sys.argv[2]))
