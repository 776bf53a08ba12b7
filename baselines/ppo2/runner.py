"""From experience to PPO2's batch."""

from typing import NamedTuple

import numpy as np

from baselines.common._old_names import old_names
from baselines.common.advantages import CostTargets, cost_targets, lambda_returns
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import PolicyModel
from baselines.common.runners import Rollout, RolloutRunner, as_rows
from baselines.common.stepper import Stepper
from baselines.common.training import Progress
from baselines.ppo2.defaults import Config

__all__ = ["Batch", "Runner"]
__getattr__ = old_names(__name__)


class _Fields(NamedTuple):
    inputs: Inputs
    actions: np.ndarray  # [rows, …], as sampled
    neglogpacs: np.ndarray  # [rows], −log π(action) under the policy that acted
    values: np.ndarray  # [rows], that policy's estimates
    returns: np.ndarray  # [rows], λ-returns, the targets for the values
    valid: np.ndarray  # [rows], false for rows that must not be learned from
    extras: Tree = None  # more arrays with these rows, for a loss of your own
    advantages: np.ndarray | None = None  # [rows], if they are not returns − values
    costs: CostTargets | None = None  # under cost_limit


class Batch(_Fields):
    """One row for each step, with each environment's steps together."""

    __slots__ = ()

    @property
    def advantages(self) -> np.ndarray:
        """`returns` − `values`, unless others were given. They are not yet standardised."""
        given = super().advantages
        return self.returns - self.values if given is None else given


class Runner(RolloutRunner):
    """To change what is learned from, override `learning_rewards` or `run`."""

    def __init__(self, stepper: Stepper, model: PolicyModel[Config]) -> None:
        super().__init__(stepper, model, model.config.nsteps)
        require_enough_rows(self.config, stepper.num_envs)

    def run(self, progress: Progress) -> Batch:
        """Act for `nsteps` in each environment."""
        return make_batch(self.collect(), self.config)


def require_enough_rows(config: Config, num_envs: int) -> None:
    if (rows := config.nsteps * num_envs) < 2 * config.nminibatches:
        raise UsageError(
            f"nminibatches={config.nminibatches} is too many for a batch of {rows} steps "
            f"(nsteps={config.nsteps} × num_env={num_envs}): standardising advantages takes two in each."
        )


def make_batch(rollout: Rollout, config: Config) -> Batch:
    returns = lambda_returns(rollout, config.gamma, config.lam)
    batch = Batch(rollout.inputs, rollout.actions, rollout.neglogpacs, rollout.values, returns, rollout.valid)
    return as_rows(batch._replace(costs=cost_targets(rollout, config.gamma, config.lam)))
