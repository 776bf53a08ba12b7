"""The record of a rollout, and ways to pick from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import optree

from baselines.common.graph.engine import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns, PolicyModel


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
    return optree.tree_map(lambda array: array.swapaxes(0, 1).reshape(-1, *array.shape[2:]), tree)


def as_steps(rows: Tree, num_envs: int) -> Tree:
    return optree.tree_map(lambda array: array.reshape(num_envs, -1, *array.shape[1:]).swapaxes(0, 1), rows)


def episode_numbers(rollout: Rollout) -> np.ndarray:
    """[T, N]: 0, 1, … for the steps of each valid episode, in the order of `as_rows`, and −1 for other steps."""
    starts = np.concatenate([np.ones_like(rollout.dones[:1]), rollout.dones[:-1]]) & rollout.valid
    return np.where(rollout.valid, as_steps(np.cumsum(as_rows(starts)) - 1, starts.shape[1]), -1)


def valid_rows(rows: Tree, valid: np.ndarray) -> tuple[Tree, np.ndarray]:
    """The valid rows followed by padding, and weights that are 1 for the first and 0 for the second.

    Graphs are traced for each shape, so the count is rounded up to 4, 5, 6 or 7 times a power of two.
    """
    chosen = np.flatnonzero(valid)
    unit = 1 << max(0, len(chosen).bit_length() - 3)
    padded = np.resize(chosen, max(1, -(-len(chosen) // unit)) * unit)
    weights = (np.arange(len(padded)) < len(chosen)).astype(np.float32)
    return optree.tree_map(lambda array: array[padded], rows), weights


class EpisodeQuota:
    """Admits episodes as they start and waits for each to end. Taking the first to end would favour short ones."""

    def __init__(self, starting: np.ndarray, min_steps: int, min_episodes: int) -> None:
        self._steps_wanted, self._episodes_wanted = min_steps, max(1, min_episodes)
        self._admitted = [False] * len(starting)
        self.valid: list[list[bool]] = []
        self.met = False
        self._admit(starting)

    def add(self, dones: np.ndarray) -> bool:
        """Count a step, and say whether the quota is now met."""
        self.valid.append(self._admitted.copy())
        self._steps_wanted -= sum(self._admitted)
        if dones.any():
            self._admit(dones)
            self.met = not any(self._admitted)
        return self.met

    def _admit(self, starting: np.ndarray) -> None:
        for index in np.flatnonzero(starting):
            self._admitted[index] = self._steps_wanted > 0 or self._episodes_wanted > 0
            self._episodes_wanted -= 1


class RolloutAssembler:
    """Computes all values and log-probabilities at once, and lets the valid steps into the model's statistics."""

    def __init__(self, model: PolicyModel[Any], num_envs: int) -> None:
        self.model = model
        self._returns = DiscountedReturns(num_envs, model.config.gamma)

    def learning_rewards(
        self, inputs: Inputs, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        """The rewards to learn from, [T, N]. Override it to replace or shape them; logged scores stay raw."""
        if self.model.reward_normalizer is None:
            return rewards
        return self.model.reward_normalizer(rewards, self._returns(rewards, dones)[self._valid], self.model.ranks)

    def assemble(
        self,
        inputs: Inputs,
        actions: np.ndarray,
        rewards: np.ndarray,
        dones: np.ndarray,
        valid: np.ndarray,
        timeouts: dict[tuple[int, int], Inputs],
        following: Inputs,
        evaluations: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    ) -> Rollout:
        """Arrays lead with [T, N]. `timeouts` is keyed by step and environment, and `following` comes last.

        `evaluations` has each step's values and negative log-probabilities, if acting gave them.
        """
        model, rows, self._valid = self.model, as_rows(inputs), valid
        if evaluations:
            values, neglogpacs = np.swapaxes(evaluations, 0, 1)
        else:
            values, neglogpacs = as_steps(model.evaluate(rows, as_rows(actions)), dones.shape[1])
        last_values, _ = model.evaluate(following)
        next_values, terminated = np.concatenate([values[1:], last_values[None]]), dones.copy()
        if timeouts:
            where = tuple(np.transpose(list(timeouts)))
            last_inputs: Any = optree.tree_map(lambda *parts: np.stack(parts), *timeouts.values())  # type: ignore[arg-type]
            next_values[where], terminated[where] = model.evaluate(last_inputs)[0], False
        if model.observation_normalizer is not None:
            seen = slice(None) if valid.all() else as_rows(valid)
            model.observation_normalizer.observe(optree.tree_map(lambda part: part[seen], rows.observations))
        rewards = self.learning_rewards(inputs, actions, rewards, dones)
        return Rollout(inputs, actions, neglogpacs, rewards, dones, terminated, values, next_values, valid)
