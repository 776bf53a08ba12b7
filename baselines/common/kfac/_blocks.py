"""Dividing a network's variables into the diagonal blocks of its Fisher matrix."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from baselines.common._system.memory import require_memory
from baselines.common.distributions import LOGSTD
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
