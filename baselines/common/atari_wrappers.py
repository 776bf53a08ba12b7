"""Atari preprocessing as in Mnih et al. 2015, "Human-level control through deep reinforcement learning"."""

from typing import Any

from baselines.common.environments import make_game, resolve_id
from baselines.common.wrappers import (
    ClipRewardEnv,
    EpisodicLifeEnv,
    FireResetEnv,
    FrameStack,
    LazyFrames,
    MaxAndSkipEnv,
    NoopResetEnv,
    ScaledFloatFrame,
    WarpFrame,
    action_meanings,
)

__all__ = [
    "ClipRewardEnv",
    "EpisodicLifeEnv",
    "FireResetEnv",
    "FrameStack",
    "LazyFrames",
    "MaxAndSkipEnv",
    "NoopResetEnv",
    "ScaledFloatFrame",
    "WarpFrame",
    "make_atari",
    "wrap_deepmind",
]


def make_atari(env_id: str, max_episode_steps: int | None = None, **env_kwargs: Any) -> Any:
    """Make a game with a random start and exactly four emulator frames a step, whatever the id's own frame skip."""
    return make_game(resolve_id(env_id).spec, {**env_kwargs, "max_episode_steps": max_episode_steps})


def wrap_deepmind(
    env: Any, episode_life: bool = True, clip_rewards: bool = True, frame_stack: bool = False, scale: bool = False
) -> Any:
    """Add the rest of the preprocessing to the result of `make_atari`."""
    if episode_life:
        env = EpisodicLifeEnv(env)
    if "FIRE" in action_meanings(env):
        env = FireResetEnv(env)
    env = WarpFrame(env)
    if scale:
        env = ScaledFloatFrame(env)
    if clip_rewards:
        env = ClipRewardEnv(env)
    return FrameStack(env, 4) if frame_stack else env
