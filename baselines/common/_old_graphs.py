"""The original's helpers for a TensorFlow 1 graph of the caller's own, such as `tf_util`."""

import functools
import itertools
import math
import os
import pickle
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete

from baselines.common import logger, losses
from baselines.common._files import MAX_BYTES, replacing
from baselines.common._machine import usable_cores
from baselines.common._old_names import OWN_VARIABLES
from baselines.common._original_checkpoints import read_variables
from baselines.common.distributions import CategoricalPd
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.graph import Layout
from baselines.common.graph.engine import Engine
from baselines.common.graph.initializers import Initializer, column_normalized, constant, glorot_uniform
from baselines.common.graph.layers import lstm_layer, variable
from baselines.common.graph.optimizers import clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import one_hot
from baselines.common.logger import PathLike
from baselines.common.math_util import Tree
from baselines.common.ranks import Communicator, Ranks
from baselines.common.wrappers import AnySpace, as_gymnasium_space

Session: TypeAlias = Any
Variable: TypeAlias = Any

_MODEL_SCOPES = ("ppo2_model", "a2c_model", "acktr_model", "deepq")  # of the original's variables
_STEPS_BETWEEN_CHECKS = 100
_initialized: weakref.WeakKeyDictionary[Session, set[str]] = weakref.WeakKeyDictionary()
_placeholders: dict[str, Tensor] = {}


def make_session(
    config: object = None, num_cpu: int | None = None, make_default: bool = False, graph: object = None
) -> Session:
    """A new session, by default with `num_cpu` threads, or RCALL_NUM_CPU, or one for each core."""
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
    known = _placeholders.get(name)
    if known is None or known.graph is not tf.compat.v1.get_default_graph():
        known = _placeholders[name] = tf.compat.v1.placeholder(dtype, shape, name)
    elif (known.dtype, str(known.shape)) != (tf.as_dtype(dtype), str(tf.TensorShape(shape))):
        raise UsageError(f"The placeholder {name!r} is {known.dtype.name} {known.shape} already.")
    return known


def get_placeholder_cached(name: str) -> Tensor:
    """What `get_placeholder` last gave for this name."""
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
    raise UsageError(f"Data shaped {np.shape(data)} does not fit {placeholder}.")


def function(
    inputs: Sequence[Any], outputs: Tree, updates: Tree = None, givens: Mapping[Tensor, object] | None = None
) -> Callable[..., Tree]:
    """A callable that feeds `inputs`, by position or name, runs `updates` and returns `outputs`.

    `outputs` is a tensor, a list or a dict. `givens` has the defaults of inputs.
    """
    names = [each.name.rpartition("/")[2].partition(":")[0] for each in inputs]

    def call(*arguments: object, **named: object) -> Tree:
        if len(arguments) > len(inputs):
            raise UsageTypeError(f"This function takes {len(inputs)} inputs, not {len(arguments)}.")
        given = [*(givens or {}).items(), *zip(inputs, arguments, strict=False)]
        for name, value in named.items():
            if names.count(name) != 1 or names.index(name) < len(arguments):
                raise UsageTypeError(f"{name!r} is given twice, or is not one input of {names}.")
            given.append((inputs[names.index(name)], value))
        feeds: dict[Tensor, object] = {}
        for target, value in given:
            is_own = hasattr(target, "make_feed_dict")
            feeds.update(target.make_feed_dict(value) if is_own else {target: adjust_shape(target, value)})
        return get_session().run((outputs, [] if updates is None else updates), feeds)[0]

    return call


def var_shape(x: Tensor) -> list[int]:
    """The shape, which must be known in full."""
    if not x.shape.is_fully_defined():
        raise UsageError(f"The shape of {x.name} is known only as {x.shape}. Use tf.shape.")
    return x.shape.as_list()


def intprod(x: Iterable[int]) -> int:
    """The product, as an int."""
    return int(math.prod(x))


def numel(x: Tensor) -> int:
    """The number of entries."""
    return intprod(var_shape(x))


def _layout(variables: Sequence[Variable]) -> Layout:
    return Layout({str(index): tuple(var_shape(variable)) for index, variable in enumerate(variables)})


def _flat(tensors: Iterable[Tensor]) -> Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)


def flatgrad(loss: Tensor, var_list: Sequence[Variable], clip_norm: float | None = None) -> Tensor:
    """The gradient as one vector, with zeros for unused variables. Tensors are clipped alone."""
    gradients = tf.gradients(loss, list(var_list), unconnected_gradients="zero")
    dense = map(tf.convert_to_tensor, gradients)
    return _flat(each if clip_norm is None else tf.clip_by_norm(each, clip_norm) for each in dense)


class GetFlat:
    """Called, it gives the variables' values as one vector."""

    def __init__(self, var_list: Sequence[Variable]) -> None:
        self.op = _flat(var_list)

    def __call__(self) -> np.ndarray:
        return get_session().run(self.op)


class SetFromFlat:
    """Called with a vector such as `GetFlat` gives, it sets the variables."""

    def __init__(self, var_list: Sequence[Variable], dtype: object = np.float32) -> None:
        layout = _layout(var_list)
        self.theta = tf.compat.v1.placeholder(dtype, [layout.size])
        self.op = tf.group(*map(tf.compat.v1.assign, var_list, layout.tensors(self.theta).values()))

    def __call__(self, theta: np.ndarray) -> None:
        get_session().run(self.op, {self.theta: theta})


def display_var_info(vars: Iterable[Variable]) -> None:
    """Log the size of each variable but Adam's, and their total."""
    own = [each for each in vars if not any(mark in each.name for mark in ("/Adam", "beta1_power", "beta2_power"))]
    for each in own:
        logger.get_current().log(f"{each.name:<55} {numel(each):>11,} {var_shape(each)}")
    logger.get_current().log(f"{sum(map(numel, own)):,} parameters in all")


def _all_or(session: Session, variables: Sequence[Variable] | None = None) -> list[Variable]:
    chosen = list(variables or session.graph.get_collection(tf.compat.v1.GraphKeys.GLOBAL_VARIABLES))
    if not chosen:
        raise UsageError(f"The session's graph has no variables. {OWN_VARIABLES}")
    if not variables:
        _warn_beside_a_model()
    return chosen


def _warn_beside_a_model() -> None:
    if Engine.any_is_open():
        warnings.warn(OWN_VARIABLES, stacklevel=1)  # from one place, so that Python shows it once


def unless_of_a_model(variables: list[Variable], scope: str | None) -> list[Variable]:
    """Check a list of variables, since copying or saving an empty one silently does nothing."""
    if not variables and scope and scope.startswith(_MODEL_SCOPES):
        raise UsageError(f"The default graph has no variables in {scope!r}. {OWN_VARIABLES}")
    if not variables:
        _warn_beside_a_model()
    return variables


def _saver(session: Session) -> Any:
    with session.graph.as_default():
        return tf.compat.v1.train.Saver(_all_or(session))


def save_state(fname: PathLike, sess: Session = None) -> None:
    """Write all variables with a Saver. `fname` is the prefix of its files."""
    session, path = sess or get_session(), Path(fname).expanduser()
    saver = _saver(session)
    path.parent.mkdir(parents=True, exist_ok=True)
    saver.save(session, str(path))


def load_state(fname: PathLike, sess: Session = None) -> None:
    """Read what `save_state` wrote."""
    session = sess or get_session()
    _saver(session).restore(session, str(Path(fname).expanduser()))


def save_variables(save_path: PathLike, variables: Sequence[Variable] | None = None, sess: Session = None) -> None:
    """Write a dict of arrays by the variables' names, which `joblib.load` reads too."""
    session = sess or get_session()
    values = session.run({variable.name: variable for variable in _all_or(session, variables)})
    with replacing(Path(save_path).expanduser()) as file:
        pickle.dump({name: np.asarray(value) for name, value in values.items()}, file, protocol=4)


def load_variables(load_path: PathLike, variables: Sequence[Variable] | None = None, sess: Session = None) -> None:
    """Read such a dict, or an older list in the variables' order. Nothing in the file is run."""
    session = sess or get_session()
    chosen = _all_or(session, variables)
    names = [variable.name.removesuffix(":0") for variable in chosen]
    saved = read_variables(Path(load_path).expanduser(), MAX_BYTES)
    if isinstance(saved, list):
        if len(saved) != len(names):
            raise UsageError(f"{load_path} lists {len(saved)} arrays, for {len(names)} variables.")
        saved = dict(zip(names, saved, strict=True))
    for name, each in zip(names, chosen, strict=True):
        if name not in saved:
            raise UsageError(f"{load_path} has no {name}. Pass only the variables that it has.")
        if list(saved[name].shape) != var_shape(each):
            raise UsageError(f"{name} is shaped {saved[name].shape} in the file, not {each.shape}.")
    for name, each in zip(names, chosen, strict=True):
        # The graph may be finalised, so this adds no op. Initialisers can share an input, so
        # each runs alone.
        session.run(each.initializer, {each.initializer.inputs[1]: saved[name]})


def switch(condition: Tensor, then_expression: Tensor, else_expression: Tensor) -> Tensor:
    """One of two tensors of one shape, by a scalar that is a bool or a number."""
    chosen = tf.cond(tf.cast(condition, tf.bool), lambda: then_expression, lambda: else_expression)
    chosen.set_shape(then_expression.shape)
    return chosen


def lrelu(x: Tensor, leak: float = 0.2) -> Tensor:
    """x where it is positive, and leak·x elsewhere."""
    return tf.nn.leaky_relu(x, leak)


def huber_loss(x: Tensor, delta: float = 1.0) -> Tensor:
    """½x² within ±δ, and δ·(|x| − ½δ) beyond."""
    return delta**2 * losses.huber_loss(x / delta)


def flattenallbut0(x: Tensor) -> Tensor:
    """Make each row a vector."""
    return tf.reshape(x, [-1, intprod(x.shape.as_list()[1:])])


def normc_initializer(std: float = 1.0, axis: int = 0) -> Initializer:
    """Gaussian directions, of norm `std` along `axis`."""

    def draw(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
        others = np.delete(shape, axis)
        columns = column_normalized(std).draw((shape[axis], intprod(others)), random)
        return np.moveaxis(columns.reshape(-1, *others), 0, axis)

    return Initializer(draw)


def conv2d(
    x: Tensor,
    num_filters: int,
    name: str,
    filter_size: Sequence[int] = (3, 3),
    stride: Sequence[int] = (1, 1),
    pad: str = "SAME",
) -> Tensor:
    """A convolution whose filters and strides need not be square. Its variables are `W` and `b`."""
    with tf.compat.v1.variable_scope(name):
        weights = variable("W", (*filter_size, x.shape[3], num_filters), glorot_uniform)
        return tf.nn.conv2d(x, weights, list(stride), pad) + variable("b", (1, 1, 1, num_filters), constant(0.0))


def observation_placeholder(ob_space: AnySpace, batch_size: int | None = None, name: str = "Ob") -> Tensor:
    """A placeholder for a batch of observations, of the space's own type."""
    space: Any = as_gymnasium_space(ob_space)
    return tf.compat.v1.placeholder(space.dtype, (batch_size, *space.shape), name)


def encode_observation(ob_space: AnySpace, placeholder: Tensor) -> Tensor:
    """Observations as float32, and one-hot where they are discrete."""
    space = as_gymnasium_space(ob_space)
    if isinstance(space, Discrete | MultiDiscrete):
        return one_hot(space, tf.cast(placeholder, tf.int64))
    return tf.cast(placeholder, tf.float32)


def observation_input(ob_space: AnySpace, batch_size: int | None = None, name: str = "Ob") -> tuple[Tensor, Tensor]:
    """A placeholder, and its encoding."""
    placeholder = observation_placeholder(ob_space, batch_size, name)
    return placeholder, encode_observation(ob_space, placeholder)


def batch_to_seq(h: Tensor, nbatch: int, nsteps: int, flat: bool = False) -> list[Tensor]:
    """From rows ordered by environment to `nsteps` of [nbatch, features], or `flat` [nbatch]."""
    return tf.unstack(tf.reshape(h, [nbatch, nsteps] if flat else [nbatch, nsteps, -1]), axis=1)


def seq_to_batch(h: Sequence[Tensor], flat: bool = False) -> Tensor:
    """Undo `batch_to_seq`."""
    return tf.reshape(tf.stack(h, axis=1), [-1] if flat else [-1, h[0].shape[-1]])


def lstm(
    xs: Sequence[Tensor],
    ms: Sequence[Tensor],
    s: Tensor,
    scope: str,
    nh: int,
    init_scale: float = 1.0,
    *,
    layer_norm: bool = False,
) -> tuple[list[Tensor], Tensor]:
    """The outputs and the last state. `ms` is 1 at an episode's start. `s` is [cells, outputs]."""
    if s.shape[1] != 2 * nh:
        raise UsageError(f"An LSTM of {nh} units has a state {2 * nh} wide, not {s.shape}.")
    starts = tf.reshape(tf.stack(ms), [len(xs), -1])
    outputs, state = lstm_layer(tf.stack(xs), s, starts, scope, layer_norm, init_scale)
    return tf.unstack(outputs, len(xs)), state


def lnlstm(
    xs: Sequence[Tensor], ms: Sequence[Tensor], s: Tensor, scope: str, nh: int, init_scale: float = 1.0
) -> tuple[list[Tensor], Tensor]:
    """`lstm` with layer normalisation."""
    return lstm(xs, ms, s, scope, nh, init_scale, layer_norm=True)


def sample(logits: Tensor) -> Tensor:
    """One choice for each row, drawn from softmax(logits)."""
    return CategoricalPd(logits).sample()


def cat_entropy(logits: Tensor) -> Tensor:
    """The entropy of softmax(logits) in each row."""
    return CategoricalPd(logits).entropy()


def mse(pred: Tensor, target: Tensor) -> Tensor:
    """Half the squared difference, entry by entry."""
    return 0.5 * tf.square(pred - target)


def find_trainable_variables(scope: str | None = None) -> list[Tensor]:
    """The default graph's trainable variables whose names start with `scope`."""
    return unless_of_a_model(tf.compat.v1.trainable_variables(scope), scope)


class _MpiAdamOptimizer:
    """Adam on the ranks' mean gradient, by `mpi_rank_weight`, clipped to the norm `grad_clip`."""

    def __init__(
        self, comm: Communicator, grad_clip: float | None = None, mpi_rank_weight: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.comm, self.grad_clip, self.mpi_rank_weight = comm, grad_clip, mpi_rank_weight

    def compute_gradients(self, loss: Tensor, var_list: Any = None, **kwargs: Any) -> list[tuple[Tensor, Variable]]:
        """Pairs for the variables that the loss uses. Every rank must call it, and run them."""
        pairs = super().compute_gradients(loss, var_list, **kwargs)  # type: ignore[misc]
        gradients, variables = zip(*(pair for pair in pairs if pair[0] is not None), strict=True)
        ranks = Ranks.join(self.comm, self.mpi_rank_weight)
        if not sum(ranks.gather(ranks.weight)) > 0:
            raise UsageError("mpi_rank_weight is 0 on every rank, so nothing would be learned.")
        if ranks.size > 1:  # its own communicator, since a session may run two optimisers at once
            ranks = Ranks(ranks.comm.Dup(), ranks.weight)
        steps = itertools.count()

        def average(gradient: np.ndarray, first_variable: np.ndarray) -> np.ndarray:
            if next(steps) % _STEPS_BETWEEN_CHECKS == 0:
                ranks.require_identical(first_variable, "Without sync_from_root, the variables")
            gradient = ranks.mean(gradient)
            if self.grad_clip is not None:
                norm = float(np.linalg.norm(gradient))
                logger.get_current().logkv_mean("gradnorm", norm)
                logger.get_current().logkv_mean("gradclipfrac", float(norm > self.grad_clip))
            return gradient

        flat = _flat(gradients)
        mean = tf.compat.v1.py_func(average, [flat, variables[0]], flat.dtype)
        pieces = _layout(variables).tensors(clip_by_norm(mean, self.grad_clip))
        return list(zip(pieces.values(), variables, strict=True))


def __getattr__(name: str) -> type:
    # Made at its first use, so that importing this module does not import TensorFlow.
    if name != "MpiAdamOptimizer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    bases = _MpiAdamOptimizer, tf.compat.v1.train.AdamOptimizer
    return globals().setdefault(name, type(name, bases, {"__doc__": _MpiAdamOptimizer.__doc__}))


def check_synced(localval: object, comm: Communicator = None) -> None:
    """Raise RunError unless every rank has this very value."""
    Ranks.join(comm).require_identical(np.asarray(localval), "The values")
