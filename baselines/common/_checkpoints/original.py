"""Reading the checkpoints of OpenAI Baselines: joblib dicts, older joblib lists, and Saver bundles."""

import math
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from baselines.common._checkpoints.pickled_arrays import ArrayUnpickler, ForeignObjectError
from baselines.common._system.archives import blaming_file
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import tf
from baselines.common.math_util import Tree

Variables = dict[str, np.ndarray] | list[np.ndarray]
Shapes = Mapping[str, tuple[int, ...]]

_WEIGHT = re.compile(r"(?:(?:ppo2|a2c|acktr|acer)_model|model|pi)/(?P<name>.+)|deepq/(?P<q>q_func/.+)")
_HER_WEIGHT = re.compile(r"ddpg/main/(?P<network>pi|Q)/_(?P<layer>\d+)/(?P<kind>kernel|bias)")
_NOT_A_WEIGHT = re.compile(
    r"/(Adam|RMSProp|Momentum|ExponentialMovingAverage)(_\d+)?$|/(runningsum|runningsumsq|count|beta[12]_power)$"
)
_PPO1_NAMES = [
    (r"^(pol|vf)(fc\d+|final)/", r"\1/\2/"),  # as GAIL's copy of that policy spells them
    (r"^(pol/)?logstd$", "pi/logstd"),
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


def is_original(path: Path) -> bool:
    """Whether `path` names a pickle or a Saver bundle."""
    if _bundle_prefix(path):
        return True
    try:
        with path.open("rb") as file:
            return file.read(1) == pickle.PROTO
    except OSError:
        return False


def read_variables(path: Path, max_bytes: int) -> Variables:
    """The arrays in a file, by name if it has names. Nothing in a pickle is run."""
    with blaming_file(path, "a checkpoint of the original Baselines"):
        if prefix := _bundle_prefix(path):
            return _read_bundle(prefix, max_bytes)
        if path.stat().st_size > max_bytes:
            raise UsageError(f"{path} has {path.stat().st_size:,} bytes. The limit is {max_bytes:,}.")
        try:
            with path.open("rb") as file:
                variables = _read_arrays(file)
        except ForeignObjectError as error:
            raise UsageError(
                f"{path} is a pickle that holds {error}, and only arrays are read from one; nothing in it was run. "
                "Use the file that the original's model.save wrote, not save_act's."
            ) from None
    if isinstance(variables, list):
        return variables
    return {name.removesuffix(":0"): array for name, array in variables.items()}


def _bundle_prefix(path: Path) -> str | None:
    """A bundle is named by its prefix, or by any of its files."""
    is_part = path.suffix in (".index", ".meta") or path.suffix.startswith(".data-")
    if path.is_file() and not is_part:
        return None
    prefix = str(path.with_suffix("") if is_part else path)
    return prefix if Path(f"{prefix}.index").is_file() else None


def _read_bundle(prefix: str, max_bytes: int) -> dict[str, np.ndarray]:
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(str(Path(prefix).absolute()))
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        sizes = {name: math.prod(shapes[name]) * dtype.size for name, dtype in dtypes.items() if dtype.is_floating}
        if sum(sizes.values()) > max_bytes:
            raise UsageError(f"{prefix} unpacks to {sum(sizes.values()):,} bytes. The limit is {max_bytes:,}.")
        return {name: np.asarray(reader.get_tensor(name)) for name in sizes}
    except (tf.errors.OpError, RuntimeError, IndexError) as error:
        raise UsageError(f"{prefix} is a damaged or incomplete TensorFlow checkpoint: {error}") from None


def _read_arrays(file: BinaryIO) -> Variables:
    content = ArrayUnpickler(file).load()
    is_named = isinstance(content, dict) and all(isinstance(name, str) for name in content)
    if not (is_named or isinstance(content, list)):
        raise ForeignObjectError(f"a {type(content).__name__}")
    for item in content.values() if is_named else content:
        if not isinstance(item, np.ndarray):
            raise ForeignObjectError(f"a {type(item).__name__}")
        if item.dtype.hasobject:
            raise ForeignObjectError(f"an array of {item.dtype}")
    return content


def weights(variables: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The policy's and the critic's variables, under the names that our networks give them."""
    if layers := [match for name in variables if (match := _HER_WEIGHT.fullmatch(name))]:
        last = max(int(match["layer"]) for match in layers)
        return {_her_name(match, last): variables[match[0]] for match in layers}
    found = {
        match["name"] or match["q"]: array
        for name, array in variables.items()
        if (match := _WEIGHT.fullmatch(name)) and not _NOT_A_WEIGHT.search(name)
    }
    if not {"pol/final/kernel", "polfinal/w", "logits/kernel"} & found.keys():
        return found
    renamed = {}
    for name, array in found.items():
        for pattern, replacement in _PPO1_NAMES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        renamed[name] = array
    return renamed


def _her_name(match: re.Match[str], last_layer: int) -> str:
    scope, head = ("pi", "mean") if match["network"] == "pi" else ("q/0", "value")
    layer = head if int(match["layer"]) == last_layer else f"mlp_fc{match['layer']}"
    return f"{scope}/{layer}/{'w' if match['kind'] == 'kernel' else 'b'}"


def parameters(variables: Variables, shapes: Shapes) -> dict[str, np.ndarray]:
    """The weights for a model of these shapes. Whatever does not fit is left for the caller to name."""
    found = _named(variables, shapes) if isinstance(variables, list) else weights(variables)
    if found and "pi/w" not in found and len(set(shapes.get("pi/w", ()))) == 1:
        # It had no policy head where the features were as many as the actions.
        found |= {"pi/w": np.eye(shapes["pi/w"][0]), "pi/b": np.zeros(shapes["pi/b"])}
    return {
        name: array.reshape(shapes[name]) if _fits(array, shapes.get(name)) else array for name, array in found.items()
    }


def statistics(variables: Variables) -> dict[str, Tree]:
    """The statistics of a VecNormalize or of a policy's own filter, as a checkpoint of ours holds them."""
    if isinstance(variables, list):
        return {}

    def of(scope: str) -> Tree:
        mean, variance, count = (variables[f"{scope}/{name}"] for name in ("mean", "std", "count"))  # "std" is σ²
        return {"mean": mean, "variance": variance, "count": float(count)}

    found: dict[str, Tree] = {"rewards": of("ret_rms")} if "ret_rms/mean" in variables else {}
    if "ob_rms/mean" in variables:
        found["observations"] = {"parts": {"0": of("ob_rms")}, "clip": 10.0, "variance_floor": 0.0}
    if "ddpg/o_stats/mean" in variables:  # whose "std" is σ

        def of_her(scope: str) -> Tree:
            mean, deviation, count = (variables[f"ddpg/{scope}/{name}"] for name in ("mean", "std", "count"))
            return {"mean": np.float64(mean), "variance": np.float64(deviation) ** 2, "count": float(count.item())}

        parts = {"0": of_her("g_stats"), "1": of_her("g_stats"), "2": of_her("o_stats")}  # in the order of their keys
        found["observations"] = {"parts": parts, "clip": 5.0, "variance_floor": 1e-4}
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
    """Whether an array has this shape. A convolution's bias may come with or without axes of length 1."""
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
