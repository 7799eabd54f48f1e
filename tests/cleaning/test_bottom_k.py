from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bart_prep.cleaning.bottom_k import BottomK

batches = st.lists(st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 20), max_size=30), min_size=1, max_size=8)


@given(batches, st.integers(1, 12))
def test_the_smallest_keys_are_kept_with_their_copies_and_their_first_values(batches, size):
    sample, added, candidates = BottomK(size), [], set()
    for batch in batches:
        keys = np.array(batch, np.uint64)
        sample.add(keys, np.arange(len(added), len(added) + len(batch)))
        candidates.update(keys[sample.candidates(keys)].tolist())
        added += batch
    sample.merge()
    smallest = sorted(Counter(added).items())[:size]
    assert list(zip(sample.keys.tolist(), sample.copies.tolist(), strict=True)) == smallest
    assert sample.values.tolist() == [added.index(key) for key, _ in smallest]
    assert candidates.issuperset(sample.keys.tolist())
    assert (sample.added, sample.complete) == (len(added), len(set(added)) <= size)
