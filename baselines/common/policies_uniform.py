"""Random actions in any space."""

import dataclasses
import math
from typing import Any

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common.distributions import Pd
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Inputs, Outputs, Policy


@dataclasses.dataclass
class _AnywhereInBox(Pd):
    """Uniform between two bounds, half-normal from a single one, and normal without any."""

    zeros: Tensor  # [rows, size]
    space: Box

    def __post_init__(self) -> None:
        slack = 0.0 if self.space.dtype.kind == "f" else 0.5  # whole numbers are rounded afterwards
        self._below, self._above = self.space.bounded_below.ravel(), self.space.bounded_above.ravel()
        self._both = self._below & self._above
        low = np.where(self._below, self.space.low.ravel().astype(np.float64) - slack, 0.0)
        high = np.where(self._above, self.space.high.ravel().astype(np.float64) + slack, 0.0)
        self._origin = np.float32(np.where(self._both, low / 2 + high / 2, low + high))
        self._radius = np.float32(np.where(self._both, high / 2 - low / 2, 1.0))

    def flatparam(self) -> Tensor:
        return self.zeros

    def _draw_noise(self) -> Tensor:
        return tf.random.normal(tf.shape(self.zeros))

    def _sample(self, noise: Tensor) -> Tensor:
        direction = np.float32(self._below) - np.float32(self._above)
        unbounded = tf.where(direction == 0, noise, direction * tf.abs(noise))
        return self._origin + tf.where(self._both, self._radius * tf.math.erf(noise / math.sqrt(2)), unbounded)

    def neglogp(self, x: Tensor) -> Tensor:
        return self._sum_over_axes(0.5 * tf.square(x - self._origin))

    def entropy(self) -> Tensor:
        return self._sum_over_axes(self.zeros + 0.5)

    def kl(self, other: Any) -> Tensor:
        return tf.reduce_sum(self.zeros, axis=1)

    def _sum_over_axes(self, half_square: Tensor) -> Tensor:
        normal = half_square + np.float32(0.5 * math.log(2 * math.pi) - math.log(2) * (self._below | self._above))
        return tf.reduce_sum(tf.where(self._both, tf.math.log(2 * self._radius), normal), axis=1)


class UniformPolicy(Policy):
    def build(self, inputs: Inputs) -> Outputs:
        rows = tf.shape(optree.tree_leaves(inputs.observations)[0])[0]
        zeros = tf.zeros((rows, self.pdtype.size))
        if isinstance(self.spaces.action, Box):
            return Outputs(_AnywhereInBox(zeros, self.spaces.action), tf.zeros(rows))
        return Outputs(self.pdtype.from_outputs(zeros, inputs.action_masks), tf.zeros(rows))
