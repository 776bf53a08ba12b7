"""The original's variables under our names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from baselines.common._checkpoints.original.files import Variables
from baselines.common.errors import UsageError

Shapes = Mapping[str, tuple[int, ...]]

_WEIGHT = re.compile(r"(?:(?:ppo2|a2c|acktr)_model|model|pi)/(?P<name>.+)|deepq/(?P<q>q_func/.+)")
_NOT_A_WEIGHT = re.compile(r"/(Adam|RMSProp|Momentum)(_\d+)?$|/(runningsum|runningsumsq|count|beta[12]_power)$")
_PPO1_NAMES = [
    (r"^pol/logstd$", "pi/logstd"),
    (r"^(pol/final|logits)/", "pi/"),
    (r"^(vf/final|value)/", "vf/"),
    (r"^pol/fc(\d+)/", lambda match: f"pi/mlp_fc{int(match[1]) - 1}/"),
    (r"^vf/fc(\d+)/", lambda match: f"vf/mlp_fc{int(match[1]) - 1}/"),
    (r"^l(\d)/", r"pi/c\1/"),
    (r"^lin/", "pi/fc1/"),
    (r"/(kernel|W)$", "/w"),
    (r"/bias$", "/b"),
]
# The orders in which its versions made the policy's and the critic's networks, their heads, and the log-std.
_LIST_ORDERS = (
    ("policy", "critic", "pi", "logstd", "vf"),
    ("policy", "critic", "vf", "pi", "logstd"),
    ("policy", "pi", "critic", "vf", "logstd"),
)
_LSTM_ORDER = ("wx", "gx", "bx", "wh", "gh", "bh", "b", "gc", "bc")


def weights(variables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    found = {
        match["name"] or match["q"]: array
        for name, array in variables.items()
        if (match := _WEIGHT.fullmatch(name)) and not _NOT_A_WEIGHT.search(name)
    }
    if not {"pol/final/kernel", "logits/kernel"} & found.keys():
        return found
    renamed = {}
    for name, array in found.items():
        for pattern, replacement in _PPO1_NAMES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        renamed[name] = array
    return renamed


def parameters(variables: Variables, shapes: Shapes) -> dict[str, np.ndarray]:
    """The weights for a model of these shapes. Whatever does not fit is left for the caller to name."""
    found = _named(variables, shapes) if isinstance(variables, list) else weights(variables)
    if found and "pi/w" not in found and len(set(shapes.get("pi/w", ()))) == 1:
        # It had no policy head where the features were as many as the actions.
        found |= {"pi/w": np.eye(shapes["pi/w"][0]), "pi/b": np.zeros(shapes["pi/b"])}
    return {
        name: array.reshape(shapes[name]) if _fits(array, shapes.get(name)) else array for name, array in found.items()
    }


def statistics(variables: Variables) -> dict[str, Any]:
    """Those of VecNormalize or of a policy's own filter, as a checkpoint of ours holds them."""
    if isinstance(variables, list):
        return {}

    def of(scope: str) -> dict[str, Any]:
        mean, variance, count = (variables[f"{scope}/{name}"] for name in ("mean", "std", "count"))  # "std" is σ²
        return {"mean": mean, "variance": variance, "count": float(count)}

    found: dict[str, Any] = {"rewards": of("ret_rms")} if "ret_rms/mean" in variables else {}
    if "ob_rms/mean" in variables:
        found["observations"] = {"parts": {"0": of("ob_rms")}, "clip": 10.0, "variance_floor": 0.0}
    for name, total in variables.items():
        if name.endswith("/runningsum") and _WEIGHT.fullmatch(name):
            count = float(variables[name.replace("runningsum", "count")])
            if "observations" in found and count >= 1:
                raise UsageError("The checkpoint normalises observations twice, which no model here can do.")
            part = {"mean": total / count, "variance": variables[f"{name}sq"] / count - (total / count) ** 2}
            own = {"parts": {"0": part | {"count": count}}, "variance_floor": 0.01}
            # A filter that never saw data only clips.
            found["observations"] = found.get("observations", own) | {"clip": 5.0}
    return found


def _fits(array: np.ndarray, shape: tuple[int, ...] | None) -> bool:
    """A convolution's bias came with and without axes of length 1."""
    if shape is None or array.shape == shape:
        return shape is not None
    return 4 in (array.ndim, len(shape)) and array.squeeze().shape == tuple(size for size in shape if size != 1)


def _named(arrays: list[np.ndarray], shapes: Shapes) -> dict[str, np.ndarray]:
    def group(name: str) -> str:
        scope, _, rest = name.partition("/")
        return {"w": scope, "b": scope, "logstd": "logstd"}.get(rest, "critic" if scope == "vf" else "policy")

    def place_in_lstm(name: str) -> int:
        return 1 + _LSTM_ORDER.index(name.rpartition("/")[2]) if re.search(r"/(ln)?lstm/", name) else 0

    count = len(shapes)
    if len(arrays) in (count, 3 * count, 3 * count + 2):  # alone, or before RMSProp's or Adam's slots
        for order in _LIST_ORDERS:
            names = sorted(shapes, key=lambda name: (order.index(group(name)), place_in_lstm(name)))
            if all(map(_fits, arrays, map(shapes.get, names))):
                return dict(zip(names, arrays, strict=False))
    raise UsageError(
        f"The checkpoint is a list of arrays shaped {[array.shape for array in arrays]}, and this model's are "
        f"{list(shapes.values())}. Give the network, and value_network, that it was trained with."
    )
