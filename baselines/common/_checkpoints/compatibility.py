"""Whether a checkpoint's weights mean the same in the model that is to take them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box, Space

from baselines.common._checkpoints.space_records import spaces_from_record
from baselines.common._resolution.records import missing_object
from baselines.common.errors import UsageError
from baselines.common.spaces import Spaces


def require_compatible(
    checkpoint: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], spaces: Spaces, settings: Mapping[str, Any]
) -> None:
    saved_settings = checkpoint["settings"]
    cause = (
        tensor_mismatch(checkpoint["model"]["parameters"], shapes)
        or space_mismatch(spaces_from_record(checkpoint["spaces"]), spaces, "the file")
        or _setting_mismatch(saved_settings, settings)
    )
    if cause:
        trained_with = {name: saved_settings.get(name) for name in ("network", "value_network", "preset")}
        described = ", ".join(
            f"{name}={value}" for name, value in (trained_with | saved_settings["network_kwargs"]).items()
        )
        raise UsageError(f"The checkpoint does not fit this model: {cause}. It was saved with {described}.")


def tensor_mismatch(saved: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]) -> str | None:
    for name in {**shapes, **saved}:
        there, here = np.shape(saved[name]) if name in saved else "absent", shapes.get(name, "absent")
        if there != here:
            return f"{name} is {there} in the file and {here} here"
    return None


def _meaning(part: Space) -> object:
    # Bounds may differ between variants of a task.
    return (part.shape, part.dtype == np.uint8) if isinstance(part, Box) else part


def space_mismatch(saved: Spaces, spaces: Spaces, source: str) -> str | None:
    if optree.tree_map(_meaning, saved.observation_parts) != optree.tree_map(_meaning, spaces.observation_parts):
        return f"observations are {saved.observation} in {source} and {spaces.observation} here"
    if _meaning(saved.action) != _meaning(spaces.action):
        return f"actions are {saved.action} in {source} and {spaces.action} here"
    return None


def _setting_mismatch(saved: Mapping[str, Any], settings: Mapping[str, Any]) -> str | None:
    """Settings that change the function without changing any shape, such as the activation."""
    there, here = saved["network_kwargs"], settings["network_kwargs"]
    for name in there.keys() & here.keys():
        if there[name] != here[name] and not missing_object([there[name], here[name]]):
            return f"{name} is {there[name]} in the file and {here[name]} here"
    return None
