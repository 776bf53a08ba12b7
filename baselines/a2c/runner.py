"""From experience to A2C's batch."""

from typing import Any, NamedTuple

import numpy as np

from baselines.common.advantages import lambda_returns
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.runners import Rollout, RolloutRunner, as_rows
from baselines.common.stepper import Stepper


class Batch(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs
    actions: np.ndarray  # [rows, …], as sampled
    values: np.ndarray  # [rows], before the update
    returns: np.ndarray  # [rows], λ-returns, bootstrapped at the end of the rollout
    valid: np.ndarray  # [rows], false for rows that must not be learned from


class Runner(RolloutRunner):
    """Batches of λ-returns."""

    def __init__(self, stepper: Stepper, model: PolicyModel[Any]) -> None:
        super().__init__(stepper, model, model.config.nsteps)

    def run(self, progress: Progress) -> Batch:
        """Act for `nsteps` in each environment."""
        self.before_rollout(progress)
        return make_batch(self.collect(), self.config)


def make_batch(rollout: Rollout, config: Any) -> Batch:
    returns = lambda_returns(rollout, config.gamma, config.lam)
    return as_rows(Batch(rollout.inputs, rollout.actions, rollout.values, returns, rollout.valid))
