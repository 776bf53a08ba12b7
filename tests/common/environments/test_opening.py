import contextlib
import functools
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit, TransformReward

from baselines.common.environments import open_environment
from baselines.common.errors import UsageError
from baselines.common.settings.config import EnvironmentSettings
from baselines.common.vec_env import DummyVecEnv


def opened(env, **settings):
    return open_environment(env, EnvironmentSettings(**settings), seed=3, cores=2)


def cart(steps=4):
    return gymnasium.make("CartPole-v1", max_episode_steps=steps)


def tenfold(env):
    return TransformReward(env, lambda reward: 10 * reward)


three_steps = functools.partial(TimeLimit, max_episode_steps=3)
SHORT = {"max_episode_steps": 4}


@pytest.mark.parametrize(
    ("env", "settings", "reward", "score", "length"),
    [
        ("CartPole-v1", {"env_kwargs": SHORT, "reward_scale": 0.5}, 0.5, 4, 4),
        ("CartPole-v1", {"wrappers": [tenfold, three_steps]}, 10, 3, 3),
        ("CartPole-v1", {"env_kwargs": SHORT, "wrappers": "gymnasium.wrappers:RecordEpisodeStatistics"}, 1, 4, 4),
        (cart, {"env_kwargs": {"steps": 2}}, 1, 2, 2),
        (lambda: three_steps(tenfold(cart())), {}, 10, 3, 3),
        (lambda: RecordEpisodeStatistics(tenfold(cart())), {}, 10, 40, 4),
        (lambda: RecordEpisodeStatistics(cart()), {"wrappers": three_steps}, 1, 3, 3),
        (tenfold(cart()), {}, 10, 4, 4),
        (DummyVecEnv([lambda: RecordEpisodeStatistics(cart())]), {"reward_scale": 2}, 2, 4, 4),
    ],
)
def test_each_episode_has_one_raw_score(env, settings, reward, score, length):
    venv = opened(env, **settings).venv
    assert venv.reports_episodes
    venv.reset()
    for step in range(1, 13):
        _, rewards, dones, (info,) = venv.step(np.array([step % 2]))
        assert rewards[0] == reward
        assert dones[0] == ("episode" in info) == (step % length == 0)
        assert not dones[0] or (info["episode"]["r"], info["episode"]["l"]) == (score, length)


@pytest.mark.parametrize("env", ["CartPole-v1", cart, gymnasium.make_vec("CartPole-v1", 2, "sync")])
def test_copies_are_seeded_in_turn(env):
    observations = opened(env, num_env=2, frame_stack=2).venv.reset()
    np.testing.assert_equal(observations[:, 4:], [cart().reset(seed=seed)[0] for seed in (3, 4)])


def test_a_step_of_a_plain_id_passes_one_wrapper_and_the_time_limit():
    (env,) = opened("CartPole-v1").venv.envs
    assert isinstance(env.env, TimeLimit) and env.env.env is env.unwrapped


@pytest.mark.parametrize(("copies", "notes"), [(4, []), (64, ["Environment workers: 2"])])
def test_cheap_steps_go_to_workers_only_in_bulk(copies, notes):
    with contextlib.closing(opened("InvertedPendulum-v5", num_env=copies)) as environment:
        assert environment.notes == notes


def test_workers_do_not_change_results():
    results = []
    for workers in (0, None):
        environment = opened("ALE/Breakout-v5", num_env=3, num_workers=workers)
        environment.venv.reset()
        results.append([environment.venv.step(np.full(3, step % 4))[:3] for step in range(40)])
        environment.close()
    assert "Environment workers: 2" in environment.notes
    assert environment.venv.unwrapped.closed
    np.testing.assert_equal(*results)


def test_a_users_objects_come_back_open_and_unchanged():
    closed = []
    inner = cart()
    inner.close = lambda: closed.append(True)
    env = tenfold(inner)
    opened(env).close()
    opened(DummyVecEnv([lambda: env]), frame_stack=2).close()
    assert env.env is inner
    assert not closed
    opened(lambda: env).close()
    assert closed


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (cart(), {"num_env": 4}, "num_env=4 cannot apply"),
        (cart(), {"env_kwargs": SHORT}, "env_kwargs cannot apply"),
        (DummyVecEnv([cart] * 2), {"num_env": 4}, "env has 2"),
        (DummyVecEnv([cart]), {"wrappers": tenfold}, "wrappers cannot apply"),
        (DummyVecEnv([cart]), {"num_workers": 1}, "num_workers cannot apply"),
        ("CartPole-v1", {"num_workers": 2}, "exceeds num_env=1"),
        ("CartPole-v1", {"env_type": "atari"}, "needs an Atari game"),
        ("CartPole-v1", {"wrappers": "gymnasium.wrappers:TimeLimits"}, "Did you mean TimeLimit"),
        ("Pendulum-v1", {"env_kwargs": {"gg": 1}}, "unexpected keyword argument 'gg'$"),
        ("Pendulum-v1", {"env_kwargs": {"gg": 1}, "num_workers": 1}, "^Pendulum-v1 cannot be made"),
        ("ALE/Pong-v5", {"env_kwargs": {"frameskip": 2}}, "Drop frameskip"),
        ("Taxi-v4", {"frame_stack": 2}, "Box observations"),
        (lambda: None, {}, "must return one environment"),
        (lambda: DummyVecEnv([cart]), {}, "must return one environment"),
        (functools.partial(tenfold, cart()), {"num_env": 2}, "same environment twice"),
        (7, {}, "must be an id"),
    ],
)
def test_what_cannot_apply_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        opened(env, **settings)


def test_a_scripts_own_id_runs_in_workers_and_nothing_else_is_printed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys
import gymnasium
from baselines.common.environments import EnvironmentSettings, open_environment

class Seven(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(8)
    def reset(self, *, seed=None, options=None):
        return 7, {}

gymnasium.register("Seven-v0", "__main__:Seven")
print(open_environment("Seven-v0", EnvironmentSettings(num_env=2, num_workers=1), seed=0, cores=1).venv.reset())
for name, workers in (("CartPole-v0", 0), ("Hopper-v4", 0), ("Pong-v4", 0), ("Pong-v4", 1)):
    open_environment(name, EnvironmentSettings(num_workers=workers), seed=0, cores=1).close()
assert not {"tensorflow", "mpi4py", "pandas"} & set(sys.modules)
""")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[7 7]\n", "")


def test_every_copy_that_was_made_is_closed_when_a_wrapper_fails():
    made, closed = [], []

    def factory():
        made.append(env := gymnasium.make("CartPole-v1"))
        env.close = lambda: closed.append(env)
        return env

    def fails_on_the_second(env):
        return env if len(made) == 1 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        open_environment(factory, EnvironmentSettings(num_env=3, wrappers=[fails_on_the_second]), seed=0, cores=1)
    assert len(made) == 2 and closed == made[::-1]
