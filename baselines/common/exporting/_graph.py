"""A policy as a graph with named inputs and outputs, and no variables."""

import math
import re
from collections.abc import Iterable
from typing import Any

import optree

from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel, wrapper_function
from baselines.common.stepper import obeys_observed_masks

Signature = tuple[dict[str, Tensor], dict[str, Tensor]]  # inputs and outputs, by name

# Each kind of noise that `PdType.noise` draws, from a uniform one.
_QUANTILES = {
    "gumbel": lambda uniform: -tf.math.log(-tf.math.log(uniform)),
    "logistic": lambda uniform: tf.math.log(uniform / (1 - uniform)),
    "normal": lambda uniform: tf.math.ndtri(uniform),
}


def frozen(model: PolicyModel[Any], signatures: Iterable[Signature]) -> Any:
    """The GraphDef that these need, with the statistics of normalisation as constants."""
    ends = sorted({tensor.op.name for signature in signatures for side in signature for tensor in side.values()})
    definition = tf.compat.v1.graph_util.convert_variables_to_constants(
        model.engine.session, model.engine.graph.as_graph_def(), ends
    )
    for node in definition.node:
        node.device = ""
        if "PyFunc" in node.op:
            raise UsageError("The network calls Python, which no exported file can hold. Use TensorFlow's operations.")
    return definition


def signatures_of(model: PolicyModel[Any], *, masked: bool, for_tensorflow: bool) -> dict[str, Signature]:
    """With `masked`, all of them take a mask. Otherwise only TensorFlow gets further signatures that do."""
    # The copy of a single row serves oneDNN here, and would only slow another runtime.
    doubles, model.policy.doubles_single_rows = (
        model.policy.doubles_single_rows,
        for_tensorflow and model.policy.doubles_single_rows,
    )
    try:
        with model.engine.building():
            return _signatures(model, masked, for_tensorflow)
    finally:
        model.policy.doubles_single_rows = doubles


def takes_raw(model: PolicyModel[Any]) -> bool:
    """Whether an export can do the work of a normalising wrapper. It cannot if another wrapper comes after that."""
    return (rule := model.wrapping.observation_rule()) is not None and not rule[1]


def described(signature: Signature) -> str:
    """Its names, types and shapes."""
    return " -> ".join(map(_described, signature))


def _signatures(model: PolicyModel[Any], masked: bool, for_tensorflow: bool) -> dict[str, Signature]:
    placeholder, pdtype = tf.compat.v1.placeholder, model.policy.pdtype
    paths, blanks, structure = optree.tree_flatten_with_path(model.spaces.blank_observations())
    parts = [placeholder(blank.dtype, (None, *blank.shape)) for blank in blanks]
    names = [re.sub(r"\W", "_", "_".join(map(str, ("observation", *path))), flags=re.ASCII) for path in paths]
    feeds = dict(zip(names, parts, strict=True))
    if len(feeds) < len(parts):
        raise UsageError(f"Two parts of the observation would share a name, among {names}. Rename a key.")

    inputs = Inputs(structure.unflatten(parts))
    if takes_raw(model) and (normalize := wrapper_function(model.wrapping, model.spaces)):
        inputs = Inputs(normalize(inputs.observations))
    if model.recurrent:
        feeds["state"] = placeholder(tf.float32, (None, model.policy.state_size))
        feeds["episode_start"] = placeholder(tf.bool, (None,))
        inputs = inputs._replace(states=feeds["state"], episode_starts=feeds["episode_start"])
    shape = tf.stack([tf.shape(parts[0])[0], pdtype.size])
    masks = model.spaces.masks_in(inputs.observations) if obeys_observed_masks(model.spaces, model.config) else None
    offers_masks = for_tensorflow and pdtype.takes_masks
    if masked:
        if not pdtype.takes_masks:
            raise UsageError("Action masks need Discrete or MultiDiscrete actions. Drop action_masks.")
        masks = feeds["action_mask"] = placeholder(tf.bool, (None, pdtype.size))
    elif offers_masks:  # a default lets all signatures share one copy of the weights
        default = tf.ones(shape, tf.bool) if masks is None else masks
        masks = tf.compat.v1.placeholder_with_default(default, (None, pdtype.size))
    outputs = model.forward(tf.constant(model.theta), inputs._replace(action_masks=masks))

    def results(noise: Tensor) -> dict[str, Tensor]:
        action = model.spaces.valid_actions(outputs.distribution.sample(noise))
        return {"action": tf.identity(action)} | ({"state": tf.identity(outputs.states)} if model.recurrent else {})

    seed = placeholder(tf.int64, ())
    # In float64, where the ends of the interval, whose noise is infinite, are out of practical reach.
    uniform = tf.random.stateless_uniform(shape, tf.stack([seed, 0]), math.ulp(1.0), 1.0, tf.float64)
    likeliest = feeds, results(tf.zeros(shape))
    sampled = feeds | {"seed": seed}, results(tf.cast(_QUANTILES[pdtype.noise_name](uniform), tf.float32))
    signatures = {"serving_default": likeliest, "sample": sampled}
    if offers_masks:
        for name, (given, returned) in {"masked": likeliest, "sample_masked": sampled}.items():
            signatures[name] = given | {"action_mask": masks}, returned
    return signatures


def _described(tensors: dict[str, Tensor]) -> str:
    def shape(tensor: Tensor) -> str:
        return ", ".join("N" if size is None else str(size) for size in tensor.shape)

    return ", ".join(f"{name} {tensor.dtype.name}[{shape(tensor)}]" for name, tensor in tensors.items())
