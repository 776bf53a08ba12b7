"""The settings that say how a run's environments are built."""

import dataclasses
from collections.abc import Callable
from typing import Any

from baselines.common.errors import UsageError
from baselines.common.settings.fields import Settings, coerced, setting

PROCGEN_SETTINGS = ("num_levels", "start_level", "distribution_mode", "paint_vel_info")
LEVEL_LIMIT = 2**31 - 1  # Procgen's levels are numbered below this


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvironmentSettings(Settings):
    """The part of every algorithm's Config that `open_environment` reads."""

    num_env: int | None = setting(
        None, "Copies of the environment on each rank. None: one, or all of a vector environment.", minimum=1
    )
    env_kwargs: dict[str, Any] = setting({}, "Keyword arguments for the environment's constructor or factory.")
    wrappers: tuple[str | Callable[..., Any], ...] = setting(
        (), "Wrappers for each copy, innermost first, as module:Class or callables."
    )
    env_type: str | None = setting(
        None, "The environment's family, such as atari or mujoco. None: inferred from the id."
    )
    reward_scale: float = setting(1.0, "Factor on the rewards that the agent learns from. Logged scores stay raw.")
    frame_skip: int | None = setting(
        None,
        "Frames for which each action repeats; rewards and costs add up. None: 4 for Atari ids, else 1.",
        minimum=1,
    )
    frame_stack: int | None = setting(
        None, "Recent observations joined along the last axis. None: 4 for Atari ids, else 1.", minimum=1
    )
    max_episode_steps: int | None = setting(
        None, "A time limit in the agent's steps, in place of an id's own. It counts as a time-out.", minimum=1
    )
    frame_size: int | None = setting(
        None, "Resize images to this width and height. None: 84 for Atari ids, else as they come.", minimum=1
    )
    grayscale: bool | None = setting(None, "Turn images grey. None: only for Atari ids.")
    noop_max: int | None = setting(None, "Atari ids: the most idle frames that start a game. None: 30.", minimum=0)
    episodic_life: bool | None = setting(
        None, "Atari ids: a lost life ends the episode for learning. None: yes.", aliases=["episode_life"]
    )
    fire_reset: bool | None = setting(None, "Atari ids: press FIRE after a reset, in games that have it. None: yes.")
    clip_rewards: bool | None = setting(None, "Atari ids: learn from the sign of each reward. None: yes.")
    num_workers: int | None = setting(
        None,
        "Processes that step the copies; 0 steps them in this one. None: chosen from the cores and the family. "
        "Results do not depend on it.",
        minimum=0,
        may_change=True,
    )
    num_levels: int | None = setting(None, "Procgen: the training levels; 0 for all. None: 200.", minimum=0)
    start_level: int | None = setting(None, "Procgen: the first of them. None: 0.", minimum=0)
    distribution_mode: str | None = setting(None, "Procgen: easy, hard, or another mode of the game. None: easy.")
    paint_vel_info: bool | None = setting(None, "Procgen: show the agent's velocity in a corner. None: no.")

    def training_levels(self) -> range:
        """Procgen's. As for its other settings, an entry of `env_kwargs` wins."""
        start, count = (self.env_kwargs.get(name, getattr(self, name)) for name in ("start_level", "num_levels"))
        start = coerced("start_level", start or 0, int)
        count = coerced("num_levels", 200 if count is None else count, int)
        if min(start, count) < 0 or start + count > LEVEL_LIMIT:
            raise UsageError(f"Procgen's levels run from 0 to {LEVEL_LIMIT - 1:,}. Check start_level and num_levels.")
        return range(start, start + count if count else LEVEL_LIMIT)

    def levels_of_copy(self, index: int) -> range:
        """Override it to give the copies different levels."""
        return self.training_levels()
