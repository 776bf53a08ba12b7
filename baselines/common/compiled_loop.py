"""Training on a TensorEnv, with the environment inside the compiled program."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import gymnasium
import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common._validation import categories
from baselines.common.callbacks import CallbackList
from baselines.common.environments import is_bookkeeping
from baselines.common.errors import NotFiniteError, RunError
from baselines.common.graph.layers import fold_time
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, all_finite, joined, take_rows
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.runners import Actor, Rollout, RolloutRunner
from baselines.common.stepper import BAD_ACTION_ADVICE, Counts, Transition
from baselines.common.tensor_env import Dynamics, OrdinaryEnv
from baselines.common.training import Columns, Training
from baselines.common.vec_env import DummyVecEnv
from baselines.common.wrappers import Episode, StepTotals, TimeLimit, layers

_mapped: Callable[..., Tree] = optree.tree_map  # whose own annotations forget a NamedTuple's class
# The compiled program does not call these, so a subclass that overrides one needs Python.
_COLLECTING = ("run", "collect", "record_steps", "learning_rewards", "experience_rewards", "take_counts")
_ACTING = ("sample_actions", "sample_and_evaluate", "evaluate", "forward_now")
_LEARNING = ("update", "optimize", "finish_update")
_LIMITS = {gymnasium.wrappers.TimeLimit: "_max_episode_steps", TimeLimit: "_limit"}
_MOST_STEPS_IN_A_CALL = 1 << 16  # whose noise and trace are all in memory at once
_SECONDS_OF_A_CALL = 0.5  # since a signal waits for its end


def train_compiled(
    model: Any, runner: RolloutRunner, run: Training[Any], columns: Columns, make_batch: Any, stock: tuple[type, type]
) -> bool:
    """Train with compiled rollouts, or return False if the run must take the ordinary path.

    `stock` is the algorithm's own Model and Runner, and `make_batch(rollout, config)` its batch.
    The Model's `update` must be `plan_update` followed by `optimize`, which also takes tensors.
    """
    if not _has_tensor_envs(run):
        return False
    if reason := next(_reasons_to_step_in_python(model, runner, run, stock), None):
        runner.summary_lines = [*runner.summary_lines, f"Loop: ordinary, because {reason}"]
        return False
    reason = next(_overrides(model, stock[0], _LEARNING), None)
    if reason := "ranks average each gradient" if model.ranks.size > 1 else reason:
        compiled = CompiledRunner(runner, f"Loop: compiled rollouts, with each update apart, because {reason}")
        play = model.engine.function(compiled.graph, xla=True)
        for progress in run.updates(model, compiled, columns):
            world, rollout, trace = play(model.theta, compiled.world(), take_rows(compiled.noise([progress]), 0))
            compiled.count_steps(world, trace)
            run.record(model.update(make_batch(compiled.normalized(rollout), model.config), progress))
    else:
        compiled = CompiledRunner(runner, "Loop: compiled, with the environment and whole updates in one call")
        updates = _CompiledUpdates(model, compiled, make_batch)
        for progress in run.updates(model, compiled, columns):
            run.record(updates.take(run._join_updates(progress, updates.most)))
    return True


def _has_tensor_envs(run: Training[Any]) -> bool:
    with contextlib.suppress(AttributeError):
        return run.source.kind != "vector" and run.stepper.venv.get_attr("is_tensor_env", 0)[0] is True
    return False


def _time_limit(env: gymnasium.Env) -> float:
    limits = [getattr(each, _LIMITS[type(each)]) for each in layers(env) if type(each) in _LIMITS]
    return min(limits, default=math.inf)


def _reasons_to_step_in_python(
    model: PolicyModel[Any], runner: RolloutRunner, run: Training[Any], stock: tuple[type, type]
) -> Iterator[str]:
    config, venv = run.config, run.stepper.venv
    if config.films_training:
        yield "training is filmed"
    if type(venv) is not DummyVecEnv:
        yield "frames are stacked" if (config.frame_stack or 1) > 1 else "workers step the environments"
        return
    for layer in (layer for env in venv.envs for layer in layers(env)):
        if type(layer) not in (OrdinaryEnv, *_LIMITS) and not is_bookkeeping(layer):
            yield f"{type(layer).__name__} wraps the environment"
            return
    if len({(env.unwrapped.dynamics, _time_limit(env)) for env in venv.envs}) > 1:  # type: ignore[attr-defined]
        yield "the copies of the environment are not all alike"
    if any(CallbackList([each]).has("on_step") for each in config.callbacks):
        yield "a callback has on_step"
    yield from _overrides(runner, stock[1], _COLLECTING)
    yield from _overrides(model, stock[0], _ACTING)
    if type(runner.actor) is not Actor:
        yield "the Runner has its own Actor"
    if not model.xla:
        yield "XLA is off, by the setting xla or for this network"


def _overrides(thing: object, stock: type, names: tuple[str, ...]) -> Iterator[str]:
    for name in names:
        if name in vars(thing) or getattr(type(thing), name) is not getattr(stock, name):
            yield f"{type(thing).__name__} has its own {name}"


class World(NamedTuple):
    """The state of N environments, and the policy's recurrent state, between two steps."""

    state: Tree
    scores: Tensor  # [N], float64, of the episodes under way
    lengths: Tensor  # [N]
    memory: Tensor  # [N, state_size], or None


class Noise(NamedTuple):
    """All that is random in one rollout."""

    actions: Tensor  # [T, N, size]
    environments: Tensor  # [T, 2, N, noise_size], for each step and for a reset after it


class Trace(NamedTuple):
    """What the run needs to know of each step. All lead with [T, N]."""

    actions: Tensor
    rewards: Tensor  # raw
    dones: Tensor
    scores: Tensor  # of the episode, with this step
    lengths: Tensor
    faults: Tensor  # an invalid entry of the observation before or after this step
    is_faulty: Tensor  # whether there is one


def _scan(step: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, given: Tree, kept: Tree, count: Tensor) -> Tree:
    """Like tf.scan over the first `count` rows of `given`, but without fixed shapes or count.

    `step` returns the next carry and a result, whose types are `kept`. The results come stacked.
    """
    (carried, carry_form), (_, kept_form) = optree.tree_flatten(carry), optree.tree_flatten(kept)
    size = optree.tree_leaves(given)[0].shape[0]

    def advance(index: Tensor, carried: list[Tensor], stores: list[Any]) -> Tree:
        row = _mapped(lambda each: tf.gather(each, index), given)
        carry, results = step(carry_form.unflatten(carried), row)
        pairs = zip(stores, kept_form.flatten_up_to(results), strict=True)
        return index + 1, carry_form.flatten_up_to(carry), [store.write(index, x) for store, x in pairs]

    stores = [tf.TensorArray(dtype, size) for dtype in optree.tree_leaves(kept)]
    _, carried, stores = tf.while_loop(lambda index, *rest: index < count, advance, (0, carried, stores))
    return carry_form.unflatten(carried), kept_form.unflatten([store.stack() for store in stores])


class RolloutGraph:
    """The tensors of what `Actor`, `Stepper` and a VecEnv do on the ordinary path."""

    def __init__(self, model: PolicyModel[Any], dynamics: Dynamics, time_limit: float) -> None:
        self._model, self._dynamics, self._time_limit = model, dynamics, time_limit
        action = tf.int64 if model.policy.pdtype.takes_masks else tf.float32
        self.trace_types = Trace(action, tf.float64, tf.bool, tf.float64, tf.int32, tf.float32, tf.bool)

    def __call__(self, theta: Tensor, world: World, noise: Noise) -> tuple[World, Rollout, Trace]:
        """Play T steps. The rollout's rewards are raw, and it lacks `valid`."""
        steps, num_envs = noise.actions.shape[:2]
        kinds = _mapped(lambda part: part.dtype, world)
        kept = kinds._replace(scores=None), kinds, self.trace_types.actions, tf.float64, tf.bool, tf.bool
        world, record = _scan(lambda world, noise: self._step(theta, world, noise), world, noise, kept, steps)

        # The rest takes all steps at once, which is far cheaper than inside the loop.
        before, after, actions, rewards, terminated, dones = _mapped(fold_time, record)
        inputs, next_inputs = self._inputs(before), self._inputs(after)
        outputs, next_values = self._model.forward(theta, inputs), self._model.forward(theta, next_inputs).values
        terminated = terminated if self._model.config.bootstrap_timeouts else dones
        neglogpacs = outputs.distribution.neglogp(actions)
        valid: Tensor = None
        rollout = Rollout(inputs, actions, neglogpacs, rewards, dones, terminated, outputs.values, next_values, valid)
        trace = Trace(actions, rewards, dones, after.scores, after.lengths, *self._faults(inputs, next_inputs))
        rollout, trace = _mapped(lambda rows: tf.reshape(rows, [steps, num_envs, *rows.shape[1:]]), (rollout, trace))
        return world, rollout, trace

    def _inputs(self, world: World) -> Inputs:
        starts = None if world.memory is None else tf.equal(world.lengths, 0)
        return Inputs(self._dynamics.observe(world.state), world.memory, starts)

    def _step(self, theta: Tensor, before: World, noise: Noise) -> tuple[World, Tree]:
        outputs = self._model.forward(theta, self._inputs(before))
        actions = outputs.distribution.sample(noise.actions)
        taken = self._model.spaces.valid_actions(actions)
        state, rewards, terminated = self._dynamics.step(before.state, taken, noise.environments[0])
        after = World(state, before.scores + rewards, before.lengths + 1, outputs.states)
        dones = terminated if self._time_limit == math.inf else terminated | (after.lengths >= int(self._time_limit))

        def restarted(first: Tensor, latest: Tensor) -> Tensor:
            return tf.where(tf.reshape(dones, [-1, *[1] * (len(latest.shape) - 1)]), first, latest)

        fresh = self._dynamics.reset(noise.environments[1])
        first = World(fresh, tf.zeros_like(after.scores), tf.zeros_like(after.lengths), after.memory)
        following = _mapped(restarted, first, after)
        return following, (before._replace(scores=None), after, actions, rewards, terminated, dones)

    def _faults(self, *inputs: Inputs) -> tuple[Tensor, Tensor]:
        values, flags = [], []
        spaces = optree.tree_leaves(self._model.spaces.observation_parts)
        for each in inputs:
            for space, part in zip(spaces, optree.tree_leaves(each.observations), strict=True):
                part = tf.cast(part, tf.float32)
                low, high = (-np.inf, np.inf) if isinstance(space, Box) else np.array(categories(space), np.float32)
                is_bad = ~tf.math.is_finite(part) | (part < low) | (part > high)
                values.append(tf.reshape(part, [part.shape[0], -1]))
                flags.append(tf.reshape(is_bad, [part.shape[0], -1]))
        is_bad = tf.concat(flags, axis=1)
        first = tf.gather(tf.concat(values, axis=1), tf.argmax(tf.cast(is_bad, tf.int32), axis=1), batch_dims=1)
        return first, tf.reduce_any(is_bad, axis=1)


class CompiledRunner:
    """Replaces a Runner, and takes over its environments once they are reset."""

    def __init__(self, runner: RolloutRunner, summary: str) -> None:
        self._runner, self._model, self._stepper = runner, runner.model, runner.stepper
        envs = self._stepper.venv.envs  # type: ignore[attr-defined]
        self._envs: list[Any] = [env.unwrapped for env in envs]
        self.graph = RolloutGraph(self._model, self._envs[0].dynamics, _time_limit(envs[0]))
        self.returns = runner.normalizer.returns
        runner.normalizer.center.stop()  # which counts episodes in Python
        self.steps_per_update, self.summary_lines = runner.steps_per_update, [summary]
        self._world: World | None = None
        self._saved: list[Tree] = []  # each rank's environments, after the last call
        self._counts = Counts(0, len(envs), [], StepTotals(0, 0.0, 0.0, False))

    @property
    def continues_episodes(self) -> bool:
        """Whether a resumed run has its environments' state, which needs the same rank count."""
        return bool(self._saved)

    def world(self) -> World:
        """Where the next rollout starts."""
        if self._world is None:
            count, size = len(self._envs), self._model.state_size
            state = joined(np.concatenate, [env.state for env in self._envs])
            memory = np.zeros((count, size), np.float32) if size else None
            self._world = World(state, np.zeros(count), np.zeros(count, np.int32), memory)
            if self._saved:
                self._resume_from(self._saved[self._model.ranks.rank], self._world)
        return self._world

    def noise(self, updates: list[Progress]) -> Noise:
        """For their rollouts, from the same random streams as on the ordinary path."""
        steps, rollouts, actions = self._runner.nsteps, len(updates), []
        for progress in updates:
            self._runner.before_rollout(progress)
            actions.append(self._runner.actor.noise(steps))
        own = np.stack([env.dynamics.noise(env.np_random, rollouts * steps) for env in self._envs], axis=2)
        return Noise(np.stack(actions), own.reshape(rollouts, steps, *own.shape[1:]))

    def normalized(self, rollout: Rollout) -> Rollout:
        """The graph's rollout, as the Runner's `collect` would have returned it."""
        return self._runner.normalizer(rollout._replace(valid=np.ones(rollout.dones.shape, bool)))

    def count_steps(self, world: World, trace: Trace) -> None:
        """Check and count the steps of one call. The trace leads with [steps, N]."""
        stepper, (steps, count) = self._stepper, trace.dones.shape
        self._require_valid(trace)
        ends, now = np.nonzero(trace.dones), time.time()
        ended = zip(*(each.tolist() for each in (trace.scores[ends], trace.lengths[ends], *ends)), strict=True)
        first = stepper.steps + 1
        episodes = [Episode(score, length, env, first + step, now, {}) for score, length, step, env in ended]
        self._counts = Counts(steps, count, episodes, StepTotals(steps * count, float(trace.rewards.sum()), 0.0, False))
        self._world, stepper.steps = world, stepper.steps + steps
        if stepper.on_step is not None:  # only the library's own, which counts clipped actions
            stepper.on_step(Transition(trace.rewards, trace.dones, {}, [], trace.actions))

    def take_counts(self) -> Counts:
        """Every rank must call it, since rank 0 saves the environments of all."""
        own = {
            "world": optree.tree_leaves(self.world()),  # type: ignore[arg-type]
            "returns": self.returns.carried,
            "largest_rewards": self.returns.largest,
            "random": [env.np_random.bit_generator.state for env in self._envs],
        }
        self._saved = self._model.ranks.gather(own)
        return self._counts

    def state(self) -> dict[str, Tree]:
        return self._runner.state() | {"environments": self._saved}

    def restore(self, state: dict[str, Tree]) -> None:
        self._runner.restore(state)
        saved = state.get("environments", [])
        self._saved = saved if len(saved) == self._model.ranks.size else []

    def _resume_from(self, saved: Tree, fresh: Tree) -> None:
        arrays, structure = optree.tree_flatten(fresh)
        if [(each.shape, each.dtype) for each in arrays] != [(each.shape, each.dtype) for each in saved["world"]]:
            raise RunError("Cannot resume: the environment's state has another form now. Start anew with load_path.")
        self._world, self.returns.carried = cast(World, structure.unflatten(saved["world"])), saved["returns"]
        self.returns.restore(saved.get("largest_rewards"))
        for env, random in zip(self._envs, saved["random"], strict=True):
            env.np_random.bit_generator.state = random

    def _require_valid(self, trace: Trace) -> None:
        if all_finite(trace.actions) and all_finite(trace.rewards) and not trace.is_faulty.any():
            return
        # One invalid value causes others, so report the earliest.
        actions = trace.actions.reshape(*trace.dones.shape, -1).sum(axis=2)
        step, env = np.argwhere(trace.is_faulty | ~np.isfinite(actions + trace.rewards))[0]
        where = f"environment {env} holds {{:g}} at its step {self._stepper.steps + step + 1}."
        starts_badly = trace.is_faulty[step, env] and trace.lengths[step, env] == 1
        if not (np.isfinite(actions[step, env]) or starts_badly):
            raise NotFiniteError(f"The policy's action for {where.format(actions[step, env])} {BAD_ACTION_ADVICE}")
        if not trace.is_faulty[step, env]:
            raise NotFiniteError(f"The reward from {where.format(trace.rewards[step, env])} Fix the environment.")
        source = f"The observation from {where.format(value := trace.faults[step, env])}"
        if np.isfinite(value):
            raise RunError(f"{source} {self._model.spaces.observation} has no such value.")
        raise NotFiniteError(f"{source} Fix the environment.")


class _CompiledUpdates:
    """Several rollouts and their updates as one call, built from the Model's own code.

    θ is passed to that code. While the graph is built, tensors replace the rest of its state.
    """

    def __init__(self, model: Any, runner: CompiledRunner, make_batch: Any) -> None:
        self._model, self._runner, self._make_batch = model, runner, make_batch
        self._call = model.engine.function(self._build, xla=True)
        self._valid = np.ones(model.config.nsteps * model.config.num_env, bool)
        self._capacity = max(1, min(model.config.log_interval, _MOST_STEPS_IN_A_CALL // len(self._valid)))
        self._columns: dict[str, bool] = {}  # whether each is a whole number
        self.most = 1  # updates for the next call

    def take(self, updates: list[Progress]) -> dict[str, float]:
        """Take these updates, and return the columns of the last."""
        model, started, count = self._model, time.perf_counter(), len(updates)
        world, state = self._runner.world(), self._state()  # the world restores a resumed run's returns
        plans = joined(np.stack, [model.plan_update(self._valid, progress) for progress in updates])
        # Padded, so that any number of updates is one program.
        given = take_rows((self._runner.noise(updates), plans), np.minimum(np.arange(self._capacity), count - 1))
        try:
            (theta, after, world), (traces, columns) = self._call((model.theta, state, world), given, np.int32(count))
            self._runner.count_steps(world, Trace(*(np.concatenate(part[:count]) for part in traces)))
            model.theta, state = theta, after
        finally:
            self._set_state(state)
        in_time = math.floor(_SECONDS_OF_A_CALL * count / (time.perf_counter() - started))
        self.most = max(1, min(in_time, self._capacity))
        values = zip(self._columns, columns[count - 1].tolist(), strict=True)
        return {name: round(value) if self._columns[name] else value for name, value in values}

    def _state(self) -> Tree:
        """The optimiser's slots, the normalisation statistics and the running returns."""
        model, returns = self._model, self._runner.returns
        return model.parts["optimizer"].state(), model.normalizers.moments(), returns.carried, returns.largest

    def _set_state(self, state: Tree) -> None:
        slots, moments, self._runner.returns.carried, self._runner.returns.largest = state
        self._model.parts["optimizer"].restore(slots)
        self._model.normalizers.set_moments(moments)

    def _build(self, carry: Tree, given: Tree, count: Tensor) -> Tree:
        return _scan(self._build_update, carry, given, (self._runner.graph.trace_types, tf.float64), count)

    def _build_update(self, carry: Tree, given: tuple[Noise, Tree]) -> tuple[Tree, Tree]:
        (theta, state, world), (noise, plan), model = carry, given, self._model
        self._set_state(state)
        world, rollout, trace = self._runner.graph(theta, world, noise)
        batch = self._make_batch(self._runner.normalized(rollout), model.config)
        theta, columns = model.optimize(theta, batch, plan)
        model.finish_update()
        self._columns = {name: value.dtype.is_integer for name, value in columns.items()}
        values = tf.stack([tf.cast(value, tf.float64) for value in columns.values()])
        return (theta, self._state(), world), (trace, values)
