"""Ids in the registry of the old `gym` package, of any version."""

import dataclasses
import importlib
import inspect
import statistics
import sys
from collections.abc import Mapping
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from baselines.common.wrappers import TimeLimit

# What gym's own Atari class does where an id says nothing.
_ATARI_PY_DEFAULTS = {"frameskip": (2, 5), "repeat_action_probability": 0.0}


class GymSpec(EnvSpec):
    """A copy of an entry in gym's registry, so that a worker needs no registry to make it."""


def home_module(spec: Any) -> str:
    entry_point = spec.entry_point
    return entry_point.partition(":")[0] if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")


def gym_registry() -> Mapping[str, Any]:
    """Empty unless something has imported gym."""
    if not hasattr(sys.modules.get("gym"), "envs"):
        return {}
    registry = importlib.import_module("gym.envs").registry
    return getattr(registry, "env_specs", registry)


def find_gym_spec(name: str) -> GymSpec | None:
    if name not in gym_registry():
        return None
    entry = gym_registry()[name]
    # Early versions keep these two private.
    entry_point, kwargs = (vars(entry).get(key, vars(entry).get(f"_{key}")) for key in ("entry_point", "kwargs"))
    defaults = _ATARI_PY_DEFAULTS if entry_point == "gym.envs.atari:AtariEnv" else {}
    return GymSpec(
        name,
        entry_point,
        reward_threshold=entry.reward_threshold,
        max_episode_steps=entry.max_episode_steps,
        kwargs={**defaults, **(kwargs or {})},
    )


def counting_frames(spec: GymSpec) -> GymSpec:
    """gym limits Atari games in steps, so the limit must grow when the id's own frame skip is turned off."""
    skip = spec.kwargs.get("frameskip", 1)
    frames = statistics.mean(range(*skip)) if isinstance(skip, tuple) else skip
    return dataclasses.replace(spec, max_episode_steps=spec.max_episode_steps and int(spec.max_episode_steps * frames))


def make_with_gym(spec: GymSpec, env_kwargs: Mapping[str, Any]) -> Any:
    """An environment in its own step API. `gym.make` is left out, because its checks fail on NumPy 2."""
    creator: Any = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    options = {**spec.kwargs, **env_kwargs}
    limit = options.pop("max_episode_steps", None) or spec.max_episode_steps
    if options.get("render_mode") == "rgb_array" and not _takes_render_mode(creator):
        del options["render_mode"]  # such an environment is told the mode at each call of render()
    env = creator(**options)
    env.unwrapped.spec = dataclasses.replace(spec, max_episode_steps=None if limit == -1 else limit)
    return env if limit in (None, -1) else TimeLimit(env, limit)


def _takes_render_mode(creator: Any) -> bool:
    parameters = inspect.signature(creator).parameters
    passes_on = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return "render_mode" in parameters or (passes_on and hasattr(importlib.import_module("gym").Env, "render_mode"))
