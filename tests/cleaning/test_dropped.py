import json

import msgspec
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.reading import documents_of

from bart_prep.cleaning.dropped import SAMPLE_SIZE, DroppedSample, Example, dropped_files


def records(content):
    return [json.loads(line) for line in content.decode().splitlines()]


@given(st.randoms(), st.integers(1, 4), st.integers(1, 30))
def test_the_sample_is_the_same_in_any_order_and_any_parts(generator, tasks, batches):
    everything, whole = documents_of([f"line {number}" for number in range(1, 301)]), DroppedSample()
    whole.add(everything, "too short")
    rows, parts = list(range(300)), [DroppedSample() for _ in range(tasks)]
    generator.shuffle(rows)
    for batch in np.array_split(rows, batches):
        generator.choice(parts).add(everything[batch], "too short")
    stored = json.dumps([msgspec.to_builtins(example) for part in parts for example in part.examples()])
    merged = DroppedSample()
    merged.merge(msgspec.convert(json.loads(stored), list[Example]))
    files = dropped_files(merged.examples())
    assert files == dropped_files(whole.examples())
    found = records(files["too-short.jsonl"])
    assert len(found) == SAMPLE_SIZE and all(one["text"] == f"line {one['line']}" for one in found)
    assert found[0]["line"] < 50 and found[-1]["line"] > 250


def test_each_source_and_reason_has_its_own_sample_of_bounded_safe_text():
    sample = DroppedSample()
    sample.add(documents_of(["x"] * 500, source="web"), "pattern: ../x")
    sample.add(documents_of(["я" * 5000], "b\udce5.txt", "books"), "pattern: я")
    sample.add(documents_of(["a\x1b[2J\x9b\u2028\nb"]), "too few letters")
    sample.add(documents_of([]), "duplicate")
    files = dropped_files(sample.examples())
    assert set(files) == {"pattern.jsonl", "too-few-letters.jsonl"}
    *web, book = records(files["pattern.jsonl"])
    assert len(web) == SAMPLE_SIZE
    where = {"reason": "pattern: я", "source": "books", "file": "b\udce5.txt", "line": 1}
    assert book == where | {"bytes": 10_000, "text": "я" * 1000}
    assert files["too-few-letters.jsonl"].decode()[:-1].isprintable()
    assert records(files["too-few-letters.jsonl"])[0]["text"] == "a\x1b[2J\x9b\u2028\nb"
