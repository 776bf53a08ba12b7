"""Acting, stepping and resetting, as a graph."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import optree
from gymnasium.spaces import Box

from baselines.common._door.observations import categories
from baselines.common.graph.layers import fold_time
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.runners import Rollout
from baselines.common.tensor_env import Dynamics

_mapped: Callable[..., Tree] = optree.tree_map  # whose own annotations forget a NamedTuple's class


class World(NamedTuple):
    """Where N environments and the policy's memory stand between two steps."""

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
    faults: Tensor  # an entry of the observations around this step that no model can take
    is_faulty: Tensor  # whether there is one


def scanned(
    step: Callable[[Tree, Tree], tuple[Tree, Tree]], carry: Tree, given: Tree, kept: Tree, count: Tensor
) -> Tree:
    """Take `step` on the first `count` rows of `given`. Give the last carry, and each step's second result, stacked.

    `kept` has the types of that result. Unlike tf.scan, this needs neither its shapes nor a fixed count.
    """
    (carried, carry_form), (_, kept_form) = optree.tree_flatten(carry), optree.tree_flatten(kept)
    size = optree.tree_leaves(given)[0].shape[0]

    def advance(index: Tensor, carried: list[Tensor], stores: list[Any]) -> Tree:
        carry, results = step(carry_form.unflatten(carried), _mapped(lambda each: tf.gather(each, index), given))
        stores = [
            store.write(index, each) for store, each in zip(stores, kept_form.flatten_up_to(results), strict=True)
        ]
        return index + 1, carry_form.flatten_up_to(carry), stores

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
        world, record = scanned(lambda world, noise: self._step(theta, world, noise), world, noise, kept, steps)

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
