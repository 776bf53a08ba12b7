"""Fisher losses, and the Kronecker factors that one batch gives for them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from baselines.common.distributions import LOGSTD, DiagGaussianPd, Pd
from baselines.common.graph.layers import LayerRecord
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.kfac._blocks import Block


class Fisher(NamedTuple):
    """What defines the curvature: the Fisher matrix is the mean outer product of each row's gradient of `loss`."""

    loss: Tensor  # [rows]
    offsets: Mapping[str, Tensor] = {}  # [rows, size] by variable: the copy of an offset that each row's loss reads


def policy_fisher(distribution: Pd, actions: Tensor) -> Fisher:
    """The negative log-likelihood of actions that were sampled from this distribution."""
    if not isinstance(distribution, DiagGaussianPd):
        return Fisher(distribution.neglogp(actions))
    logstd = distribution.logstd + tf.zeros_like(distribution.mean)
    return Fisher(DiagGaussianPd(distribution.mean, logstd).neglogp(actions), {LOGSTD: logstd})


def value_fisher_loss(values: Tensor, noise: Tensor) -> Tensor:
    """The squared error against targets drawn around the critic's own values (Wu et al. 2017, §3.1)."""
    return tf.square(values - tf.stop_gradient(values + noise))


def batch_factors(
    blocks: Sequence[Block], tape: Sequence[LayerRecord], fisher: Fisher, weights: Tensor, convolution_rows: Tensor
) -> list[Tensor]:
    """A and G of each block in turn. Convolutions read only `convolution_rows`, unless that is None."""
    layers = {layer.weight_name: layer for layer in tape}
    names = [block.names[0] for block in blocks]
    outputs = [layers[name].preactivations if name in layers else fisher.offsets[name] for name in names]
    # Rows do not interact, so the gradient of their sum holds each row's own.
    deltas = tf.gradients(tf.reduce_sum(fisher.loss), outputs, unconnected_gradients="zero")
    factors: list[Tensor] = []
    for name, delta in zip(names, map(tf.convert_to_tensor, deltas), strict=True):
        if name not in layers:
            factors += tf.ones((1, 1)), _second_moment(delta, weights)
        elif layers[name].geometry is None:
            factors += _second_moment(_with_ones(layers[name].inputs), weights), _second_moment(delta, weights)
        else:
            factors += _convolution_factors(layers[name], delta, weights, convolution_rows)
    return factors


def _convolution_factors(layer: LayerRecord, delta: Tensor, weights: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """A = E[āāᵀ]/T over patches and G = T²·E[δδᵀ], for T positions (Grosse and Martens 2016)."""
    assert layer.geometry is not None
    images, (size, stride, padding) = layer.inputs, layer.geometry
    if rows is not None:
        images, delta, weights = (tf.gather(tensor, rows) for tensor in (images, delta, weights))
    patches = tf.image.extract_patches(images, [1, size, size, 1], [1, stride, stride, 1], [1, 1, 1, 1], padding)
    positions = delta.shape[1] * delta.shape[2]
    patches, delta = (tf.reshape(tensor, [-1, tensor.shape[-1]]) for tensor in (patches, delta))
    weights = tf.reshape(tf.tile(weights[:, None], [1, positions]), [-1])
    return _second_moment(_with_ones(patches), weights) / positions, _second_moment(delta, weights) * positions**2


def _with_ones(x: Tensor) -> Tensor:
    return tf.pad(x, [[0, 0], [0, 1]], constant_values=1.0)


def _second_moment(x: Tensor, weights: Tensor) -> Tensor:
    scaled = x * tf.sqrt(tf.math.divide_no_nan(weights, tf.reduce_sum(weights)))[:, None]
    return tf.matmul(scaled, scaled, transpose_a=True)
