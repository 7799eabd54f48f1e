import json
from pathlib import Path

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bart_prep.base.batch import TextBatch
from bart_prep.corpus.clean.dropped import SAMPLE_SIZE, DroppedSample, Example, dropped_files
from bart_prep.corpus.read.documents import Documents
from bart_prep.corpus.read.input_file import InputFile


def documents(texts, name="a.txt"):
    positions = np.arange(len(texts))
    return Documents(TextBatch.of(texts), InputFile(Path(name), name), positions, positions + 1)


def records(content):
    return [json.loads(line) for line in content.decode().splitlines()]


@given(st.randoms(), st.integers(1, 4), st.integers(1, 30))
def test_the_sample_is_the_same_in_any_order_and_any_parts(generator, tasks, batches):
    everything, whole = documents([f"line {number}" for number in range(1, 301)]), DroppedSample()
    whole.add(everything, "too short", "web")
    rows, parts = list(range(300)), [DroppedSample() for _ in range(tasks)]
    generator.shuffle(rows)
    for batch in np.array_split(rows, batches):
        generator.choice(parts).add(everything[batch], "too short", "web")
    stored = json.dumps([msgspec.to_builtins(example) for part in parts for example in part.examples()])
    files = dropped_files(msgspec.convert(json.loads(stored), list[Example]))
    assert files == dropped_files(whole.examples())
    found = records(files["too-short.jsonl"])
    assert len(found) == SAMPLE_SIZE and all(one["text"] == f"line {one['line']}" for one in found)
    assert found[0]["line"] < 50 and found[-1]["line"] > 250


def test_each_source_and_reason_has_its_own_sample_of_bounded_safe_text():
    sample = DroppedSample()
    sample.add(documents(["x"] * 500), "pattern: ../x", "web")
    sample.add(documents(["я" * 5000], "b\udce5.txt"), "pattern: я", "books")
    sample.add(documents(["a\x1b[2J\x9b\u2028\nb"]), "too few letters", "web")
    sample.add(documents([]), "duplicate", "web")
    files = dropped_files(sample.examples())
    assert set(files) == {"pattern.jsonl", "too-few-letters.jsonl"}
    *web, book = records(files["pattern.jsonl"])
    assert len(web) == SAMPLE_SIZE
    where = {"reason": "pattern: я", "source": "books", "file": "b\udce5.txt", "line": 1}
    assert book == where | {"bytes": 10_000, "text": "я" * 1000}
    assert files["too-few-letters.jsonl"].decode()[:-1].isprintable()
    assert records(files["too-few-letters.jsonl"])[0]["text"] == "a\x1b[2J\x9b\u2028\nb"
