"""Turning an id, a factory or a ready-made environment into the VecEnv that a run steps."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from baselines.common.environments._opening import EnvLike, open_environment
    from baselines.common.environments._settings import EnvironmentSettings

__all__ = ["EnvLike", "EnvironmentSettings", "open_environment"]

_HOMES = {"EnvironmentSettings": "settings"}


def _lazy_attribute(name: str) -> Any:
    # Lazy, so that `--help` reads the settings without importing Gymnasium.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._{_HOMES.get(name, 'opening')}"), name)


if not TYPE_CHECKING:  # or mypy would accept any name from here
    __getattr__ = _lazy_attribute
