import numpy as np
import pytest
from gymnasium import spaces

from baselines.common.vec_env import DummyVecEnv
from baselines.common.wrappers import as_gymnasium, as_gymnasium_space
from tests.common.vec_env.environments import Counter


def old_space(name, **attributes):
    return type(name, (), attributes)()


class Gym21:
    observation_space = old_space("Discrete", n=100)
    action_space = old_space("Discrete", n=2)

    def seed(self, seed):
        self.start = seed

    def reset(self):
        return self.start

    def step(self, action):
        return 99, 1.0, True, {"TimeLimit.truncated": bool(action)}


class Gym25(Gym21):
    def reset(self, *, seed=None, return_info=False):
        self.start = seed or self.start
        return self.start


class Gym26(Gym25):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed), {}

    def step(self, action):
        return 99, 1.0, not action, bool(action), {}


class OldWrapper:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self, **arguments):
        return self.env.reset(**arguments)


@pytest.mark.parametrize("version", [Gym21, Gym25, Gym26])
def test_every_version_of_gym_is_seeded_and_tells_time_outs_from_deaths(version):
    venv = DummyVecEnv([version, lambda: OldWrapper(version())])
    venv.seed(5)
    assert venv.observation_space == spaces.Discrete(100)
    assert venv.reset().tolist() == [5, 6]
    observations, _, dones, infos = venv.step([0, 1])
    assert (observations.tolist(), dones.tolist()) == ([5, 6], [True, True])
    assert [(info["terminal_observation"], info["TimeLimit.truncated"]) for info in infos] == [(99, False), (99, True)]


def test_an_observation_that_looks_like_a_pair_with_info_is_kept_whole():
    env = Gym21()
    env.observation_space = spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(2))])
    env.start = (1, {"a": 0})
    assert as_gymnasium(env).reset() == ((1, {"a": 0}), {})


def test_gymnasium_is_left_alone():
    env = Counter()
    assert as_gymnasium(env) is env


def test_spaces_convert_by_class_name():
    box = old_space("Box", low=np.zeros(2, np.uint8), high=np.full(2, 9, np.uint8), shape=(2,), dtype=np.uint8)
    parts = [old_space("MultiDiscrete", nvec=[2, 3]), old_space("MultiBinary", n=4)]
    converted = as_gymnasium_space(old_space("Dict", spaces={"z": box, "a": old_space("Tuple", spaces=parts)}))
    assert list(converted.items()) == [
        ("z", spaces.Box(0, 9, (2,), np.uint8)),
        ("a", spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(4)])),
    ]


def test_one_old_environment_cannot_be_two_copies():
    env = Gym21()
    with pytest.raises(ValueError, match="same environment twice"):
        DummyVecEnv([lambda: env] * 2)
