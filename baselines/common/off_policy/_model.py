"""The base of Models that learn action values from a replay, against a target network."""

import contextlib
import functools
import itertools
import operator
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np
import optree
from gymnasium.spaces import Discrete

from baselines.common.errors import UsageError
from baselines.common.graph import LONG_THETA, using_weights
from baselines.common.graph.descent import DescentState, GradientDescent
from baselines.common.graph.engine import Resident, stateful_function
from baselines.common.graph.optimizers import Adam, Optimizer, clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined, take_rows
from baselines.common.models import build_network
from baselines.common.off_policy._config import UpdateConfig
from baselines.common.off_policy._replay import Batch
from baselines.common.policies import Inputs, Policy
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

ReplayConfigType = TypeVar("ReplayConfigType", bound=UpdateConfig)
Terms: TypeAlias = dict[str, Tensor]  # each with one value for each sample; "loss" is minimised
_State: TypeAlias = list[Tree]  # θ, the target's weights, and then each optimiser's slots
_Rates: TypeAlias = Progress | Mapping[str, float]
_MAX_STEPS_PER_CALL = 64  # whose batches are all in memory at once
_LONGEST_FETCHED_THETA = 1 << 20


class Objective(NamedTuple):
    """A loss with its own optimiser. Each gradient step minimises a Model's objectives in order."""

    name: str  # of its loss in the log
    loss: Callable[[Tensor, Tensor, Batch, Tree], Terms]  # of (θ, target, batch, noise)
    scope: str | None = None  # the top-level variable scope that it trains, or else all of θ
    period: int = 1  # it is part of every such gradient step
    optimizer: Optimizer | None = None  # or else Adam, after `grad_norm_clipping`
    then: Callable[..., tuple[Tensor, Tensor]] | None = None  # (old θ, θ, target) -> θ, target


class Updater:
    """Takes a Model's gradient steps. θ, the target and the optimisers stay in the session."""

    _totals: list[Tree]  # of each objective's terms

    def __init__(self, model: "ReplayModel[Any]") -> None:
        engine, layout, xla = model.engine, model.layout, model.xla
        self._config, self._ranks, self.objectives = model.config, model.ranks, model.objectives()
        scopes = [objective.scope for objective in self.objectives]
        if self.objectives[0].period != 1 or len(set(scopes)) < len(scopes):
            raise UsageError("Each objective needs a scope of its own, and the first period=1.")
        self._layouts = [layout if scope is None else layout.within(scope) for scope in scopes]
        self._descents = [_descent(model, objective) for objective in self.objectives]
        self._rate_names = sorted(set(map(model.config.rate_name, layout.shapes)))
        self._target_period, self._rates = model.target_period(), dict[str, float]()
        self.has_periods = max(self._target_period, *(each.period for each in self.objectives)) > 1
        self.is_one_call = xla and model.ranks.size == 1
        self.restore(0)

        self.target = Resident(engine, model.theta)
        self.slots = [Resident(engine, descent.state()) for descent in self._descents]
        self.residents = [model._theta_in_session, self.target, *self.slots]
        self._function = functools.partial(stateful_function, engine, self.residents)
        self._fetches_theta = xla and engine.gpu is None and layout.size <= _LONGEST_FETCHED_THETA  # for acting
        self._step = self._function(self._build_step, xla=True, fetches_first=self._fetches_theta)
        self._loop = self._function(self._build_loop, xla=True, fetches_first=self._fetches_theta)
        self._xla, self._compiles_optimizers = xla, xla or layout.size > LONG_THETA
        self._piece = functools.cache(self._make_piece)

    def run(self, data: Sequence[tuple[Batch, Tree]], rates: Mapping[str, float]) -> np.ndarray:
        """A step on each batch with its noise. Returns this rank's |TD errors| in the last."""
        if rates != self._rates:  # they hold for a whole block, and one array is one feed
            self._rates = dict(rates)
            self._packed = np.array([rates[name] for name in self._rate_names], np.float32)
        if not self.is_one_call:
            return [self._run_stepwise(each, self._packed) for each in data][-1]
        steps = np.int64(self.steps) if self.has_periods else None
        if len(data) == 1:
            totals, errors = self._step(steps, self._packed, data[0])
        else:
            totals, errors = self._loop(steps, self._packed, joined(np.stack, data))
        self._totals = [*map(operator.add, self._totals, totals)]
        self.steps += len(data)
        return errors

    def take_means(self) -> dict[str, float]:
        """Each term's mean since the last call, under its name in the log."""
        means = {}
        for objective, descent, totals in zip(self.objectives, self._descents, self._totals, strict=True):
            if count := self.steps // objective.period - self._first_step // objective.period:
                for term, total in zip(descent.terms, totals.tolist(), strict=True):
                    means[objective.name if term == "loss" else f"loss/{term}"] = total / count
        self.restore(self.steps)
        return means

    def state(self) -> int:
        """The gradient steps so far, which the periods count."""
        return self.steps

    def restore(self, state: int) -> None:
        """Go on from a `state`, with no terms summed yet."""
        self.steps = self._first_step = state
        self._totals = [0.0] * len(self.objectives)

    # The parts of a step. They build the graph.

    def _gradient(self, index: int, state: _State, data: Tree) -> Tree:
        """One objective's gradient, the means of its terms, and its |TD errors|."""
        return self._descents[index].gradient(state[0], (state[1], *data))

    def _apply(self, index: int, state: _State, gradient: Tensor, rates: Tensor) -> _State:
        """One objective's optimiser step."""
        (theta, target, *slots), objective = state, self.objectives[index]
        layout, max_norm = self._layouts[index], self._config.grad_norm_clipping
        if max_norm is not None and objective.optimizer is None:
            pieces = (tf.reshape(piece, [-1]) for piece in layout.tensors(gradient).values())
            gradient = tf.concat([clip_by_norm(piece, max_norm) for piece in pieces], 0)
        rate = None  # a scalar, or a vector if the variables have different learning rates
        for name, variables in itertools.groupby(layout.slices, self._config.rate_name):
            own, start = rates[self._rate_names.index(name)], layout.slices[next(variables)].start
            rate = own if rate is None else tf.where(tf.range(layout.size) >= start, own, rate)
        before = DescentState(theta, slots[index])
        theta, slots[index] = self._descents[index].apply_gradient(before, gradient, rate)
        if objective.then:
            theta, target = objective.then(before.theta, theta, target)
        return [theta, target, *slots]

    def _update_target(self, state: _State, is_due: Tensor | None = None) -> _State:
        """Polyak averaging."""
        (theta, target, *slots), polyak = state, self._config.polyak
        averaged = polyak * target + (1 - polyak) * theta
        return [theta, averaged if is_due is None else tf.where(is_due, averaged, target), *slots]

    # On one rank with XLA, a step is one call, and so are several steps in a row.

    def _build_step(self, state: _State, steps: Tensor, rates: Tensor, data: Tree) -> Tree:
        def minimize(index: int, state: _State) -> Tree:
            gradient, *results = self._gradient(index, state, data)
            return self._apply(index, state, gradient, rates), *results

        def minimize_if_due(index: int, state: _State) -> Tree:
            if (period := self.objectives[index].period) == 1:
                return minimize(index, state)[:2]
            # The first branch is built first, so the second knows the number of terms.
            return tf.cond(
                _is_due(steps, period),
                lambda: minimize(index, state)[:2],
                lambda: (state, tf.zeros(len(self._descents[index].terms))),
            )

        state, *means, errors = minimize(0, state)
        for index in range(1, len(self.objectives)):
            state, own = minimize_if_due(index, state)
            means.append(own)
        if self._config.polyak is not None:
            period = self._target_period
            state = self._update_target(state, _is_due(steps, period) if period > 1 else None)
        return state, (means, errors)

    def _build_loop(self, state: _State, steps: Tensor, rates: Tensor, data: Tree) -> Tree:
        def advance(index: Tensor, state: _State, results: Tree) -> Tree:
            number = None if steps is None else steps + index
            state, (means, errors) = self._build_step(state, number, rates, take_rows(data, index))
            return index + 1, state, ([*map(operator.add, results[0], means)], errors)

        first, count = tf.constant(0, tf.int64), data[0].actions.shape[0]
        # This pass only finds the shapes; nothing uses its operations, so they are pruned.
        zeros = optree.tree_map(
            lambda each: tf.zeros(each.shape), self._build_step(state, steps, rates, take_rows(data, 0))[1]
        )
        return tf.while_loop(lambda index, *_: index < count, advance, (first, state, zeros))[1:]

    # Otherwise a step is cut into pieces, with an Allreduce between two of them.

    def _make_piece(self, applied: int | None, following: int | None, averages: bool) -> Callable[..., Tree]:
        """One objective's optimiser step, the Polyak update, and the following objective's gradient."""

        def build(state: _State, gradient: Tensor, rates: Tensor, data: Tree) -> Tree:
            state = state if applied is None else self._apply(applied, state, gradient, rates)
            state = self._update_target(state) if averages else state
            return state, None if following is None else self._gradient(following, state, data)

        if following is None:
            return self._function(build, xla=self._compiles_optimizers, fetches_first=self._fetches_theta)
        return self._function(build, xla=self._xla)

    def _run_stepwise(self, data: tuple[Batch, Tree], rates: np.ndarray) -> np.ndarray:
        due = [index for index, objective in enumerate(self.objectives) if _is_due(self.steps, objective.period)]
        gradient, means, errors = None, {}, {}
        with self._descents[0].deferring_signals():
            for applied, index in zip([None, *due], due, strict=False):
                if applied is not None and not self._xla:  # the optimiser may be compiled, and the gradient is not
                    self._piece(applied, None, False)(gradient, rates, None)
                    applied = None
                *local, errors[index] = self._piece(applied, index, False)(gradient, rates, data)
                gradient, means[index] = self._ranks.mean(local, len(data[0].actions))
        averages = self._config.polyak is not None and _is_due(self.steps, self._target_period)
        self._piece(due[-1], None, averages)(gradient, rates, None)
        for index, own in means.items():
            self._totals[index] += own
        self.steps += 1
        return errors[0]


def _is_due(steps_before: Tensor, period: int) -> Tensor:
    return steps_before % period >= period - 1  # on tensors of a graph, == compares identities


def _descent(model: "ReplayModel[Any]", objective: Objective) -> GradientDescent:
    def terms(theta: Tensor, data: Tree, settings: Tree) -> Terms:
        given = objective.loss(theta, *data)
        return given | ({"td_error": tf.abs(given["td_error"])} if "td_error" in given else {})

    scope = None if objective.scope is None else model.layout.within(objective.scope)
    arguments = model.engine, model.ranks, terms, objective.optimizer or Adam(), model.layout.size
    return GradientDescent(*arguments, xla=model.xla, scope=scope, by_sample="td_error", bfloat16=model.config.bfloat16)


def td_targets(batch: Batch, next_values: Tensor) -> Tensor:
    """y = r + γ·V(s′), as a constant. `next_values` is shaped [rows] or [rows, samples]."""
    shape = [-1, *[1] * (len(next_values.shape) - 1)]
    return tf.stop_gradient(tf.reshape(batch.rewards, shape) + tf.reshape(batch.discounts, shape) * next_values)


class NetworkPolicy(Policy):
    """A policy with the network that its settings name."""

    def __init__(self, spaces: Spaces, config: Any) -> None:
        super().__init__(spaces)
        self.config, self.network = config, build_network(config.network, config.network_kwargs)
        self.state_size = self.network.state_size


class ReplayModel(PolicyModel[ReplayConfigType]):
    """The base of off-policy Models. A subclass defines `make_policy`, and one `loss` or several `objectives`."""

    supports_recurrence: ClassVar[bool] = False

    def __init__(self, spaces: Spaces, config: ReplayConfigType, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._updater = updater = Updater(self)
        self._target_is_theta = True  # until the first step, since θ may yet be loaded
        for each, slots in zip(updater.objectives, updater.slots, strict=True):
            self.parts["optimizer" if each.scope is None else f"optimizer_{each.scope}"] = slots
        target = types.SimpleNamespace(state=updater.target.state, restore=self._restore_target)
        self.parts["target"] = target
        if updater.has_periods:
            self.parts["gradient_steps"] = updater

    # For algorithms.

    def objectives(self) -> Sequence[Objective]:
        """What a gradient step minimises, in order. The first one's "td_error" is the priority."""
        return [Objective("loss", self.loss)]

    def loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> Terms:
        """Terms with one value for each sample: "loss", "td_error", and any others to log."""
        raise NotImplementedError(f"{type(self).__name__} defines neither loss nor objectives.")

    def noise_for_loss(self, rows: int) -> Tree:
        """Random arrays that the losses read, drawn for each gradient step."""
        return None

    def target_period(self) -> int:
        """Gradient steps between two Polyak updates of the target."""
        return 1

    def _assign_theta(self, theta: np.ndarray) -> None:
        super()._assign_theta(theta)
        if self._target_is_theta:
            self._updater.target.restore(self.theta)

    def copy_to_target(self) -> None:
        self._restore_target(self.theta)

    # For Runners.

    @property
    def gradient_steps(self) -> int:
        """The gradient steps so far."""
        return self._updater.steps

    @property
    def max_steps_per_call(self) -> int:
        """How many batches `update_on_each` takes at once. An overridden `update` sees each."""
        is_one_call = self._updater.is_one_call and type(self).update is ReplayModel.update
        return _MAX_STEPS_PER_CALL if is_one_call else 1

    def update(self, batch: Batch, rates: _Rates) -> np.ndarray:
        """One gradient step on the samples of all ranks. Returns this rank's |TD errors|.

        `rates` are the learning rates by name, or the progress, at which their schedules are read.
        """
        return self._run([batch], rates)

    def update_on_each(self, batches: Sequence[Batch], rates: _Rates) -> np.ndarray:
        """`update` on each batch, in one call if possible. Returns the last |TD errors|."""
        if 1 < len(batches) <= self.max_steps_per_call:
            return self._run(batches, rates)
        return [self.update(batch, rates) for batch in batches][-1]

    def take_statistics(self) -> dict[str, float]:
        """The losses' terms, as means over the gradient steps since the last call."""
        return self._updater.take_means()

    def finish_update(self) -> None:
        self._theta = self.theta  # which raises if the block has left a NaN
        super().finish_update()

    def close(self) -> None:
        with contextlib.suppress(UsageError):  # it was closed before
            for resident in self._updater.residents:
                resident.state()  # so that it can still be read and saved
        super().close()

    def restore_weights(self, state: dict[str, Tree]) -> None:
        self._target_is_theta = True
        super().restore_weights(state)

    def _at(self, theta: Tensor, build: Callable[..., Tree], inputs: Inputs, *arguments: Tensor) -> Tree:
        with using_weights(self.layout.tensors(theta)):
            return build(self.normalizers.in_graph(inputs), *arguments)

    def _rows_in_a_step(self) -> int:
        return self.config.batch_size

    def _restore_target(self, theta: np.ndarray) -> None:
        self._target_is_theta = False
        self._updater.target.restore(theta)

    def _run(self, batches: Sequence[Batch], rates: _Rates) -> np.ndarray:
        scheduled = self.rates_at(rates) if isinstance(rates, Progress) else rates
        self._target_is_theta = False
        data = [(batch, self.noise_for_loss(len(batch.actions))) for batch in batches]
        return self._updater.run(data, scheduled)


class DiscreteModel(ReplayModel[ReplayConfigType]):
    """A subclass defines `make_policy`, whose outputs have the extra "q", and one `loss`."""

    def __init__(self, spaces: Spaces, config: ReplayConfigType, ranks: Ranks | None = None) -> None:
        if not (spaces.agents or isinstance(spaces.action, Discrete)):
            others = f"ppo2, {'sac, td3, ' * spaces.is_continuous}ppo1, trpo_mpi, a2c or acktr"
            raise UsageError(f"This algorithm needs Discrete actions, not {spaces.action}. Use {others}.")
        super().__init__(spaces, config, ranks)
        self._q = self.row_function(lambda inputs: self.forward_now(inputs).extras["q"])

    def q_values(self, observation: Tree) -> np.ndarray:
        """[rows, actions], for one observation or a batch."""
        return self._q(Inputs(self.spaces.as_batch(observation)[0]))
