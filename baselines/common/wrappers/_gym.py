"""Environments of the old `gym` package, presented as Gymnasium's. `gym` itself is never imported."""

import inspect
from typing import Any

import gymnasium
from gymnasium import spaces

from baselines.common.errors import UsageTypeError
from baselines.common.wrappers._base import (
    Environment,
    Info,
    Reset,
    Step,
    Wrapper,
    from_old_step,
    has_turned_old,
    layers,
    offers_old_api,
)
from baselines.common.wrappers._spaces import also_of_gym, keeping_its_kind


def as_gymnasium(env: Any) -> gymnasium.Env:
    """Return a Gymnasium environment unchanged, and adapt one of any version of gym."""
    # A Gymnasium wrapper may pass an old environment's API through, so the core counts too.
    is_gymnasiums = isinstance(env, gymnasium.Env) and isinstance(getattr(env, "unwrapped", None), gymnasium.Env)
    if is_gymnasiums and not (isinstance(env, Wrapper) and env.speaks_old_api):
        return env
    missing = [name for name in ("reset", "step", "observation_space", "action_space") if not hasattr(env, name)]
    if missing:
        raise UsageTypeError(
            f"{env!r} is not an environment: it has no {', '.join(missing)}. Give a Gymnasium or gym environment."
        )
    return _GymAdapter(env)


def innermost(env: gymnasium.Env) -> object:
    """The environment beneath all wrappers, even if it is one of gym's."""
    core = env.unwrapped
    return getattr(core.env, "unwrapped", core.env) if isinstance(core, _GymAdapter) else core


class _GymAdapter(gymnasium.Env):
    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = keeping_its_kind(env.observation_space)
        self.action_space = keeping_its_kind(env.action_space)
        if has_turned_old(env):  # a wrapper of gym's may have copied the spaces before that
            self.observation_space, self.action_space = map(also_of_gym, (self.observation_space, self.action_space))
        self.metadata = dict(getattr(env, "metadata", None) or {})
        modes = self.metadata["render_modes"] = (
            self.metadata.get("render_modes", self.metadata.get("render.modes")) or []
        )
        self._mode_is_fixed = getattr(env, "render_mode", None) is not None
        self.render_mode = env.render_mode if self._mode_is_fixed else "rgb_array" if "rgb_array" in modes else None
        self._reset_takes_seed = _reset_takes_seed(env)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> Reset:
        super().reset(seed=seed)
        arguments: dict[str, object] = {"options": options} if options else {}
        if seed is not None and self._reset_takes_seed:
            arguments["seed"] = seed
        elif seed is not None and hasattr(self.env, "seed") and not offers_old_api(self.env):
            self.env.seed(seed)
        result = self.env.reset(**arguments)
        return result if self._includes_info(result) else (result, {})

    def step(self, action: object) -> Step:
        result = self.env.step(action)
        return result if len(result) == 5 else from_old_step(*result)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self.env.render() if self._mode_is_fixed else self.env.render(mode=self.render_mode)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _includes_info(self, result: object) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        # A bare observation of Tuple(anything, Dict) looks like (observation, info) but for its keys.
        space = self.observation_space
        last = space.spaces[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
        return not (isinstance(last, spaces.Dict) and set(last.keys()) == set(result[1]))


def _reset_takes_seed(env: Environment) -> bool:
    """Whether reset(seed=) reaches a layer that names it. Wrappers of every version accept **kwargs."""
    for layer in layers(env):
        if not hasattr(layer, "reset"):
            break
        parameters = inspect.signature(layer.reset).parameters
        if "seed" in parameters:
            return True
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return False
    return not hasattr(env, "seed")
