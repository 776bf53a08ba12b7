"""From experience to PPO2's batch."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from baselines.common.advantages import generalized_advantages
from baselines.common.errors import UsageError
from baselines.common.policies import Inputs
from baselines.common.runners import Rollout, RolloutRunner, as_rows
from baselines.common.stepper import Stepper
from baselines.common.training import Progress
from baselines.ppo2.defaults import Config

if TYPE_CHECKING:
    from baselines.ppo2.model import Model

__all__ = ["Batch", "Runner"]


class Batch(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs
    actions: np.ndarray  # [rows, …], as sampled
    neglogpacs: np.ndarray  # [rows], −log π(action) under the policy that acted
    values: np.ndarray  # [rows], that policy's estimates
    returns: np.ndarray  # [rows], λ-returns; the advantage is returns − values
    valid: np.ndarray  # [rows], false for rows that must not be learned from
    extras: Any = None  # a tree of more arrays with these rows, for a loss of your own


class Runner(RolloutRunner):
    def __init__(self, stepper: Stepper, model: "Model") -> None:
        self.config = config = model.config
        super().__init__(stepper, model, config.nsteps)
        require_enough_rows(config, stepper.num_envs)

    def run(self, progress: Progress) -> Batch:
        return batch_of(self.collect(), self.config)


def require_enough_rows(config: Config, num_envs: int) -> None:
    if (rows := config.nsteps * num_envs) < 2 * config.nminibatches:
        raise UsageError(
            f"nminibatches={config.nminibatches} is too many for a batch of {rows} steps "
            f"(nsteps={config.nsteps} × num_env={num_envs}): standardising advantages takes two in each."
        )


def batch_of(rollout: Rollout, config: Config) -> Batch:
    returns = generalized_advantages(rollout, config.gamma, config.lam) + rollout.values
    return as_rows(Batch(rollout.inputs, rollout.actions, rollout.neglogpacs, rollout.values, returns, rollout.valid))
