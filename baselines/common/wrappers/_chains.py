"""Looking through a chain of wrappers, whichever library they come from."""

from collections.abc import Iterator
from typing import Any

EPISODE_RECORDERS = frozenset({"Monitor", "RecordEpisodeStatistics", "VecMonitor"})


def layers(env: Any) -> Iterator[Any]:
    """Yield an environment, single or vectorized, and then everything that it wraps."""
    seen = set()
    while env is not None and id(env) not in seen:
        seen.add(id(env))
        yield env
        # Wrappers forward attributes, so getattr could skip layers.
        attributes = getattr(env, "__dict__", {})
        env = attributes.get("venv", attributes.get("env"))


def class_names(value: object) -> list[str]:
    """Name a value's class and its bases, which identifies it without importing its library."""
    return [base.__name__ for base in type(value).__mro__]


def records_episodes(env: Any) -> bool:
    """Whether something in the chain is known to supply info["episode"]."""
    for layer in layers(env):
        attributes = getattr(layer, "__dict__", {})
        if EPISODE_RECORDERS.intersection(class_names(layer)) and attributes.get("_stats_key", "episode") == "episode":
            return True
        if getattr(layer, "reports_episodes", False) is True:
            return True
        members = attributes.get("envs")
        if isinstance(members, list | tuple) and members:
            return all(records_episodes(member) for member in members)
    return False
