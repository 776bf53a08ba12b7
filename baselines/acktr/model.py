"""ACKTR's objective and update."""

import numpy as np
from gymnasium.spaces import Box

from baselines.a2c.model import actor_critic_loss
from baselines.a2c.runner import Batch
from baselines.acktr.defaults import Config
from baselines.common.advantages import standardized
from baselines.common.distributions import make_pdtype
from baselines.common.graph.tensorflow import Tensor
from baselines.common.kfac import Fisher, KfacOptimizer, KfacSettings, policy_blocks, policy_fisher, value_fisher_loss
from baselines.common.math_util import explained_variance
from baselines.common.policy_model import PolicyModel
from baselines.common.ranks import Ranks
from baselines.common.runners import as_rows
from baselines.common.spaces import Spaces
from baselines.common.training import Progress

_CRITIC = make_pdtype(Box(-np.inf, np.inf, (1,)))  # to the Fisher, V is a unit Gaussian's mean


class Model(PolicyModel[Config]):
    """An actor-critic that takes K-FAC's natural-gradient steps on A2C's loss."""

    supports_recurrence = False  # K-FAC takes each row as a sample of its own

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        settings = KfacSettings(
            clip=config.kfac_clip,
            damping=config.kfac_damping,
            decay=config.kfac_decay,
            period=config.kfac_period,
            is_async=config.is_async,
            cold_steps=config.kfac_cold_steps,
            cold_max_grad_norm=config.max_grad_norm,
            convolution_rows=config.kfac_convolution_rows,
        )
        blocks = policy_blocks(self.policy, self.layout)
        self._optimizer = self.parts["optimizer"] = KfacOptimizer(
            self.engine, self.ranks, self._objective, self.layout, blocks, settings, xla=self.xla, seed=self.seed
        )

    def update(self, batch: Batch, progress: Progress) -> dict[str, float]:
        """One K-FAC step on the whole batch. Returns the columns to log."""
        num_env = self.config.num_env or 1
        noise = as_rows(_CRITIC.noise(self.random.next(), len(batch.valid) // num_env, num_env))[:, 0]
        rate = self.rates_at(progress)["lr"]
        rows = batch
        if self.config.normalize_advantages:  # which the loss takes as returns − values
            rows = batch._replace(values=batch.returns - standardized(batch.returns - batch.values, self.ranks))
        self.theta, means = self._optimizer.step(self.theta, (rows, noise), batch.valid, rate)
        return {name: mean for name, mean in means.items() if name != "loss"} | {
            "explained_variance": explained_variance(batch.values, batch.returns, self.ranks, batch.valid),
            "kfac_retries": self._optimizer.curvature.retries,
            "kfac_failures": self._optimizer.curvature.failures,
        }

    def finish_training(self) -> None:
        self._optimizer.stop()

    def _objective(self, theta: Tensor, rows: tuple[Batch, Tensor]) -> tuple[dict[str, Tensor], Fisher]:
        config, (batch, noise) = self.config, rows
        outputs = self.forward(theta, batch.inputs)
        fisher = policy_fisher(outputs.distribution, batch.actions)
        joint_loss = fisher.loss + config.vf_fisher_coef * value_fisher_loss(outputs.values, noise)
        return actor_critic_loss(outputs, batch, config.ent_coef, config.vf_coef), fisher._replace(loss=joint_loss)
