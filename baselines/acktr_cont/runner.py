"""From whole episodes to continuous ACKTR's batch."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from baselines.common.advantages import generalized_advantages, lambda_returns
from baselines.common.errors import UsageError
from baselines.common.policies import Inputs
from baselines.common.protocols import Progress
from baselines.common.runners import RolloutRunner, as_rows, valid_rows
from baselines.common.stepper import Stepper

if TYPE_CHECKING:
    from baselines.acktr_cont.model import Model


class Batch(NamedTuple):
    """One row for each step of a whole episode, then padding."""

    inputs: Inputs
    actions: np.ndarray  # [rows, size], as sampled
    advantages: np.ndarray  # [rows], by GAE and not yet standardised
    returns: np.ndarray  # [rows], discounted sums of the rewards to come
    weights: np.ndarray  # [rows], 0 for padding


class Runner(RolloutRunner):
    """Batches of whole episodes."""

    def __init__(self, stepper: Stepper, model: "Model") -> None:
        self.config = config = model.config
        super().__init__(stepper, model, config.max_batch_steps)
        self.steps_per_update = None
        if config.timesteps_per_batch > config.max_batch_steps * stepper.num_envs:
            raise UsageError(
                f"timesteps_per_batch={config.timesteps_per_batch} does not fit in "
                f"max_batch_steps={config.max_batch_steps} × num_env={stepper.num_envs}. Raise max_batch_steps."
            )

    def run(self, progress: Progress) -> Batch:
        """Act until whole episodes make up `timesteps_per_batch`."""
        rollout = self.collect_episodes(min_steps=self.config.timesteps_per_batch)
        advantages = generalized_advantages(rollout, self.config.gamma, self.config.lam)
        returns = lambda_returns(rollout, self.config.gamma, lam=1.0)
        rows, weights = valid_rows(*as_rows(((rollout.inputs, rollout.actions, advantages, returns), rollout.valid)))
        return Batch._make((*rows, weights))
