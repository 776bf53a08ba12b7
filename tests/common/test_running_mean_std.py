import numpy as np
from numpy.testing import assert_allclose

from baselines.common.running_mean_std import RunningMeanStd


def test_batches_merge_to_the_moments_of_all_samples_despite_a_large_mean():
    samples = np.random.default_rng(0).normal(1e6, 1, (50, 2)).astype(np.float32)
    statistics = RunningMeanStd(epsilon=0, shape=(2,))
    statistics.update_from_moments(0, 0, 0)
    for batch in np.split(samples, [0, 1, 20]):
        statistics.update(batch)
    assert statistics.count == 50
    assert_allclose([statistics.mean, statistics.var], [samples.mean(0, float), samples.var(0, float)])
