"""A model's policy as a SavedModel, which needs TensorFlow and nothing of this package."""

import math
import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common._resolution.records import shown
from baselines.common._system.files import checked_folder, filling
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.wrappers import AnySpace, effect_of, label_of

__all__ = ["export"]

Signature = tuple[dict[str, Tensor], dict[str, Tensor]]  # inputs and outputs, by name

_PREPROCESSING = {"frame_skip": "actions", **dict.fromkeys(("frame_size", "grayscale", "frame_stack"), "observations")}
# Each kind of noise that `PdType.noise` draws, from a uniform one.
_QUANTILES = {
    "gumbel": lambda uniform: -tf.math.log(-tf.math.log(uniform)),
    "logistic": lambda uniform: tf.math.log(uniform / (1 - uniform)),
    "normal": lambda uniform: tf.math.ndtri(uniform),
}


def export(model: PolicyModel[Any], out: str | os.PathLike[str]) -> dict[str, str]:
    """Write the SavedModel into the new folder `out`, and print each wrapper that it leaves out.

    Return a description of each of its signatures.
    """
    folder = checked_folder(out, "--out")
    signatures = _export_team(model, folder) if model.spaces.agents else _export_policy(model, folder)
    for line in _left_out(model):
        print(line)
    return signatures


def _left_out(model: PolicyModel[Any]) -> Iterator[str]:
    layers, settings = model.wrapping.layers, model.identity["settings"]
    for layer in layers or ():
        kept = " Its statistics are in the checkpoint." if "obs_rms" in layer["statistics"] else ""
        yield f"Left out: the wrapper {label_of(layer)}. It {effect_of(layer)}.{kept}"
    if layers is None:
        for wrapper in settings["wrappers"]:
            yield f"Left out: the wrapper {shown(wrapper)}. Whether it changes actions or observations is not known."
        for name, changed in _PREPROCESSING.items():
            if settings[name] is True or (settings[name] or 0) > 1:
                yield f"Left out: {name}={settings[name]}. It changes {changed}."
        yield "This checkpoint does not record the wrappers that the environment itself had. Those are left out too."


def _export_policy(model: PolicyModel[Any], folder: Path) -> dict[str, str]:
    with model.engine.building():
        signatures = _signatures(model)
    # Normalisation statistics are variables of the model's session, and leave it as constants.
    ends = sorted({tensor.op.name for tensor in optree.tree_leaves(signatures)})  # type: ignore[arg-type, var-annotated]
    definition = tf.compat.v1.graph_util.convert_variables_to_constants(
        model.engine.session, model.engine.graph.as_graph_def(), ends
    )
    for node in definition.node:
        node.device = ""
        if "PyFunc" in node.op:
            raise UsageError("The network calls Python, which a SavedModel cannot hold. Use TensorFlow's operations.")

    saved_model = tf.compat.v1.saved_model
    with filling(folder) as draft, tf.Graph().as_default() as graph, tf.compat.v1.Session(graph=graph) as session:
        tf.import_graph_def(definition, name="")
        definitions = {name: saved_model.predict_signature_def(*signature) for name, signature in signatures.items()}
        builder = saved_model.Builder(str(draft))
        builder.add_meta_graph_and_variables(session, [saved_model.SERVING], definitions)
        builder.save()
    return {name: " -> ".join(map(_described, signature)) for name, signature in signatures.items()}


def _export_team(team: Any, folder: Path) -> dict[str, str]:
    """A SavedModel for each agent, in a folder of its name."""
    described: dict[str, str] = {}
    with filling(folder) as draft:
        for agent, model in team.agents.items():
            name = urllib.parse.quote(agent, safe="").replace(".", "%2E")
            described |= {f"{name}/{key}": text for key, text in _export_policy(model, draft / name).items()}
    return described


def _signatures(model: PolicyModel[Any]) -> dict[str, Signature]:
    placeholder, pdtype = tf.compat.v1.placeholder, model.policy.pdtype
    paths, blanks, structure = optree.tree_flatten_with_path(model.spaces.blank_observations())
    parts = [placeholder(blank.dtype, (None, *blank.shape)) for blank in blanks]
    names = [re.sub(r"\W", "_", "_".join(map(str, ("observation", *path))), flags=re.ASCII) for path in paths]
    feeds = dict(zip(names, parts, strict=True))
    if len(feeds) < len(parts):
        raise UsageError(f"Two parts of the observation would share a name, among {names}. Rename a key.")

    inputs = Inputs(structure.unflatten(parts))
    if (normalizer := model.wrapper_normalizer) is not None:
        inputs = Inputs(normalizer(inputs.observations))
    if model.recurrent:
        feeds["state"] = placeholder(tf.float32, (None, model.policy.state_size))
        feeds["episode_start"] = placeholder(tf.bool, (None,))
        inputs = inputs._replace(states=feeds["state"], episode_starts=feeds["episode_start"])
    shape = tf.stack([tf.shape(parts[0])[0], pdtype.size])
    if pdtype.takes_masks:  # with a default, so that all signatures share one copy of the weights
        masks = tf.compat.v1.placeholder_with_default(tf.ones(shape, tf.bool), (None, pdtype.size))
        inputs = inputs._replace(action_masks=masks)
    outputs = model.forward(tf.constant(model.theta), inputs)

    def results(noise: Tensor) -> dict[str, Tensor]:
        action = _valid_actions(model.spaces.action, outputs.distribution.sample(noise))
        return {"action": tf.identity(action)} | ({"state": tf.identity(outputs.states)} if model.recurrent else {})

    seed = placeholder(tf.int64, ())
    # In float64, where the ends of the interval, whose noise is infinite, are out of practical reach.
    uniform = tf.random.stateless_uniform(shape, tf.stack([seed, 0]), math.ulp(1.0), 1.0, tf.float64)
    likeliest = feeds, results(tf.zeros(shape))
    sampled = feeds | {"seed": seed}, results(tf.cast(_QUANTILES[pdtype.noise_name](uniform), tf.float32))
    signatures = {"serving_default": likeliest, "sample": sampled}
    if pdtype.takes_masks:
        for name, (given, returned) in {"masked": likeliest, "sample_masked": sampled}.items():
            signatures[name] = given | {"action_mask": masks}, returned
    return signatures


def _valid_actions(space: AnySpace, actions: Tensor) -> Tensor:
    """`Spaces.valid_actions`, in the graph."""
    actions = tf.reshape(actions, (-1, *space.shape))
    if isinstance(space, Box):
        actions = tf.cast(actions if space.dtype.kind == "f" else tf.round(actions), tf.float64)
        actions = tf.minimum(tf.maximum(actions, space.low.astype(np.float64)), space.high.astype(np.float64))
    elif hasattr(space, "start"):
        actions = tf.cast(actions, tf.int64) + np.asarray(space.start, np.int64)
    return tf.cast(actions, space.dtype)


def _described(tensors: dict[str, Tensor]) -> str:
    def shape(tensor: Tensor) -> str:
        return ", ".join("N" if size is None else str(size) for size in tensor.shape)

    return ", ".join(f"{name} {tensor.dtype.name}[{shape(tensor)}]" for name, tensor in tensors.items())
