"""Gradient descent on θ or on one scope of it: one XLA call alone, split at the Allreduce under MPI."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import optree

from baselines.common.graph._parameters import LONG_THETA, Scope
from baselines.common.graph.engine import Engine, read_only
from baselines.common.graph.optimizers import Optimizer, Slots, clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.minibatches import Minibatches
from baselines.common.ranks import Ranks

__all__ = ["GradientDescent", "flat_gradient", "weighted_means"]

# (θ, minibatch, settings) -> named terms, each with one value per sample or a scalar. "loss" is minimised.
Loss: TypeAlias = Callable[[Tensor, Tree, dict[str, Tensor]], dict[str, Tensor]]
# One array under all the names of its last axis, because each array costs a feed.
_Settings: TypeAlias = dict[tuple[str, ...], Tensor]


class DescentState(NamedTuple):
    """All that a step changes, as arrays or as tensors."""

    theta: Tensor  # whole, also where only a scope of it moves
    slots: Slots


def weighted_means(terms: Mapping[str, Tensor], weights: Tensor) -> dict[str, Tensor]:
    """Each term's mean over the samples. Without weights, all samples count alike."""
    if weights is None:
        return {name: tf.reduce_mean(term) for name, term in terms.items()}
    shares = tf.math.divide_no_nan(weights, tf.reduce_sum(weights))
    return {name: tf.reduce_sum(shares * term) for name, term in terms.items()}


def flat_gradient(objective: Tensor, theta: Tensor) -> Tensor:
    """The gradient as one dense vector, with zeros for what the objective does not read."""
    return tf.convert_to_tensor(tf.gradients(objective, theta, unconnected_gradients="zero")[0])


class GradientDescent:
    """Minimises the mean of `loss` over the samples of all ranks. Gradients are averaged, then clipped.

    `size` is the length of θ. With a `scope`, from `layout.within`, the loss still reads all of θ and only that part
    moves, so one Model can have several descents. `stop_above=(term, limit)` ends a `run` at the first minibatch whose
    term exceeds the limit, without that step. `descend` returns the term named by `by_sample` for each sample.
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
        scope: Scope | None = None,
        by_sample: str | None = None,
    ) -> None:
        self._ranks, self._loss, self._optimizer, self._xla, self._scope = ranks, loss, optimizer, xla, scope
        self._max_grad_norm, self._stop_above, self._by_sample = max_grad_norm, stop_above, by_sample
        self._slots = optimizer.initial_slots(scope.size if scope else size)
        self.terms: list[str] = []  # the loss's, known once it has been built
        self.steps_applied = 0  # by the latest run

        self._is_one_call = xla and ranks.size == 1
        self._loop = engine.function(self._build_loop, xla=True)
        self._gradient = engine.function(self.gradient, xla=xla)
        self._move = engine.function(self.moved, xla=xla or size > LONG_THETA)
        self._move_then_gradient = (
            engine.function(_chained(self.moved, self.gradient), xla=True)
            if xla
            else _chained(self._move, self._gradient)
        )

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
        loop = self._loop if self._is_one_call else self._run_stepwise
        (theta, self._slots), totals, evaluated, stopped = loop(
            DescentState(theta, self._slots), np.float32(rate), batch, minibatches, {tuple(settings): table}
        )
        self.steps_applied = int(evaluated) - int(stopped)
        means = dict(zip(self.terms, (totals / evaluated).tolist(), strict=True))
        return read_only(theta) if self.steps_applied else theta, means

    def descend(self, state: DescentState, rate: Tree, *data: Tree) -> tuple[DescentState, Tensor, Tensor]:
        """One rank's step as a pure function of tensors, for graphs that take many. `data` starts with the batch."""
        gradient, means, by_sample = self.gradient(state.theta, *data)
        return self.moved(state, gradient, rate), means, by_sample

    def state(self) -> Slots:
        """The optimiser's slots, for a checkpoint."""
        return self._slots

    def restore(self, state: Slots) -> None:
        """Take back what `state` gave."""
        self._slots = state

    def gradient(
        self, theta: Tensor, batch: Tree, weights: Tensor = None, settings: _Settings | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The first half of `descend`: the gradient, the means of `terms`, and the `by_sample` term."""
        scalars = {name: row[index] for names, row in (settings or {}).items() for index, name in enumerate(names)}
        terms = self._loss(theta, batch, scalars | {"weights": weights})
        means, self.terms = weighted_means(terms, weights), sorted(terms)
        gradient = flat_gradient(means["loss"], theta)
        return (
            self._scope.part_of(gradient) if self._scope else gradient,
            tf.stack([means[name] for name in self.terms]),  # one tensor is cheaper to fetch
            terms.get(self._by_sample or ""),
        )

    def moved(self, state: DescentState, gradient: Tensor, rate: Tree) -> DescentState:
        """The second half of `descend`: the optimiser's step."""
        (theta, slots), gradient = state, clip_by_norm(gradient, self._max_grad_norm)
        if self._scope is None:
            return DescentState(*self._optimizer.step(theta, gradient, slots, rate))
        part, slots = self._optimizer.step(self._scope.part_of(theta), gradient, slots, rate)
        return DescentState(self._scope.replaced(theta, part), slots)

    def _should_stop(self, means: Tensor) -> Tensor:
        return self._stop_above is not None and means[self.terms.index(self._stop_above[0])] > self._stop_above[1]

    def _build_loop(
        self, state: DescentState, rate: Tensor, batch: Tree, minibatches: Minibatches, settings: _Settings
    ) -> Tree:
        def descend_on(state: DescentState, index: Tensor) -> tuple[DescentState, Tensor, Tensor]:
            minibatch = optree.tree_map(lambda array: tf.gather(array, minibatches.rows[index]), batch)
            step_settings = {names: table[index] for names, table in settings.items()}
            return self.descend(state, rate, minibatch, minibatches.weights[index], step_settings)

        def unfinished(state: DescentState, totals: Tensor, index: Tensor, stopped: Tensor) -> Tensor:
            return (index < minibatches.rows.shape[0]) & ~stopped

        def advance(state: DescentState, totals: Tensor, index: Tensor, stopped: Tensor) -> Tree:
            moved, means, _ = descend_on(state, index)
            if self._stop_above is not None:
                stopped = self._should_stop(means)
                moved = tf.nest.map_structure(lambda old, new: tf.where(stopped, old, new), state, moved)
            return moved, totals + means, index + 1, stopped

        # This pass only counts the terms; nothing uses its operations, so they are pruned.
        totals = tf.zeros(descend_on(state, 0)[1].shape)
        return tuple(tf.while_loop(unfinished, advance, (state, totals, 0, False)))

    def _run_stepwise(
        self, state: DescentState, rate: np.float32, batch: Tree, minibatches: Minibatches, settings: _Settings
    ) -> Tree:
        (arrays, structure), ((names, table),) = optree.tree_flatten(batch), settings.items()
        samples = minibatches.weights.reshape(len(table), -1).sum(axis=1).tolist()
        gradient, totals = None, 0.0
        # Compiled steps are so short that a signal can wait for the last, as it does for the compiled loop.
        with self._ranks.together() if self._is_compiled_everywhere else contextlib.nullcontext():
            for index, (rows, weights) in enumerate(zip(*minibatches, strict=True)):
                minibatch = structure.unflatten([array.take(rows, axis=0) for array in arrays])
                data = minibatch, weights, {names: table[index]}
                if gradient is None:
                    local = self._gradient(state.theta, *data)
                else:
                    state, local = self._move_then_gradient(state, gradient, rate, *data)
                gradient, means = self._ranks.mean(local[:2], samples[index])
                totals += means
                if self._should_stop(means):
                    return state, totals, index + 1, True
        return self._move(state, gradient, rate), totals, len(table), False

    @functools.cached_property
    def _is_compiled_everywhere(self) -> bool:
        return all(self._ranks.gather(self._xla))


def _chained(move: Callable[..., DescentState], gradient_at: Callable[..., Tree]) -> Callable[..., Tree]:
    """All that lies between two Allreduces, on tensors or on arrays."""

    def move_then_gradient(state: DescentState, gradient: Tensor, rate: Tensor, *data: Tree) -> Tree:
        state = move(state, gradient, rate)
        return state, gradient_at(state.theta, *data)

    return move_then_gradient
