"""A2C's loss, which ACKTR shares, and its update."""

import numpy as np

from baselines.a2c.defaults import Config
from baselines.a2c.runner import Batch
from baselines.common.graph.optimizers import RMSProp
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import explained_variance
from baselines.common.minibatches import Plan, shuffled_minibatches
from baselines.common.policies import ActorCritic, Outputs, Policy
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.common.training import Progress

__all__ = ["Model"]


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


class Model(PolicyModel[Config]):
    """An actor-critic that takes RMSProp steps on the policy gradient."""

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self._descent = self.make_descent(
            "optimizer", self._loss, RMSProp(config.alpha, config.epsilon), max_grad_norm=config.max_grad_norm
        )

    def make_policy(self) -> Policy:
        return ActorCritic(self.spaces, self.config.network, self.config.network_kwargs, self.config.value_network)

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """One pass over the batch. Returns the columns to log."""
        return self._follow(self._plan(batch.valid, progress), batch)

    def _plan(self, valid: np.ndarray, progress: Progress) -> Plan:
        config = self.config
        valid = valid.reshape(config.num_env or 1, -1)
        minibatches = shuffled_minibatches(valid, config.nminibatches, 1, self.random.next(), recurrent=self.recurrent)
        return Plan(minibatches, self.rates_at(progress)["lr"], {})

    def _follow(self, plan: Plan, batch: Batch) -> dict[str, float]:
        """On arrays, or on the tensors of a compiled loop."""
        self.theta, columns = self._descent.run(self.theta, batch, plan.minibatches, plan.rate)
        del columns["loss"]
        return columns | {
            "explained_variance": explained_variance(batch.values, batch.returns, self.ranks, batch.valid)
        }

    def _loss(self, theta: Tensor, batch: Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        return actor_critic_loss(self.forward(theta, batch.inputs), batch, self.config.ent_coef, self.config.vf_coef)
