import numpy as np
import pytest
from numpy.testing import assert_allclose

from baselines.common.math_util import discount, discounted_sums, explained_variance


def test_discounting():
    assert_allclose(discount([1, 2, 4], 0.5), [3, 4, 4])
    assert_allclose(discounted_sums(np.ones(3), np.array([0.5, 0, 0.5]), beyond=8.0), [1.5, 1, 5])


@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 9, 300])
def test_discounted_sums_follow_their_recurrence(length):
    random = np.random.default_rng(length)
    values, beyond = random.normal(size=(length, 3)), random.normal(size=3)
    discounts = random.choice([0, 0.5, 0.99, 1], size=(length, 3), p=[0.05, 0.05, 0.45, 0.45])
    sums = discounted_sums(values, discounts, beyond)
    assert_allclose(sums, values + discounts * np.concatenate([sums, [beyond]])[1:], atol=1e-12)


def test_explained_variance():
    y, prediction = np.random.default_rng(0).normal(size=(2, 9))
    assert explained_variance(prediction, y) == pytest.approx(1 - np.var(y - prediction) / np.var(y))
    assert explained_variance(np.array([1, 2, 99]), np.array([1, 2, 3]), weights=np.array([1, 1, 0])) == 1
    with pytest.raises(ValueError, match="one length"):
        explained_variance(prediction[:, None], y)


@pytest.mark.parametrize("constant", [0.0, 0.1])
def test_a_constant_target_has_no_variance_to_explain(constant):
    assert np.isnan(explained_variance(np.arange(3.0), np.full(3, constant)))
