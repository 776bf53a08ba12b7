"""The base of Models that learn action values from a replay, against a target network."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np
import optree
from gymnasium.spaces import Box, Discrete

from baselines.common.errors import UsageError
from baselines.common.graph import LONG_THETA, Layout
from baselines.common.graph.descent import DescentState, GradientDescent
from baselines.common.graph.engine import Engine, Resident
from baselines.common.graph.optimizers import Adam, Optimizer, Slots, clip_by_norm
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined
from baselines.common.off_policy._config import ReplayConfig
from baselines.common.off_policy._replay import Batch
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces

_Rates: TypeAlias = dict[tuple[str, ...], Tensor]  # one array under all its names, because each array costs a feed
ReplayConfigType = TypeVar("ReplayConfigType", bound=ReplayConfig)

_MOST_STEPS_IN_A_CALL = 64  # whose batches are all in memory at once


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


def td_targets(batch: Batch, next_values: Tensor) -> Tensor:
    """y = r + γ·V(s′), as a constant. `next_values` is shaped [rows] or [rows, samples]."""
    shape = [-1, *[1] * (len(next_values.shape) - 1)]
    return tf.stop_gradient(tf.reshape(batch.rewards, shape) + tf.reshape(batch.discounts, shape) * next_values)


class _Part(NamedTuple):
    state: Callable[[], Tree]
    restore: Callable[[Tree], None]


@dataclasses.dataclass(frozen=True)
class _AdamByVariable:
    """Clips each variable's gradient apart, and steps it at the rate that is named for it."""

    layout: Layout
    max_norm: float | None
    rate_of: Callable[[Tree, str], Tensor]

    def initial_slots(self, size: int) -> Slots:
        return Adam().initial_slots(size)

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tree) -> tuple[Tensor, Slots]:
        if self.max_norm is not None:
            pieces = self.layout.tensors(gradient).values()
            gradient = tf.concat([clip_by_norm(tf.reshape(piece, [-1]), self.max_norm) for piece in pieces], 0)
        rates = latest = None
        for name, part in self.layout.slices.items():
            if (own := self.rate_of(rate, name)) is not latest:
                rates, latest = (
                    own if rates is None else tf.where(tf.range(self.layout.size) >= part.start, own, rates),
                    own,
                )
        return Adam().step(theta, gradient, slots, rates)


class ReplayModel(PolicyModel[ReplayConfigType]):
    """A subclass gives `make_policy` and `objectives`. θ, the target and Adam's slots stay in the session."""

    supports_recurrence: ClassVar[bool] = False
    _updater: Updater

    def __init__(self, spaces: Spaces, config: ReplayConfigType, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        objectives = [each._replace(optimizer=each.optimizer or self._adam(each)) for each in self.objectives()]
        if objectives[0].period != 1 or len({each.part_name for each in objectives}) < len(objectives):
            raise UsageError("The first objective must have every turn, and each needs a scope of its own.")
        following = {"polyak": config.polyak, "target_period": self.target_period(), "xla": self.xla}
        self._updater = Updater(self.engine, self.ranks, self.layout, self.theta, objectives, **following)  # type: ignore[arg-type]
        self._theta = np.zeros(0, np.float32)  # the last θ that was found finite
        self._target_is_theta = True  # until the first step, since θ may yet be loaded
        self.parts |= {each.part_name: slots for each, slots in zip(objectives, self._updater.slots, strict=True)}
        self.parts["target"] = _Part(lambda: self.target_theta, self._restore_target)  # type: ignore[assignment]
        if self._updater.has_periods:
            self.parts["gradient_steps"] = self._updater
        self._act_now = self.engine.function(self._build_act_now, any_rows=True)

    # For algorithms.

    @abc.abstractmethod
    def objectives(self) -> Sequence[Objective]:
        """What a gradient step minimises, in order. The first has every turn, and its |"td_error"| is the priority."""

    def noise_for_loss(self, rows: int) -> Tree:
        """Random arrays that the losses read, drawn for each gradient step."""
        return None

    def rate_of(self, rates: Mapping[str, Tensor], name: str) -> Tensor:
        """Which of `config.rates` applies to a variable."""
        return rates["lr"]

    def target_period(self) -> int:
        """Gradient steps between two moves of the target by `polyak`."""
        return 1

    @property
    def theta(self) -> np.ndarray:
        """All weights as one read-only vector, laid out by `layout`. Assign a new one to change them."""
        if "_updater" in vars(self) and (fetched := self._updater.theta.state()) is not self._theta:
            self._theta = self.checked_theta(fetched)
        return self._theta

    @theta.setter
    def theta(self, theta: np.ndarray) -> None:
        self._theta = self.checked_theta(theta)
        if "_updater" in vars(self):
            self._updater.theta.restore(self._theta)
            if self._target_is_theta:
                self._updater.target.restore(self._theta)

    @property
    def target_theta(self) -> np.ndarray:
        """The target network's weights, laid out like θ."""
        return self._updater.target.state()

    def copy_to_target(self) -> None:
        """target ← θ."""
        self._restore_target(self.theta)

    # For Runners.

    def sample_actions(self, inputs: Inputs, noise: np.ndarray) -> tuple[np.ndarray, None]:
        return self._act_now(inputs, noise), None

    def function_of_theta(self, build: Callable[..., Tree]) -> Callable[..., Tree]:
        """`build(θ, *arguments)` as a function of arguments with any number of rows, at the θ in the session."""
        return self.engine.function(lambda *arguments: build(self._updater.theta.read(), *arguments), any_rows=True)

    @property
    def gradient_steps(self) -> int:
        """How many it has taken."""
        return self._updater.steps

    @property
    def steps_in_a_call(self) -> int:
        """How many batches `update_on_each` can take at once. A subclass's own `update` must see each of them."""
        return _MOST_STEPS_IN_A_CALL if self._updater.is_one_call and type(self).update is ReplayModel.update else 1

    def update(self, batch: Batch, rates: Progress | Mapping[str, float]) -> np.ndarray:
        """One gradient step on the samples of all ranks. Returns this rank's |TD errors|.

        `rates` are the learning rates by name, or the progress, at which their schedules are read.
        """
        return self._run([batch], rates)

    def update_on_each(self, batches: Sequence[Batch], rates: Progress | Mapping[str, float]) -> np.ndarray:
        """`update` on each batch in turn, in one call where it can be. Returns the |TD errors| of the last."""
        if len(batches) == 1:
            return self.update(batches[0], rates)
        if len(batches) <= self.steps_in_a_call:
            return self._run(batches, rates)
        return [self.update(batch, rates) for batch in batches][-1]

    def take_statistics(self) -> dict[str, float]:
        """The losses' terms, as means over the gradient steps since the last call."""
        means = self._updater.take_means().items()
        return {name if term == "loss" else f"loss/{term}": mean for (name, term), mean in means}

    def finish_update(self) -> None:
        self._theta = self.theta  # which raises if the block has left a NaN
        super().finish_update()

    def close(self) -> None:
        with contextlib.suppress(UsageError):  # it was closed before
            for resident in (self._updater.theta, self._updater.target, *self._updater.slots):
                resident.state()  # so that it can still be read and saved
        super().close()

    def restore_weights(self, state: dict[str, Tree]) -> None:
        self._target_is_theta = True
        super().restore_weights(state)

    def _restore_target(self, theta: np.ndarray) -> None:
        self._target_is_theta = False
        self._updater.target.restore(theta)

    def _run(self, batches: Sequence[Batch], rates: Progress | Mapping[str, float]) -> np.ndarray:
        scheduled = self.rates_at(rates) if isinstance(rates, Progress) else rates
        self._target_is_theta = False
        data = [(batch, self.noise_for_loss(len(batch.actions))) for batch in batches]
        return self._updater.run(data, scheduled)

    def _adam(self, objective: Objective) -> _AdamByVariable:
        layout = self.layout if objective.scope is None else self.layout.within(objective.scope)
        return _AdamByVariable(layout, self.config.grad_norm_clipping, self.rate_of)

    def _build_act_now(self, inputs: Inputs, noise: Tensor) -> Tensor:
        return self.forward(self._updater.theta.read(), inputs).distribution.sample(noise)


class DiscreteModel(ReplayModel[ReplayConfigType]):
    """A subclass gives `make_policy`, whose outputs have the extra "q", and one `loss` over all of θ."""

    def __init__(self, spaces: Spaces, config: ReplayConfigType, ranks: Ranks | None = None) -> None:
        if not (spaces.agents or isinstance(spaces.action, Discrete)):
            others = f"ppo2, {'sac, td3, ' * isinstance(spaces.action, Box)}ppo1, trpo_mpi, a2c or acktr"
            raise UsageError(f"This algorithm needs Discrete actions, not {spaces.action}. Use {others}.")
        super().__init__(spaces, config, ranks)
        self._q = self.row_function(lambda inputs: self.forward_now(inputs).extras["q"])

    @abc.abstractmethod
    def loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> dict[str, Tensor]:
        """Terms with one value for each sample. "loss" is minimised, and |"td_error"| is the new priority."""

    def objectives(self) -> list[Objective]:
        return [Objective("loss", self.loss)]

    def q_values(self, observation: Tree) -> np.ndarray:
        """[rows, actions], for one observation or a batch."""
        return self._q(Inputs(self.spaces.as_batch(observation)[0]))
