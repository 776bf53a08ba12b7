"""The Fisher matrix: its diagonal blocks, the losses that define it, and the factors that one batch gives."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from baselines.common._system.resources import require_memory
from baselines.common.distributions import LOGSTD, DiagGaussianPd, Pd
from baselines.common.errors import UsageError
from baselines.common.graph import Layout
from baselines.common.graph.layers import LayerRecord, recording_layers
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Policy

# In float32: a batch's factor, the average before and after it, a snapshot and two bases. In float64: LAPACK's four.
_BYTES_PER_ENTRY = 6 * 4 + 4 * 8


class Block(NamedTuple):
    """A layer's weights with its bias as one more row: a matrix whose Fisher is taken to be A ⊗ G."""

    names: tuple[str, ...]  # the weights and the bias; or one offset, which is a bias without weights
    rows: int  # the size of A
    columns: int  # the size of G

    def matrix(self, variables: Mapping[str, Tensor]) -> Tensor:
        """This block's variables as one matrix, shaped [rows, columns]."""
        return tf.concat([tf.reshape(variables[name], [-1, self.columns]) for name in self.names], axis=0)

    def pieces(self, matrix: Tensor) -> dict[str, Tensor]:
        """The inverse of `matrix`, with each variable flat."""
        parts = [matrix[:-1], matrix[-1:]] if len(self.names) == 2 else [matrix]
        return {name: tf.reshape(part, [-1]) for name, part in zip(self.names, parts, strict=True)}


def find_blocks(layout: Layout, tape: Sequence[LayerRecord], offsets: Collection[str] = ()) -> list[Block]:
    """A block for each recorded layer and each offset in `layout`. Refuses whatever K-FAC cannot train."""
    shapes = layout.shapes
    groups: list[tuple[str, ...]] = [(layer.weight_name, layer.bias_name) for layer in tape]
    groups = [names for names in groups + [(name,) for name in offsets] if names[0] in shapes]
    covered = [name for names in groups for name in names]
    for name in shapes:
        if name not in covered:
            raise UsageError(
                f"K-FAC cannot train {name!r}, which belongs to no dense or convolution layer. "
                "Build the network from fc and conv alone, without layer_norm, or choose another algorithm."
            )
        if covered.count(name) > 1:
            raise UsageError(f"K-FAC cannot train {name!r}, whose layer is applied twice. Give each use its own scope.")

    blocks = []
    for names in groups:
        columns = shapes[names[0]][-1]
        blocks.append(Block(names, sum(math.prod(shapes[name]) for name in names) // columns, columns))
    size, name = max((max(block.rows, block.columns), block.names[0]) for block in blocks)
    require_memory(
        _BYTES_PER_ENTRY * sum(block.rows**2 + block.columns**2 for block in blocks),
        f"K-FAC's factors, of which the largest is {size:,} × {size:,} for {name!r},",
        "Make that layer or its input smaller, or choose another algorithm.",
    )
    return blocks


def policy_blocks(policy: Policy, layout: Layout) -> list[Block]:
    """The blocks of those variables of a policy that `layout` holds."""
    with recording_layers() as tape:
        policy.blueprint()
    return find_blocks(layout, tape, [LOGSTD])


class Fisher(NamedTuple):
    """What defines the curvature: the Fisher matrix is the mean outer product of each row's gradient of `loss`."""

    loss: Tensor  # [rows]
    offsets: Mapping[str, Tensor] = {}  # [rows, size] by variable: the copy of an offset that each row's loss reads


def policy_fisher(distribution: Pd, actions: Tensor) -> Fisher:
    """The negative log-likelihood of actions that were sampled from this distribution."""
    if not isinstance(distribution, DiagGaussianPd):
        return Fisher(distribution.neglogp(actions))
    logstd = distribution.logstd + tf.zeros_like(distribution.mean)
    return Fisher(dataclasses.replace(distribution, logstd=logstd).neglogp(actions), {LOGSTD: logstd})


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
