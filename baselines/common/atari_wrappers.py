"""Atari preprocessing as in DeepMind's DQN (Mnih et al. 2015)."""

from baselines.common.environments import make_game, resolve_id
from baselines.common.wrappers import (
    ClipRewardEnv,
    Environment,
    EpisodicLifeEnv,
    FireResetEnv,
    FrameStack,
    LazyFrames,
    MaxAndSkipEnv,
    NoopResetEnv,
    ScaledFloatFrame,
    WarpFrame,
    Wrapper,
    offering_old_api,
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


def make_atari(env_id: str, max_episode_steps: int | None = None, **env_kwargs: object) -> Wrapper:
    """Make a game with a random start and four emulator frames a step, whatever the id's own skip.

    It speaks Gymnasium's API, until a call of `seed` turns it to that of gym before 0.26.
    """
    return offering_old_api(make_game(resolve_id(env_id).spec, {**env_kwargs, "max_episode_steps": max_episode_steps}))


def wrap_deepmind(
    env: Environment,
    episode_life: bool = True,
    clip_rewards: bool = True,
    frame_stack: bool = False,
    scale: bool = False,
) -> Wrapper:
    """Add the rest of the preprocessing to the result of `make_atari`."""
    if episode_life:
        env = EpisodicLifeEnv(env)
    if "FIRE" in env.unwrapped.get_action_meanings():
        env = FireResetEnv(env)
    warped: Wrapper = WarpFrame(env)
    if scale:
        warped = ScaledFloatFrame(warped)
    if clip_rewards:
        warped = ClipRewardEnv(warped)
    return FrameStack(warped, 4) if frame_stack else warped
