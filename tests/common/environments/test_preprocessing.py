import dataclasses
import functools
import os
import subprocess
import sys
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformReward

from baselines.common._resolution import resolve
from baselines.common.atari_wrappers import make_atari
from baselines.common.environments import open_environment
from baselines.common.errors import UsageError
from baselines.common.settings.config import EnvironmentSettings, RunConfig
from baselines.common.vec_env import DummyVecEnv
from baselines.common.wrappers import RewardScaler
from baselines.common.wrappers._atari import MaxAndSkipEnv
from baselines.common.wrappers._episodes import Monitor


class Clock(gymnasium.Env):
    """Frame n shows n, pays n, costs 10n and uses 2 fuel, in one reused info. It dies at frame 7."""

    action_space = Discrete(2)

    def __init__(self, shape=(1,)):
        self.observation_space, self.info = Box(0, 255, shape, np.uint8), {}

    def reset(self, *, seed=None, options=None):
        self.frame = 0
        return np.zeros(self.observation_space.shape, np.uint8), {}

    def step(self, action):
        self.frame += 1
        self.info.update(cost=10 * self.frame, fuel=2, frame=self.frame)
        observation = np.full(self.observation_space.shape, self.frame, np.uint8)
        return observation, self.frame, self.frame == 7, False, self.info


def opened(env, **settings):
    return open_environment(env, RunConfig(**settings), seed=0, cores=1)


def play(venv, steps, action=0):
    venv.reset()
    return [[part[0] for part in venv.step(np.array([action]))] for _ in range(steps)]


@pytest.mark.parametrize("env", [Clock, Clock(), lambda: Monitor(Clock(), None)])
def test_frame_skip_sums_rewards_costs_and_logged_totals_and_stops_at_the_end(env):
    environment = opened(env, frame_skip=3, info_keywords=["sum:fuel", "frame"])
    steps = play(environment.venv, 3)
    assert [(reward, done, info["cost"], info["fuel"], info["frame"]) for _, reward, done, info in steps] == [
        (6, False, 60, 6, 3),
        (15, False, 150, 6, 6),
        (7, True, 70, 2, 7),
    ]
    assert steps[-1][3]["episode"]["r"] == 28
    assert "Preprocessing: frame_skip=3" in environment.notes


def test_the_atari_skip_sums_costs_and_raw_rewards():
    env = MaxAndSkipEnv(RewardScaler(Clock(), 2))
    env.reset()
    _, reward, _, _, info = env.step(0)
    assert (reward, info["raw_reward"], info["cost"]) == (20, 10, 100)


@pytest.mark.parametrize(
    "env", [Clock, lambda: Monitor(Clock(), None, True), lambda: TransformReward(Clock(), lambda reward: 0)]
)
def test_a_time_limit_counts_the_agents_steps_and_is_a_time_out(env):
    steps = play(opened(env, frame_skip=2, frame_stack=2, max_episode_steps=2).venv, 4)
    assert [step[2] for step in steps] == [False, True] * 2
    for info in (steps[1][3], steps[3][3]):
        assert info["TimeLimit.truncated"]
        assert (info["terminal_observation"].tolist(), info["episode"]["r"]) == ([2, 4], 10)


def test_a_death_at_the_limit_is_no_time_out():
    assert play(opened(Clock, max_episode_steps=7).venv, 7)[-1][3]["TimeLimit.truncated"] is False


@pytest.mark.parametrize(("settings", "length"), [({"max_episode_steps": 250}, 250), ({"frame_skip": 4}, 50)])
def test_an_ids_own_limit_counts_frames_and_gives_way_to_the_setting(settings, length):
    episode = play(opened("MountainCar-v0", **settings).venv, length)[-1][3]["episode"]
    assert (episode["l"], episode["r"]) == (length, -length * settings.get("frame_skip", 1))


@pytest.mark.parametrize(
    ("shape", "settings", "expected", "channels"),
    [
        ((9, 8, 3), {}, (9, 8, 3), [2, 2, 2]),
        ((9, 8, 3), {"frame_stack": 2}, (9, 8, 6), [1, 1, 1, 2, 2, 2]),
        ((3, 9, 8), {"frame_stack": 2}, (9, 8, 6), [1, 1, 1, 2, 2, 2]),
        ((9, 8), {"frame_stack": 3}, (9, 8, 3), [0, 1, 2]),
        ((9, 8, 3), {"grayscale": True, "frame_stack": 2}, (9, 8, 2), [1, 2]),
        ((9, 8, 3), {"frame_size": 4}, (4, 4, 3), [2, 2, 2]),
    ],
)
def test_images_are_stacked_as_channels(shape, settings, expected, channels):
    venv = opened(functools.partial(Clock, shape), max_episode_steps=2, **settings).venv
    last = play(venv, 2)[-1][3]["terminal_observation"]
    assert venv.observation_space.shape == last.shape == expected
    assert (last == channels).all()


def test_without_its_switches_a_game_is_the_bare_emulator():
    off = {"noop_max": 0, "episodic_life": False, "fire_reset": False, "clip_rewards": False}
    environment = opened("SpaceInvaders-ramNoFrameskip-v4", frame_skip=5, frame_stack=1, **off)
    bare = gymnasium.make("SpaceInvadersNoFrameskip-v4", obs_type="ram", frameskip=5)
    np.testing.assert_equal(environment.venv.reset()[0], bare.reset(seed=0)[0])
    score, over = 0, False
    while not over:
        observation, reward, over, _, _ = bare.step(1)
        (ours,), (our_reward,), (done,), (info,) = environment.venv.step(np.array([1]))
        assert (our_reward, done) == (reward, over)
        assert np.array_equal(info.get("terminal_observation", ours), observation)
        score += reward
    assert info["episode"]["r"] == score > 100
    note = "Atari: noop_max=0, frame_skip=5, episodic_life=False, fire_reset=False, clip_rewards=False"
    assert note in environment.notes


@pytest.mark.parametrize(("game", "frames"), [("Breakout", 1 + 2 * 3), ("Freeway", 1)])
def test_fire_is_pressed_only_where_the_game_has_it(game, frames):
    venv = opened(f"{game}NoFrameskip-v4", noop_max=1, frame_skip=3, frame_size=40, grayscale=False).venv
    assert venv.reset().shape == (1, 40, 40, 12)
    assert venv.reset_infos[0]["episode_frame_number"] == frames


def test_an_atari_time_limit_spans_lives():
    infos = [step[3] for step in play(opened("BreakoutNoFrameskip-v4", max_episode_steps=70).venv, 70)]
    last = next(index for index, info in enumerate(infos) if "episode" in info)
    assert any("life_lost" in info for info in infos[:last])
    assert (infos[last]["episode"]["l"], infos[last]["TimeLimit.truncated"]) == (70, True)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"noop_max": 0}, "noop_max cannot apply to CartPole-v1"),
        ("CartPole-v1", {"frame_size": 8}, "needs uint8 images"),
        ("CartPole-v1", {"max_episode_steps": 5, "env_kwargs": {"max_episode_steps": 6}}, "given both"),
        ("ALE/Pong-ram-v5", {"grayscale": True}, "grayscale cannot apply to ALE/Pong-ram-v5"),
        (Clock, {"clip_rewards": False}, "clip_rewards cannot apply to a factory"),
        (Clock(), {"episodic_life": False}, "episodic_life cannot apply to one ready-made"),
        (DummyVecEnv([Clock]), {"frame_skip": 2}, "frame_skip cannot apply to a ready-made vector"),
        (DummyVecEnv([Clock]), {"max_episode_steps": 2}, "max_episode_steps cannot apply"),
        (DummyVecEnv([Clock]), {"grayscale": True}, "grayscale cannot apply"),
        (lambda: make_atari("ALE/Pong-v5"), {"frame_skip": 4}, "would multiply the skip"),
        (lambda: gymnasium.make("ale_py:ALE/Pong-v5"), {"frame_skip": 4}, "would multiply the skip"),
    ],
)
def test_what_cannot_apply_is_refused(env, settings, message):
    with pytest.raises(UsageError, match=message):
        opened(env, **settings)


@pytest.mark.parametrize("env", [Clock(), DummyVecEnv([Clock])])
def test_a_preset_has_no_say_in_a_ready_made_environment(env):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Config(RunConfig):
        presets: ClassVar = {"atari": {"frame_skip": 4, "max_episode_steps": 1, "noop_max": 8, "frame_size": 42}}

    venv = open_environment(env, resolve(Config, None, env, {"preset": "atari"}), seed=0, cores=1).venv
    assert play(venv, 1)[0][1:3] == [1, False]


@pytest.mark.parametrize("workers", [0, 1])
def test_atari_renders_the_whole_screen(workers):
    settings = EnvironmentSettings(num_env=2, num_workers=workers, env_kwargs={"render_mode": "rgb_array"})
    with open_environment("ALE/Pong-v5", settings, seed=0, cores=1).venv as venv:
        venv.reset()
        images = venv.get_images()
    assert [(image.shape, image[100, 40].tolist()) for image in images] == [((210, 160, 3), [144, 72, 17])] * 2


@pytest.mark.needs("libegl1")
def test_each_copy_renders_its_own_state_without_a_display():
    script = """
import numpy as np
from baselines.common.environments import EnvironmentSettings, open_environment

def images(name, options, seed, **settings):
    settings = EnvironmentSettings(env_kwargs={"render_mode": "rgb_array", **options}, **settings)
    with open_environment(name, settings, seed=seed, cores=1).venv as venv:
        venv.reset()
        venv.get_images()
        venv.step(np.zeros((venv.num_envs, *venv.action_space.shape)))
        return venv.get_images()

for name, options in (("Pendulum-v1", {}), ("Reacher-v5", {"width": 96, "height": 96})):
    apart = images(name, options, 0, num_workers=1) + images(name, options, 1)
    assert np.any(apart[0] != apart[1]), name
    assert np.array_equal(images(name, options, 0, num_env=2), apart), name
"""
    headless = {name: value for name, value in os.environ.items() if "DISPLAY" not in name and name != "MUJOCO_GL"}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=headless)
    assert (result.returncode, result.stderr) == (0, "")
