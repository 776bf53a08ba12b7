"""Minibatch gradient descent on a flat vector: one XLA call alone, split at the Allreduce under MPI."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import optree

from baselines.common.graph._parameters import LONG_THETA
from baselines.common.graph.engine import Engine, Tree, read_only
from baselines.common.graph.optimizers import Optimizer, Slots, clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.minibatches import Minibatches
from baselines.common.ranks import Ranks

# (θ, minibatch, settings) -> named terms, each with one value per sample or a scalar. "loss" is minimised.
Loss: TypeAlias = Callable[[Tensor, Any, dict[str, Tensor]], dict[str, Tensor]]
# One array under all the names of its last axis, because each array costs a feed.
_Settings: TypeAlias = dict[tuple[str, ...], Any]


def weighted_means(terms: Mapping[str, Tensor], weights: Tensor) -> dict[str, Tensor]:
    shares = tf.math.divide_no_nan(weights, tf.reduce_sum(weights))
    return {name: tf.reduce_sum(shares * term) for name, term in terms.items()}


def flat_gradient(objective: Tensor, theta: Tensor) -> Tensor:
    return tf.convert_to_tensor(tf.gradients(objective, theta, unconnected_gradients="zero")[0])


class GradientDescent:
    """Minimises the mean of `loss` over the samples of all ranks. Gradients are averaged, then clipped.

    `stop_above=(term, limit)` ends a run at the first minibatch whose term exceeds the limit, without that step.
    """

    def __init__(
        self,
        engine: Engine,
        ranks: Ranks,
        loss: Loss,
        optimizer: Optimizer,
        size: int,
        *,
        xla: bool,
        max_grad_norm: float | None = None,
        stop_above: tuple[str, float] | None = None,
    ) -> None:
        self._ranks, self._loss, self._optimizer = ranks, loss, optimizer
        self._max_grad_norm, self._stop_above = max_grad_norm, stop_above
        self._slots = optimizer.initial_slots(size)
        self._xla = xla
        self._terms: list[str] = []  # the loss's, known once it has been built
        self._run = engine.function(self._build_loop, xla=True) if xla and ranks.size == 1 else self._run_stepwise
        self._gradient = engine.function(self._build_gradient, xla=xla)
        self._step = engine.function(self._build_step, xla=xla or size > LONG_THETA)
        self._step_then_gradient = (
            engine.function(_chained(self._build_step, self._build_gradient), xla=True)
            if xla
            else _chained(self._step, self._gradient)
        )
        self.steps_applied = 0  # by the latest run

    def run(
        self, theta: np.ndarray, batch: Tree, minibatches: Minibatches, rate: float, **settings: float | np.ndarray
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Take a step on each minibatch. Return the new θ, and each term's mean over the minibatches evaluated.

        A setting is a number, or an array with one number for each minibatch; the loss receives it as a scalar.
        The loss also receives the minibatch's "weights", which are 0 for padding and for rows that are not valid.
        """
        table = np.empty((len(minibatches.rows), len(settings)), np.float32)
        for column, value in enumerate(settings.values()):
            table[:, column] = value
        theta, self._slots, totals, evaluated, stopped = self._run(
            theta, self._slots, batch, minibatches, np.float32(rate), {tuple(settings): table}
        )
        self.steps_applied = int(evaluated) - int(stopped)
        means = dict(zip(self._terms, (totals / evaluated).tolist(), strict=True))
        return read_only(theta) if self.steps_applied else theta, means

    def state(self) -> Slots:
        return self._slots

    def restore(self, state: Slots) -> None:
        self._slots = state

    def _build_gradient(
        self, theta: Tensor, minibatch: Tree, weights: Tensor, settings: _Settings
    ) -> tuple[Tensor, Tensor]:
        ((names, values),) = settings.items()
        scalars = {name: values[index] for index, name in enumerate(names)}
        means = weighted_means(self._loss(theta, minibatch, scalars | {"weights": weights}), weights)
        self._terms = sorted(means)
        return flat_gradient(means["loss"], theta), tf.stack([means[name] for name in self._terms])

    def _build_step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Slots]:
        return self._optimizer.step(theta, clip_by_norm(gradient, self._max_grad_norm), slots, rate)

    def _should_stop(self, means: Any) -> Any:
        return self._stop_above is not None and means[self._terms.index(self._stop_above[0])] > self._stop_above[1]

    @functools.cached_property
    def _is_compiled_everywhere(self) -> bool:
        return all(self._ranks.gather(self._xla))

    def _run_stepwise(
        self, theta: np.ndarray, slots: Slots, batch: Tree, minibatches: Minibatches, rate: Any, settings: _Settings
    ) -> tuple[Any, ...]:
        (arrays, structure), ((names, table),) = optree.tree_flatten(batch), settings.items()
        samples = minibatches.weights.reshape(len(table), -1).sum(axis=1).tolist()
        gradient, totals = None, 0.0
        # Compiled steps are so short that a signal can wait for the last, as it does for the compiled loop.
        with self._ranks.together() if self._is_compiled_everywhere else contextlib.nullcontext():
            for index, (rows, weights) in enumerate(zip(*minibatches, strict=True)):
                minibatch = structure.unflatten([array.take(rows, axis=0) for array in arrays])
                data = minibatch, weights, {names: table[index]}
                if gradient is None:
                    local = self._gradient(theta, *data)
                else:
                    theta, slots, local = self._step_then_gradient(theta, gradient, slots, rate, *data)
                gradient, means = self._ranks.mean(local, samples[index])
                totals += means
                if self._should_stop(means):
                    return theta, slots, totals, index + 1, True
        return *self._step(theta, gradient, slots, rate), totals, len(table), False

    def _build_loop(
        self, theta: Tensor, slots: Slots, batch: Tree, minibatches: Minibatches, rate: Tensor, settings: _Settings
    ) -> tuple[Any, ...]:
        def gradient_at(theta: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
            minibatch = optree.tree_map(lambda array: tf.gather(array, minibatches.rows[index]), batch)
            step_settings = {names: table[index] for names, table in settings.items()}
            return self._build_gradient(theta, minibatch, minibatches.weights[index], step_settings)

        def unfinished(theta: Tensor, slots: Slots, totals: Tensor, index: Tensor, stopped: Tensor) -> Tensor:
            return (index < minibatches.rows.shape[0]) & ~stopped

        def advance(theta: Tensor, slots: Slots, totals: Tensor, index: Tensor, stopped: Tensor) -> tuple[Any, ...]:
            gradient, means = gradient_at(theta, index)
            stepped: Tree = self._build_step(theta, gradient, slots, rate)
            if self._stop_above is not None:
                stopped = self._should_stop(means)
                stepped = tf.nest.map_structure(lambda old, new: tf.where(stopped, old, new), (theta, slots), stepped)
            return *stepped, totals + means, index + 1, stopped

        # This pass only counts the terms; nothing uses its operations, so they are pruned.
        totals = tf.zeros(gradient_at(theta, 0)[1].shape)
        return tuple(tf.while_loop(unfinished, advance, (theta, slots, totals, 0, False)))


def _chained(step: Callable[..., Tree], gradient_at: Callable[..., Tree]) -> Callable[..., Tree]:
    """All that lies between two Allreduces, on tensors or on arrays."""

    def step_then_gradient(theta: Any, gradient: Any, slots: Slots, rate: Any, *data: Tree) -> Tree:
        theta, slots = step(theta, gradient, slots, rate)
        return theta, slots, gradient_at(theta, *data)

    return step_then_gradient
