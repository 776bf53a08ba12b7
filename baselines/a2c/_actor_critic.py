"""The n-step advantage actor-critic (Mnih et al. 2016), which A2C and ACKTR optimise in different ways."""

from typing import Any, NamedTuple

import numpy as np

from baselines.common.advantages import generalized_advantages
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Inputs, Outputs
from baselines.common.policy_model import PolicyModel
from baselines.common.runners import RolloutRunner, as_rows
from baselines.common.stepper import Stepper
from baselines.common.training import Tally


class Batch(NamedTuple):
    """One row for each step, with each environment's steps together."""

    inputs: Inputs
    actions: np.ndarray  # [rows, …], as sampled
    values: np.ndarray  # [rows], before the update
    returns: np.ndarray  # [rows], discounted to the end of the episode or rollout, and bootstrapped there
    valid: np.ndarray  # [rows], false for rows that must not be learned from


class NStepRunner(RolloutRunner):
    def __init__(self, stepper: Stepper, model: PolicyModel[Any]) -> None:
        super().__init__(stepper, model, model.config.nsteps)

    def run(self) -> Batch:
        rollout = self.collect()
        returns = generalized_advantages(rollout, self.model.config.gamma, lam=1.0) + rollout.values
        return as_rows(Batch(rollout.inputs, rollout.actions, rollout.values, returns, rollout.valid))


def actor_critic_loss(outputs: Outputs, batch: Batch, ent_coef: float, vf_coef: float) -> dict[str, Tensor]:
    """−Â·log π − ent_coef·H + vf_coef·(V − R)² for each sample, with its terms."""
    policy_loss = (batch.returns - batch.values) * outputs.distribution.neglogp(batch.actions)
    value_loss = tf.square(outputs.values - batch.returns)
    entropy = outputs.distribution.entropy()
    return {
        "loss": policy_loss - ent_coef * entropy + vf_coef * value_loss,
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "policy_entropy": entropy,
    }


def columns(tally: Tally) -> dict[str, float]:
    return {"nupdates": tally.updates, "total_timesteps": round(tally.budget_steps)}
