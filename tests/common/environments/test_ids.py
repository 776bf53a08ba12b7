import subprocess
import sys

import numpy as np
import pytest

from baselines.common.environments import open_environment
from baselines.common.environments._ids import resolve_id
from baselines.common.errors import UsageError
from baselines.common.settings.config import EnvironmentSettings


@pytest.mark.parametrize(
    ("given", "current", "family", "has_notice"),
    [
        ("CartPole-v0", "CartPole-v0", "classic_control", False),
        ("CartPole", "CartPole-v1", "classic_control", True),
        ("Pendulum-v0", "Pendulum-v1", "classic_control", True),
        ("Hopper-v2", "Hopper-v5", "mujoco", True),
        ("Hopper-v4", "Hopper-v4", "mujoco", False),
        ("gymnasium:Reacher-v2", "gymnasium:Reacher-v5", "mujoco", True),
        ("Pusher-v4", "Pusher-v5", "mujoco", True),
        ("Taxi-v3", "Taxi-v4", "toy_text", True),
        ("ALE/Pong-v5", "ALE/Pong-v5", "atari", False),
        ("PongDeterministic-v4", "PongDeterministic-v4", "atari", True),
        ("Pong-ramNoFrameskip-v4", "Pong-ramNoFrameskip-v4", "atari_ram", True),
        ("ALE/Pong-ram-v5", "ALE/Pong-ram-v5", "atari_ram", True),
    ],
)
def test_ids_resolve(given, current, family, has_notice):
    resolved = resolve_id(given)
    assert (resolved.id, resolved.family, resolved.notice is not None) == (current, family, has_notice)
    assert resolve_id(resolved.id).spec == resolved.spec


@pytest.mark.parametrize(("game", "frames"), [("SpaceInvaders", 3), ("Pong", 4)])
def test_a_deterministic_id_keeps_its_frame_skip(game, frames):
    opened = open_environment(f"{game}Deterministic-v4", EnvironmentSettings(num_env=1), seed=0, cores=1)
    opened.venv.reset()
    before, after = (opened.venv.step(np.zeros(1, int))[3][0]["episode_frame_number"] for _ in range(2))
    opened.close()
    assert after - before == frames


def test_the_family_follows_the_settings():
    assert resolve_id("CartPole-v1", "mujoco").family == "mujoco"
    assert resolve_id("ALE/Pong-v5", env_kwargs={"obs_type": "ram"}).family == "atari_ram"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("Cartpole-v1", "Did you mean CartPole-v1"),
        ("Hopper-v9", "Did you mean Hopper-v"),
        ("PongNoFrameSkip-v4", "Did you mean PongNoFrameskip-v4"),
        ("absent_module:Maze-v0", "Cannot import 'absent_module'"),
        ("", "not an environment id"),
    ],
)
def test_bad_ids_are_explained(given, message):
    with pytest.raises(UsageError, match=message):
        resolve_id(given)


def test_a_missing_package_is_named():
    script = """
import sys
sys.modules.update(ale_py=None, mujoco=None, Box2D=None)
from baselines.common.environments import EnvironmentSettings, open_environment
for name in ("PongNoFrameskip-v4", "Hopper-v5", "LunarLander-v3"):
    try:
        open_environment(name, EnvironmentSettings(), seed=0, cores=1)
    except ValueError as error:
        print(error)
"""
    atari, mujoco, box2d = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert "pip install ale-py" in atari and "mujoco" in mujoco and "gymnasium[box2d]" in box2d
