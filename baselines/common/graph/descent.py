"""Gradient descent on θ: one XLA call on a single rank, split at the Allreduce under MPI."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import optree

from baselines.common.errors import UsageError
from baselines.common.graph import LONG_THETA, Scope
from baselines.common.graph.engine import Engine, Resident, read_only, stateful_function
from baselines.common.graph.layers import bfloat16_products
from baselines.common.graph.optimizers import Optimizer, Slots, clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, is_tensor, library_of
from baselines.common.minibatches import Minibatches
from baselines.common.ranks import Ranks

__all__ = ["GradientDescent", "flat_gradient", "weighted_means"]

# (θ, minibatch, settings) -> named terms, each a scalar or one value for each sample.
Loss: TypeAlias = Callable[[Tensor, Tree, dict[str, Tensor]], dict[str, Tensor]]
# One array under all the names of its last axis, because each array costs a feed.
_Settings: TypeAlias = dict[tuple[str, ...], Tensor]


class DescentState(NamedTuple):
    """All that a step changes, as arrays or as tensors."""

    theta: Tensor  # all of it, even if only one scope is trained
    slots: Slots


class _Steps(NamedTuple):
    """What the steps of one `run` read."""

    batch: Tree
    minibatches: Minibatches
    settings: _Settings  # a row for each step

    def at(self, index: Tensor) -> tuple[Tree, Tensor, Tree]:
        """One step's minibatch, weights and settings, from arrays or from tensors."""
        # XLA would compile a slice again for each index that comes from a variable.
        take = library_of(self.minibatches.rows).take
        (rows, weights), settings = optree.tree_map(lambda table: take(table, index), cast(Tree, self[1:]))
        return optree.tree_map(lambda column: take(column, rows), self.batch), weights, settings


def weighted_means(terms: Mapping[str, Tensor], weights: Tensor) -> dict[str, Tensor]:
    """Each term's mean over the samples. Without weights, all samples count alike."""
    if weights is None:
        return {name: tf.reduce_mean(term) for name, term in terms.items()}
    for name, term in terms.items():
        if (tf.convert_to_tensor(term).shape.rank or 0) > weights.shape.rank:  # it would broadcast, and be summed
            raise UsageError(
                f"The term {name!r} of the loss has the shape {term.shape}, and needs one value for each sample. "
                "Sum or average over its last axis."
            )
    shares = tf.math.divide_no_nan(weights, tf.reduce_sum(weights))
    return {name: tf.reduce_sum(shares * term) for name, term in terms.items()}


def flat_gradient(objective: Tensor, theta: Tensor) -> Tensor:
    """The gradient as one dense vector, with zeros for what the objective does not read."""
    return tf.convert_to_tensor(tf.gradients(objective, theta, unconnected_gradients="zero")[0])


class GradientDescent:
    """Minimises the mean "loss" over all ranks' samples. Gradients are averaged, then clipped.

    `size` is the length of θ. With a `scope`, from `layout.within`, the loss reads all of θ and
    only that part is trained. `stop_above=(term, limit)` ends a `run` at the first minibatch whose
    term exceeds the limit, without that step. `gradient` returns the term `by_sample` unaveraged.
    With `bfloat16`, the loss's convolutions and wide layers multiply in that type.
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
        bfloat16: bool = False,
    ) -> None:
        self._ranks, self._loss, self._optimizer, self._xla, self._scope = ranks, loss, optimizer, xla, scope
        self._max_grad_norm, self._stop_above, self._by_sample = max_grad_norm, stop_above, by_sample
        self._bfloat16 = bfloat16
        if scope is not None and not scope.size:
            raise UsageError(f"No variable lies under the scope {scope.name!r}, so its descent would train nothing.")
        self._size = scope.size if scope else size
        self._slots = optimizer.initial_slots(self._size)
        self.terms: list[str] = []  # the loss's, known once it has been built
        self.steps_applied = 0  # by the latest run

        self._is_one_call = xla and ranks.size == 1
        self._loop = engine.function(self._build_loop, xla=True)
        self._gradient = engine.function(self.gradient, xla=xla)
        self._apply = engine.function(self.apply_gradient, xla=xla or size > LONG_THETA)
        self._engine, self._residents = engine, dict[object, Tree]()

    def run(
        self, theta: np.ndarray, batch: Tree, minibatches: Minibatches, rate: float, **settings: float | np.ndarray
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Take a step on each minibatch. Return the new θ, and the mean of each term.

        A setting is a number, or an array with one for each minibatch; the loss gets a scalar.
        It also gets the minibatch's "weights", which are 0 for padding and for invalid rows.
        Given θ as a tensor, this builds the steps into the graph of a compiled loop.
        """
        xp, count = library_of(theta), minibatches.rows.shape[0]
        columns = [xp.broadcast_to(xp.asarray(value, np.float32), [count]) for value in settings.values()]
        table = xp.stack(columns, 1) if columns else np.empty((count, 0), np.float32)
        loop = self._build_loop if is_tensor(theta) else self._loop if self._is_one_call else self._run_stepwise
        steps = _Steps(batch, minibatches, {tuple(settings): table})
        (theta, self._slots), totals, evaluated, stopped = loop(
            DescentState(theta, self._slots), xp.asarray(rate, np.float32), steps
        )
        if is_tensor(theta):
            self.steps_applied = evaluated - tf.cast(stopped, tf.int32)
            return theta, dict(zip(self.terms, tf.unstack(totals / tf.cast(evaluated, tf.float32)), strict=True))
        self.steps_applied = int(evaluated) - int(stopped)
        means = dict(zip(self.terms, (totals / evaluated).tolist(), strict=True))
        return read_only(theta) if self.steps_applied else theta, means

    def state(self) -> Slots:
        return self._slots

    def restore(self, state: Slots) -> None:
        self._slots = state

    def gradient(
        self, theta: Tensor, batch: Tree, weights: Tensor | None = None, settings: _Settings | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One rank's gradient, the means of `terms`, and the `by_sample` term, as tensors."""
        scalars = {name: row[index] for names, row in (settings or {}).items() for index, name in enumerate(names)}
        with bfloat16_products(self._bfloat16):
            terms = self._loss(theta, batch, scalars | {"weights": weights})
        means, self.terms = weighted_means(terms, weights), sorted(terms)
        gradient = flat_gradient(means["loss"], theta)
        return (
            self._scope.part_of(gradient) if self._scope else gradient,
            tf.stack([means[name] for name in self.terms]),  # one tensor is cheaper to fetch
            terms.get(self._by_sample or ""),
        )

    def apply_gradient(self, state: DescentState, gradient: Tensor, rate: Tree) -> DescentState:
        """The optimiser's step, as a pure function of tensors."""
        (theta, slots), gradient = state, clip_by_norm(gradient, self._max_grad_norm)
        if self._scope is None:
            return DescentState(*self._optimizer.step(theta, gradient, slots, rate))
        part, slots = self._optimizer.step(self._scope.part_of(theta), gradient, slots, rate)
        return DescentState(self._scope.replaced(theta, part), slots)

    def deferring_signals(self) -> contextlib.AbstractContextManager[None]:
        """For a block of steps under MPI. Compiled ones are so short that a signal can wait."""
        return self._ranks.together() if self._is_compiled_everywhere else contextlib.nullcontext()

    def _should_stop(self, means: Tensor) -> Tensor:
        return self._stop_above is not None and means[self.terms.index(self._stop_above[0])] > self._stop_above[1]

    def _build_loop(self, state: DescentState, rate: Tensor, steps: _Steps) -> Tree:
        count = steps.minibatches.rows.shape[0]

        def unfinished(state: DescentState, history: Tensor, index: Tensor, stopped: Tensor) -> Tensor:
            return (index < count) & ~stopped

        def advance(state: DescentState, history: Tensor, index: Tensor, stopped: Tensor) -> Tree:
            gradient, means, _ = self.gradient(state.theta, *steps.at(index))
            after = self.apply_gradient(state, gradient, rate)
            if self._stop_above is not None:
                stopped = self._should_stop(means)
                after = _select(stopped, state, after)
            return after, history.write(index, means), index + 1, stopped

        state, history, *ending = tf.while_loop(
            unfinished, advance, (state, tf.TensorArray(tf.float32, count), 0, False)
        )
        return state, tf.reduce_sum(history.stack(), axis=0), *ending

    def _run_stepwise(self, state: DescentState, rate: np.float32, steps: _Steps) -> Tree:
        weights = steps.minibatches.weights
        samples = weights.reshape(len(weights), -1).sum(axis=1).tolist()
        gradient, totals = np.zeros(self._size, np.float32), 0.0
        if is_resident := self._xla and len(samples) > 1:
            apply_then_gradient, resident = self._make_resident(state, rate, steps)
        with self.deferring_signals():
            for index, count in enumerate(samples):
                if is_resident:
                    local = apply_then_gradient(gradient)
                else:
                    state = self._apply(state, gradient, rate) if index else state
                    local = self._gradient(state.theta, *steps.at(index))[:2]
                gradient, means = self._ranks.mean(local, count)
                totals += means
                if stopped := self._should_stop(means):
                    break
        state = resident.state()[0] if is_resident else state
        return state if stopped else self._apply(state, gradient, rate), totals, index + 1, stopped

    def _make_resident(self, state: DescentState, rate: np.float32, steps: _Steps) -> Tree:
        """Feeding the batch and the state at each step would cost more than a small network."""
        arrays, structure = optree.tree_flatten(cast(Tree, steps))
        key = structure, *((array.shape[1:], array.dtype) for array in arrays)
        values = (state, np.int32(0)), rate, steps
        if key not in self._residents:
            residents = [Resident(self._engine, each, any_rows=each is steps) for each in values]
            step = stateful_function(self._engine, residents, self._apply_then_gradient, xla=True)
            self._residents[key] = step, residents
        step, residents = self._residents[key]
        for resident, value in zip(residents, values, strict=True):
            resident.restore(value)
        return step, residents[0]

    def _apply_then_gradient(self, residents: Tree, gradient: Tensor) -> Tree:
        """All that lies between two Allreduces. The first call has no gradient to apply."""
        (state, index), rate, steps = residents
        state = _select(index > 0, self.apply_gradient(state, gradient, rate), state)
        return [(state, index + 1), rate, steps], self.gradient(state.theta, *steps.at(index))[:2]

    @functools.cached_property
    def _is_compiled_everywhere(self) -> bool:
        return all(self._ranks.gather(self._xla))


def _select(condition: Tensor, if_true: Tree, if_false: Tree) -> Tree:
    return tf.nest.map_structure(functools.partial(tf.where, condition), if_true, if_false)
