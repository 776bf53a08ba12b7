"""How the world that a model meets differs from the one that it learned in, where its weights fit both."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common._checkpoints.archive import Checkpoint
from baselines.common._checkpoints.weights import spaces_from_record
from baselines.common._resolution.records import missing_object, same_record, shown
from baselines.common._system.imports import current_reference
from baselines.common.environments import Wrapping
from baselines.common.spaces import Spaces, is_image
from baselines.common.wrappers import Layer, effect_of, is_harmless, label_of


def differences_from(saved: Checkpoint, now: Checkpoint, *, for_acting: bool = False) -> list[str]:
    """A sentence for each difference in wrappers, bounds or pixel scale between two models' states.

    `for_acting` passes over the wrappers that change neither actions nor observations.
    """
    if "original" in saved:
        return _of_the_originals_pixels(now)
    if now["env"] is None:
        return []
    bounds = _of_bounds(spaces_from_record(saved["spaces"]), spaces_from_record(now["spaces"]))
    return [*_of_wrappers(saved, now, for_acting), *bounds]


def _of_the_originals_pixels(now: Checkpoint) -> list[str]:
    space = spaces_from_record(now["spaces"]).observation
    convolves = any(np.ndim(weights) == 4 for weights in now["model"]["parameters"].values())
    if not (convolves and isinstance(space, Box)) or np.all(space.high == 255):
        return []
    return [
        "The original's networks divided every image by 255, and here that is done only where the space's upper bound "
        f"is 255, not {space.high.max():g}. To act as it was trained, give the observation space that bound."
    ]


def _of_wrappers(saved: Checkpoint, now: Checkpoint, for_acting: bool) -> Iterator[str]:
    before, after = (Wrapping(**each.get("wrapping", {})) for each in (saved, now))
    if before.layers is None or after.layers is None:  # all that the first release recorded is the setting
        there, here = (_references(each) for each in (saved, now))
        if not same_record(*([{"python_object": name} for name in each] for each in (there, here))):
            yield f"The setting wrappers was {there} in training, and is {here} here."
        if before.layers is None and any("obs_rms" in layer["statistics"] for layer in after.layers or ()):
            yield "The checkpoint has no statistics for NormalizeObservation, so observations differ from training's."
        return
    trained, present = (
        [layer for layer in each.layers or () if not (for_acting and is_harmless(layer))] for each in (before, after)
    )
    lost, added = _unmatched(trained, present), _unmatched(present, trained)
    for layer in lost:
        yield f"Training had the wrapper {label_of(layer)}, which is missing here. It {effect_of(layer)}."
    for layer in added:
        yield f"The wrapper {label_of(layer)} is here, and was not in training. It {effect_of(layer)}."
    if not (lost or added) and not all(map(_alike, trained, present)):
        there, here = ([*map(label_of, each)] for each in (trained, present))
        yield f"The wrappers were in the order {there} in training, and are in the order {here} here."


def _references(checkpoint: Checkpoint) -> list[str]:
    return [current_reference(missing_object(each) or shown(each)) for each in checkpoint["settings"]["wrappers"]]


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
    usual = Counter(layer["name"] for layer in trained or ())
    counts, own = (
        Counter(layer["name"] for layer in present),
        {each["name"] for each in present if not each["given_as"]},
    )
    added = (layer["name"] for layer in present if layer["given_as"] and not is_harmless(layer))
    return next((name for name in added if name in own and counts[name] > usual[name]), None)


def _of_bounds(before: Spaces, after: Spaces, whose: str = "") -> Iterator[str]:
    if before.agents:
        for agent in (agent for agent in before.agents if agent in after.agents):
            yield from _of_bounds(before.agents[agent], after.agents[agent], f" of {agent}")
        return
    paths, parts, _ = optree.tree_flatten_with_path(before.observation_parts)
    names = ["observations" + "".join(f"[{key!r}]" for key in path) for path in paths]
    observations = zip(names, parts, optree.tree_leaves(after.observation_parts), strict=True)
    for name, there, here in [("actions", before.action, after.action), *observations]:
        if not (isinstance(there, Box) and isinstance(here, Box) and (name == "actions" or is_image(there))):
            continue  # no model reads the bounds of other observations
        if not np.array_equal([there.low, there.high], [here.low, here.high]):
            what = "pixel scale" if is_image(there) and name != "actions" else "range"
            yield f"The {what} of {name}{whose} had the bounds {_ends(there)} in training, and has {_ends(here)} here."


def _ends(space: Box) -> str:
    def text(bound: np.ndarray) -> str:
        values = bound.ravel()[:1] if len(np.unique(bound)) == 1 else bound.ravel()
        listed = ", ".join(f"{value:g}" for value in values[:12])
        return listed if len(values) == 1 else f"[{listed}{', …' * (len(values) > 12)}]"

    return f"{text(space.low)} to {text(space.high)}"
