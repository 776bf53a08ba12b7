import gymnasium
import numpy as np

from baselines.common.environments import open_environment
from baselines.common.settings.config import EnvironmentSettings
from baselines.common.wrappers import ClipActionsWrapper, RewardScaler, TimeLimit
from baselines.common.wrappers._atari import FrameStack
from baselines.common.wrappers._episodes import Monitor


class OldCounter:
    """Counts up from its seed, in the API of gym before 0.26."""

    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    start = 0

    def seed(self, seed):
        self.start = seed

    def reset(self):
        self.count = self.start
        return np.float32([self.count])

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), float(action[0]), False, {}


def test_wrappers_speak_the_old_api_of_an_old_environment():
    env = Monitor(FrameStack(RewardScaler(TimeLimit(ClipActionsWrapper(OldCounter()), 2), 3), 2), None)
    env.seed(5)
    assert np.asarray(env.reset()).tolist() == [5, 5]
    _, reward, done, info = env.step([9.0])
    assert (reward, done, info["raw_reward"]) == (3.0, False, 1.0)
    observation, _, done, info = env.step([0.5])
    assert (np.asarray(observation).tolist(), done) == ([6, 7], True)
    assert (info["TimeLimit.truncated"], info["episode"]["r"]) == (True, 1.5)


def test_a_wrapped_old_environment_opens_with_its_seed_and_raw_score():
    env = RewardScaler(TimeLimit(OldCounter(), 1), 3)
    venv = open_environment(env, EnvironmentSettings(), seed=7, cores=1).venv
    assert venv.reset().tolist() == [[7]]
    _, rewards, _, (info,) = venv.step(np.ones((1, 1)))
    assert (rewards[0], info["episode"]["r"], info["TimeLimit.truncated"]) == (3, 1, True)


def test_gymnasium_can_set_an_attribute_through_a_wrapper():
    env = RewardScaler(gymnasium.make("CartPole-v1"))
    env.set_wrapper_attr("gravity", 1.0)
    assert (env.unwrapped.gravity, env.spec.id) == (1.0, "CartPole-v1")
