"""Layers with the original's signatures and variable names."""

import contextlib
import contextvars
import functools
import math
from typing import NamedTuple

from baselines.common.errors import UsageError
from baselines.common.graph import holding
from baselines.common.graph.initializers import Initializer, constant, orthogonal
from baselines.common.graph.tensorflow import Tensor, tf

__all__ = ["conv", "conv_to_fc", "fc", "layer_normalization", "variable"]

BFLOAT16_HELP = (
    "In gradient steps, multiply in bfloat16 in convolutions and wide layers. It is faster on a processor "
    "that has this type, and slower on any other. Weights and actions keep float32."
)
HIDDEN_GAIN = math.sqrt(2)  # the init_scale of hidden layers
_SMALL_MATRIX = 128 * 128
_in_bfloat16 = contextvars.ContextVar("in_bfloat16", default=False)


class Geometry(NamedTuple):
    size: int
    stride: int
    padding: str


class LayerRecord(NamedTuple):
    """One use of a linear layer, with what K-FAC needs of it."""

    weight_name: str  # keys of Layout.slices
    bias_name: str
    inputs: Tensor  # [rows, features] or [rows, height, width, channels]
    preactivations: Tensor
    geometry: Geometry | None  # None for a dense layer


_tape = contextvars.ContextVar[list[LayerRecord]]("tape")


def recording_layers() -> contextlib.AbstractContextManager[list[LayerRecord]]:
    """Collect a record of every dense and convolution layer that this block builds."""
    return holding(_tape, [])


def is_recording() -> bool:
    """Whether the layers are being built for K-FAC."""
    return _tape.get(None) is not None


def variable(name: str, shape: tuple[int, ...], initializer: Initializer) -> Tensor:
    """A weight of the network, which is a piece of θ."""
    return tf.compat.v1.get_variable(name, shape, initializer=initializer)


def _record(names: tuple[str, str], inputs: Tensor, preactivations: Tensor, geometry: Geometry | None = None) -> None:
    if is_recording():
        scope = tf.compat.v1.get_variable_scope().name
        _tape.get().append(LayerRecord(f"{scope}/{names[0]}", f"{scope}/{names[1]}", inputs, preactivations, geometry))


def bfloat16_products(enabled: bool) -> contextlib.AbstractContextManager[bool]:
    """Convolutions and wide dense layers in this block multiply in bfloat16, and still give float32."""
    return holding(_in_bfloat16, enabled)


def is_wide(shape: tuple[int, ...]) -> bool:
    """Whether a dense layer with weights of this shape gains from bfloat16."""
    return len(shape) == 2 and min(shape) >= 64


def matrix_product(x: Tensor, weights: Tensor) -> Tensor:
    if _in_bfloat16.get() and is_wide(weights.shape):
        return tf.cast(tf.matmul(tf.cast(x, tf.bfloat16), tf.cast(weights, tf.bfloat16)), tf.float32)
    if math.prod(weights.shape) > _SMALL_MATRIX:
        return tf.matmul(x, weights)
    # oneDNN's set-up for a MatMul doubles the time that a small policy needs. It leaves this alone.
    return tf.raw_ops.BatchMatMulV3(x=x, y=weights, Tout=tf.float32)


def fc(
    x: Tensor,
    scope: str,
    nh: int,
    *,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    initializer: Initializer | None = None,
    names: tuple[str, str] = ("w", "b"),
) -> Tensor:
    """A dense layer of `nh` units on [rows, features], orthogonal unless `initializer` says otherwise."""
    if len(x.shape) != 2:
        raise UsageError(f"Dense layer {scope!r} takes [rows, features], not {x.shape}. Flatten with conv_to_fc.")
    with tf.compat.v1.variable_scope(scope):
        weights = variable(names[0], (x.shape[1], nh), initializer or orthogonal(init_scale))
        bias = variable(names[1], (nh,), constant(init_bias))
        preactivations = tf.nn.bias_add(matrix_product(x, weights), bias)
        _record(names, x, preactivations)
    return preactivations


def conv(
    x: Tensor,
    scope: str,
    *,
    nf: int,
    rf: int,
    stride: int,
    pad: str = "VALID",
    init_scale: float = 1.0,
    one_dim_bias: bool = False,
    initializer: Initializer | None = None,
    names: tuple[str, str] = ("w", "b"),
) -> Tensor:
    """A convolution of `nf` filters, each `rf` square, on [rows, height, width, channels]."""
    if len(x.shape) != 4:
        raise UsageError(f"Convolution {scope!r} takes images, not rows of shape {x.shape[1:]}. Use network='mlp'.")
    if pad == "VALID" and min(x.shape[1:3]) < rf:
        raise UsageError(
            f"The image is too small for this network: {x.shape[1]}×{x.shape[2]} reaches the "
            f"{rf}×{rf} convolution {scope!r}. Use larger frames, or network='impala_cnn' or 'mlp'."
        )
    with tf.compat.v1.variable_scope(scope):
        weights = variable(names[0], (rf, rf, x.shape[3], nf), initializer or orthogonal(init_scale))
        bias = variable(names[1], (nf,) if one_dim_bias else (1, nf, 1, 1), constant(0.0))
        rounded = functools.partial(tf.cast, dtype=tf.bfloat16 if _in_bfloat16.get() else tf.float32)
        sums = tf.nn.bias_add(_convolved(rounded(x), rounded(weights), stride, pad), rounded(tf.reshape(bias, [nf])))
        preactivations = tf.cast(sums, tf.float32)
        _record(names, x, preactivations, Geometry(rf, stride, pad))
    return preactivations


def _convolved(x: Tensor, weights: Tensor, stride: int, pad: str) -> Tensor:
    (size, _, channels, filters), (height, width) = weights.shape, x.shape[1:3]
    if pad == "SAME" or stride == 1 or size % stride or width % stride:
        return tf.nn.conv2d(x, weights, stride, pad)
    # Reading `stride` columns as one column's channels is free, and speeds up oneDNN's gradients.
    x = tf.reshape(x, [-1, height, width // stride, stride * channels])
    return tf.nn.conv2d(x, tf.reshape(weights, [size, size // stride, stride * channels, filters]), [stride, 1], pad)


def conv_to_fc(x: Tensor) -> Tensor:
    """Flatten each row."""
    return x if len(x.shape) == 2 else tf.reshape(x, [-1, math.prod(x.shape[1:])])


def standardize_features(x: Tensor, epsilon: float) -> Tensor:
    """Layer normalisation (Ba et al. 2016) over the last axis, before its gain and bias."""
    mean, variance = tf.nn.moments(x, axes=[-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + epsilon)


def layer_normalization(x: Tensor, scope: str) -> Tensor:
    """Standardise each row's features, then apply a learned gain and bias (Ba et al. 2016)."""
    with tf.compat.v1.variable_scope(scope):
        bias = variable("beta", (x.shape[-1],), constant(0.0))
        gain = variable("gamma", (x.shape[-1],), constant(1.0))
    return standardize_features(x, 1e-12) * gain + bias


def chosen(values: Tensor, actions: Tensor) -> Tensor:
    """values[row, actions[row]]"""
    return tf.reduce_sum(values * tf.one_hot(actions, values.shape[-1]), axis=-1)


def fold_time(x: Tensor) -> Tensor:
    return tf.reshape(x, [-1, *x.shape[2:]])


def unfold_time(rows: Tensor, episode_starts: Tensor) -> Tensor:
    """Give [rows, …] the leading axes of `episode_starts`, where those are [T, N]."""
    if episode_starts is None or len(episode_starts.shape) == 1:
        return rows
    return tf.reshape(rows, [episode_starts.shape[0], -1, *rows.shape[1:]])


def lstm_layer(
    x: Tensor, state: Tensor, episode_starts: Tensor, scope: str, layer_norm: bool, gain: float = 1.0
) -> tuple[Tensor, Tensor]:
    """Outputs [T, N, units] and the last state. A state is the cells followed by the outputs, [N, 2·units]."""
    units = state.shape[1] // 2
    with tf.compat.v1.variable_scope(scope):
        input_weights = variable("wx", (x.shape[2], 4 * units), orthogonal(gain))
        hidden_weights = variable("wh", (units, 4 * units), orthogonal(gain))
        bias = variable("b", (4 * units,), constant(0.0))
        norms = {
            part: (variable(f"g{part}", (size,), constant(1.0)), variable(f"b{part}", (size,), constant(0.0)))
            for part, size in ({"x": 4 * units, "h": 4 * units, "c": units} if layer_norm else {}).items()
        }

    def normalized(values: Tensor, part: str) -> Tensor:
        return standardize_features(values, 1e-5) * norms[part][0] + norms[part][1] if layer_norm else values

    def step(state: Tensor, now: tuple[Tensor, Tensor]) -> Tensor:
        from_input, keep = now
        cell, hidden = tf.split(state * keep, 2, axis=1)
        gates = from_input + normalized(matrix_product(hidden, hidden_weights), "h")
        input_gate, forget_gate, output_gate, candidate = tf.split(gates, 4, axis=1)
        cell = tf.sigmoid(forget_gate) * cell + tf.sigmoid(input_gate) * tf.tanh(candidate)
        return tf.concat([cell, tf.sigmoid(output_gate) * tf.tanh(normalized(cell, "c"))], axis=1)

    # The inputs' share of the gates needs no state, so it is one product outside the loop.
    from_inputs = unfold_time(normalized(matrix_product(fold_time(x), input_weights), "x") + bias, episode_starts)
    keep = 1 - tf.cast(episode_starts, tf.float32)[..., None]
    if x.shape[0] == 1:  # acting, which a loop would slow
        states = step(state, (from_inputs[0], keep[0]))[None]
    else:
        states = tf.scan(step, (from_inputs, keep), state)
    return states[..., units:], states[-1]
