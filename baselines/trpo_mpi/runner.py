"""From experience to TRPO's batch."""

import math
from typing import NamedTuple

import numpy as np

from baselines.common.advantages import generalized_advantages, standardized
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.runners import Rollout, RolloutRunner, as_rows, valid_rows
from baselines.common.stepper import Stepper
from baselines.trpo_mpi._prioritized import step_weights
from baselines.trpo_mpi.defaults import Config


class Batch(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs
    actions: np.ndarray  # [rows, …], as sampled
    neglogpacs: np.ndarray  # [rows], −log π(action) under the policy that acted
    advantages: np.ndarray  # [rows], standardised over all ranks
    values: np.ndarray  # [rows], before the update
    returns: np.ndarray  # [rows], λ-returns
    weights: np.ndarray  # [rows], each row's weight in every mean


class Runner(RolloutRunner):
    """Collects `timesteps_per_batch`, or with `prioritized_paths`, a draw from whole episodes."""

    def __init__(self, stepper: Stepper, model: PolicyModel[Config], nsteps: int | None = None) -> None:
        self.config = config = model.config
        steps = config.max_batch_steps if config.prioritized_paths else config.timesteps_per_batch
        super().__init__(stepper, model, nsteps or math.ceil(steps / stepper.num_envs))
        if config.prioritized_paths:
            self.steps_per_update = None

    def run(self, remaining: Progress | float = 1.0) -> Batch:
        """The next batch. Only prioritised paths depend on the progress, or on the `remaining` share of the budget."""
        if self.config.prioritized_paths:
            rollout = self.collect_episodes(min_episodes=self.config.paths_per_batch)
            share = remaining.remaining if isinstance(remaining, Progress) else remaining
            rows = self._rows(rollout, step_weights(rollout, share, self.model))
            batch, is_real = valid_rows(rows, rows.weights > 0)
            batch = batch._replace(weights=batch.weights * is_real)
        else:
            rollout = self.collect()
            batch = self._rows(rollout, rollout.valid)
        return batch._replace(advantages=standardized(batch.advantages, self.model.ranks, batch.weights))

    def _rows(self, rollout: Rollout, weights: np.ndarray) -> Batch:
        advantages = generalized_advantages(rollout, self.config.gamma, self.config.lam)
        returns, weights = advantages + rollout.values, weights.astype(np.float32)
        return as_rows(
            Batch(rollout.inputs, rollout.actions, rollout.neglogpacs, advantages, rollout.values, returns, weights)
        )
