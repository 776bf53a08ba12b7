"""From experience to PPO1's batch."""

import math
from typing import NamedTuple

import numpy as np

from baselines.common.advantages import generalized_advantages, standardized
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.runners import RolloutRunner, as_rows
from baselines.common.stepper import Stepper
from baselines.ppo1.defaults import Config


class Batch(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs
    actions: np.ndarray  # [rows, …], as sampled
    advantages: np.ndarray  # [rows], standardised over all ranks
    values: np.ndarray  # [rows], before the update
    returns: np.ndarray  # [rows], λ-returns
    valid: np.ndarray  # [rows], false for rows that must not be learned from


class Runner(RolloutRunner):
    """Batches with standardised advantages."""

    def __init__(self, stepper: Stepper, model: PolicyModel[Config]) -> None:
        nsteps = math.ceil(model.config.timesteps_per_actorbatch / stepper.num_envs)
        super().__init__(stepper, model, nsteps)

    def run(self, progress: Progress) -> Batch:
        """Act for `timesteps_per_actorbatch`."""
        rollout = self.collect()
        advantages = generalized_advantages(rollout, self.config.gamma, self.config.lam)
        returns = advantages + rollout.values
        batch = as_rows(Batch(rollout.inputs, rollout.actions, advantages, rollout.values, returns, rollout.valid))
        return batch._replace(advantages=standardized(batch.advantages, self.model.ranks, batch.valid))
