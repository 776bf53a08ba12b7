import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from baselines.common.minibatches import shuffled_minibatches
from baselines.common.ranks import Ranks

shapes = st.tuples(st.integers(1, 5), st.integers(1, 9))
repeatable = settings(deadline=None, derandomize=True, database=None)


@repeatable
@given(arrays(bool, shapes), st.integers(1, 12), st.integers(1, 3), st.booleans())
def test_each_valid_row_is_seen_once_an_epoch(valid, count, epochs, recurrent):
    rows, weights = shuffled_minibatches(valid, count, epochs, np.random.default_rng(0), recurrent=recurrent)
    assert len(rows) == count * epochs
    for seen, weight in zip(rows.reshape(epochs, -1), weights.reshape(epochs, -1), strict=True):
        assert_array_equal(np.bincount(seen, weight, valid.size), valid.ravel())


@repeatable
@given(shapes, st.integers(1, 12))
def test_sizes_differ_by_at_most_one(shape, count):
    assert np.ptp(shuffled_minibatches(np.ones(shape, bool), count, 2, np.random.default_rng(0)).weights.sum(1)) <= 1


@repeatable
@given(shapes, st.integers(1, 12))
def test_sequences_are_consecutive_steps_of_one_environment(shape, count):
    rows, weights = shuffled_minibatches(np.ones(shape, bool), count, 1, np.random.default_rng(0), recurrent=True)
    assert weights.any((1, 2)).sum() == min(count, shape[0] * shape[1])
    for sequence, weight in zip(np.hstack(rows).T, np.hstack(weights).T, strict=True):
        length = int(weight.sum())
        assert weight[:length].all()
        assert_array_equal(sequence[:length], sequence[0] + np.arange(length))
        assert len(set(sequence[:length] // shape[1])) <= 1
        assert count > shape[0] or length in (0, shape[1])


def test_epochs_are_shuffled_apart_and_moments_skip_padding():
    values = np.arange(23.0) ** 2
    minibatches = shuffled_minibatches(np.ones((1, 23), bool), 4, 2, np.random.default_rng(0))
    assert set(minibatches.rows[0]) != set(minibatches.rows[4])
    chosen = [values[rows[weights > 0]] for rows, weights in zip(*minibatches, strict=True)]
    assert_allclose(minibatches.moments(values, Ranks()), [list(map(np.mean, chosen)), list(map(np.std, chosen))])
