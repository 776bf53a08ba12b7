"""From experience to A2C's batch."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from baselines.common.advantages import lambda_returns
from baselines.common.errors import UsageError
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.protocols import Progress
from baselines.common.runners import Rollout, RolloutRunner, as_rows
from baselines.common.stepper import Stepper

if TYPE_CHECKING:
    from baselines.a2c.model import Model


__all__ = ["Runner"]


class Batch(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs
    actions: np.ndarray  # [rows, …], as sampled
    values: np.ndarray  # [rows], before the update
    returns: np.ndarray  # [rows], discounted to the end of the episode or rollout, and bootstrapped there
    valid: np.ndarray  # [rows], false for rows that must not be learned from


class NStepRunner(RolloutRunner):
    """Batches of n-step returns."""

    def __init__(self, stepper: Stepper, model: PolicyModel[Any]) -> None:
        super().__init__(stepper, model, model.config.nsteps)

    def run(self, progress: Progress | None = None) -> Batch:
        """Act for `nsteps` in each environment."""
        return self._batch_of(self.collect())

    def _batch_of(self, rollout: Rollout) -> Batch:
        returns = lambda_returns(rollout, self.model.config.gamma, lam=1.0)
        return as_rows(Batch(rollout.inputs, rollout.actions, rollout.values, returns, rollout.valid))


class Runner(NStepRunner):
    """Batches of n-step returns, large enough for `nminibatches`."""

    def __init__(self, stepper: Stepper, model: "Model") -> None:
        super().__init__(stepper, model)
        config = model.config
        if config.nminibatches > config.nsteps * stepper.num_envs:
            raise UsageError(
                f"nminibatches={config.nminibatches} is more than the steps in a batch "
                f"(nsteps={config.nsteps} × num_env={stepper.num_envs})."
            )
