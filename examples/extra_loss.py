"""One more term in PPO2's loss, with its flag and its column, loss/feature_size.

python -m baselines.run --env=CartPole-v1 --alg=examples.extra_loss --sparsity_coef=0.1
"""

import dataclasses

from baselines import ppo2
from baselines.common.graph.tensorflow import tf
from baselines.common.settings.fields import setting
from baselines.ppo2 import Runner


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    sparsity_coef: float = setting(0.01, "The weight of the features' size.")


class Model(ppo2.Model):
    def loss(self, outputs, batch, settings):
        terms = super().loss(outputs, batch, settings)
        size = tf.reduce_mean(tf.abs(outputs.extras["latent"]), axis=-1)
        return terms | {"loss": terms["loss"] + self.config.sparsity_coef * size, "feature_size": size}


def fit(network, env, **settings):
    return ppo2.fit_variant(Config, Model, Runner, network, env, settings)
