"""K-FAC's step: momentum on the natural gradient inside a trust region, after a cold start by plain momentum."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from baselines.common._system.random_streams import generator
from baselines.common.graph import Layout
from baselines.common.graph.descent import flat_gradient, weighted_means
from baselines.common.graph.engine import Engine, Tree
from baselines.common.graph.layers import recording_layers
from baselines.common.graph.optimizers import clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.kfac._curvature import Curvature, Decomposition
from baselines.common.kfac._fisher import Block, Fisher, batch_factors
from baselines.common.ranks import Ranks

# (θ, batch) -> named terms with one value for each row, of which "loss" is minimised; and the Fisher loss.
Objective: TypeAlias = Callable[[Tensor, Tree], tuple[dict[str, Tensor], Fisher]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class KfacSettings:
    """The constants of K-FAC. η is the learning rate, which each step is given."""

    clip: float  # the bound on η²·gᵀF⁻¹g
    damping: float = 0.01
    decay: float = 0.99  # of the running factors
    momentum: float = 0.9
    weight_decay: float = 0.0  # adds this times ½‖W‖² to the loss, for weights and not biases
    period: int = 1  # steps between decompositions
    is_async: bool = True
    cold_steps: int = 10
    cold_rate_share: float = 1.0  # the cold start's learning rate, as a share of η
    cold_max_grad_norm: float | None = None
    convolution_rows: int | None = None  # how many rows of a rank's batch give convolutions their factors


class KfacOptimizer:
    """Minimises the mean of an objective over the rows of all ranks. Call `stop` when training ends."""

    def __init__(
        self,
        engine: Engine,
        ranks: Ranks,
        objective: Objective,
        layout: Layout,
        blocks: Sequence[Block],
        settings: KfacSettings,
        *,
        xla: bool = False,
        seed: int = 0,
    ) -> None:
        self._ranks, self._objective, self._layout, self._blocks = ranks, objective, layout, blocks
        self._settings, self._seed = settings, seed
        self.curvature = Curvature(ranks, is_async=settings.is_async)
        self._steps = 0
        self._velocity = np.zeros(layout.size, np.float32)
        self._measure = engine.function(self._build_measure, xla=xla)
        self._cold_step = engine.function(self._build_cold_step)
        self._natural_step = engine.function(self._build_natural_step)

    def step(
        self, theta: np.ndarray, batch: Tree, weights: np.ndarray, rate: float
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Take one step on weighted rows, on all ranks together. Return the new θ, and each term's mean before it."""
        settings, steps, weights = self._settings, self._steps, np.asarray(weights, np.float32)
        local = self._measure(theta, batch, weights, self._convolution_rows(weights))
        gradient, means, factors = self._ranks.mean(local, weights.sum())
        self.curvature.observe(factors, steps / (steps + 1) if steps < max(settings.cold_steps, 1) else settings.decay)

        warm_steps = steps - settings.cold_steps
        if warm_steps < 0:
            theta, self._velocity = self._cold_step(theta, gradient, self._velocity, np.float32(rate))
        else:
            if warm_steps == 0:  # the cold start's momentum is in other units
                self._velocity = np.zeros_like(self._velocity)
            self.curvature.advance(renew=warm_steps % settings.period == 0)
            bases = self.curvature.decompositions
            theta, self._velocity = self._natural_step(theta, gradient, self._velocity, np.float32(rate), bases)
        self._steps += 1
        return theta, {name: float(mean) for name, mean in means.items()}

    def stop(self) -> None:
        """End the thread. The state stays whole, and a later step starts another."""
        self.curvature.stop()

    def state(self) -> dict[str, Tree]:
        """The step count, the momentum and the curvature, for a checkpoint."""
        return {"steps": self._steps, "velocity": self._velocity, "curvature": self.curvature.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave."""
        self._steps, self._velocity = state["steps"], state["velocity"]
        self.curvature.restore(state["curvature"])

    def _convolution_rows(self, weights: np.ndarray) -> np.ndarray | None:
        count = self._settings.convolution_rows
        if count is None or count >= len(weights):
            return None
        keys = generator(self._seed, "curvature", self._ranks.rank, self._steps).random(len(weights))
        return np.argsort(keys + (weights == 0))[:count]  # rows without weight come last

    def _build_measure(self, theta: Tensor, batch: Tree, weights: Tensor, convolution_rows: Tensor) -> Tree:
        with recording_layers() as tape:
            terms, fisher = self._objective(theta, batch)
        means = weighted_means(terms, weights)
        loss = means["loss"]
        if self._settings.weight_decay:
            variables = self._layout.tensors(theta)
            decayed = [variables[block.names[0]] for block in self._blocks if len(block.names) == 2]
            loss += self._settings.weight_decay * sum(map(tf.nn.l2_loss, decayed))
        return flat_gradient(loss, theta), means, batch_factors(self._blocks, tape, fisher, weights, convolution_rows)

    def _build_cold_step(self, theta: Tensor, gradient: Tensor, velocity: Tensor, rate: Tensor) -> Tree:
        direction = clip_by_norm(gradient, self._settings.cold_max_grad_norm)
        return self._momentum_step(theta, direction, velocity, self._settings.cold_rate_share * rate)

    def _build_natural_step(
        self, theta: Tensor, gradient: Tensor, velocity: Tensor, rate: Tensor, bases: list[Decomposition]
    ) -> Tree:
        settings, gradients = self._settings, self._layout.tensors(gradient)
        pieces: dict[str, Tensor] = {}
        squared_length = 0.0
        for block, inputs, outputs in zip(self._blocks, bases[::2], bases[1::2], strict=True):
            natural, length = _solve(block.matrix(gradients), inputs, outputs, settings.damping + settings.weight_decay)
            pieces |= block.pieces(natural)
            squared_length += length
        shrinkage = tf.sqrt(settings.clip / tf.maximum(rate**2 * squared_length, settings.clip))
        direction = shrinkage * tf.concat([pieces[name] for name in self._layout.shapes], axis=0)
        return self._momentum_step(theta, direction, velocity, (1 - settings.momentum) * rate)

    def _momentum_step(self, theta: Tensor, direction: Tensor, velocity: Tensor, rate: Tensor) -> Tree:
        velocity = self._settings.momentum * velocity + direction
        return theta - rate * velocity, velocity


def _solve(gradient: Tensor, inputs: Decomposition, outputs: Decomposition, damping: float) -> tuple[Tensor, Tensor]:
    """U = (A ⊗ G + damping·I)⁻¹g, and ⟨U, g⟩, which in the eigenbasis is a sum of squares and so never negative."""
    rotated = tf.matmul(inputs.vectors, gradient, transpose_a=True) @ outputs.vectors
    scaled = rotated / (inputs.values[:, None] * outputs.values + damping)
    return tf.matmul(inputs.vectors @ scaled, outputs.vectors, transpose_b=True), tf.reduce_sum(scaled * rotated)
