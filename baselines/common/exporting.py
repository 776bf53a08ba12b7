"""A model's policy as a SavedModel or an ONNX file, which run without this package."""

import copy
import importlib.util
import logging
import math
import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Discrete

from baselines.common._files import checked_file, checked_folder, filling, replacing
from baselines.common._records import shown
from baselines.common.errors import RunError, UsageError
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel, wrapper_function
from baselines.common.stepper import obeys_observed_masks
from baselines.common.wrappers import effect_of, is_harmless, label_of

__all__ = ["export"]

_Signature = tuple[dict[str, Tensor], dict[str, Tensor]]  # inputs and outputs, by name

# Each kind of noise that `PdType.noise` draws, from a uniform one.
_QUANTILES = {
    "gumbel": lambda uniform: -tf.math.log(-tf.math.log(uniform)),
    "logistic": lambda uniform: tf.math.log(uniform / (1 - uniform)),
    "normal": lambda uniform: tf.math.ndtri(uniform),
}
_OPSET = 17
_ROWS = 32
_MOST_TIES = 1  # rows in which rounding may pick another of two equally likely actions
_TOLERANCE = 1e-3  # of the largest entry of an output
_PREPROCESSING = {"frame_skip": "actions", **dict.fromkeys(("frame_size", "grayscale", "frame_stack"), "observations")}


def export(
    model: PolicyModel[Any],
    out: str | os.PathLike[str],
    *,
    action_masks: bool | None = None,
    without_wrappers: bool = False,
    overwrite: bool = False,
) -> dict[str, str]:
    """Write ONNX if `out` ends with .onnx, or else a SavedModel into that new folder.

    Return a description of each signature or file. `action_masks` says whether the policy takes
    masks; by default it does if training had them. `without_wrappers` accepts that the caller
    applies the wrappers that change actions or observations, and prints each of them.
    """
    path, left_out = checked_output(out, overwrite), [*_left_out(model)]
    if left_out and not without_wrappers:
        raise UsageError(
            f"An export cannot hold {'; nor '.join(left_out)}. If the program that runs it will do "
            "their work, accept that with --without_wrappers."
        )
    # A team gets a file or a folder for each agent.
    agents = getattr(model, "agents", {}) if model.spaces.agents else {}
    agents = {urllib.parse.quote(name, "").replace(".", "%2E"): agents[name] for name in agents}
    described = {}
    if Path(out).suffix.lower() == ".onnx":
        files = {checked_output(path.with_stem(f"{path.stem}.{name}"), overwrite): agents[name] for name in agents}
        contents = {}  # none is written until all have passed their check
        for file, policy in (files or {path: model}).items():
            offered = agents and policy.config.action_masks and isinstance(policy.spaces.action, Discrete)
            masked = bool(policy.needs_action_mask or offered) if action_masks is None else action_masks
            contents[file], described[file.name] = _as_onnx(policy, masked)
        for file, content in contents.items():
            with replacing(file) as draft:
                draft.write(content)
    else:
        with filling(path) as folder:
            for name, policy in (agents or {"": model}).items():
                masked = policy.needs_action_mask if action_masks is None else action_masks
                for key, text in _write_saved_model(policy, folder / name, masked).items():
                    described[f"{name}/{key}" if agents else key] = text
    for line in left_out:
        print(f"Left out: {line}.")
    return described


def checked_output(out: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuse what `export` could not write, without loading TensorFlow."""
    if Path(out).suffix.lower() != ".onnx":
        return checked_folder(out, "--out")
    if missing := [name for name in ("tf2onnx", "onnxruntime") if not importlib.util.find_spec(name)]:
        raise UsageError(f"ONNX needs {' and '.join(missing)}. Run: pip install 'baselines[onnx]'")
    return checked_file(out, "--out", overwrite)


def _left_out(model: PolicyModel[Any]) -> Iterator[str]:
    """The wrappers of training whose work an export cannot do."""
    layers, settings = model.wrapping.layers_left_out(), model.identity["settings"]
    if (rule := model.wrapping.observation_rule()) and rule[1]:
        yield "the statistics of the normalising wrapper, since observations are changed again outside it"
    for layer in layers or ():
        if not is_harmless(layer):
            yield f"the wrapper {label_of(layer)}, which {effect_of(layer)}"
    if layers is None:  # checkpoints of version 1 record only settings
        for wrapper in settings["wrappers"]:
            yield f"the wrapper {shown(wrapper)}, which may change actions or observations"
        for name, changed in _PREPROCESSING.items():
            if settings[name] is True or (settings[name] or 0) > 1:
                yield f"{name}={settings[name]}, which changes {changed}"


def _wrapper_statistics(model: PolicyModel[Any]) -> Tree | None:
    """Those of a normalising wrapper, if it was the last to change observations."""
    rule = model.wrapping.observation_rule()
    return rule[0] if rule and not rule[1] else None


def _by_name(name: str, tree: Tree) -> dict[str, Tensor]:
    """Each part under a name such as "observation_joints_0"."""
    paths, parts, _ = optree.tree_flatten_with_path(tree)
    names = [re.sub(r"\W", "_", "_".join(map(str, (name, *path))), flags=re.ASCII) for path in paths]
    if len(set(names)) < len(names):
        raise UsageError(f"Two parts of the {name} would share a name: {names}. Rename a key.")
    return dict(zip(names, parts, strict=True))


def _signatures(model: PolicyModel[Any], masked: bool, for_onnx: bool) -> dict[str, _Signature]:
    """With `masked`, all take a mask. Otherwise a SavedModel gets further signatures that do."""
    placeholder, policy, pdtype = tf.compat.v1.placeholder, model.policy, model.policy.pdtype
    seen = optree.tree_map(lambda one: placeholder(one.dtype, (None, *one.shape)), model.spaces.blank_observations())
    inputs, feeds, mask_size = Inputs(seen), _by_name("observation", seen), model.spaces.mask_size
    if _wrapper_statistics(model) and (normalize := wrapper_function(model.wrapping, model.spaces)):
        inputs = Inputs(normalize(inputs.observations))
    if model.recurrent:
        feeds["state"] = placeholder(tf.float32, (None, policy.state_size))
        feeds["episode_start"] = placeholder(tf.bool, (None,))
        inputs = inputs._replace(states=feeds["state"], episode_starts=feeds["episode_start"])
    rows = tf.shape(optree.tree_leaves(seen)[0])[0]
    masks = model.spaces.masks_in(inputs.observations) if obeys_observed_masks(model.spaces, model.config) else None
    offers_masks = mask_size and not for_onnx
    if masked:
        if not mask_size:
            raise UsageError("Action masks need Discrete or MultiDiscrete actions. Drop action_masks.")
        masks = feeds["action_mask"] = placeholder(tf.bool, (None, mask_size))
    elif offers_masks:  # a default lets all signatures share one copy of the weights
        default = tf.ones((rows, mask_size), tf.bool) if masks is None else masks
        masks = tf.compat.v1.placeholder_with_default(default, (None, mask_size))
    doubles = policy.doubles_single_rows  # which serves oneDNN, and would slow another runtime
    policy.doubles_single_rows = doubles and not for_onnx
    try:
        outputs = model.forward(tf.constant(model.theta), inputs._replace(action_masks=masks))
    finally:
        policy.doubles_single_rows = doubles

    def results(noise: Tensor) -> dict[str, Tensor]:
        action = optree.tree_map(tf.identity, model.spaces.valid_actions(outputs.distribution.sample(noise)))
        state = "next_state" if for_onnx else "state"  # ONNX gives each name to one tensor only
        return _by_name("action", action) | ({state: tf.identity(outputs.states)} if model.recurrent else {})

    seed, shape, kinds = placeholder(tf.int64, ()), tf.stack([rows, pdtype.size]), pdtype.kinds or [pdtype]
    # In float64, where the ends of the interval, whose noise is infinite, are out of reach.
    uniform = tf.random.stateless_uniform(shape, tf.stack([seed, 0]), math.ulp(1.0), 1.0, tf.float64)
    by_kind = zip(kinds, tf.split(uniform, [kind.size for kind in kinds], 1), strict=True)
    noise = tf.concat([_QUANTILES[kind.noise_name](own) for kind, own in by_kind], axis=1)
    likeliest = feeds, results(tf.zeros(shape))
    sampled = feeds | {"seed": seed}, results(tf.cast(noise, tf.float32))
    signatures = {"serving_default": likeliest} | ({} if for_onnx else {"sample": sampled})
    if offers_masks:
        for name, (given, returned) in {"masked": likeliest, "sample_masked": sampled}.items():
            signatures[name] = given | {"action_mask": masks}, returned
    return signatures


def _frozen(model: PolicyModel[Any], masked: bool, for_onnx: bool) -> tuple[Any, Tree]:
    """A GraphDef in which weights and statistics are constants, and its signatures."""
    with model.engine.building():
        signatures: Tree = _signatures(model, masked, for_onnx)
    ends = sorted({tensor.op.name for tensor in optree.tree_leaves(signatures)})
    definition = tf.compat.v1.graph_util.convert_variables_to_constants(
        model.engine.session, model.engine.graph.as_graph_def(), ends
    )
    for node in definition.node:
        node.device = ""
        if "PyFunc" in node.op:
            raise UsageError("The network calls Python, which no exported file can hold.")
    return definition, signatures


def _described(signature: _Signature) -> str:
    def described(name: str, tensor: Tensor) -> str:
        shape = ", ".join("N" if size is None else str(size) for size in tensor.shape)
        return f"{name} {tensor.dtype.name}[{shape}]"

    return " -> ".join(", ".join(map(described, side, side.values())) for side in signature)


def _write_saved_model(model: PolicyModel[Any], folder: Path, masked: bool) -> dict[str, str]:
    """Returns a description of each signature."""
    (definition, signatures), api = _frozen(model, masked, for_onnx=False), tf.compat.v1.saved_model
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(definition, name="")
        definitions = {name: api.predict_signature_def(*each) for name, each in signatures.items()}
        builder = api.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, [api.SERVING], definitions)
        builder.save()
    return {name: _described(signature) for name, signature in signatures.items()}


def _as_onnx(model: PolicyModel[Any], masked: bool) -> tuple[bytes, str]:
    """The file's content, and a description of its inputs and outputs."""
    import tf2onnx

    definition, signatures = _frozen(model, masked, for_onnx=True)
    (signature,) = signatures.values()
    inputs, outputs = ([tensor.name for tensor in side.values()] for side in signature)
    names = {tensor.name: name for side in signature for name, tensor in side.items()}
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # what matters of it is raised below
    converted, _ = tf2onnx.convert.from_graph_def(
        definition, input_names=inputs, output_names=outputs, opset=_OPSET, tensors_to_rename=names
    )
    for port in (*converted.graph.input, *converted.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "N"
    _require_same_actions(model, content := converted.SerializeToString(), list(signature[0]))
    return content, _described(signature)


def _require_same_actions(model: PolicyModel[Any], content: bytes, names: list[str]) -> None:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common base
        raise UsageError(f"ONNX cannot hold this network. Export a SavedModel. ({error})") from error
    observations, others = _sample_inputs(model, "action_mask" in names)
    anything = {"action_mask": np.ones((_ROWS, model.spaces.mask_size))} if model.needs_action_mask else {}
    options: Tree = {"deterministic": True, "normalized": not _wrapper_statistics(model)}
    expected: Tree = model.predict(observations, **options | anything | others)
    feeds = dict(zip(names, [*optree.tree_leaves(observations), *others.values()], strict=True))
    for rows in (1, _ROWS):
        results = session.run(None, {name: array[:rows] for name, array in feeds.items()})
        for output, found, wanted in zip(session.get_outputs(), results, optree.tree_leaves(expected), strict=False):
            is_exact = wanted.dtype.kind != "f"
            gaps = np.abs(found.astype(np.float64) - wanted[:rows]).reshape(rows, -1).max(axis=1)
            wrong = np.count_nonzero(~(gaps <= (0 if is_exact else _TOLERANCE * np.abs(wanted).max() + 1e-7)))
            if wrong > _MOST_TIES * is_exact:
                raise RunError(
                    f"Under onnxruntime, {output.name} differs from predict's in {wrong} of {rows} "
                    f"rows, by up to {gaps.max():.3g}. Nothing was written. Export a SavedModel."
                )


def _sample_inputs(model: PolicyModel[Any], masked: bool) -> tuple[Tree, dict[str, np.ndarray]]:
    """Observations with training's statistics, if known, and the other arguments of `predict`."""
    random, space = np.random.default_rng(0), copy.deepcopy(model.spaces.observation)
    space.seed(0)
    moments = model.observation_normalizer.moments() if model.observation_normalizer else {}
    if statistics := _wrapper_statistics(model):
        moments = {(): (statistics["mean"], np.sqrt(statistics["var"]))}

    def typical(path: tuple[Any, ...], part: np.ndarray) -> np.ndarray:
        if path in moments and part.dtype.kind == "f":
            return random.normal(*moments[path], part.shape).astype(part.dtype)
        return part.clip(-1e4, 1e4).astype(part.dtype)  # some spaces have huge numbers for bounds

    with np.errstate(over="ignore"):
        drawn = joined(np.stack, [model.spaces.as_arrays(space.sample()) for _ in range(_ROWS)])
    others: dict[str, np.ndarray] = {}
    if model.recurrent:
        others["state"] = random.uniform(-1, 1, (_ROWS, model.state_size)).astype(np.float32)
        others["episode_start"] = np.arange(_ROWS) % 3 == 1
    if masked:
        others["action_mask"] = random.random((_ROWS, model.spaces.mask_size)) < 0.5
        others["action_mask"][:, [start - 1 for start in model.spaces.choice_starts]] = True
    observations: Tree = optree.tree_map_with_path(typical, drawn)
    if (masks := model.spaces.masks_in(observations)) is not None and obeys_observed_masks(model.spaces, model.config):
        allows_some = np.logical_or.reduceat(masks, model.spaces.choice_starts, axis=1).all(axis=1)
        for part in optree.tree_leaves(observations["action_mask"]):
            part[~allows_some] = 1
    return observations, others
