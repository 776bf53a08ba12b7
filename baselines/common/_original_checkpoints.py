"""Reading OpenAI Baselines' checkpoints, pickles and Saver bundles, without running any code."""

import collections
import io
import math
import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np

from baselines.common._files import MAX_BYTES, Archive, open_archive, reporting_damage
from baselines.common._machine import require_memory
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import tf
from baselines.common.math_util import Tree

_MOST_SHARING = 1000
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
# The orders in which the original's versions made the networks, their heads and the log-std.
_LIST_ORDERS = (
    ("policy", "critic", "pi", "logstd", "vf"),
    ("policy", "critic", "vf", "pi", "logstd"),
    ("policy", "pi", "critic", "vf", "logstd"),
)
_LSTM_ORDER = ("wx", "gx", "bx", "wh", "gh", "bh", "b", "gc", "bc")


class ForeignObjectError(pickle.UnpicklingError):
    """The pickle names something that is not an array."""


class Inert:
    """Stands in for any class, function or object. It only keeps its name, arguments and state."""

    def __init__(self, name: str, *arguments: Any) -> None:
        self.name, self.arguments = name, arguments
        self.state: Any = None

    def __call__(self, *arguments: object) -> "Inert":
        return Inert(self.name, *arguments)


class _NumberType:
    """Stands in for np.dtype, whose own state could describe arrays of pointers."""

    def __init__(self, name: str, *ignored: object) -> None:
        self.dtype = np.dtype(str(name))
        if self.dtype.kind not in "biufO":
            raise ForeignObjectError(f"an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayHeader:
    """joblib pickles this, and then puts the array's bytes straight into the stream."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._state = state

    def read(self, file: BinaryIO) -> np.ndarray:
        shape, dtype = tuple(map(int, self._state["shape"])), self._state["dtype"].dtype
        if dtype.hasobject:
            raise ForeignObjectError(f"an array of {dtype}")
        if self._state.get("numpy_array_alignment_bytes") is not None:
            file.read(file.read(1)[0])
        size = math.prod(shape) * dtype.itemsize
        if not 0 <= size <= os.fstat(file.fileno()).st_size - file.tell():
            raise ValueError(f"it ends before its array of shape {shape} does")
        return np.frombuffer(file.read(size), dtype).reshape(shape, order=self._state["order"])


class _PickledArray:
    """Stands in for an array that NumPy pickled. Its objects come as a list, and never as pointers."""

    def __init__(self, memo_key: int) -> None:
        self.memo_key = memo_key

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, is_fortran, content = state
        if kind.dtype.hasobject:
            self.array = np.fromiter(content, object).reshape(shape)
        else:
            self.array = _array(content, kind, shape, "F" if is_fortran else "C")


def _array(content: bytes, kind: _NumberType, shape: Any = (), order: str = "C", axes: Any = None) -> np.ndarray:
    array = np.frombuffer(content, kind.dtype).reshape(shape, order="F" if order == "F" else "C")
    return array if axes is None else array.transpose(axes)


def _unfolded_size(value: object, known: dict[int, int]) -> int:
    """How many entries it has, if each part counts as often as it is referred to."""
    value = vars(value) if isinstance(value, Inert) else value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.size
    if not isinstance(value, np.ndarray | dict | list | tuple | set | frozenset):
        return len(value) if isinstance(value, str | bytes) else 1
    if id(value) not in known:
        parts = value.flat if isinstance(value, np.ndarray) else value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum(_unfolded_size(part, known) for part in parts)
    return known[id(value)]


class ArrayUnpickler(pickle._Unpickler):  # the Python one, as joblib's format needs a hook
    """Gives arrays, numbers, text and plain containers. Anything else is refused, or with `stands_in` is an `Inert`."""

    stack: list[Any]
    memo: dict[int, Any]

    def __init__(self, file: BinaryIO, stands_in: bool = False) -> None:
        super().__init__(file)
        self._file, self._stands_in = file, stands_in

    def load(self) -> Any:
        content = super().load()
        if _unfolded_size(content, {}) > _MOST_SHARING * self._file.tell():
            raise ValueError(f"it refers to its own parts until it is {_MOST_SHARING} times as large")
        return content

    def find_class(self, module: str, name: str) -> object:
        match module.removeprefix("sklearn.externals.").replace("._core.", ".core."), name:
            case "joblib.numpy_pickle", "NumpyArrayWrapper":
                return _ArrayHeader
            case "numpy", "dtype":
                return _NumberType
            case "numpy.core.multiarray", "scalar":
                return lambda kind, content: _array(content, kind)
            case "numpy.core.numeric", "_frombuffer":
                return _array
            case "numpy.core.multiarray", "_reconstruct":
                return lambda *ignored: _PickledArray(len(self.memo))
            case "numpy", "ndarray":
                return None  # which is only mentioned
            case "collections", "OrderedDict":
                return lambda: collections.OrderedDict()
            case _ if self._stands_in:
                return Inert(f"{module}.{name}")
        raise ForeignObjectError(f"{module}.{name}")

    def persistent_load(self, storage: object) -> object:
        return storage  # PyTorch's name for a tensor's bytes

    def get_extension(self, code: int) -> None:
        raise ForeignObjectError(f"the registered extension {code}")

    def _load_build(self) -> None:
        state, instance = self.stack.pop(), self.stack[-1]
        if isinstance(instance, _NumberType | _ArrayHeader | _PickledArray):
            instance.__setstate__(state)
        elif self._stands_in and isinstance(instance, Inert | collections.OrderedDict):  # as PyTorch's dicts have
            vars(instance)["state"] = state
        else:
            raise ForeignObjectError(f"a {type(instance).__name__} with a state")
        if isinstance(instance, _ArrayHeader):
            self.stack[-1] = instance.read(self._file)
        elif isinstance(instance, _PickledArray):
            self.stack[-1] = self.memo[instance.memo_key] = instance.array

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: _load_build,
        pickle.NEWOBJ[0]: pickle._Unpickler.dispatch[pickle.REDUCE[0]],
        # As bytes, since a bytearray's announced length would be allocated unseen.
        pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]],
    }


def read_npz(path: Path, stays_on_disk: bool = False) -> dict[str, np.ndarray]:
    """The arrays of an npz file. Ragged ones and those of dicts are always read into memory."""
    with open_archive(path, "an npz file", math.inf if stays_on_disk else MAX_BYTES, not stays_on_disk) as archive:
        try:
            return {name: _read_member(archive, name, stays_on_disk) for name in archive}
        except ForeignObjectError as error:
            raise UsageError(f"{path} holds {error}, and not plain data; nothing was run.") from None


def _read_member(archive: Archive, name: str, stays_on_disk: bool) -> np.ndarray:
    with archive.after_header(name) as (member, header):
        if header.dtype.hasobject or header.is_fortran:
            require_memory(member.left, f"the array {name}", "Open it on a larger machine, if you trust it.")
        if header.dtype.hasobject:
            return np.asarray(ArrayUnpickler(io.BytesIO(member.read())).load(), object)
    return archive.mapped(name) if stays_on_disk else archive[name]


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
    with reporting_damage(path, "a checkpoint of the original Baselines"):
        if prefix := _bundle_prefix(path):
            return _read_bundle(prefix, max_bytes)
        if path.stat().st_size > max_bytes:
            raise UsageError(f"{path} has {path.stat().st_size:,} bytes. The limit is {max_bytes:,}.")
        try:
            with path.open("rb") as file:
                variables = _read_arrays(file)
        except ForeignObjectError as error:
            raise UsageError(
                f"{path} holds {error}, and only arrays are read; nothing in it was run. "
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
        raise UsageError(f"{prefix} is a damaged TensorFlow checkpoint: {error}") from None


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
    """The weights for a model of these shapes. The caller reports those that do not fit."""
    found = _named(variables, shapes) if isinstance(variables, list) else weights(variables)
    if found and "pi/w" not in found and len(set(shapes.get("pi/w", ()))) == 1:
        # It had no policy head where the features were as many as the actions.
        found |= {"pi/w": np.eye(shapes["pi/w"][0]), "pi/b": np.zeros(shapes["pi/b"])}
    return {
        name: array.reshape(shapes[name]) if _fits(array, shapes.get(name)) else array for name, array in found.items()
    }


def statistics(variables: Variables) -> dict[str, Tree]:
    """The statistics of a VecNormalize or of a policy's own filter, in our checkpoints' form."""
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
                raise UsageError("The checkpoint normalises observations twice, which no model can.")
            part = {"mean": total / count, "variance": variables[f"{name}sq"] / count - (total / count) ** 2}
            own = {"parts": {"0": part | {"count": count}}, "variance_floor": 0.01}
            # A filter that never saw data only clips.
            found["observations"] = found.get("observations", own) | {"clip": 5.0}
    return found


def _fits(array: np.ndarray, shape: tuple[int, ...] | None) -> bool:
    """Whether an array has this shape, but for the axes of length 1 in a convolution's bias."""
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
