import random

from hypothesis import given
from hypothesis import strategies as st

from bart_prep.base.batch import TextBatch


@given(st.lists(st.integers(0, 17) | st.integers(2000, 2017), max_size=20), st.integers(0, 2**64 - 1))
def test_a_texts_hash_does_not_depend_on_its_neighbours(sizes, seed):
    texts = [random.Random(place).randbytes(size) for place, size in enumerate(sizes)]
    assert TextBatch.of(texts).hashes(seed).tolist() == [TextBatch.of([text]).hashes(seed)[0] for text in texts]


def test_words_are_counted_as_python_splits_them():
    texts = ["", " ", "a", *(f"{chr(code)}a{chr(code)}é {chr(code)}" for code in range(0x3100))]
    assert [TextBatch.of([text, text]).count_words() for text in texts] == [2 * len(text.split()) for text in texts]
