"""From the steps that were taken to a Rollout, with its values and the rewards to learn from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import optree

from baselines.common._system.arrays import library_of
from baselines.common.graph.engine import Tree
from baselines.common.math_util import joined, take_rows
from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns, PolicyModel


class Steps(NamedTuple):
    """What happened in T steps of N environments. Every array leads with [T, N]."""

    inputs: Inputs
    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    valid: np.ndarray
    timeouts: dict[tuple[int, int], Inputs]  # by step and environment, the true last inputs of a cut episode
    following: Inputs  # [N], after the last step
    evaluations: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # each step's values and −log π, if acting gave them


class Rollout(NamedTuple):
    """T steps in each of N environments. Every array leads with [T, N]."""

    inputs: Inputs  # what the policy read, with observations as the environment gave them
    actions: np.ndarray  # as sampled, not clipped
    neglogpacs: np.ndarray  # −log π(action)
    rewards: np.ndarray  # normalised, if the model does that
    dones: np.ndarray  # the episode ended at this step, for whatever reason
    terminated: np.ndarray  # it ended with no future to value
    values: np.ndarray
    next_values: np.ndarray  # of the true next observation, also where a time limit cut the episode
    valid: np.ndarray  # false for steps that must not be learned from


def as_rows(tree: Tree) -> Tree:
    """[T, N, …] to [N·T, …], with each environment's steps together."""

    def rows(array: np.ndarray) -> np.ndarray:
        xp = library_of(array)
        return xp.reshape(xp.swap_first_axes(array), (-1, *array.shape[2:]))

    return optree.tree_map(rows, tree)


def as_steps(rows: Tree, num_envs: int) -> Tree:
    """The inverse of `as_rows`."""
    return optree.tree_map(lambda array: array.reshape(num_envs, -1, *array.shape[1:]).swapaxes(0, 1), rows)


class RolloutAssembler:
    """Computes all values and log-probabilities at once, and lets the valid steps into the model's statistics."""

    def __init__(self, model: PolicyModel[Any], num_envs: int) -> None:
        self._model, self.returns = model, DiscountedReturns(num_envs, model.config.gamma)

    def assemble(self, steps: Steps, learning_rewards: Callable[..., np.ndarray] | None = None) -> Rollout:
        """`learning_rewards` takes the place of `normalized_rewards`, and may call it."""
        inputs, actions, rewards, dones, valid, timeouts, following, evaluations = steps
        model = self._model
        if evaluations:
            values, neglogpacs = np.swapaxes(evaluations, 0, 1)
        else:
            values, neglogpacs = as_steps(model.evaluate(*as_rows((inputs, actions))), dones.shape[1])

        last_values, _ = model.evaluate(following)
        next_values, terminated = np.concatenate([values[1:], last_values[None]]), dones.copy()
        if timeouts:
            where = tuple(np.transpose(list(timeouts)))
            next_values[where], terminated[where] = model.evaluate(joined(np.stack, timeouts.values()))[0], False
        rollout = Rollout(inputs, actions, neglogpacs, rewards, dones, terminated, values, next_values, valid)
        return self.finished(rollout, learning_rewards)

    def finished(self, rollout: Rollout, learning_rewards: Callable[..., np.ndarray] | None = None) -> Rollout:
        """Let the statistics see a rollout with raw rewards, and give it those to learn from."""
        self._valid = slice(None) if rollout.valid.all() else rollout.valid
        if (normalizer := self._model.observation_normalizer) is not None:
            seen = as_rows(rollout.inputs.observations)
            normalizer.observe(seen if rollout.valid.all() else take_rows(seen, as_rows(rollout.valid)))
        rewards = learning_rewards or self.normalized_rewards
        return rollout._replace(rewards=rewards(rollout.inputs, rollout.actions, rollout.rewards, rollout.dones))

    def normalized_rewards(
        self, inputs: Inputs, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        """Divided by the running deviation of the discounted return, if the model does that."""
        if self._model.reward_normalizer is None:
            return rewards
        return self._model.reward_normalizer(rewards, self.returns(rewards, dones)[self._valid], self._model.ranks)
