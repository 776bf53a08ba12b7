"""A masked action is never sent."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import MultiDiscrete

from baselines import logger
from tests.support.algorithms import ALGORITHMS, each_algorithm
from tests.support.probes import Drift, Masked

PPO2 = ALGORITHMS["ppo2"]
each_discrete = each_algorithm(lambda algorithm: "Discrete" in algorithm.action_kinds)


class StrictTaxi(gymnasium.Wrapper):
    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action], "masked"
        return super().step(action)


@each_discrete
def test_taxi_is_never_sent_a_masked_action(algorithm):
    settings = {"wrappers": [StrictTaxi], "env_kwargs": {"max_episode_steps": 9}, "num_env": 2, "preset": "none"}
    model = algorithm.briefly("Taxi-v4", **settings)
    mask = [0, 0, 1, 0, 1, 0]
    assert set(model.predict(np.arange(200), action_mask=[mask] * 200)[0]) <= {2, 4}
    assert model.predict(7, action_mask=[0, 0, 0, 0, 0, 1], deterministic=True)[0] == 5
    with pytest.raises(AssertionError, match="masked"):
        algorithm.briefly("Taxi-v4", action_masks=False, **settings)


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "a2c"))
def test_masks_from_a_method_hold_with_memory_and_in_workers(algorithm, tmp_path):
    algorithm.briefly(
        lambda: Masked(MultiDiscrete([3, 4])), "lstm", nlstm=4, num_env=2, num_workers=1, log_path=tmp_path
    )
    progress = logger.read_csv(tmp_path / "progress.csv")
    # Two choices of two allowed actions each, so the loss sees the masks too.
    assert progress.filter(like="policy_entropy").iloc[0, 0] == pytest.approx(np.log(4), abs=0.01)


@pytest.mark.parametrize(("mask", "cause"), [([0, 0, 0], "allows no action"), ([1, 1], "needs 3 entries")])
def test_an_impossible_mask_is_refused(mask, cause):
    class Env(Drift):
        def action_masks(self):
            return mask

    with pytest.raises(ValueError, match=cause):
        PPO2.briefly(Env)
    with pytest.raises(ValueError, match=cause):
        PPO2.briefly(Drift, total_timesteps=0).predict(np.zeros(3), action_mask=mask)


def test_a_mask_that_reset_leaves_out_is_not_ignored():
    class Env(Drift):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0, 1]}

    with pytest.raises(ValueError, match=r"reset\(\) gave none"):
        PPO2.briefly(Env)
