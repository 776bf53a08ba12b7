"""The most likely actions as an ONNX file, which is checked against `predict` before it is written."""

import copy
import importlib.util
from typing import Any

import numpy as np
import optree

from baselines.common.errors import RunError, UsageError
from baselines.common.exporting._graph import Signature, described, frozen, signatures_of, takes_raw
from baselines.common.math_util import Tree, joined
from baselines.common.policy_model import PolicyModel
from baselines.common.stepper import obeys_observed_masks

_OPSET = 17
_ROWS = 32
_MOST_TIES = 1  # rows in which rounding may pick another of two equally likely actions
_TOLERANCE = 1e-3  # of the largest entry of an output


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
