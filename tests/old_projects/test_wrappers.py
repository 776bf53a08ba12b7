"""What old projects ask of wrappers. Those that need the real gym are in tests/gym."""

import sys

import gymnasium
import numpy as np
import pytest

from baselines.bench import Monitor
from baselines.common import cmd_util, retro_wrappers
from baselines.common.atari_wrappers import FrameStack, make_atari, wrap_deepmind
from baselines.common.errors import UsageError
from baselines.common.vec_env import DummyVecEnv

PONG = "PongNoFrameskip-v4"
MAKERS = [
    lambda: make_atari(PONG),
    lambda: wrap_deepmind(Monitor(make_atari(PONG), None, allow_early_resets=True), frame_stack=True),
    lambda: cmd_util.make_env("CartPole-v1", None, seed=1),
    lambda: cmd_util.make_mujoco_env("Hopper-v5", 1),
]


@pytest.mark.parametrize("make", MAKERS)
def test_a_call_of_seed_selects_four_values_and_seeds_as_reset_does(make):
    old, new = make(), make()
    assert old.seed(7) == [7]
    first, _ = new.reset(seed=7)
    assert np.array_equal(old.reset(), first)
    for _ in range(5):
        action = new.action_space.sample()
        observation, reward, terminated, truncated, _ = new.step(action)
        got, *rest, info = old.step(action)
        assert np.array_equal(got, observation) and rest == [reward, terminated or truncated] and isinstance(info, dict)
    assert np.array_equal(old.reset(), new.reset()[0])  # and only the first reset is seeded


def test_the_choice_reaches_wrappers_that_were_put_on_before():
    game = make_atari(PONG, max_episode_steps=2)
    env = Monitor(game, None)
    game.seed(0)
    env.reset()
    _, (_, _, done, info) = env.step(0), env.step(0)
    assert done and info["TimeLimit.truncated"] and info["episode"]["l"] == 2
    assert env.get_action_meanings()[0] == "NOOP" and env.render(mode="rgb_array").shape == (210, 160, 3)
    with DummyVecEnv([lambda: env]) as venv:
        venv.reset()
        assert [venv.step([0])[2][0] for _ in range(4)] == [False, True] * 2


def test_until_then_gymnasium_sets_an_attribute_on_the_layer_that_has_it():
    monitor = cmd_util.make_env("CartPole-v1", None)
    retro_wrappers.RewardScaler(monitor).set_wrapper_attr("total_steps", 7)
    assert monitor.total_steps == 7


def test_a_vec_env_goes_on_when_its_environment_is_seeded_later():
    with DummyVecEnv([lambda: cmd_util.make_env("CartPole-v1", None)]) as venv:
        for _ in range(2):
            venv.envs[0].seed(3)
            assert np.array_equal(venv.reset()[0], gymnasium.make("CartPole-v1").reset(seed=3)[0])
            assert venv.step([0])[1] == [1]


def test_the_library_itself_never_makes_that_choice():
    class Own:
        """A wrapper for five values, whose reset takes no seed."""

        def __init__(self, env):
            self.env = env

        def __getattr__(self, name):
            return getattr(self.env, name)

        def reset(self):
            observation, info = self.env.reset()
            return observation, info

    with DummyVecEnv([lambda: Own(make_atari(PONG))]) as venv:
        venv.seed(0)
        assert venv.reset().shape == (1, 210, 160, 3)
    assert not hasattr(Monitor(gymnasium.make("CartPole-v1"), None), "seed")


class Counter(gymnasium.Env):
    """Shows its step count, and pays its action."""

    observation_space = gymnasium.spaces.Box(0, 255, (1, 2, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(9)

    def reset(self, **options):
        self.actions = []
        return np.zeros((1, 2, 3), np.uint8), {}

    def step(self, action):
        self.actions.append(action)
        return np.full((1, 2, 3), len(self.actions) % 256, np.uint8), float(np.sum(action)), False, False, {}


def test_a_subclass_decides_how_frames_are_stacked():
    class ChannelsFirst(FrameStack):
        def _get_ob(self):
            return np.concatenate(list(self.frames)[-self.k :], axis=0)

    with DummyVecEnv([lambda: ChannelsFirst(Counter(), 3)]) as venv:
        assert venv.reset().shape == (1, *venv.observation_space.shape) == (1, 3, 2, 3)
        venv.step([0])
        assert venv.step([0])[0][0, :, 0, 0].tolist() == [0, 1, 2]


def test_only_the_first_frame_of_a_step_can_stick():
    def frames(**seed):
        env = retro_wrappers.StochasticFrameSkip(Counter(), n=3, stickprob=0.25)
        env.seed(1)
        env.reset(**seed)
        rewards = [env.step(action)[1] for action in range(1000)]
        played = np.reshape(env.unwrapped.actions, (-1, 3))
        assert rewards == played.sum(axis=1).tolist()
        return np.arange(1000)[:, None] - played

    lags = frames()
    assert not lags[0].any() and not lags[:, 1:].any() and set(lags[:, 0]) == {0, 1}
    assert lags[:, 0].mean() == pytest.approx(0.25, abs=0.04)
    assert np.array_equal(lags, frames(seed=1)) and not np.array_equal(lags, frames(seed=2))


def test_going_back_costs_nothing_and_the_score_stays_raw():
    env = retro_wrappers.RewardScaler(retro_wrappers.AllowBacktracking(Counter()), 10)
    for _ in range(2):
        env.reset()
        steps = [env.step(move) for move in (2, -3, 2, 2)]
        assert [(reward, info["raw_reward"]) for _, reward, _, _, info in steps] == [(20, 2), (0, -3), (0, 2), (10, 2)]


def test_sonics_buttons_and_frames():
    env = retro_wrappers.wrap_deepmind_retro(retro_wrappers.SonicDiscretizer(Counter()))
    env.reset()
    observation, reward, *_ = [env.step(action) for action in range(env.action_space.n)][5]
    pressed = [np.flatnonzero(buttons).tolist() for buttons in env.unwrapped.actions]
    assert pressed == [[6], [7], [5, 6], [5, 7], [5], [0, 5], [0]]
    assert (observation.shape, reward) == ((84, 84, 4), 1) and observation[0, 0] * 255 == pytest.approx([3, 4, 5, 6])


def test_a_missing_emulator_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_retro", None)
    with pytest.raises(UsageError, match=r"baselines\[retro\]"):
        retro_wrappers.make_retro(game="Airstriker-Genesis")
