"""Our five tasks, with Gymnasium's as the oracle."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from baselines import a2c, ppo2
from baselines.common._resolution import resolve
from baselines.common.evaluation import evaluate

# States from all over, well beyond those of random play, so that walls, wraps and goals are met.
STATES = {
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "Acrobot-v1": ([-np.pi, -np.pi, -12.5, -28], [np.pi, np.pi, 12.5, 28]),
    "Pendulum-v1": ([-20, -8], [20, 8]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
}
each_task = pytest.mark.parametrize("task", STATES)


def both(task, **options):
    return gymnasium.make(f"tensor/{task}", **options), gymnasium.make(task, **options)


@each_task
def test_each_step_is_gymnasiums(task):
    (ours, theirs), random, endings = both(task), np.random.default_rng(0), set()
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
    ours.action_space.seed(0)
    for _ in range(1000):
        ours.reset(), theirs.reset()
        state, action = np.float32(random.uniform(*STATES[task])), ours.action_space.sample()
        ours.unwrapped.state, theirs.unwrapped.state = state[None], np.float64(state)
        (seen, reward, ended, *_), expected = ours.step(action), theirs.step(action)
        # At its highest speeds, Acrobot's step magnifies float32's rounding some thousand times.
        assert_allclose(seen, expected[0], atol=5e-3 if task == "Acrobot-v1" else 1e-5, strict=True)
        assert reward == pytest.approx(expected[1], abs=2e-5) and ended is bool(expected[2])
        endings.add(ended)
    assert endings == {False, task != "Pendulum-v1"}


@each_task
def test_episodes_start_as_gymnasiums_do(task):
    def starts(env):
        return np.quantile([env.reset(seed=seed)[0] for seed in range(2000)], [0.001, 0.25, 0.5, 0.75, 0.999], axis=0)

    ours, theirs = map(starts, both(task))
    assert (np.abs(ours - theirs) <= 0.06 * np.ptp(theirs, axis=0)).all()


@each_task
def test_a_frame_is_gymnasiums(task):
    ours, theirs = both(task, render_mode="rgb_array")
    ours.reset(seed=0), theirs.reset()
    theirs.unwrapped.state = ours.unwrapped.state[0]
    assert_array_equal(ours.render(), theirs.render())


@each_task
def test_the_presets_are_those_of_gymnasiums_id(task):
    for config in (ppo2.Config, a2c.Config):
        ours, theirs = (resolve(config, None, env, {"preset": "task"}) for env in (f"tensor/{task}", task))
        assert ours == theirs and ours.preset != "none"


def test_an_agent_trained_in_tensors_plays_gymnasiums():
    with ppo2.fit(None, "tensor/CartPole-v1", total_timesteps=100_000, seed=0, log_interval=100) as model:
        assert np.mean(evaluate(model, "CartPole-v1", deterministic=True, seed=0)) > 475
