"""`common.tf_util`: helpers for a graph of the caller's own."""

from collections.abc import Sequence

import numpy as np

from baselines.common import losses
from baselines.common._old_projects._sessions import (
    adjust_shape,
    function,
    get_placeholder,
    get_placeholder_cached,
    get_session,
    in_session,
    initialize,
    make_session,
    single_threaded_session,
)
from baselines.common._old_projects._variables import (
    GetFlat,
    SetFromFlat,
    display_var_info,
    flatgrad,
    intprod,
    load_state,
    load_variables,
    numel,
    save_state,
    save_variables,
    var_shape,
)
from baselines.common.graph.initializers import Initializer, column_normalized, constant, glorot_uniform
from baselines.common.graph.layers import variable
from baselines.common.graph.tensorflow import Tensor, tf

__all__ = [
    "GetFlat",
    "SetFromFlat",
    "adjust_shape",
    "conv2d",
    "display_var_info",
    "flatgrad",
    "flattenallbut0",
    "function",
    "get_placeholder",
    "get_placeholder_cached",
    "get_session",
    "huber_loss",
    "in_session",
    "initialize",
    "intprod",
    "load_state",
    "load_variables",
    "lrelu",
    "make_session",
    "normc_initializer",
    "numel",
    "save_state",
    "save_variables",
    "single_threaded_session",
    "switch",
    "var_shape",
]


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
