"""The spaces of data that comes without an environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Space

from baselines.common.demonstrations._readers import Episodes
from baselines.common.spaces import Spaces

_MOST_CHOICES = 32


class NoEnvironment(gymnasium.Env[Any, Any]):
    """It has spaces, and is never stepped."""

    def __init__(self, spaces: Spaces) -> None:
        self.observation_space, self.action_space = spaces.observation, spaces.action


def spaces_of(groups: Sequence[Episodes]) -> Spaces:
    """Observations are unbounded, unless they are images. Actions keep to the range that the data has."""
    observations = {path: _observations(np.asarray(part[:1])) for path, part in groups[0].observations.items()}
    actions = np.concatenate([group.actions for group in groups])
    parts = {path: _actions(actions[path] if path else actions) for path in actions.dtype.names or [""]}
    if (masks := groups[0].action_masks) is not None and actions.dtype.names is None and actions[0].size == 1:
        parts[""] = Discrete(size := masks[0].size, start=max(0, int(actions.max()) + 1 - size))  # some are never taken
    return Spaces(_nested(observations), _nested(parts))


def are_choices(values: np.ndarray) -> bool:
    """Whether each entry takes a few whole numbers, and every one between its lowest and its highest."""
    entries = (np.unique(entry) for entry in values.reshape(len(values), -1).T.astype(float))
    return all(1 < len(each) <= _MOST_CHOICES and each[0] % 1 == 0 and np.all(np.diff(each) == 1) for each in entries)


def _observations(first: np.ndarray) -> Space:
    if first.dtype == np.uint8 and first.ndim > 2:
        return Box(0, 255, first.shape[1:], np.uint8)
    return Box(-np.inf, np.inf, first.shape[1:])


def _actions(values: np.ndarray) -> Space:
    if not np.isfinite(values).all():
        raise ValueError("an action holds a NaN or an infinity")
    low, high = (np.atleast_1d(np.float32(end(axis=0))) for end in (values.min, values.max))
    if not are_choices(values):
        return Box(low, high)
    start, sizes = low.astype(int), (high - low + 1).astype(int)
    return Discrete(sizes.item(), start=start.item()) if sizes.size == 1 else MultiDiscrete(sizes, start=start)


def _nested(by_path: Mapping[str, Space]) -> Space:
    if "" in by_path:
        return by_path[""]
    children: dict[str, dict[str, Space]] = {}
    for path, space in by_path.items():
        key, slash, rest = path[1:].partition("/")
        children.setdefault(key, {})[slash + rest] = space
    return Dict({key: _nested(own) for key, own in children.items()})
