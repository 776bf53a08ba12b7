"""Old projects' own code on the library's plumbing, with the real gym and the real emulator."""

import copy
import importlib
import pickle

import gymnasium
import numpy as np
import pytest

from baselines import ppo2
from baselines.common import retro_wrappers
from baselines.common.atari_wrappers import make_atari, wrap_deepmind
from baselines.common.spaces import Spaces
from baselines.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecExtractDictObs, VecFrameStack, VecNormalize
from tests.gym.test_gym import corridors, is_old
from tests.support.mpi import launch


@pytest.fixture
def gym():
    return importlib.import_module("gym")


def corridor():
    return (corridors().OldCorridor if is_old() else corridors().NewCorridor)(pay=1)


@pytest.mark.parametrize("kind", [DummyVecEnv, SubprocVecEnv])
def test_a_vec_env_shows_spaces_of_gym_that_are_still_gymnasiums(gym, kind):
    with kind([corridor]) as venv:
        wrapped = VecFrameStack(VecNormalize(VecExtractDictObs(venv, "place")), 2)
        shown = {"Discrete": wrapped.action_space, "Box": wrapped.observation_space, "Dict": venv.observation_space}
        for name, space in shown.items():
            for each in (space, copy.deepcopy(space), pickle.loads(pickle.dumps(space))):
                assert isinstance(each, getattr(gym.spaces, name)) and isinstance(each, getattr(gymnasium.spaces, name))
                assert type(each).__name__ == name and each == space and each.contains(each.sample())
        assert gym.spaces.Discrete(2) == venv.action_space == gymnasium.spaces.Discrete(2) != gym.spaces.Discrete(3)
        assert venv.action_space != gym.spaces.Discrete(3) and wrapped.reset().shape == (1, 2)
        assert b"gym." not in pickle.dumps(Spaces(venv.observation_space, venv.action_space).observation)
    with DummyVecEnv([lambda: gymnasium.make("CartPole-v1")]) as venv:
        assert type(venv.action_space) is gymnasium.spaces.Discrete


def test_in_tf1_mode_so_do_those_that_workers_made_with_gymnasium():
    script = """
import baselines.tf1, gym
from baselines.common.cmd_util import make_vec_env
print(isinstance(make_vec_env("CartPole-v1", None, 2, 0).action_space, gym.spaces.Discrete))
"""
    assert launch(0, "-c", script).stdout.split() == ["True"]


def test_so_does_a_subclass(gym):
    class Own(VecEnv):
        reset = step_async = step_wait = None

    parts = [gym.spaces.MultiDiscrete([2, 3]), gym.spaces.MultiBinary(2)]
    space = Own(1, gym.spaces.Tuple(parts), parts[0]).observation_space
    assert isinstance(space, gym.spaces.Tuple) and all(map(isinstance, space.spaces, map(type, parts)))


def test_gyms_wrappers_go_on_and_between_ours_after_seed(gym):
    class Own(gym.Wrapper):
        def step(self, action):
            observation, reward, done, info = self.env.step(action)
            return observation, reward, done, {**info, "own": True}

    def make():
        game = make_atari("PongNoFrameskip-v4", max_episode_steps=9)
        env = Own(wrap_deepmind(Own(game)))
        env.seed(0)
        assert isinstance(game.action_space, gym.spaces.Discrete)
        return env

    assert len(make_atari("PongNoFrameskip-v4").reset()) == 2  # with gym imported, and no call of seed
    env = make()
    assert env.reset().shape == (84, 84, 1) and env.step(0)[3]["own"]
    episodes = []
    callbacks = [lambda run: episodes.append(run.tally.episodes)]
    ppo2.learn(network="cnn_small", env=DummyVecEnv([make]), total_timesteps=16, nsteps=16, callbacks=callbacks)
    assert episodes == [2] and isinstance(DummyVecEnv([make]).action_space, gym.spaces.Discrete)


def test_the_game_that_comes_with_the_emulator():
    pytest.importorskip("stable_retro")

    def play():
        env = retro_wrappers.wrap_deepmind_retro(
            retro_wrappers.make_retro(game="Airstriker-Genesis-v0", max_episode_steps=30)
        )
        env.seed(0)
        env.action_space.seed(0)
        env.reset()
        observations, _, dones, _ = zip(*(env.step(env.action_space.sample()) for _ in range(30)), strict=True)
        env.close()
        assert dones == (False,) * 29 + (True,)
        return np.array(observations)

    frames = play()
    assert frames.shape == (30, 84, 84, 4) and frames.std(axis=0).any() and np.array_equal(frames, play())
