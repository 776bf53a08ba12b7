"""Truncated quantile critics (Kuznetsov et al. 2020)."""

import dataclasses
from typing import Any, ClassVar

from baselines import sac
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.graph.layers import conv_to_fc
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import quantile_huber_loss
from baselines.common.models import NetworkLike
from baselines.common.off_policy import Batch, Terms, td_targets
from baselines.common.settings.config import Presets
from baselines.common.settings.fields import setting
from baselines.common.training import fit_variant
from baselines.sac import Runner
from baselines.sac.model import GaussianActorAndCritics

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(sac.Config):
    """The settings of TQC, besides SAC's."""

    num_quantiles: int = setting(25, "Quantiles of the return that each critic gives.", minimum=1)
    dropped_quantiles: int = setting(2, "Top quantiles per critic that a target omits.", minimum=0)

    model_settings: ClassVar[tuple[str, ...]] = (*sac.Config.model_settings, "num_quantiles")
    task_presets: ClassVar[Presets] = {"Hopper-v5": {"dropped_quantiles": 5}}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.num_quantiles:
            raise UsageError(f"dropped_quantiles must be below num_quantiles={self.num_quantiles}.")


class _QuantileCritics(GaussianActorAndCritics):
    def q(self, values: Tensor) -> Tensor:
        return tf.reduce_mean(values, axis=[1, 2])


class Model(sac.Model):
    """Critics give quantiles of the return. Targets drop the highest, against overestimation."""

    config: Config

    def make_policy(self) -> GaussianActorAndCritics:
        return _QuantileCritics(self.spaces, self.config, self.config.num_quantiles)

    def critic_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        """The mean of |q − 1[y < z]|·Huber(y − z), over quantiles z at levels q, and targets y."""
        critics, count = self.config.num_critics, self.config.num_quantiles
        targets = td_targets(batch, conv_to_fc(self.soft_next_values(theta, target, batch, noise[0])))
        # Finding the few highest is many times quicker than sorting all.
        dropped = tf.math.top_k(targets, critics * self.config.dropped_quantiles).indices
        kept = 1 - tf.reduce_sum(tf.one_hot(dropped, critics * count), axis=1)
        shares = kept / tf.reduce_sum(kept, axis=1, keepdims=True)

        quantiles = conv_to_fc(self.critics(theta, batch.inputs, batch.actions))
        losses = shares[:, :, None] * quantile_huber_loss(quantiles, targets, count)
        return {
            "loss": batch.weights * tf.reduce_mean(tf.reduce_sum(losses, axis=1), axis=1),
            "td_error": tf.reduce_sum(shares * targets, axis=1) - tf.reduce_mean(quantiles, axis=1),
        }


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train TQC. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
