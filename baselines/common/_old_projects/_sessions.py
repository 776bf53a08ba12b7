"""The caller's default session, and calls into it."""

import functools
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from baselines.common._system import switch
from baselines.common._system.resources import usable_cores
from baselines.common.errors import UsageError, UsageTypeError, suggestion
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree

Session: TypeAlias = Any

_initialized: weakref.WeakKeyDictionary[Session, set[str]] = weakref.WeakKeyDictionary()
_placeholders: dict[str, Tensor] = {}


def require_graph_mode(what: str) -> None:
    """Without the switch there is a default graph only inside a `with` block of a graph or a session."""
    if tf.executing_eagerly():
        raise UsageError(f"{what} works on TensorFlow 1's default graph. {switch.ADVICE}")


def make_session(
    config: object = None, num_cpu: int | None = None, make_default: bool = False, graph: object = None
) -> Session:
    """A new session. Without a `config` it has `num_cpu` threads: by default RCALL_NUM_CPU, or one for each core."""
    if config is None:
        threads = num_cpu or int(os.environ.get("RCALL_NUM_CPU", 0)) or len(usable_cores())
        config = tf.compat.v1.ConfigProto(
            allow_soft_placement=True,
            inter_op_parallelism_threads=threads,
            intra_op_parallelism_threads=threads,
            gpu_options={"allow_growth": True},
        )
    return (tf.compat.v1.InteractiveSession if make_default else tf.compat.v1.Session)(graph=graph, config=config)


def single_threaded_session() -> Session:
    """A new session with one thread."""
    return make_session(num_cpu=1)


def get_session(config: object = None) -> Session:
    """The default session. If there is none, one with this `config` becomes it."""
    return tf.compat.v1.get_default_session() or make_session(config, make_default=True)


def in_session(f: Callable[..., Any]) -> Callable[..., Any]:
    """Give each call of `f` a default session of its own."""

    @functools.wraps(f)
    def call(*arguments: object, **options: object) -> Any:
        with make_session():
            return f(*arguments, **options)

    return call


def initialize() -> None:
    """Initialise the variables that no earlier call has initialised in the default session."""
    session = get_session()
    done = _initialized.setdefault(session, set())
    with session.graph.as_default():
        new = [variable for variable in tf.compat.v1.global_variables() if variable.name not in done]
    session.run([variable.initializer for variable in new])
    done.update(variable.name for variable in new)


def get_placeholder(name: str, dtype: object, shape: Sequence[int | None]) -> Tensor:
    """The default graph's placeholder of this name, which the first call makes."""
    require_graph_mode("get_placeholder")
    known = _placeholders.get(name)
    if known is None or known.graph is not tf.compat.v1.get_default_graph():
        known = _placeholders[name] = tf.compat.v1.placeholder(dtype, shape, name)
    elif (known.dtype, str(known.shape)) != (tf.as_dtype(dtype), str(tf.TensorShape(shape))):
        raise UsageError(f"The placeholder {name!r} is {known.dtype.name} {known.shape} already. Use another name.")
    return known


def get_placeholder_cached(name: str) -> Tensor:
    """What `get_placeholder` last gave for this name."""
    if name not in _placeholders:
        raise UsageError(f"get_placeholder has made no {name!r}.{suggestion(name, _placeholders)}")
    return _placeholders[name]


def adjust_shape(placeholder: Tensor, data: Any) -> Any:
    """Add axes of length 1 to an array or a list, or drop them, so that it fits the placeholder."""
    if not isinstance(data, np.ndarray | list) or placeholder.shape.is_compatible_with(np.shape(data)):
        return data
    try:
        reshaped = np.reshape(data, [-1 if size is None else size for size in placeholder.shape.as_list()])
        if reshaped.squeeze().shape == np.squeeze(data).shape:
            return reshaped
    except ValueError:
        pass
    raise UsageError(f"Data shaped {np.shape(data)} does not fit {placeholder.name}, which is {placeholder.shape}.")


def function(
    inputs: Sequence[Any], outputs: Tree, updates: Tree = None, givens: Mapping[Tensor, object] | None = None
) -> Callable[..., Tree]:
    """A callable that feeds `inputs`, by position or by name, runs `updates`, and returns `outputs`.

    `outputs` is a tensor, a list or a dict. `givens` has the values of inputs that a call leaves out.
    """
    names = [each.name.rpartition("/")[2].partition(":")[0] for each in inputs]

    def call(*arguments: object, **named: object) -> Tree:
        if len(arguments) > len(inputs):
            raise UsageTypeError(f"This function takes {len(inputs)} inputs, not {len(arguments)}.")
        given = [*(givens or {}).items(), *zip(inputs, arguments, strict=False)]
        for name, value in named.items():
            if names.count(name) != 1 or names.index(name) < len(arguments):
                raise UsageTypeError(f"{name!r} names no single input that is still to give. They are {names}.")
            given.append((inputs[names.index(name)], value))
        feeds: dict[Tensor, object] = {}
        for target, value in given:
            is_own = hasattr(target, "make_feed_dict")
            feeds.update(target.make_feed_dict(value) if is_own else {target: adjust_shape(target, value)})
        return get_session().run((outputs, [] if updates is None else updates), feeds)[0]

    return call
