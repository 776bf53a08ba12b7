"""Checkpoints, each a zip of arrays and JSON that runs no code, and whether their weights suit a model."""

import functools
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from baselines.common import _original_checkpoints as original
from baselines.common import _sb3_models
from baselines.common._files import MAX_BYTES, MAX_JSON_BYTES, open_archive, replacing, reporting_damage
from baselines.common._records import Record, as_json, missing_object, same_record, shown
from baselines.common.environments import Wrapping
from baselines.common.errors import RunError, UsageError
from baselines.common.math_util import Tree
from baselines.common.settings.config import RunConfig, Saveable, Sb3Settings
from baselines.common.spaces import Spaces, is_image
from baselines.common.wrappers import Layer, effect_of, is_harmless, label_of

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_ARRAY = "__array__"
_NOTHING_GIVEN = Sb3Settings()

Checkpoint = dict[str, Any]  # arrays and plain values, nested in dicts and lists
_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (Box, Discrete, MultiDiscrete, MultiBinary)}
_ARGUMENTS = {Box: ("low", "high"), Discrete: ("n", "start"), MultiDiscrete: ("nvec", "start"), MultiBinary: ("n",)}
_SCALINGS = ("rescale_actions", "scale_images", "flatten_images")  # a file from before one existed has its default
_EXTRA_CRITICS = re.compile(r"^critics/|^(vf|q/\d+)/cost/")  # IQL's and cost_limit's, which a model may lack


def write_checkpoint(path: str | os.PathLike[str], content: Checkpoint) -> None:
    """Write `content` to exactly this path. A crash leaves any earlier file as it was."""
    arrays: dict[str, np.ndarray] = {}

    def detach(value: object, name: str) -> Tree:
        if isinstance(value, np.ndarray | np.generic):
            while f"{name}.npy" in arrays:  # keys may hold slashes, so two paths can spell the same
                name += "_"
            arrays[f"{name}.npy"] = np.asarray(value)
            return {_ARRAY: f"{name}.npy"}
        if isinstance(value, dict):
            return {key: detach(item, f"{name}/{key}".lstrip("/")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [detach(item, f"{name}/{index}") for index, item in enumerate(value)]
        return value

    manifest = {"format": "baselines", "version": FORMAT_VERSION, **detach(content, "")}
    if (size := sum(array.nbytes for array in arrays.values())) > MAX_BYTES - MAX_JSON_BYTES:
        raise RunError(f"Cannot write {path}: it would hold {size:,} bytes, and a checkpoint's limit is {MAX_BYTES:,}.")
    with replacing(Path(path).expanduser()) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_checkpoint(path: str | os.PathLike[str], given: Sb3Settings = _NOTHING_GIVEN) -> Checkpoint:
    """Read a checkpoint, a run directory's latest, or a model of Stable-Baselines3 as if it were ours."""
    path = Path(path).expanduser()
    if path.is_dir():
        path = path / "checkpoints" / "latest"
    with open_archive(path, "a baselines checkpoint", MAX_BYTES) as archive:
        if archive.has_file("policy.pth"):
            with reporting_damage(path, "a model of Stable-Baselines3"):
                checkpoint, spaces = _sb3_models.as_checkpoint(archive, path, given)
            return checkpoint | {"spaces": spaces_record(spaces)}
        if given.vecnormalize_path or given.channels_first:
            raise UsageError(f"vecnormalize_path and channels_first are for Stable-Baselines3's models, unlike {path}.")
        manifest = archive.json(_MANIFEST)
        if manifest["format"] != "baselines":
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > FORMAT_VERSION:
            raise UsageError(
                f"{path} has format {manifest['version']}, and this version of baselines reads up to "
                f"{FORMAT_VERSION}. Upgrade baselines."
            )
        return _attach(manifest, functools.cache(lambda name: archive[name.removesuffix(".npy")]))


def _attach(value: object, read: Callable[[str], Tree]) -> Tree:
    if isinstance(value, dict) and _ARRAY in value:
        return read(value[_ARRAY])
    if isinstance(value, dict):
        return {key: _attach(item, read) for key, item in value.items()}
    return [_attach(item, read) for item in value] if isinstance(value, list) else value


def read_weights(path: str | os.PathLike[str] | Saveable, given: Sb3Settings = _NOTHING_GIVEN) -> Checkpoint:
    """Read a checkpoint of ours as it is, a model as its own, and the original's as {"original": its variables}."""
    if isinstance(path, Saveable):
        return path.state()
    path = Path(path).expanduser()
    if original.is_original(path):
        return {"original": original.read_variables(path, MAX_BYTES)}
    return read_checkpoint(path, given)


def statistics_of(checkpoint: Checkpoint) -> dict[str, Tree]:
    """The normalisation statistics in a checkpoint, whether its model or a VecNormalize gathered them."""
    if "original" in checkpoint:
        return original.statistics(checkpoint["original"])
    return checkpoint["model"].get("wrapper_statistics", {}) | checkpoint["model"]["statistics"]


def parameters_for(
    checkpoint: Checkpoint, present: dict[str, np.ndarray], spaces: Spaces, config: RunConfig
) -> dict[str, np.ndarray]:
    """The checkpoint's weights, if they mean the same as the `present` ones under these spaces and settings."""
    shapes = {name: weights.shape for name, weights in present.items()}
    if "original" in checkpoint:
        saved, cause = original.parameters(checkpoint["original"], shapes), _setting_mismatch({}, config)
    else:
        saved = checkpoint["model"]["parameters"]
        cause = space_mismatch(spaces_from_record(checkpoint["spaces"]), spaces, "the file")
        cause = cause or _setting_mismatch(checkpoint["settings"], config)
    parameters = {name: weights for name, weights in present.items() if _EXTRA_CRITICS.search(name)}
    parameters |= {
        name: weights for name, weights in saved.items() if name in present or not _EXTRA_CRITICS.search(name)
    }
    if cause := tensor_mismatch(parameters, shapes) or cause:
        alg = f" It is a model of {checkpoint['algorithm']}." if "algorithm" in checkpoint else ""
        raise UsageError(f"The checkpoint does not fit this model: {cause}.{alg} Give the settings of its training.")
    return parameters


def implied_settings(checkpoint: Checkpoint, config: RunConfig, wrapped: Collection[str]) -> dict[str, object]:
    """Settings that a file makes necessary without recording them. `wrapped` is what the environment normalises."""
    implied: dict[str, object] = {}
    variables = checkpoint.get("original")
    if variables is not None or "wrapper_statistics" in checkpoint["model"]:
        found = statistics_of(checkpoint)
        implied["normalize_observations"] = "observations" in found and "observations" not in wrapped
        if "rewards" in found and not wrapped:
            implied["normalize_rewards"] = True
    if not checkpoint.get("wrapping", {}).get("statistics"):  # the model's own go to the wrapper
        implied |= {f"normalize_{name}": False for name in wrapped}
    if variables is not None:
        implied |= {name: getattr(type(config), name) for name in _SCALINGS}
        if config.preset in ("classic_control", "general"):
            implied["preset"] = "none"  # the original had none, and ours may choose another activation
    if isinstance(variables, dict) and {"vf/w", "q/w"} & (names := original.weights(variables)).keys():
        is_copy = any(name.startswith("vf/") and name.count("/") > 1 for name in names)
        implied["value_network"] = "copy" if is_copy else None
    return implied


def tensor_mismatch(saved: Mapping[str, np.ndarray], shapes: original.Shapes) -> str | None:
    for name in {**shapes, **saved}:
        there, here = np.shape(saved[name]) if name in saved else "absent", shapes.get(name, "absent")
        if there != here:
            return f"{name} is {there} in the file and {here} here"
    return None


def _meaning(part: Space) -> object:
    # Bounds may differ between variants of a task.
    return (part.shape, part.dtype == np.uint8) if isinstance(part, Box) else part


def _meaning_of_actions(spaces: Spaces) -> object:
    # In order, since the parts of a Dict have their outputs by place. Agents have theirs by name.
    by_agent = {agent: _meaning_of_actions(own) for agent, own in spaces.agents.items()}
    return by_agent or [(path, _meaning(leaf)) for path, leaf in spaces.action_leaves.items()]


def space_mismatch(saved: Spaces, spaces: Spaces, source: str) -> str | None:
    """How two sets of spaces differ for a model, or None. `source` names where `saved` came from."""
    if optree.tree_map(_meaning, saved.observation_parts) != optree.tree_map(_meaning, spaces.observation_parts):
        return f"observations are {saved.observation} in {source} and {spaces.observation} here"
    if _meaning_of_actions(saved) != _meaning_of_actions(spaces):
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
    return {"observation": _record(spaces.observation), "action": _record(spaces.action)}


def spaces_from_record(record: Record) -> Spaces:
    return Spaces(_space(record["observation"]), _space(record["action"]))


def _record(space: Space) -> Record:
    if isinstance(space, Dict):
        return {"kind": "Dict", "keys": list(space.spaces), "parts": list(map(_record, space.spaces.values()))}
    if isinstance(space, Tuple):
        return {"kind": "Tuple", "parts": list(map(_record, space.spaces))}
    kind = next(kind for kind in _ARGUMENTS if isinstance(space, kind))
    arguments = {name: getattr(space, name) for name in _ARGUMENTS[kind]}
    return {"kind": kind.__name__, "dtype": str(space.dtype)} | arguments


def _space(record: Record) -> Space:
    if record["kind"] == "Dict":
        return Dict(list(zip(record["keys"], map(_space, record["parts"]), strict=True)))
    if record["kind"] == "Tuple":
        return Tuple(map(_space, record["parts"]))
    kind = _KINDS[record["kind"]]
    if kind is Discrete:
        return Discrete(int(record["n"]), start=int(record["start"]), dtype=record["dtype"])
    arguments = {name: record[name] for name in _ARGUMENTS[kind]}
    return kind(**arguments) if kind is MultiBinary else kind(**arguments, dtype=record["dtype"])


def differences_from(
    saved: Checkpoint, now: Checkpoint, *, for_acting: bool = False, meant: Collection[str] = ()
) -> list[str]:
    """A sentence for each difference in wrappers, bounds or pixel scale between two models' states.

    `for_acting` passes over the wrappers that change neither actions nor observations, and `meant` names others.
    """
    if "original" in saved:
        return _of_the_originals_pixels(now)
    if now["env"] is None:
        return []
    bounds = _of_bounds(spaces_from_record(saved["spaces"]), spaces_from_record(now["spaces"]))
    return [*_of_wrappers(saved, now, for_acting, meant), *bounds]


def _of_the_originals_pixels(now: Checkpoint) -> list[str]:
    space = spaces_from_record(now["spaces"]).observation
    convolves = any(np.ndim(weights) == 4 for weights in now["model"]["parameters"].values())
    if not (convolves and isinstance(space, Box)) or np.all(space.high == 255):
        return []
    return [
        "The original's networks divided every image by 255, and here that is done only where the space's upper bound "
        f"is 255, not {space.high.max():g}. To act as it was trained, give the observation space that bound."
    ]


def _of_wrappers(saved: Checkpoint, now: Checkpoint, for_acting: bool, meant: Collection[str]) -> Iterator[str]:
    before, after = (Wrapping(**each.get("wrapping", {})) for each in (saved, now))
    if before.layers is None or after.layers is None:  # all that the first release recorded is the setting
        there, here = ([*map(shown, each["settings"]["wrappers"])] for each in (saved, now))
        if not same_record(*([{"python_object": name} for name in each] for each in (there, here))):
            yield f"The setting wrappers was {there} in training, and is {here} here."
        if before.layers is None and any("obs_rms" in layer["statistics"] for layer in after.layers or ()):
            yield "The checkpoint has no statistics for NormalizeObservation, so observations differ from training's."
        return
    trained, present = (
        [layer for layer in each.layers or () if not (layer["name"] in meant or (for_acting and is_harmless(layer)))]
        for each in (before, after)
    )
    lost, added = _unmatched(trained, present), _unmatched(present, trained)
    for layer in lost:
        yield f"Training had the wrapper {label_of(layer)}, which is missing here. It {effect_of(layer)}."
    for layer in added:
        yield f"The wrapper {label_of(layer)} is here, and was not in training. It {effect_of(layer)}."
    if not (lost or added) and not all(map(_alike, trained, present)):
        there, here = ([*map(label_of, each)] for each in (trained, present))
        yield f"The wrappers were in the order {there} in training, and are in the order {here} here."


def _alike(first: Layer, second: Layer) -> bool:
    """A wrapper that has moved between `wrappers` and a factory shows less of itself, and is still the same."""
    options = first["options"].keys() & second["options"].keys()
    makers = {first["given_as"], second["given_as"]} - {None, first["name"]}
    same_options = all(first["options"][name] == second["options"][name] for name in options)
    return first["name"] == second["name"] and same_options and len(makers) < 2


def _unmatched(layers: list[Layer], others: list[Layer]) -> list[Layer]:
    left = list(layers)
    for other in others:
        if match := next((layer for layer in left if _alike(layer, other)), None):
            left.remove(match)
    return left


def doubled_wrapper(trained: list[Layer] | None, present: list[Layer]) -> str | None:
    """The name of a wrapper that `wrappers` has put on an environment that had it already, unlike in training."""
    names = Counter(layer["name"] for layer in present if not is_harmless(layer))
    extra = names - Counter(layer["name"] for layer in trained or ())
    own = {layer["name"] for layer in present if not layer["given_as"]}
    return next((layer["name"] for layer in present if layer["given_as"] and layer["name"] in own & {*extra}), None)


def _of_bounds(before: Spaces, after: Spaces, whose: str = "") -> Iterator[str]:
    if before.agents:
        for agent in (agent for agent in before.agents if agent in after.agents):
            yield from _of_bounds(before.agents[agent], after.agents[agent], f" of {agent}")
        return
    paths, parts, _ = optree.tree_flatten_with_path(before.observation_parts)
    names = ["observations" + "".join(f"[{key!r}]" for key in path) for path in paths]
    observations = zip(names, parts, optree.tree_leaves(after.observation_parts), strict=True)
    for name, there, here in [("actions", before.action_box, after.action_box), *observations]:
        if not (isinstance(there, Box) and isinstance(here, Box) and (name == "actions" or is_image(there))):
            continue  # no model reads the bounds of other observations
        if not np.array_equal([there.low, there.high], [here.low, here.high]):
            what = "pixel scale" if is_image(there) and name != "actions" else "range"
            yield f"The {what} of {name}{whose} had the bounds {_ends(there)} in training, and has {_ends(here)} here."


def _ends(space: Box) -> str:
    bounds = (each.flat[0] if len(np.unique(each)) == 1 else each.ravel() for each in (space.low, space.high))
    return " to ".join(np.array2string(np.array(each, float), formatter={"all": "{:g}".format}) for each in bounds)
