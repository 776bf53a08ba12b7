"""A seed reaches environments that draw from the global streams."""

import random

import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv

from baselines.common.environments import EnvironmentSettings, open_environment
from baselines.common.recording import record
from baselines.common.vec_env import SubprocVecEnv, VecFrameStack, as_vec_env
from tests.support.sources import GlobalDraws


@pytest.mark.parametrize(
    "make",
    [
        lambda: (GlobalDraws, {"num_env": 2}),
        lambda: (GlobalDraws, {"num_env": 2, "num_workers": 1}),
        lambda: (SubprocVecEnv([lambda: GlobalDraws(0)] * 2, context="fork"), {}),
        lambda: (AsyncVectorEnv([lambda: GlobalDraws(0)] * 2), {}),
    ],
)
def test_a_seed_repeats_global_draws_and_copies_differ(make, tmp_path):
    def draws(seed):
        env, settings = make()
        before = np.random.get_state()[1:3], random.getstate()
        record(env, tmp_path / "data.npz", num_timesteps=3, seed=seed, overwrite=True, **settings)
        np.testing.assert_equal((np.random.get_state()[1:3], random.getstate()), before)
        np.random.random(), random.random()
        if not settings:
            env.close()
        return np.load(tmp_path / "data.npz")["next_obs"]

    first = draws(0)
    np.testing.assert_array_equal(draws(0), first)
    assert len(np.unique(first[..., :2])) == 12
    assert not np.isin(draws(100)[..., :2], first).any()


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_the_summary_says_that_no_seed_reaches_envpool():
    pool = pytest.importorskip("envpool").make_gymnasium("CartPole-v1", seed=7)
    opened = open_environment(VecFrameStack(as_vec_env(pool), 2), EnvironmentSettings(), seed=1, cores=1)
    assert "seed=7" in opened.own_seed and opened.own_seed in opened.notes[-1]
