"""What a user gave as `env`: an id, a factory, one environment or a vector of them."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, TypeAlias, cast

from baselines.common.environments._ids import EnvKwargs, ResolvedId, resolve_id
from baselines.common.environments._preprocessing import ATARI_SWITCHES, IMAGE_SETTINGS
from baselines.common.environments._teams import as_team
from baselines.common.errors import UsageTypeError
from baselines.common.settings import PROCGEN_SETTINGS, EnvironmentSettings
from baselines.common.settings.fields import field_names
from baselines.common.tensor_env import TensorEnv
from baselines.common.vec_env import choose_backend, is_vectorized, require_opengl

ID_SETTINGS = (*ATARI_SWITCHES, *PROCGEN_SETTINGS)
_MAKING_SETTINGS = (*ID_SETTINGS, "env_kwargs", "num_workers")
_UNUSABLE_SETTINGS: dict[str, tuple[str, ...]] = {
    "id": (),
    "factory": ID_SETTINGS,
    "single": _MAKING_SETTINGS,
    "vector": (*_MAKING_SETTINGS, "wrappers", "frame_skip", "max_episode_steps", *IMAGE_SETTINGS),
}


class _Steppable(Protocol):
    @property
    def step(self) -> Callable[..., object]: ...


EnvLike: TypeAlias = str | Callable[..., object] | _Steppable


def is_environment(thing: object) -> bool:
    """Whether `thing` is an environment object of any library."""
    needed = ("step", "reset", "observation_space", "action_space")
    return not isinstance(thing, type) and all(hasattr(thing, name) for name in needed)


@dataclasses.dataclass(frozen=True, eq=False)
class EnvSource:
    """An `env` argument, parsed once. Make one with `EnvSource.of`."""

    given: Any  # the id, factory or object; a PettingZoo environment is wrapped as a team
    kind: Literal["id", "factory", "single", "vector"]
    family: str | None  # which chooses the preset and the preprocessing
    resolved: ResolvedId | None = None  # for an id

    @classmethod
    def of(
        cls, env: "EnvLike | EnvSource", env_type: str | None = None, env_kwargs: EnvKwargs | None = None
    ) -> "EnvSource":
        """Parse `env`, unless it is parsed already. The two settings can change the family."""
        if isinstance(env, EnvSource):
            return env
        checked = EnvironmentSettings(env_type=env_type, env_kwargs=cast(dict[str, Any], env_kwargs or {}))
        if isinstance(env, str):
            resolved = resolve_id(env, checked.env_type, checked.env_kwargs)
            return cls(env, "id", resolved.family, resolved)
        if isinstance(env, TensorEnv):  # which holds no episode, so it serves for any number of copies
            return cls(env, "factory", checked.env_type)
        env = as_team(env)
        if is_vectorized(env):
            return cls(env, "vector", checked.env_type)
        if is_environment(env):
            return cls(env, "single", checked.env_type)
        if callable(env):
            return cls(env, "factory", checked.env_type)
        raise UsageTypeError(f"env must be an id, a factory, an environment or a vector of them, not {env!r}.")

    def under(self, settings: Mapping[str, Any]) -> "EnvSource":
        """Parsed again, if these settings may change its family."""
        env_type, env_kwargs = settings.get("env_type"), settings.get("env_kwargs")
        return EnvSource.of(self.given, env_type, env_kwargs) if env_type or env_kwargs else self

    @property
    def is_ready_made(self) -> bool:
        """Whether it is one object, of which no second copy can be opened, as one can of an id or a factory."""
        return self.kind in ("single", "vector")

    @property
    def has_levels(self) -> bool:
        """Whether it is the id of a Procgen game."""
        return self.resolved is not None and self.resolved.own_family == "procgen"

    @property
    def unusable_settings(self) -> tuple[str, ...]:
        """The settings that must keep their defaults, because the environment has settled those matters already."""
        return _UNUSABLE_SETTINGS[self.kind]

    @property
    def settled_settings(self) -> tuple[str, ...]:
        """The settings that neither a preset nor a saved run may bring, because the user has made the environment."""
        if self.is_ready_made:
            return (*field_names(EnvironmentSettings), "eval_interval")  # which would need a second environment
        return self.unusable_settings

    def rendering_kwargs(self, env_kwargs: EnvKwargs, mode: str = "rgb_array") -> dict[str, Any]:
        """`env_kwargs` with `render_mode`, for an id or a factory that takes one. The rest render as made."""
        choose_backend()
        if mode == "rgb_array" and self.resolved and self.resolved.own_family == "mujoco":
            require_opengl()
        takes_mode = self.kind == "id" or (self.kind == "factory" and _takes_render_mode(self.given))
        return {**env_kwargs, "render_mode": mode} if takes_mode else dict(env_kwargs)


def _takes_render_mode(factory: Callable[..., object]) -> bool:
    try:
        inspect.signature(factory).bind_partial(render_mode=None)
    except (TypeError, ValueError):
        return False
    return True
