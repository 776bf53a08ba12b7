"""The settings that say how a run's environments are built."""

import dataclasses
from collections.abc import Callable
from typing import Any

from baselines.common.settings.fields import Settings, setting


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
    frame_stack: int | None = setting(
        None, "Observations stacked along the last axis. None: 4 for Atari pixels given by id, else 1.", minimum=1
    )
    num_workers: int | None = setting(
        None,
        "Processes that step the copies; 0 steps them in this one. None: chosen from the cores and the family. "
        "Results do not depend on it.",
        minimum=0,
        may_change=True,
    )
