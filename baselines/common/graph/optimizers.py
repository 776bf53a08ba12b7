"""First-order update rules on a flat vector, in TensorFlow 1's conventions.

They use only arithmetic operators, so that one definition serves NumPy arrays and tensors.
"""

import dataclasses
from typing import Protocol, TypeAlias

import numpy as np

from baselines.common.graph.tensorflow import Tensor, tf

Slots: TypeAlias = dict[str, Tensor]  # what an optimiser carries from step to step


class Optimizer(Protocol):
    """An update rule: `step` gives the new θ and slots, and changes nothing."""

    def initial_slots(self, size: int) -> Slots: ...

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Slots]: ...


@dataclasses.dataclass(frozen=True)
class Adam:
    """Kingma and Ba (2015), with ε added to the root before the bias is corrected."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def initial_slots(self, size: int) -> Slots:
        zeros = np.zeros(size, np.float32)
        return {"mean": zeros, "mean_square": zeros, "steps": np.zeros((), np.float32)}

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Slots]:
        steps = slots["steps"] + 1
        mean = self.beta1 * slots["mean"] + (1 - self.beta1) * gradient
        mean_square = self.beta2 * slots["mean_square"] + (1 - self.beta2) * (gradient * gradient)
        corrected_rate = rate * (1 - self.beta2**steps) ** 0.5 / (1 - self.beta1**steps)
        theta = theta - corrected_rate * mean / (mean_square**0.5 + self.epsilon)
        return theta, {"mean": mean, "mean_square": mean_square, "steps": steps}


@dataclasses.dataclass(frozen=True)
class RMSProp:
    """The mean square starts at 1, and ε is inside the root."""

    decay: float = 0.99
    epsilon: float = 1e-5

    def initial_slots(self, size: int) -> Slots:
        return {"mean_square": np.ones(size, np.float32)}

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Slots]:
        mean_square = self.decay * slots["mean_square"] + (1 - self.decay) * (gradient * gradient)
        return theta - rate * gradient / (mean_square + self.epsilon) ** 0.5, {"mean_square": mean_square}


class SGD:
    """A plain step against the gradient."""

    def initial_slots(self, size: int) -> Slots:
        return {}

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Slots]:
        return theta - rate * gradient, slots


def clip_by_norm(gradient: Tensor, max_norm: float | None) -> Tensor:
    """Shorten a gradient to at most this length. None leaves it as it is."""
    if max_norm is None:
        return gradient
    return gradient * (max_norm / tf.maximum(tf.sqrt(tf.reduce_sum(tf.square(gradient))), max_norm))
