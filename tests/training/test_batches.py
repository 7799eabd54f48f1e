from collections import Counter
from itertools import islice

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bart_prep.training.batching import BatchSize
from bart_prep.training.trainer_samples import BatchOrder, BatchPosition

LENGTHS = st.lists(st.lists(st.integers(1, 20), min_size=1, max_size=30), min_size=1, max_size=3)
SIZES = st.builds(
    BatchSize, st.integers(10, 60), st.none() | st.integers(1, 5), st.sampled_from([(), (8, 20)])
) | st.just(BatchSize(None, 3))


def leg(folders, size, processes, steps, position, seed=1):
    """What all processes train on in so many steps, in order, and the position after it."""

    def sizes_of(epoch):
        return np.array(folders[(epoch - 1) % len(folders)])

    orders = [BatchOrder(sizes_of, size, seed, position, rank, processes) for rank in range(processes)]
    # A loader reads ahead, and each of them as far as it likes.
    taken = [list(islice(order, steps + 3 * rank))[:steps] for rank, order in enumerate(orders)]
    [after] = {order.position_after(steps) for order in orders}
    return [(epoch, batch.tolist()) for step in zip(*taken, strict=True) for epoch, batch in step], after


@given(
    LENGTHS, st.lists(st.tuples(SIZES, st.integers(1, 4), st.integers(1, 6), st.integers(1, 2)), min_size=1, max_size=6)
)
def test_no_sample_is_skipped_or_repeated_however_the_hardware_and_the_seed_change(folders, legs):
    position, seen = BatchPosition(), []
    for size, processes, steps, seed in legs:
        batches, position = leg(folders, size, processes, steps, position, seed)
        for epoch, batch in batches:
            longest = max(folders[(epoch - 1) % len(folders)][index] for index in batch)
            assert len(batch) == 1 or len(batch) * longest <= (size.tokens or 1000)
            assert len(batch) <= (size.samples or 1000)
            seen += [(epoch, index) for index in batch]
    epochs = [epoch for epoch, _ in seen]
    assert len(set(seen)) == len(seen)
    assert epochs == sorted(epochs)
    assert all(Counter(epochs)[epoch] == len(folders[(epoch - 1) % len(folders)]) for epoch in range(1, epochs[-1]))


@given(LENGTHS, SIZES, st.integers(1, 9), st.integers(1, 9))
def test_a_resumed_order_is_the_undisturbed_one_also_on_more_processes(folders, size, first, second):
    before, position = leg(folders, size, 1, first, BatchPosition())
    after, _ = leg(folders, size, 2, second, position)
    assert before + after == leg(folders, size, 1, first + 2 * second, BatchPosition())[0]


def test_epochs_are_counted_in_batches_from_the_position_on():
    _, position = leg([[5] * 20], BatchSize(10, None), 1, 13, BatchPosition())
    order = BatchOrder(lambda epoch: np.full(20, 5), BatchSize(10, None), 1, position)
    assert [order.count_batches_until(epochs) for epochs in (1, 1.5, 2, 3)] == [0, 2, 7, 17]
