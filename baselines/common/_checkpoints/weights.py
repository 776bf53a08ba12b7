"""What `load_path` may name: a checkpoint of ours, one of the original, or a model."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from baselines.common._checkpoints import original
from baselines.common._checkpoints.archive import Checkpoint, read_checkpoint
from baselines.common._resolution.records import Record, as_json, missing_object, same_record
from baselines.common._system.archives import MAX_BYTES
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.math_util import Tree
from baselines.common.settings.config import RunConfig, Saveable
from baselines.common.spaces import Spaces

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Box, Discrete, MultiDiscrete, MultiBinary)}
_ARGUMENTS = {Box: ("low", "high"), Discrete: ("n", "start"), MultiDiscrete: ("nvec", "start"), MultiBinary: ("n",)}
_SCALINGS = ("rescale_actions", "scale_images")  # a file from before they existed has them at their defaults


def read_weights(path: str | os.PathLike[str] | Saveable) -> Checkpoint:
    """Read a checkpoint of ours as it is, a model as its own, and the original's as {"original": its variables}."""
    if isinstance(path, Saveable):
        return path.state()
    if not isinstance(path, str | os.PathLike):
        raise UsageTypeError(f"Weights come from a checkpoint, a run directory or a model, not from {path!r}.")
    path = Path(path).expanduser()
    if original.is_original(path):
        return {"original": original.read_variables(path, MAX_BYTES)}
    return read_checkpoint(path)


def statistics_of(checkpoint: Checkpoint) -> dict[str, Tree]:
    """The normalisation statistics in a checkpoint, whether its model or a VecNormalize gathered them."""
    if "original" in checkpoint:
        return original.statistics(checkpoint["original"])
    return checkpoint["model"].get("wrapper_statistics", {}) | checkpoint["model"]["statistics"]


def parameters_for(
    checkpoint: Checkpoint, shapes: original.Shapes, spaces: Spaces, config: RunConfig
) -> dict[str, np.ndarray]:
    """The checkpoint's weights, if they mean the same in a model of these shapes, spaces and settings."""
    if "original" not in checkpoint:
        _require_compatible(checkpoint, shapes, spaces, config)
        return checkpoint["model"]["parameters"]
    parameters = original.parameters(checkpoint["original"], shapes)
    if cause := tensor_mismatch(parameters, shapes) or _setting_mismatch({}, config):
        raise UsageError(
            f"The checkpoint does not fit this model: {cause}. Give the settings that it was trained with."
        )
    return parameters


def implied_settings(checkpoint: Checkpoint, config: RunConfig, wrapped: Collection[str]) -> dict[str, object]:
    """Settings that a file makes necessary without recording them. `wrapped` is what the environment normalises."""
    implied: dict[str, object] = {}
    variables, config_class = checkpoint.get("original"), type(config)
    if variables is not None or "wrapper_statistics" in checkpoint["model"]:
        found = statistics_of(checkpoint)
        implied["normalize_observations"] = "observations" in found and "observations" not in wrapped
        if "rewards" in found and not wrapped:
            implied["normalize_rewards"] = True
    if not checkpoint.get("wrapping", {}).get("statistics"):  # the model's own go to the wrapper
        implied |= {f"normalize_{name}": False for name in wrapped}
    if variables is not None:
        implied |= {
            name: getattr(config_class, name)
            for name in _SCALINGS
            if getattr(config, name) != getattr(config_class, name)
        }
    if variables is not None and config.preset in ("classic_control", "general"):
        implied["preset"] = "none"  # the original had none, and ours may choose another activation
    if isinstance(variables, dict) and {"vf/w", "q/w"} & (names := original.weights(variables)).keys():
        is_copy = any(name.startswith("vf/") and name.count("/") > 1 for name in names)
        implied["value_network"] = "copy" if is_copy else None
    return implied


def _require_compatible(checkpoint: Checkpoint, shapes: original.Shapes, spaces: Spaces, config: RunConfig) -> None:
    saved = checkpoint["settings"]
    cause = (
        tensor_mismatch(checkpoint["model"]["parameters"], shapes)
        or space_mismatch(spaces_from_record(checkpoint["spaces"]), spaces, "the file")
        or _setting_mismatch(saved, config)
    )
    if cause:
        shown = {name: saved.get(name) for name in ("network", "value_network", "preset")} | saved["network_kwargs"]
        described = ", ".join(f"{name}={value}" for name, value in shown.items())
        raise UsageError(f"The checkpoint does not fit this model: {cause}. It was saved with {described}.")


def tensor_mismatch(saved: Mapping[str, np.ndarray], shapes: original.Shapes) -> str | None:
    for name in {**shapes, **saved}:
        there, here = np.shape(saved[name]) if name in saved else "absent", shapes.get(name, "absent")
        if there != here:
            return f"{name} is {there} in the file and {here} here"
    return None


def _meaning(part: Space) -> object:
    # Bounds may differ between variants of a task.
    return (part.shape, part.dtype == np.uint8) if isinstance(part, Box) else part


def space_mismatch(saved: Spaces, spaces: Spaces, source: str) -> str | None:
    """How two sets of spaces differ for a model, or None. `source` names where `saved` came from."""
    if optree.tree_map(_meaning, saved.observation_parts) != optree.tree_map(_meaning, spaces.observation_parts):
        return f"observations are {saved.observation} in {source} and {spaces.observation} here"
    if _meaning(saved.action) != _meaning(spaces.action):
        return f"actions are {saved.action} in {source} and {spaces.action} here"
    return None


def _setting_mismatch(saved: Record, config: RunConfig) -> str | None:
    """Settings that change the function without changing any shape, such as the activation."""
    there, here = dict(saved.get("network_kwargs", {})), as_json(config.network_kwargs)
    if config.network == "mlp":
        there.pop("num_hidden", None)  # the shapes have shown it, whether it is a number or a list
    for name in _SCALINGS:
        there[name], here[name] = saved.get(name, getattr(type(config), name)), getattr(config, name)
    for name in sorted(there.keys() & here.keys()):
        if not same_record(there[name], here[name]) and not missing_object([there[name], here[name]]):
            return f"{name} is {there[name]} in the file and {here[name]} here"
    return None


def spaces_record(spaces: Spaces) -> Record:
    """Spaces as arrays and plain values, for a checkpoint."""
    return {"observation": _record(spaces.observation), "action": _record(spaces.action)}


def spaces_from_record(record: Record) -> Spaces:
    """The inverse of `spaces_record`."""
    return Spaces(_space(record["observation"]), _space(record["action"]))


def _record(space: Space) -> Record:
    if isinstance(space, Dict):
        return {"kind": "Dict", "keys": list(space.spaces), "parts": list(map(_record, space.spaces.values()))}
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "parts": list(map(_record, space.spaces))}
    kind = next(kind for kind in _ARGUMENTS if isinstance(space, kind))
    return {"kind": kind.__name__, "dtype": str(space.dtype)} | {
        name: getattr(space, name) for name in _ARGUMENTS[kind]
    }


def _space(record: Record) -> Space:
    if record["kind"] == "Dict":
        return Dict(list(zip(record["keys"], map(_space, record["parts"]), strict=True)))
    if record["kind"] == "Tuple":
        return Tuple(map(_space, record["parts"]))
    kind = _KINDS[record["kind"]]
    if kind is Discrete:
        # Older versions of Gymnasium take no dtype here, and always use int64.
        options = {} if record["dtype"] == "int64" else {"dtype": record["dtype"]}
        return Discrete(int(record["n"]), start=int(record["start"]), **options)
    arguments = {name: record[name] for name in _ARGUMENTS[kind]}
    return kind(**arguments) if kind is MultiBinary else kind(**arguments, dtype=record["dtype"])
