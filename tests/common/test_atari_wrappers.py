import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import RecordEpisodeStatistics

from baselines.common import atari_wrappers as atari
from baselines.common.environments import open_environment
from baselines.common.environments._ids import resolve_id
from baselines.common.settings.config import EnvironmentSettings
from baselines.common.wrappers._episodes import Monitor


class ScriptedGame(gymnasium.Env):
    """Pays 5 a step, loses a life at step 4 and ends at step `length`."""

    observation_space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, length):
        self.length, self.ale = length, self

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "UP"]

    def lives(self):
        return 2 if self.steps < 4 else 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros((8, 8, 3), np.uint8), {}

    def step(self, action):
        assert self.steps < self.length
        self.steps += 1
        return np.zeros((8, 8, 3), np.uint8), 5.0, self.steps == self.length, False, {}


STACKS = {
    "bare": atari.wrap_deepmind,
    "monitor inside": lambda game: atari.wrap_deepmind(Monitor(game, None)),
    "recorder outside": lambda game: RecordEpisodeStatistics(atari.wrap_deepmind(game)),
}


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("length", [5, 6, 7, 9])  # ends on the no-op, on FIRE, on the step after it, and in play
def test_every_game_is_scored_once_and_whole(stack, length):
    venv = open_environment(STACKS[stack](ScriptedGame(length)), EnvironmentSettings(), seed=0, cores=1).venv
    venv.reset()
    infos = [venv.step(np.array([0]))[3][0] for _ in range(13)]
    episodes = [(info["episode"]["r"], info["episode"]["l"]) for info in infos if "episode" in info]
    assert episodes == [(5 * length, length)] * (3 if length == 9 else 6)
    assert not any("episode" in info for info in infos if info.get("life_lost"))


def test_another_projects_life_wrapper_also_gives_whole_games():
    class EpisodicLifeEnv(gymnasium.Wrapper):
        was_real_done = True

        def step(self, action):
            frame, reward, self.was_real_done, _, info = self.env.step(action)
            return frame, reward, self.was_real_done or self.env.unwrapped.steps == 4, False, info

        def reset(self, **options):
            return self.env.reset(**options) if self.was_real_done else (self.env.step(0)[0], {})

    venv = open_environment(EpisodicLifeEnv(ScriptedGame(9)), EnvironmentSettings(), seed=0, cores=1).venv
    venv.reset()
    infos = [venv.step(np.array([0]))[3][0] for _ in range(16)]
    assert [info["episode"]["r"] for info in infos if "episode" in info] == [45, 45]


def test_a_monitor_outside_the_stack_sums_raw_rewards_over_lives():
    env = Monitor(atari.ClipRewardEnv(atari.EpisodicLifeEnv(ScriptedGame(7))), None)
    for steps in (4, 2):
        env.reset()
        for _ in range(steps):
            env.step(0)
    assert env.get_episode_rewards() == [30]  # it cannot see the step taken inside the reset


def test_a_real_game_scores_raw_points_over_all_lives():
    opened = open_environment("SpaceInvadersNoFrameskip-v4", EnvironmentSettings(), seed=0, cores=1)
    assert opened.venv.reset().shape == (1, 84, 84, 4)
    steps = [opened.venv.step(np.array([1]))]
    while "episode" not in steps[-1][3][0]:
        steps.append(opened.venv.step(np.array([1])))
    infos = [step[3][0] for step in steps]
    assert sum("life_lost" in info for info in infos) == 2
    assert {step[1][0] for step in steps} == {0, 1}
    assert infos[-1]["episode"]["r"] == sum(info["raw_reward"] for info in infos) > 100


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "Pong-v4", "FreewayNoFrameskip-v4", "Pong-ramNoFrameskip-v4"])
def test_a_step_is_four_frames(name):
    opened = open_environment(name, EnvironmentSettings(env_kwargs={"max_episode_steps": 9}), seed=0, cores=1)
    assert opened.venv.reset().shape == ((1, 4 * 128) if "-ram" in name else (1, 84, 84, 4))
    frames = [opened.venv.step(np.array([0]))[3][0]["episode_frame_number"] for _ in range(5)]
    assert np.diff(frames).tolist() == [4] * 4
    assert f"Sticky-action probability: {0.25 if 'v5' in name else 0}" in opened.notes


@pytest.mark.parametrize("skip", [4, 7])
def test_make_atari_equals_the_plain_wrappers(skip):
    name = "ALE/Breakout-v5"
    fast = atari.make_atari(name) if skip == 4 else atari.make_game(resolve_id(name).spec, {}, skip=skip)
    plain = atari.MaxAndSkipEnv(atari.NoopResetEnv(gymnasium.make(name, frameskip=1)), skip)
    np.testing.assert_equal(fast.reset(seed=1), plain.reset(seed=1))
    for action in np.random.default_rng(0).integers(4, size=2000):
        ours, expected = fast.step(action), plain.step(action)
        assert ours[1:] == expected[1:]
        if ours[2]:
            break
        assert np.array_equal(ours[0], expected[0])
    assert ours[2]


def test_stacked_and_scaled_frames():
    env = atari.wrap_deepmind(atari.make_atari("PongNoFrameskip-v4"), frame_stack=True, scale=True)
    first, _ = env.reset(seed=0)
    second = env.step(0)[0]
    assert env.observation_space.contains(np.asarray(second))
    assert (second.shape, second.dtype, second.count()) == ((84, 84, 4), np.float32, 4)
    assert np.array_equal(first.frame(3), second.frame(2))
    assert second[40, 40, 3] == pytest.approx(87 / 255)  # the grey of Pong's court
