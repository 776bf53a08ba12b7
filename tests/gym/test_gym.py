"""The same behaviour from gym 0.15, with four values a step and seed(), and from gym 0.26."""

import importlib

import numpy as np
import pytest

from baselines import logger
from baselines.common import cmd_util
from baselines.common.environments import open_environment
from baselines.common.environments._ids import resolve_id
from baselines.common.errors import UsageError
from baselines.common.settings.config import EnvironmentSettings
from baselines.common.vec_env import SubprocVecEnv
from baselines.common.wrappers._episodes import Monitor
from tests.support.mpi import launch

CORRIDOR = "tests.gym.corridors:Corridor-v0"


def corridors():
    return importlib.import_module("tests.gym.corridors")


def is_old():
    return corridors().IS_OLD


def make(name="Corridor-v0"):
    import gym

    # The checker of gym 0.26 fails on NumPy 2.
    return gym.make(name, **({} if is_old() else {"disable_env_checker": True}))


def opened(env, **settings):
    return open_environment(env, EnvironmentSettings(**settings), seed=5, cores=1).venv


def start(seed):
    return np.random.default_rng(seed).random(1, np.float32)


@pytest.mark.parametrize(
    "build",
    [
        lambda: opened(CORRIDOR),
        lambda: opened(CORRIDOR, num_workers=1),
        lambda: opened("tests.gym.corridors:Taxi-v1"),
        lambda: opened(make),
        lambda: opened(make()),
        lambda: opened(corridors().Sign(make())),
        lambda: opened(corridors().Sign(Monitor(make(), None))),
        lambda: opened(Monitor(make(), None)),
        lambda: opened(cmd_util.make_vec_env(CORRIDOR, None, 1, 0, flatten_dict_observations=False)),
        lambda: cmd_util.make_vec_env(CORRIDOR, None, 1, 5, flatten_dict_observations=False),
    ],
)
def test_seeds_scores_deaths_and_time_outs(build):
    with build() as venv:
        assert venv.reset()["place"][0] == start(5)
        infos = [venv.step([action])[3][0] for action in (0, 0, 0, 0, 0, 1)]
    endings = [(info["episode"]["r"], info["TimeLimit.truncated"]) for info in infos if "episode" in info]
    assert endings == [(8, True), (4, False)]
    assert infos[3]["terminal_observation"]["place"] == pytest.approx(start(5) + 4)


@pytest.mark.parametrize("workers", [0, 1])
def test_settings_and_rendering_reach_an_id(workers):
    options = {"pay": 3.0, "render_mode": "rgb_array"}
    with opened(CORRIDOR, env_kwargs=options, frame_skip=3, max_episode_steps=2, num_workers=workers) as venv:
        venv.reset()
        venv.step([0])
        assert venv.get_images()[0].tolist() == np.full((2, 2, 3), 3).tolist()
        _, (reward,), _, (info,) = venv.step([0])
    assert (reward, info["cost"], info["episode"]["r"], info["TimeLimit.truncated"]) == (9, 3, 18, True)


def test_wrappers_speak_the_environments_own_api():
    env = cmd_util.make_env(CORRIDOR, None, seed=1, reward_scale=2)
    assert (env.reset() if is_old() else env.reset()[0]) == start(1)
    step = env.step(1)
    assert (len(step), step[1], step[-1]["episode"]["r"]) == (4 if is_old() else 5, 4, 2)


def test_the_prefix_picks_gyms_own_environment():
    env = make("CartPole-v1")
    expected = (env.seed(5), env.reset())[1] if is_old() else env.reset(seed=5)[0]
    np.testing.assert_allclose(opened("gym:CartPole-v1").reset()[0], expected, rtol=1e-6)
    assert resolve_id("gym:CartPole-v1").family == "classic_control"
    assert resolve_id("gym:CartPole-v1").spec.entry_point.startswith("gym.")
    assert resolve_id("CartPole-v1").spec.entry_point.startswith("gymnasium.")
    with pytest.raises(UsageError, match="Did you mean CartPole-v1"):
        resolve_id("gym:Cartpole-v1")
    with pytest.raises(UsageError, match="unexpected keyword argument 'pays'"):
        opened(CORRIDOR, env_kwargs={"pays": 1})


def test_gyms_objects_run_in_workers():
    with SubprocVecEnv([make] * 2, in_series=2, context="fork") as venv:
        venv.seed(1)
        assert venv.reset()["place"].tolist() == [start(1), start(2)]


def test_an_id_that_a_script_registers_with_gym_runs_in_workers():
    script = """
import gym
from baselines.common.environments import EnvironmentSettings, open_environment

class Seven(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(8)
    def reset(self):
        return 7

gym.register("Seven-v0", entry_point="__main__:Seven", max_episode_steps=3)
print(open_environment("Seven-v0", EnvironmentSettings(num_workers=1), seed=0, cores=1).venv.reset())
"""
    finished = launch(0, "-c", script)
    assert finished.stdout == "[7]\n", finished.stderr


def test_ppo_learns_to_stay_alive(tmp_path):
    from baselines import ppo2

    settings = {"total_timesteps": 4096, "nsteps": 128, "num_env": 2, "lr": 3e-3, "seed": 0}
    ppo2.fit("mlp", CORRIDOR, log_path=tmp_path, **settings).close()
    scores = logger.read_csv(tmp_path / "progress.csv")["eprewmean"]
    assert scores.iloc[0] < 5 and 7.5 < scores.iloc[-1] <= 8  # chance is 3.75
