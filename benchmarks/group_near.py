"""Near-duplicates beside rensa and datatrove, with each one's recall, and what removing repeated lines costs."""

import json
import random
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

from timing import HERE, Bench, Command

PEERS = ["datatrove==0.10.1", "orjson", "regex", "rensa==0.5.0", "spacy", "tokenizers", "xxhash<4"]
WORDS = 454  # in a page, which is about 3 kB
# In each ten pages, one has a copy with this similarity, and one a copy with that.
CLOSE, DISTANT = 0.9, 0.5


def pages(bench: Bench, rounds: int) -> Iterator[tuple[str, str]]:
    """Kinds and texts. In each round after the first, the corpus's words come in a new order."""
    generator = random.Random(0)
    for round in range(rounds):
        reordered = itemgetter(*(generator.sample(range(WORDS), WORDS) if round else range(WORDS)))
        with bench.text("english.txt").open(encoding="utf-8") as lines:
            words = chain.from_iterable(map(str.split, lines))
            for number, page in enumerate(zip(*[words] * WORDS, strict=False)):
                own = list(reordered(page))
                yield "page", " ".join(own)
                if similarity := {0: CLOSE, 5: DISTANT}.get(number % 10):
                    shingles = len({tuple(own[at : at + 5]) for at in range(WORDS - 4)})
                    added = generator.choices(own, k=int(shingles * (1 / similarity - 1)))
                    yield str(similarity), " ".join(added + own)


def records(bench: Bench, name: str, texts: Iterator[str]) -> Path:
    path, unfinished = bench.folder / name / "pages.jsonl", bench.folder / "unfinished.jsonl"
    if not path.exists():
        with unfinished.open("w") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
        path.parent.mkdir(exist_ok=True)
        unfinished.replace(path)
    return path


def hashes_in(folder: Path) -> set[int]:
    found = set()
    for path in (*folder.glob("shard-*"), *folder.glob("kept/*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            found |= {hash(json.loads(line)["text"] if path.suffix == ".jsonl" else line[:-1]) for line in lines}
    return found


def race_near(bench: Bench, name: str, most: int | None, peers: list[str]) -> None:
    corpus = records(bench, name, (text for _, text in islice(pages(bench, 3), most)))
    python, notes = bench.python_with("minhash", *PEERS), {}
    commands: dict[str, Command] = {
        "shard --dedup near": bench.ours("shard", corpus, "-o", bench.out / "ours", "--dedup=near", "--valid-docs=0"),
        **{peer: bench.confined(python, HERE / "minhash_peers.py", peer, corpus, bench.out / peer) for peer in peers},
    }

    def count_pairs() -> None:
        for tool in () if notes else ("ours", *peers):
            kept, caught, before = hashes_in(bench.out / tool), {str(CLOSE): [], str(DISTANT): []}, ""
            for kind, text in islice(pages(bench, 3), most):
                caught.get(kind, []).append(not {hash(text), hash(before)} <= kept)
                before = text
            notes[tool] = ", ".join(f"{sum(own):,} of {len(own):,} pairs at {kind}" for kind, own in caught.items())

    bench.race(f"Near-duplicates in {corpus.stat().st_size / 1e6:.0f} MB", commands, count_pairs)
    print(*(f"  {tool} drops one of {note}" for tool, note in notes.items()), sep="\n")


def with_menus(bench: Bench, rounds: int) -> Iterator[str]:
    """Each page has 23 lines of its own, and three that it shares with the other pages of its site."""
    for number, (_, text) in enumerate(pages(bench, rounds)):
        words, site = text.split(), number % 500
        lines = (" ".join(words[at : at + 20]) for at in range(0, len(words), 20))
        yield "\n".join([f"Home | News | About site {site}", *lines, "We use cookies.", f"Copyright site {site}"])


def run(bench: Bench) -> None:
    race_near(bench, "near", None, ["rensa"])
    once = Bench(bench.folder, bench.threads, 1)
    race_near(once, "near-small", 2400, ["rensa", "datatrove"])

    def shard(corpus: Path, *flags: str) -> Command:
        return bench.ours("shard", corpus, "-o", bench.out / "shards", *flags)

    crawl = records(bench, "menus", with_menus(bench, 3))
    flags = {"shard": [], "shard --max-line-repeats 10": ["--max-line-repeats=10"], "shard --fix-text": ["--fix-text"]}
    bench.race("Lines", {name: shard(crawl, *own) for name, own in flags.items()}, apart=True)

    both = ["--dedup=near", "--max-line-repeats=10", "--memory=100MB"]
    sizes = {times: records(bench, f"menus-{times}", with_menus(bench, times)) for times in (1, 10)}
    commands = {f"near and lines in 100MB, {times}x": shard(corpus, *both) for times, corpus in sizes.items()}
    once.race("Near-duplicates and lines: size", commands, apart=True)
