"""Networks as pure functions of one flat vector, θ, and the variable getter that makes them so."""

import contextlib
import contextvars
import dataclasses
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from baselines.common._machine import require_memory
from baselines.common.errors import UsageError
from baselines.common.graph.initializers import Initializer, as_initializer
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import is_tensor

_Value = TypeVar("_Value")
_caller_has_objects = contextvars.ContextVar("caller_has_objects", default=False)
_compares_values = contextvars.ContextVar("compares_values", default=False)
LONG_THETA = 100_000  # from this size on, fusing an optimiser's passes repays XLA's compilation
_SPLIT_BY_SLICING = 1 << 20  # a split copies θ, and aligned slices do not
_COPIES_IN_TRAINING = 8  # θ, its gradient and two moments, each before and after a step


@contextlib.contextmanager
def holding(variable: contextvars.ContextVar[_Value], value: _Value) -> Iterator[_Value]:
    """Give a context variable this value for a block."""
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextlib.contextmanager
def building() -> Iterator[None]:
    """The rules under which our graphs are built.

    A shape's entries are plain ints, even if an old program has asked for TF1's. `==` and `!=` compare values unless
    it has turned that off. In a Graph they would compare objects, and `action == 1` would silently be False.
    """
    _extend_comparisons()
    shapes = contextlib.nullcontext() if isinstance(tf.TensorShape([1])[0], int) else _switching_shapes(to_ints=True)
    with shapes, holding(_compares_values, tf.Tensor._USE_EQUALITY):
        yield


@functools.cache
def _extend_comparisons() -> None:
    def extended(usual: Callable[..., Any], by_value: Callable[..., Tensor]) -> Callable[..., Any]:
        def compare(x: Tensor, y: object) -> Any:
            if y is None or not _compares_values.get():
                return usual(x, y)
            # TensorFlow's own code for Graphs counts on comparing objects.
            is_tensorflows = sys._getframe(1).f_globals.get("__name__", "").startswith("tensorflow.")
            return usual(x, y) if is_tensorflows else by_value(x, y)

        return compare

    tf.Tensor.__eq__ = extended(tf.Tensor.__eq__, tf.equal)
    tf.Tensor.__ne__ = extended(tf.Tensor.__ne__, tf.not_equal)


def callers_shapes() -> contextlib.AbstractContextManager[None]:
    """Inside `building`, restore the caller's kind, for a network that it may have written."""
    return _switching_shapes(to_ints=False) if _caller_has_objects.get() else contextlib.nullcontext()


@contextlib.contextmanager
def _switching_shapes(to_ints: bool) -> Iterator[None]:
    setters = {True: tf.compat.v1.enable_v2_tensorshape, False: tf.compat.v1.disable_v2_tensorshape}
    setters[to_ints]()
    try:
        with holding(_caller_has_objects, to_ints):
            yield
    finally:
        setters[not to_ints]()


class Layout:
    """Where each named variable lies in θ."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.shapes = dict(shapes)
        self._sizes = [math.prod(shape) for shape in self.shapes.values()]
        bounds = itertools.pairwise(itertools.accumulate(self._sizes, initial=0))
        self.slices = {name: slice(*bound) for name, bound in zip(self.shapes, bounds, strict=True)}
        self.size = sum(self._sizes)

    def arrays(self, theta: np.ndarray) -> dict[str, np.ndarray]:
        return {name: theta[self.slices[name]].reshape(shape) for name, shape in self.shapes.items()}

    def tensors(self, theta: Tensor) -> dict[str, Tensor]:
        """The pieces of θ. Their gradient is one concatenation, while plain slices would each pad to all of θ."""
        if self.size < _SPLIT_BY_SLICING:
            pieces = tf.split(theta, self._sizes) if self._sizes else []
        elif is_tensor(theta) and theta.op.type == "StopGradient":  # so only the slices that are read need be taken
            pieces = self._sliced(theta)[0]
        else:
            pieces = tf.custom_gradient(self._sliced)(theta)
        return {name: tf.reshape(each, shape) for (name, shape), each in zip(self.shapes.items(), pieces, strict=True)}

    def _sliced(self, theta: Tensor) -> tuple[list[Tensor], Callable[..., Tensor]]:
        return [theta[part] for part in self.slices.values()], lambda *gradients: tf.concat(gradients, 0)

    def flatten(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([np.ravel(arrays[name]) for name in self.shapes] or [np.zeros(0)], dtype=np.float32)

    def within(self, scope: str) -> "Scope":
        """The part of θ under a top-level variable scope."""
        return Scope(self, scope)


class Scope(Layout):
    """The variables under one top-level scope, which lie together in θ, as a Layout of their own."""

    def __init__(self, whole: Layout, name: str) -> None:
        super().__init__({each: shape for each, shape in whole.shapes.items() if each.startswith(f"{name}/")})
        self.name = name
        self._start = min((whole.slices[each].start for each in self.shapes), default=0)

    def part_of(self, theta: Tensor) -> Tensor:
        """Of an array or a tensor that is laid out like θ, such as a gradient."""
        return theta[self._start : self._start + self.size]

    def replaced(self, theta: Tensor, part: Tensor) -> Tensor:
        """θ with new weights in this scope, as an array or a tensor."""
        pieces = [theta[: self._start], part, theta[self._start + self.size :]]
        return np.concatenate(pieces) if isinstance(theta, np.ndarray) else tf.concat(pieces, 0)


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """What a first pass over a network found."""

    layout: Layout
    initializers: dict[str, Initializer]
    has_convolutions: bool
    has_side_effects: bool  # random or Python operations, which XLA cannot seed or compile

    def initial_theta(self, random: np.random.Generator) -> np.ndarray:
        shapes = self.layout.shapes
        with threadpool_limits(1, user_api="blas"):  # on a busy machine, a QR on two threads takes ten times as long
            return self.layout.flatten({name: self.initializers[name].draw(shapes[name], random) for name in shapes})


@contextlib.contextmanager
def _variables_from(getter: Callable[..., Tensor]) -> Iterator[None]:
    # Leaving a scope object restores the counters behind default names, so every pass gives the same names.
    with tf.compat.v1.variable_scope(tf.compat.v1.VariableScope(False, custom_getter=getter)):
        yield


def using_weights(weights: Mapping[str, Tensor]) -> contextlib.AbstractContextManager[None]:
    """In this block, `get_variable` hands out the given tensors."""
    return _variables_from(lambda getter, name, **options: weights[name])


def has_side_effects(kinds: Iterable[str]) -> bool:
    """Whether any of these types of operation draws random numbers or calls Python."""
    return any(kind.startswith(("Random", "Truncated", "Multinomial", "PyFunc", "EagerPyFunc")) for kind in kinds)


def discover(build: Callable[[], object]) -> Blueprint:
    """Run `build` in a scratch graph and record the variables that it asks for.

    Variables of one top-level scope lie together in θ, in the order of the scopes' names.
    """
    shapes: dict[str, tuple[int, ...]] = {}
    initializers: dict[str, Initializer] = {}

    def record(getter: Any, name: str, shape: Any, initializer: Any, **options: Any) -> Tensor:
        if name in shapes and not options["reuse"]:
            raise UsageError(f"The network makes {name!r} twice. Give each layer its own scope, or set reuse=True.")
        if options["trainable"] is False:
            raise UsageError(f"The network's variable {name!r} is not trainable. Make it a tf.constant.")
        if options["dtype"] is not None and tf.as_dtype(options["dtype"]) != tf.float32:
            raise UsageError(f"The network's variable {name!r} is not float32. Leave out its dtype.")
        is_value = initializer is not None and not callable(initializer)
        shape = tf.TensorShape(np.shape(initializer) if shape is None and is_value else shape)
        if name not in shapes:
            if not shape.is_fully_defined():
                raise UsageError(f"The network's variable {name!r} has no shape, or only part of one. Pass it in full.")
            shapes[name], initializers[name] = tuple(shape.as_list()), as_initializer(initializer)
        elif not shape.is_compatible_with(shapes[name]):
            raise UsageError(f"The network uses {name!r} with shapes {shapes[name]} and {shape}. Use two names.")
        return tf.compat.v1.placeholder(tf.float32, shapes[name])

    def refuse(make_variable: Any, **options: Any) -> None:
        raise UsageError(
            "The network makes a tf.Variable. Use tf.compat.v1.get_variable, or give a Keras model itself."
        )

    with tf.Graph().as_default() as graph, _variables_from(record), tf.variable_creator_scope(refuse), building():
        build()
    layout = Layout({name: shapes[name] for name in sorted(shapes, key=lambda name: name.partition("/")[0])})
    require_memory(4 * _COPIES_IN_TRAINING * layout.size, f"{layout.size:,} parameters", "Choose a smaller network.")
    definition = graph.as_graph_def()
    bodies = [function.node_def for function in definition.library.function]  # of loops and conditions
    kinds = {node.op for node in itertools.chain(definition.node, *bodies)}
    has_convolutions = any("Conv" in kind for kind in kinds)
    return Blueprint(layout, initializers, has_convolutions, has_side_effects(kinds))
