"""Turning an id, a factory or a ready-made environment into the VecEnv that a run steps."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from baselines.common.environments._ids import ResolvedId, resolve_id
    from baselines.common.environments._opening import EnvLike, OpenEnvironment, open_environment
    from baselines.common.environments._settings import EnvironmentSettings

__all__ = ["EnvLike", "EnvironmentSettings", "OpenEnvironment", "ResolvedId", "open_environment", "resolve_id"]

_HOMES = {"EnvironmentSettings": "settings", "ResolvedId": "ids", "resolve_id": "ids"}


def __getattr__(name: str) -> Any:
    # Lazy, so that `--help` reads the settings without importing Gymnasium.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._{_HOMES.get(name, 'opening')}"), name)
