"""Running a small graph in NumPy, since a session call costs more than one action's arithmetic."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from baselines.common.graph.tensorflow import Tensor, tf

Operation: TypeAlias = Any
Kernel: TypeAlias = Callable[..., Any]  # takes the operation's inputs, and gives its output or a list of several

_ZERO, _ONE = np.zeros((), np.float32), np.ones((), np.float32)  # quicker than Python's numbers


def _log_softmax(x: np.ndarray) -> np.ndarray:
    shifted = x - np.maximum.reduce(x, -1, keepdims=True)
    return shifted - np.log(np.add.reduce(np.exp(shifted), -1, keepdims=True))


_PLAIN: dict[str, Kernel] = {
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Neg": np.negative,
    "Abs": np.abs,
    "Square": np.square,
    "SquaredDifference": lambda x, y: np.square(x - y),
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: _ONE / np.sqrt(x),
    "Exp": np.exp,
    "Minimum": np.minimum,
    "Maximum": np.maximum,
    "Greater": np.greater,
    "SelectV2": np.where,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: _ONE / (_ONE + np.exp(-x)),
    "Relu": lambda x: np.maximum(x, _ZERO),
    "Elu": lambda x: np.where(x > _ZERO, x, np.expm1(x)),
    "Softplus": lambda x: np.logaddexp(x, _ZERO),
    "LogSoftmax": _log_softmax,
    "ZerosLike": np.zeros_like,
    "Reshape": lambda x, shape: x.reshape(shape.tolist()),
    "ConcatV2": lambda *inputs: np.concatenate(inputs[:-1], inputs[-1]),
}
# Multiplications in one product. Above this the session is as quick, and BLAS would use threads.
_LARGEST_PRODUCT = 1 << 18
_LARGEST_PRODUCT_OF_ONE_ROW = 1 << 22  # oneDNN rearranges the weights at each call, which one row does not repay
_STATE_THAT_IS_ONLY_READ = ("VarHandleOp", "ReadVariableOp")


def _kernel_for(operation: Operation) -> Kernel | None:
    """The NumPy function that does this operation with these attributes, if there is one."""
    tensors, given = [*operation.inputs, *operation.outputs], operation.get_attr
    if any(tensor.dtype not in (tf.float32, tf.int32, tf.int64, tf.uint8, tf.int8, tf.bool) for tensor in tensors):
        return None
    dtype = operation.outputs[0].dtype.as_numpy_dtype
    if dtype != np.float32 and operation.type in ("Relu", "RealDiv", "Mean", "Sum"):  # NumPy would change the type
        return None
    match operation.type:
        case "MatMul" if not (given("transpose_a") or given("transpose_b")):
            return np.ndarray.dot
        case "BatchMatMulV3" if not (given("adj_x") or given("adj_y")) and len({each.dtype for each in tensors}) == 1:
            return np.ndarray.dot if all(tensor.shape.rank == 2 for tensor in tensors) else np.matmul
        case "BiasAdd" if given("data_format") == b"NHWC":
            return np.add
        case "Conv2D" if (given("padding"), given("data_format"), given("dilations")) == (b"VALID", b"NHWC", [1] * 4):
            return _convolution(operation)
        case "Cast":
            return operator.methodcaller("astype", dtype)
        case "ArgMax":
            return lambda x, axis: x.argmax(axis).astype(dtype, copy=False)
        case "LeakyRelu":
            slope = np.float32(given("alpha"))
            return lambda x: np.where(x > _ZERO, x, slope * x)
        case "Mean" | "Sum":
            return functools.partial(_reduced, operation.type == "Mean", given("keep_dims"))
        case "OneHot" if given("axis") == -1 and (count := operation.outputs[0].shape[-1]):
            choices = np.arange(count)
            return lambda indices, depth, on, off: np.where(indices[..., None] == choices, on, off)
        case "Squeeze" if axes := tuple(given("squeeze_dims")):
            return lambda x: x.squeeze(axes)
        case "Pack":
            axis = given("axis")
            return lambda *parts: np.stack(parts, axis)
        case "Unpack":
            axis, take = given("axis"), operator.itemgetter(*range(given("num")))
            return lambda x: take(np.moveaxis(x, axis, 0))
        case "Split" | "SplitV":
            return _split(operation)
        case "StridedSlice":
            return _strided_slice(operation)
    return _PLAIN.get(operation.type)


def _multiplications(operation: Operation) -> int | None:
    """Those for one row of a product or a convolution, if known. Other operations count as 1."""
    if "MatMul" not in operation.type and operation.type != "Conv2D":
        return 1
    weights, places = operation.inputs[1].shape.num_elements(), operation.outputs[0].shape[1:-1].num_elements()
    return weights and places and weights * places


def _reduced(is_mean: bool, keeps: Any, x: np.ndarray, axes: np.ndarray) -> np.ndarray:
    total = np.add.reduce(x, tuple(axes.flat), keepdims=keeps)  # on a few rows, np.mean takes thrice as long
    return total / (x.size // max(total.size, 1)) if is_mean else total


def _convolution(operation: Operation) -> Kernel | None:
    _, down, across, _ = operation.get_attr("strides")
    (_, height, width, filters), (*window, _) = operation.outputs[0].shape, operation.inputs[1].shape
    if None in (height, width, *window) or window[2] != operation.inputs[0].shape[3]:  # the second is a grouped one
        return None

    def convolve(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
        image, row, column, _ = x.strides
        strides = image, down * row, across * column, *x.strides[1:]
        patches = as_strided(x, (len(x), height, width, *window), strides).reshape(len(x) * height * width, -1)
        return patches.dot(weights.reshape(-1, filters)).reshape(len(x), height, width, filters)

    return convolve


def _split(operation: Operation) -> Kernel | None:
    source, axis = (1, operation.inputs[0]) if operation.type == "Split" else (0, operation.inputs[2])
    if (axis := tf.get_static_value(axis)) is None or (rank := operation.inputs[source].shape.rank) is None:
        return None
    sizes = [output.shape[int(axis)] for output in operation.outputs]
    if None in sizes:
        return None
    before, ends = (slice(None),) * (axis % rank), np.cumsum(sizes).tolist()
    take = operator.itemgetter(*((*before, slice(end - size, end)) for size, end in zip(sizes, ends, strict=True)))
    return lambda *inputs: take(inputs[source])


def _strided_slice(operation: Operation) -> Kernel | None:
    bounds = [tf.get_static_value(each) for each in operation.inputs[1:]]
    if any(each is None for each in bounds):
        return None

    def entry(place: int, begin: int, end: int, stride: int) -> object:
        def has(mask: str) -> bool:
            return bool(operation.get_attr(f"{mask}_mask") >> place & 1)

        if has("ellipsis") or has("new_axis"):
            return ... if has("ellipsis") else None
        if has("shrink_axis"):
            return begin
        return slice(None if has("begin") else begin, None if has("end") else end, stride)

    index = tuple(entry(place, *map(int, each)) for place, each in enumerate(zip(*bounds, strict=True)))
    return lambda x, *bounds: x[index]


class Translation(NamedTuple):
    """A graph as Python code. `prepare(*constants, *variables)` gives a function of the feeds."""

    prepare: Callable[..., Callable[..., list[np.ndarray]]]  # it does the work that reads no feed
    constants: list[Tensor]  # which read neither a feed nor a variable, and are left to the session
    variables: list[str]  # the names of their handles
    most_rows: int  # that it is quick for
    suits_one_row: bool  # even if `most_rows` is 0, unless the weights are changing in the session


def translate(feeds: Sequence[Tensor], results: Sequence[Tensor]) -> Translation | None:
    """None if the results need an operation that NumPy lacks, or a stateful one such as a draw."""
    needed = _needed_by(results)
    reads = [operation for operation in needed if operation.type == "ReadVariableOp"]
    varying = _computed_from([feed.op for feed in feeds], needed)
    changing = varying | _computed_from(reads, needed)
    # A result that reads no feed is left to the session too, since the caller might write to it.
    if any(map(_has_effects, needed)) or not all(result.op in varying for result in results):
        return None
    operations = [each for each in needed if each in changing and each.inputs and each not in reads]
    kernels = {operation: _kernel_for(operation) for operation in operations if not _passes_on(operation)}
    if None in kernels.values():
        return None

    constants = [*{each.name: each for op in operations for each in op.inputs if each.op not in changing}.values()]
    given = [*constants, *(read.outputs[0] for read in reads)]
    names = {tensor.name: f"x{place}" for place, tensor in enumerate([*feeds, *given])}
    once, each_call, functions = list[str](), list[str](), dict[str, Any]()
    for number, operation in enumerate(operations):
        inputs = [names[tensor.name] for tensor in operation.inputs]
        if operation not in kernels:
            names[operation.outputs[0].name] = inputs[0]
            continue
        for place, tensor in enumerate(operation.inputs):
            # NumPy adds a row to a row in half the time that it takes to add a vector to it.
            is_vector = tensor.op not in varying and tensor.shape.rank == 1 and operation.outputs[0].shape.rank == 2
            if is_vector and isinstance(kernels[operation], np.ufunc):
                once.append(f"row{number}_{place} = {inputs[place]}[None]")
                inputs[place] = f"row{number}_{place}"
        outputs = {tensor.name: f"y{number}_{place}" for place, tensor in enumerate(operation.outputs)}
        names |= outputs
        functions[f"kernel{number}"] = kernels[operation]
        line = f"{', '.join(outputs.values())} = kernel{number}({', '.join(inputs)})"
        (each_call if operation in varying else once).append(line)

    def listed(tensors: Sequence[Tensor]) -> str:
        return ", ".join(names[tensor.name] for tensor in tensors)

    # A loop over the kernels would cost as much as they do. The code holds only the names made above.
    run = "\n        ".join([f"def run({listed(feeds)}):", *each_call, f"return [{listed(results)}]"])
    exec("\n    ".join([f"def prepare({listed(given)}):", *once, run, "return run"]), functions)
    largest = max((_multiplications(each) or _LARGEST_PRODUCT for each in operations), default=1)
    limits = _LARGEST_PRODUCT // largest, largest <= _LARGEST_PRODUCT_OF_ONE_ROW
    return Translation(functions["prepare"], constants, [read.inputs[0].name for read in reads], *limits)


def _computed_from(sources: Iterable[Operation], operations: Sequence[Operation]) -> set[Operation]:
    found = set(sources)
    for operation in operations:
        if any(tensor.op in found for tensor in operation.inputs):
            found.add(operation)
    return found


def _needed_by(results: Sequence[Tensor]) -> list[Operation]:
    """In the order in which they were made, so each comes after its inputs."""
    needed, waiting = set(), [result.op for result in results]
    while waiting:
        if (operation := waiting.pop()) not in needed:
            needed.add(operation)
            waiting += [tensor.op for tensor in operation.inputs]
    return [operation for operation in results[0].graph.get_operations() if operation in needed]


def _passes_on(operation: Operation) -> bool:
    if operation.type != "Reshape":
        return operation.type in ("Identity", "StopGradient")
    before, after = operation.inputs[0].shape, operation.outputs[0].shape
    return before.rank is not None and before == after and before.as_list().count(None) < 2


def _has_effects(operation: Operation) -> bool:
    is_stateful = operation.op_def.is_stateful and operation.type not in _STATE_THAT_IS_ONLY_READ
    return is_stateful or bool(operation.control_inputs)
