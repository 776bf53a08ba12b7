"""What a user gave as `env`."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from baselines.common._video.rendering import choose_backend, opengl_failure, without_opengl
from baselines.common.environments._ids import resolve_id
from baselines.common.environments._preprocessing import ATARI_SWITCHES, IMAGE_SETTINGS
from baselines.common.settings import PROCGEN_SETTINGS
from baselines.common.vec_env import is_vectorized

OF_IDS = (*ATARI_SWITCHES, *PROCGEN_SETTINGS)


class _Steppable(Protocol):
    @property
    def step(self) -> Callable[..., Any]: ...


EnvLike: TypeAlias = str | Callable[..., Any] | _Steppable


def is_environment(thing: Any) -> bool:
    needed = ("step", "reset", "observation_space", "action_space")
    return not isinstance(thing, type) and all(hasattr(thing, name) for name in needed)


def is_ready_made(env: Any) -> bool:
    """Whether it is one object, of which no second copy can be opened, as one can of an id or a factory."""
    return not isinstance(env, type) and (is_environment(env) or is_vectorized(env))


def unusable_settings(env: EnvLike) -> tuple[str, ...]:
    """The settings that must keep their defaults, because `env` has settled those matters already."""
    if isinstance(env, str):
        return ()
    if not isinstance(env, type) and is_vectorized(env):
        for_each_copy = ("wrappers", "frame_skip", "max_episode_steps", *IMAGE_SETTINGS)
        return *OF_IDS, "env_kwargs", "num_workers", *for_each_copy
    return (*OF_IDS, "env_kwargs", "num_workers") if is_environment(env) else OF_IDS


def rendering_kwargs(env: Any, env_kwargs: Mapping[str, Any], mode: str = "rgb_array") -> dict[str, Any]:
    """`env_kwargs` with `render_mode`, if `env` is an id or a factory that takes one. The rest render as made."""
    choose_backend()
    is_mujoco = isinstance(env, str) and resolve_id(env).family == "mujoco"
    if is_mujoco and mode == "rgb_array" and (failure := opengl_failure(os.environ.get("MUJOCO_GL"))):
        raise without_opengl(failure)
    return {**env_kwargs, "render_mode": mode} if isinstance(env, str) or _takes_render_mode(env) else dict(env_kwargs)


def _takes_render_mode(factory: Any) -> bool:
    try:
        inspect.signature(factory).bind_partial(render_mode=None)
    except (TypeError, ValueError):
        return False
    return True
