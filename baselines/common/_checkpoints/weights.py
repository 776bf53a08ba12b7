"""What `load_path` may name: a checkpoint of ours, or one of the original."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box, Space

from baselines.common._checkpoints.archive import MAX_BYTES, read_checkpoint
from baselines.common._checkpoints.original import translation
from baselines.common._checkpoints.original.files import is_original, read_variables
from baselines.common._checkpoints.space_records import spaces_from_record
from baselines.common._resolution.records import missing_object
from baselines.common.errors import UsageError
from baselines.common.spaces import Spaces


def read_weights(path: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(path).expanduser()
    return {"original": read_variables(path, MAX_BYTES)} if is_original(path) else read_checkpoint(path)


def statistics_of(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Whether a model or a VecNormalize gathered them makes no difference to the weights."""
    if "original" in checkpoint:
        return translation.statistics(checkpoint["original"])
    return checkpoint["model"].get("wrapper_statistics", {}) | checkpoint["model"]["statistics"]


def parameters_for(
    checkpoint: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], spaces: Spaces, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """The checkpoint's weights, if they mean the same in a model of these shapes, spaces and settings."""
    if "original" not in checkpoint:
        require_compatible(checkpoint, shapes, spaces, settings)
        return checkpoint["model"]["parameters"]
    parameters = translation.parameters(checkpoint["original"], shapes)
    if cause := tensor_mismatch(parameters, shapes):
        raise UsageError(
            f"The checkpoint does not fit this model: {cause}. Give the settings that it was trained with."
        )
    return parameters


def implied_settings(checkpoint: Mapping[str, Any], preset: str | None, wrapper: Any) -> dict[str, Any]:
    """Settings that a file makes necessary without recording them. `wrapper` is the run's VecNormalize, or None."""
    implied: dict[str, Any] = {}
    variables = checkpoint.get("original")
    if variables is not None or "wrapper_statistics" in checkpoint["model"]:
        found = statistics_of(checkpoint)
        implied["normalize_observations"] = "observations" in found and getattr(wrapper, "ob_rms", None) is None
        if "rewards" in found and wrapper is None:
            implied["normalize_rewards"] = True
    if variables is not None and preset == "classic_control":
        implied["preset"] = "none"  # the original had none, and ours may choose another activation
    if isinstance(variables, dict) and "vf/w" in (names := translation.weights(variables)):
        is_copy = any(name.startswith("vf/") and name.count("/") > 1 for name in names)
        implied["value_network"] = "copy" if is_copy else None
    return implied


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
