import contextlib

import gymnasium
import pytest
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from baselines.common.environments import EnvironmentSettings, open_environment
from baselines.common.errors import UsageError
from baselines.common.vec_env import DummyVecEnv, VecNormalize, as_vec_env
from tests.common.vec_env.test_gym_compatibility import Gym21, OldWrapper
from tests.support.sources import Duck, OwnVecEnv, Scripted
from tests.support.teams import Shifts


class Levels(Scripted):
    """Pays its level. Its other attributes have names that the library's wrappers use too."""

    level, scale, total_steps = 1, "mine", "mine"

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.level, *rest

    def raise_level(self, by, times=1):
        self.level += by * times
        return self.level


def limited():
    return gymnasium.wrappers.TimeLimit(Levels(), 9)


def opened(env, **settings):
    return contextlib.closing(open_environment(env, EnvironmentSettings(**settings), seed=0, cores=1))


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: limited, {}),
        (lambda: limited, {"num_workers": 2}),
        (lambda: VecNormalize(DummyVecEnv([limited] * 3), ret=False), {}),
        (lambda: OwnVecEnv([limited] * 3), {}),
        (lambda: Duck([limited] * 3), {}),
        (lambda: SyncVectorEnv([limited] * 3), {}),
        (lambda: AsyncVectorEnv([limited] * 3), {}),
    ],
)
def test_attributes_are_reached_beneath_every_wrapper(make, settings):
    with opened(make(), num_env=3, reward_scale=2, frame_stack=2, **settings) as environment:
        venv = environment.venv
        venv.reset()
        venv.set_attr("level", 5, indices=[0, -1])
        assert venv.env_method("raise_level", 2, times=3, indices=2) == [11]
        assert venv.get_attr("level") == [5, 1, 11]
        assert venv.get_attr("scale", 1) == venv.get_attr("total_steps", [0]) == ["mine"]
        with pytest.raises(AttributeError, match="levle"):
            venv.set_attr("levle", 2)
        venv.set_attr("scale", [1, 2, 3])
        assert venv.get_attr("scale") == [[1, 2, 3]] * 3
        with pytest.raises(AttributeError, match="levle"):
            venv.get_attr("levle")
        with pytest.raises(IndexError):
            venv.get_attr("level", 3)
        assert venv.step([0, 0, 0])[1].tolist() == [10, 2, 22]
        venv.close()


def test_an_old_environment_and_a_team_are_reached():
    old, team = Gym21(), Shifts()
    for given, core in ((OldWrapper(old), old), (team, team)):
        core.level = 1
        with opened(given) as environment:
            environment.venv.set_attr("level", 2)
            assert [core.level] == environment.venv.get_attr("level") == [2]


def test_a_pool_has_no_attributes_to_reach():
    pool = pytest.importorskip("envpool").make_gymnasium("CartPole-v1")
    with pytest.raises(UsageError, match="no separate environments"):
        as_vec_env(pool).set_attr("gravity", 1)
