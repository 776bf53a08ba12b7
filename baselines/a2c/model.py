"""A2C's loss, which ACKTR shares, and its update."""

import numpy as np

from baselines.a2c.defaults import Config
from baselines.a2c.runner import Batch
from baselines.common.graph.optimizers import Optimizer, RMSProp
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import explained_variance
from baselines.common.minibatches import UpdatePlan, shuffled_minibatches
from baselines.common.policies import Outputs
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.common.training import Progress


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

    epochs = 1  # passes over each batch

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        optimizer = self.make_optimizer()
        self._descent = self.make_descent("optimizer", self._loss, optimizer, max_grad_norm=config.max_grad_norm)

    def make_optimizer(self) -> Optimizer:
        return RMSProp(self.config.alpha, self.config.epsilon)

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """Learn from the batch. Returns the columns to log."""
        plan = self.plan_update(batch.valid, progress)
        self.theta, columns = self.optimize(self.theta, batch, plan)
        return columns

    def plan_update(self, valid: np.ndarray, progress: Progress) -> UpdatePlan:
        valid, count = valid.reshape(self.config.num_env or 1, -1), self.config.nminibatches
        minibatches = shuffled_minibatches(valid, count, self.epochs, self.random.next(), recurrent=self.recurrent)
        return UpdatePlan(minibatches, self.rates_at(progress)["lr"], {})

    def optimize(self, theta: Tensor, batch: Batch, plan: UpdatePlan) -> tuple[Tensor, dict[str, float]]:
        """The new θ and the columns to log. It takes arrays, or tensors in a compiled loop."""
        theta, columns = self._descent.run(theta, batch, plan.minibatches, plan.rate)
        del columns["loss"]
        explained = explained_variance(batch.values, batch.returns, self.ranks, batch.valid)
        return theta, columns | {"explained_variance": explained}

    def _loss(self, theta: Tensor, batch: Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        return actor_critic_loss(self.forward(theta, batch.inputs), batch, self.config.ent_coef, self.config.vf_coef)
