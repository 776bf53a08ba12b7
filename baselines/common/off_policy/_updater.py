"""Gradient steps on weights that stay in the session: many in one XLA call alone, split at the Allreduce under MPI."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import optree

from baselines.common.graph import LONG_THETA, Layout
from baselines.common.graph.descent import DescentState, GradientDescent
from baselines.common.graph.engine import Engine
from baselines.common.graph.optimizers import Optimizer, Slots
from baselines.common.graph.resident import Resident
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined
from baselines.common.off_policy._replay import Batch
from baselines.common.ranks import Ranks

_Rates: TypeAlias = dict[tuple[str, ...], Tensor]  # one array under all its names, because each array costs a feed


class Objective(NamedTuple):
    """One descent within a gradient step. A Model's objectives take their turns in order."""

    name: str  # of its loss in the log
    # (θ, target, batch, noise) -> terms with one value for each sample. "loss" is minimised, and the others are logged.
    loss: Callable[[Tensor, Tensor, Batch, Tree], dict[str, Tensor]]
    scope: str | None = None  # the top-level variable scope that it moves, or else all of θ
    period: int = 1  # it has a turn in every such gradient step
    optimizer: Optimizer | None = None  # or else the Model's Adam
    then: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]] | None = None  # (old θ, θ, target) -> θ, target

    @property
    def part_name(self) -> str:
        """Of its optimiser in a checkpoint."""
        return "optimizer" if self.scope is None else f"optimizer_{self.scope}"


class _State(NamedTuple):
    theta: Tensor
    target: Tensor
    slots: tuple[Slots, ...]  # by objective


class Updater:
    """Holds θ, the target and the optimisers' slots, and moves them.

    The first objective's term "td_error" is returned for each sample. With `polyak`, the target follows θ after every
    `target_period` steps.
    """

    def __init__(
        self,
        engine: Engine,
        ranks: Ranks,
        layout: Layout,
        theta: np.ndarray,
        objectives: Sequence[Objective],
        *,
        polyak: float | None,
        target_period: int,
        xla: bool,
    ) -> None:
        self._ranks, self._objectives, self._xla = ranks, objectives, xla
        self._polyak, self._target_period = polyak, target_period
        self._descents = [_descent(engine, ranks, layout, objective, xla) for objective in objectives]
        self.theta, self.target = Resident(engine, theta), Resident(engine, theta)
        self.slots = [Resident(engine, descent.state()) for descent in self._descents]
        self.steps = 0
        self._rates: dict[str, float] | None = None  # the latest, which hold for a whole block
        self.is_one_call = xla and ranks.size == 1
        self.has_periods = max(target_period, *(objective.period for objective in objectives)) > 1
        self._forget_totals()

        def for_each(build: Callable[..., Tree], xla: bool) -> list[Callable[..., Tree]]:
            return [engine.function(functools.partial(build, index), xla=xla) for index in range(len(objectives))]

        self._step = engine.function(self._build_step, xla=True)
        self._loop = engine.function(self._build_loop, xla=True)
        self._gradients = for_each(self._build_gradient, xla)
        self._moves = for_each(self._build_move, xla or layout.size > LONG_THETA)
        self._follow = engine.function(self._build_follow, xla=xla or layout.size > LONG_THETA)

    def run(self, data: Sequence[tuple[Batch, Tree]], rates: Mapping[str, float]) -> np.ndarray:
        """A step on each batch with its noise. Returns this rank's |TD errors| in the last."""
        for resident in (self.theta, self.target, *self.slots):
            resident.expire()
        if rates != self._rates:
            self._rates, self._packed = dict(rates), {tuple(rates): np.array([*rates.values()], np.float32)}
        packed = self._packed
        if not self.is_one_call:
            return [self._run_stepwise(each, packed) for each in data][-1]
        count = np.int64(self.steps) if self.has_periods else None
        if len(data) == 1:
            totals, errors = self._step(count, packed, data[0])
        else:
            totals, errors = self._loop(count, packed, joined(np.stack, data))
        self._totals += totals
        self.steps += len(data)
        return errors

    def take_means(self) -> dict[tuple[str, str], float]:
        """By objective and term, the means over the turns since the last call."""
        first, totals = self._first_step, iter(np.ravel(self._totals).tolist())
        means: dict[tuple[str, str], float] = {}
        self._forget_totals()
        for objective, descent in zip(self._objectives, self._descents, strict=True):
            turns = self.steps // objective.period - first // objective.period
            sums = zip(descent.terms, totals, strict=False)
            means |= {(objective.name, term): total / turns for term, total in sums if turns}
        return means

    def state(self) -> int:
        """The gradient steps so far, which the periods count."""
        return self.steps

    def restore(self, state: int) -> None:
        """Go on from a `state`."""
        self.steps = state
        self._forget_totals()

    def _forget_totals(self) -> None:
        self._totals: Tree = 0.0
        self._first_step = self.steps

    # The mathematics, on tensors.

    def _moved(self, index: int, state: _State, gradient: Tensor, rates: _Rates) -> _State:
        named = {name: row[column] for names, row in rates.items() for column, name in enumerate(names)}
        theta, slots = self._descents[index].moved(DescentState(state.theta, state.slots[index]), gradient, named)
        then = self._objectives[index].then
        theta, target = then(state.theta, theta, state.target) if then else (theta, state.target)
        return _State(theta, target, (*state.slots[:index], slots, *state.slots[index + 1 :]))

    def _followed(self, state: _State) -> Tensor:
        assert self._polyak is not None
        return self._polyak * state.target + (1 - self._polyak) * state.theta

    def _turn(self, index: int, state: _State, rates: _Rates, data: Tree) -> tuple[_State, Tensor, Tensor]:
        gradient, means, errors = self._descents[index].gradient(state.theta, (state.target, *data))
        return self._moved(index, state, gradient, rates), means, errors

    def _stepped(self, state: _State, count: Tensor, rates: _Rates, data: Tree) -> tuple[_State, Tensor, Tensor]:
        state, first_means, errors = self._turn(0, state, rates, data)
        means = [first_means]
        for index, objective in list(enumerate(self._objectives))[1:]:
            state, own = self._turn_if_due(index, objective.period, count, state, rates, data)
            means.append(own)
        if self._polyak is not None:
            followed = self._followed(state)
            if self._target_period > 1:
                followed = tf.where(_is_due(count, self._target_period), followed, state.target)
            state = state._replace(target=followed)
        return state, tf.concat(means, 0), errors

    def _turn_if_due(self, index: int, period: int, count: Tensor, state: _State, *arguments: Tree) -> Tree:
        def turn() -> Tree:
            return self._turn(index, state, *arguments)[:2]

        if period == 1:
            return turn()
        # The first branch is built first, so the second knows the number of terms.
        return tf.cond(_is_due(count, period), turn, lambda: (state, tf.zeros(len(self._descents[index].terms))))

    # All in one call.

    def _build_step(self, count: Tensor, rates: _Rates, data: Tree) -> tuple[Tensor, Tensor]:
        before = self._read()
        after, means, errors = self._stepped(before, count, rates, data)
        return self._written(before, after, means, errors)

    def _build_loop(self, count: Tensor, rates: _Rates, data: Tree) -> tuple[Tensor, Tensor]:
        def step_on(index: Tensor, state: _State) -> tuple[_State, Tensor, Tensor]:
            own = optree.tree_map(lambda array: array[index], data)
            return self._stepped(state, None if count is None else count + index, rates, own)

        def advance(index: Tensor, state: _State, totals: Tensor, errors: Tensor) -> Tree:
            state, means, errors = step_on(index, state)
            return index + 1, state, totals + means, errors

        before, first, size = self._read(), tf.constant(0, tf.int64), data[0].actions.shape[0]
        # This pass only finds the shapes; nothing uses its operations, so they are pruned.
        start = first, before, *(tf.zeros(each.shape) for each in step_on(first, before)[1:])
        _, after, totals, errors = tf.while_loop(lambda index, *rest: index < size, advance, start)
        return self._written(before, after, totals, errors)

    # Call by call.

    def _run_stepwise(self, data: tuple[Batch, Tree], rates: _Rates) -> np.ndarray:
        means, all_errors = [], []
        # Compiled steps are so short that a signal can wait for the last.
        with self._ranks.together() if self._is_compiled_everywhere else contextlib.nullcontext():
            for index, objective in enumerate(self._objectives):
                if _is_due(self.steps, objective.period):
                    *local, errors = self._gradients[index](data)
                    gradient, own = self._ranks.mean(local, len(data[0].actions))
                    self._moves[index](gradient, rates)
                    all_errors.append(errors)
                else:
                    own = np.zeros(self._count_terms(index, data), np.float32)
                means.append(own)
        if self._polyak is not None and _is_due(self.steps, self._target_period):
            self._follow()
        self._totals += np.concatenate(means)
        self.steps += 1
        return all_errors[0]

    def _count_terms(self, index: int, data: Tree) -> int:
        return len(self._descents[index].terms or self._gradients[index](data)[1])

    @functools.cached_property
    def _is_compiled_everywhere(self) -> bool:
        return all(self._ranks.gather(self._xla))

    def _build_gradient(self, index: int, data: Tree) -> Tree:
        return self._descents[index].gradient(self.theta.read(), (self.target.read(), *data))

    def _build_move(self, index: int, gradient: Tensor, rates: _Rates) -> Tree:
        before = self._read()
        return self._written(before, self._moved(index, before, gradient, rates), tf.zeros(()))

    def _build_follow(self) -> Tree:
        before = self._read()
        return self._written(before, before._replace(target=self._followed(before)), tf.zeros(()))

    def _read(self) -> _State:
        return _State(self.theta.read(), self.target.read(), tuple(slots.read() for slots in self.slots))

    def _written(self, before: _State, after: _State, *results: Tensor) -> Tree:
        """The results, once whatever has changed is stored."""
        parts = zip(
            (self.theta, self.target, *self.slots), (*before[:2], *before[2]), (*after[:2], *after[2]), strict=True
        )
        with tf.control_dependencies([each for part, old, new in parts if new is not old for each in part.write(new)]):
            return tuple(map(tf.identity, results))


def _is_due(steps_before: Tensor, period: int) -> Tensor:
    return steps_before % period >= period - 1  # on tensors of a graph, == compares identities


def _descent(engine: Engine, ranks: Ranks, layout: Layout, objective: Objective, xla: bool) -> GradientDescent:
    def terms(theta: Tensor, data: Tree, settings: Tree) -> dict[str, Tensor]:
        given = objective.loss(theta, *data)
        return given | ({"td_error": tf.abs(given["td_error"])} if "td_error" in given else {})

    assert objective.optimizer is not None
    scope = None if objective.scope is None else layout.within(objective.scope)
    return GradientDescent(
        engine, ranks, terms, objective.optimizer, layout.size, xla=xla, scope=scope, by_sample="td_error"
    )
