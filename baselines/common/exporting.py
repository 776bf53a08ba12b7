"""A model's policy as a SavedModel or an ONNX file, neither of which needs anything of this package."""

import copy
import importlib.util
import math
import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator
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

Signature = tuple[dict[str, Tensor], dict[str, Tensor]]  # inputs and outputs, by name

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


def write_saved_model(model: PolicyModel[Any], folder: Path, action_masks: bool | None) -> dict[str, str]:
    """Return a description of each signature."""
    masked = model.needs_action_mask if action_masks is None else action_masks
    signatures = signatures_of(model, for_tensorflow=True, masked=masked)
    definition, saved_model = frozen(model, signatures.values()), tf.compat.v1.saved_model
    with filling(folder) as draft, tf.Graph().as_default() as graph, tf.compat.v1.Session(graph=graph) as session:
        tf.import_graph_def(definition, name="")
        definitions = {name: saved_model.predict_signature_def(*signature) for name, signature in signatures.items()}
        builder = saved_model.Builder(str(draft))
        builder.add_meta_graph_and_variables(session, [saved_model.SERVING], definitions)
        builder.save()
    return {name: described(signature) for name, signature in signatures.items()}


def require_converter() -> None:
    """Refuse to go on without the extra."""
    if missing := [name for name in ("tf2onnx", "onnxruntime") if importlib.util.find_spec(name) is None]:
        raise UsageError(f"ONNX needs {' and '.join(missing)}. Run: pip install 'baselines[onnx]'")


def as_onnx(model: PolicyModel[Any], takes_masks: bool) -> tuple[bytes, str]:
    """The file's content, and a description of its inputs and outputs."""
    inputs, outputs = signatures_of(model, for_tensorflow=False, masked=takes_masks)["serving_default"]
    # ONNX gives each name to one tensor only.
    signature = inputs, {"next_state" if name == "state" else name: tensor for name, tensor in outputs.items()}
    content = _converted(frozen(model, [signature]), signature)
    _require_same_actions(model, content, list(inputs))
    return content, described(signature)


def _converted(definition: Any, signature: Signature) -> bytes:
    import logging

    import tf2onnx

    inputs, outputs = ([tensor.name for tensor in side.values()] for side in signature)
    names = {tensor.name: name for side in signature for name, tensor in side.items()}
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)  # what matters of it is raised below
    converted, _ = tf2onnx.convert.from_graph_def(
        definition, input_names=inputs, output_names=outputs, opset=_OPSET, tensors_to_rename=names
    )
    for port in (*converted.graph.input, *converted.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "N"
    return converted.SerializeToString()


def _require_same_actions(model: PolicyModel[Any], content: bytes, names: list[str]) -> None:
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common base
        raise UsageError(f"ONNX cannot hold this network. Export it as a SavedModel, to a folder. ({error})") from error
    observations, others = _questions(model, "action_mask" in names)
    anything = {"action_mask": np.ones((_ROWS, model.policy.pdtype.size))} if model.needs_action_mask else {}
    options: Tree = anything | others | {"deterministic": True, "normalized": not takes_raw(model)}
    expected: Tree = model.predict(observations, **options)
    feeds = dict(zip(names, [*optree.tree_leaves(observations), *others.values()], strict=True))
    for rows in (1, _ROWS):
        results = session.run(None, {name: array[:rows] for name, array in feeds.items()})
        for output, found, wanted in zip(session.get_outputs(), results, expected, strict=False):
            is_exact = wanted.dtype.kind != "f"
            gaps = np.abs(found.astype(np.float64) - wanted[:rows]).reshape(rows, -1).max(axis=1)
            wrong = np.count_nonzero(~(gaps <= (0 if is_exact else _TOLERANCE * np.abs(wanted).max() + 1e-7)))
            if wrong > _MOST_TIES * is_exact:
                raise RunError(
                    f"Under onnxruntime, {output.name} differs from predict's in {wrong} of {rows} rows, by up to "
                    f"{gaps.max():.3g}. Nothing was written. Export it as a SavedModel, to a folder."
                )


def _questions(model: PolicyModel[Any], takes_masks: bool) -> tuple[Tree, dict[str, np.ndarray]]:
    """Observations like those of training, where its statistics are known, and the other arguments of `predict`."""
    random, space = np.random.default_rng(0), copy.deepcopy(model.spaces.observation)
    space.seed(0)
    moments = model.observation_normalizer.moments() if model.observation_normalizer else {}
    if (rule := model.wrapping.observation_rule()) and takes_raw(model):
        moments = {(): (rule[0]["mean"], np.sqrt(rule[0]["var"]))}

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
    if takes_masks:
        others["action_mask"] = random.random((_ROWS, model.policy.pdtype.size)) < 0.5
        others["action_mask"][:, [start - 1 for start in model.policy.pdtype.choice_starts]] = True
    observations: Tree = optree.tree_map_with_path(typical, drawn)
    if (masks := model.spaces.masks_in(observations)) is not None and obeys_observed_masks(model.spaces, model.config):
        allows_some = np.logical_or.reduceat(masks, model.policy.pdtype.choice_starts, axis=1).all(axis=1)
        for part in optree.tree_leaves(observations["action_mask"]):
            part[~allows_some] = 1
    return observations, others


def export(
    model: PolicyModel[Any],
    out: str | os.PathLike[str],
    *,
    action_masks: bool | None = None,
    without_wrappers: bool = False,
    overwrite: bool = False,
) -> dict[str, str]:
    """Write ONNX if `out` ends with .onnx, or else a SavedModel into that new folder.

    Return a description of each signature or file. `action_masks` says whether the policy takes masks, which by
    default it does if training had them. `without_wrappers` accepts that the caller applies the wrappers that change
    actions or observations, and prints each. `overwrite` lets it replace a file.
    """
    path, left_out = checked_output(out, overwrite), [*_left_out(model)]
    if left_out and not without_wrappers:
        raise UsageError(
            f"An export cannot hold {'; nor '.join(left_out)}. If the program that runs it will do their work, "
            "accept that with --without_wrappers."
        )
    if is_onnx(out):
        described = _write_onnx(model, path, action_masks, overwrite)
    elif model.spaces.agents:
        described = _write_team(model, path, action_masks)
    else:
        described = write_saved_model(model, path, action_masks)
    for line in left_out:
        print(f"Left out: {line}.")
    return described


def is_onnx(out: str | os.PathLike[str]) -> bool:
    """Whether this name asks for ONNX."""
    return Path(out).suffix.lower() == ".onnx"


def checked_output(out: str | os.PathLike[str], overwrite: bool) -> Path:
    """Refuse what `export` could not write, without loading TensorFlow."""
    if not is_onnx(out):
        return checked_folder(out, "--out")
    require_converter()
    return checked_file(out, "--out", overwrite)


def _write_team(team: Any, folder: Path, action_masks: bool | None) -> dict[str, str]:
    """A SavedModel for each agent, in a folder of its name."""
    described: dict[str, str] = {}
    with filling(folder) as draft:
        for agent, model in team.agents.items():
            own = write_saved_model(model, draft / (name := _file_name(agent)), action_masks)
            described |= {f"{name}/{key}": text for key, text in own.items()}
    return described


def _write_onnx(model: Any, path: Path, action_masks: bool | None, overwrite: bool) -> dict[str, str]:
    """For a team, a file for each agent. None is written until all have passed their check."""
    policies = {} if model.spaces.agents else {path: (model, model.needs_action_mask)}
    for agent in model.spaces.agents:
        own, file = model.agents[agent], checked_output(path.with_stem(f"{path.stem}.{_file_name(agent)}"), overwrite)
        policies[file] = (
            own,
            own.needs_action_mask or (own.config.action_masks and isinstance(own.spaces.action, Discrete)),
        )
    converted = {
        file: as_onnx(own, had_masks if action_masks is None else action_masks)
        for file, (own, had_masks) in policies.items()
    }
    for file, (content, _) in converted.items():
        with replacing(file) as draft:
            draft.write(content)
    return {file.name: text for file, (_, text) in converted.items()}


def _file_name(agent: str) -> str:
    return urllib.parse.quote(agent, safe="").replace(".", "%2E")


def _left_out(model: PolicyModel[Any]) -> Iterator[str]:
    """What stood between the policy and its task in training."""
    layers, settings = model.wrapping.layers_left_out(), model.identity["settings"]
    if (rule := model.wrapping.observation_rule()) and rule[1]:
        yield "the statistics of the normalising wrapper, since observations are changed again outside it"
    for layer in layers or ():
        if not is_harmless(layer):
            yield f"the wrapper {label_of(layer)}, which {effect_of(layer)}"
    if layers is None:  # the first release recorded only settings
        for wrapper in settings["wrappers"]:
            yield f"the wrapper {shown(wrapper)}, which may change actions or observations"
        for name, changed in _PREPROCESSING.items():
            if settings[name] is True or (settings[name] or 0) > 1:
                yield f"{name}={settings[name]}, which changes {changed}"
