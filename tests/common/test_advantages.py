import numpy as np
import pytest
from numpy.testing import assert_allclose

from baselines.common.advantages import generalized_advantages, standardized
from baselines.common.ranks import Ranks
from baselines.common.runners import Rollout


@pytest.mark.parametrize("lam", [0, 0.8, 1])
def test_advantages_match_their_definition(lam):
    random, gamma = np.random.default_rng(0), 0.9
    rewards, values, next_values = random.normal(size=(3, 12, 4))
    ending = random.choice(["none", "time-out", "death"], (12, 4), p=[0.7, 0.15, 0.15])
    rollout = Rollout(None, None, None, rewards, ending != "none", ending == "death", values, next_values, None)
    expected = np.zeros((12, 4))
    for start, env in np.ndindex(12, 4):
        for step in range(start, 12):
            future = 0 if ending[step, env] == "death" else next_values[step, env]
            error = rewards[step, env] + gamma * future - values[step, env]
            expected[start, env] += (gamma * lam) ** (step - start) * error
            if ending[step, env] != "none":
                break
    assert_allclose(generalized_advantages(rollout, gamma, lam), expected, rtol=1e-6)


def test_standardizing_ignores_rows_without_weight():
    assert_allclose(standardized(np.array([1.0, 5.0, 9.0]), Ranks(), np.array([1, 1, 0])), [-1, 1, 3])
    assert_allclose(standardized(np.ones(3), Ranks()), 0)
