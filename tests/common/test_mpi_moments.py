import numpy as np
import pytest
from baselines.common.mpi_moments import mpi_mean, mpi_moments
from numpy.testing import assert_allclose

from baselines.common.policy_model._normalization import RewardNormalizer
from baselines.common.ranks import Ranks
from tests.support.mpi import run_ranks

SAMPLES = np.random.default_rng(0).normal(1e6, 1, (9, 2))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("keepdims", [False, True])
def test_one_process_matches_numpy(axis, keepdims):
    mean, deviation, count = mpi_moments(SAMPLES, axis, keepdims=keepdims)
    assert_allclose(mean, SAMPLES.mean(axis, keepdims=keepdims), strict=True)
    assert_allclose(deviation, SAMPLES.std(axis, keepdims=keepdims), strict=True)
    assert count == SAMPLES.shape[axis]


def statistics_of_uneven_shares():
    ranks, normalizer = Ranks.join(), RewardNormalizer(epsilon=0)
    share = np.split(SAMPLES, [0, 2])[ranks.rank]
    normalizer.observe(share, ranks)
    return mpi_moments(share), mpi_mean(share[:, 0]), normalizer.scaled(np.ones(1))


@pytest.mark.mpi
def test_ranks_agree_with_the_joined_samples_even_if_one_has_none():
    results = run_ranks(3, statistics_of_uneven_shares)
    assert len(results) == 3
    for (mean, deviation, count), scalar_mean, reward in results:
        assert_allclose([mean, deviation], [SAMPLES.mean(0), SAMPLES.std(0)])
        assert count == 9
        assert_allclose(scalar_mean, [SAMPLES[:, 0].mean(), 9])
        assert_allclose(reward, 1 / SAMPLES.std())
