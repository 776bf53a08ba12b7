"""From experience to TRPO's batch."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from baselines.common.advantages import generalized_advantages, standardized
from baselines.common.policies import Inputs
from baselines.common.runners import Rollout, RolloutRunner, as_rows
from baselines.common.stepper import Stepper

if TYPE_CHECKING:
    from baselines.trpo_mpi.model import Model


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
    def __init__(self, stepper: Stepper, model: "Model", nsteps: int | None = None) -> None:
        self.config = model.config
        super().__init__(stepper, model, nsteps or math.ceil(self.config.timesteps_per_batch / stepper.num_envs))

    def run(self, remaining: float = 1.0) -> Batch:
        """The next batch. Only prioritised paths depend on the `remaining` share of the budget."""
        return self._standardized(self._rows(self.collect()))

    def _rows(self, rollout: Rollout) -> Batch:
        advantages = generalized_advantages(rollout, self.config.gamma, self.config.lam)
        returns, weights = advantages + rollout.values, rollout.valid.astype(np.float32)
        return as_rows(
            Batch(rollout.inputs, rollout.actions, rollout.neglogpacs, advantages, rollout.values, returns, weights)
        )

    def _standardized(self, batch: Batch) -> Batch:
        return batch._replace(advantages=standardized(batch.advantages, self.model.ranks, batch.weights))
