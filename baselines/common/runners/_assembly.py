"""From the steps that were taken to a Rollout."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optree

from baselines.common.policies import Inputs
from baselines.common.policy_model import DiscountedReturns, PolicyModel
from baselines.common.runners._rollout import Rollout, as_rows, as_steps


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
