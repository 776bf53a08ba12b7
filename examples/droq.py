"""DroQ (Hiraoka et al. 2022) on the off-policy kit: SAC with dropout in its critics, which take many steps for each.

python -m baselines.run --env=Pendulum-v1 --alg=examples.droq --learning_starts=200 --num_timesteps=3000
"""

import dataclasses

import numpy as np

from baselines import sac
from baselines.common.graph.layers import fc, layer_normalization
from baselines.common.graph.tensorflow import tf
from baselines.common.off_policy import Objective
from baselines.common.settings.fields import setting
from baselines.common.training import fit_variant
from baselines.sac import Runner
from baselines.sac.model import GaussianActorAndCritics

LAYERS = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(sac.Config):
    gradient_steps: int = 20
    dropout: float = setting(0.01, "The share of a critic's units that each sample leaves out.", minimum=0, maximum=0.9)
    critic_width: int = setting(64, "Units in each of a critic's layers.", minimum=1)


class Networks(GaussianActorAndCritics):
    def critic_layers(self, features, index, inputs):
        for layer in range(LAYERS):
            features = fc(features, f"fc{layer}", self.config.critic_width)
            if inputs.extras is not None:  # only in the losses, so that `value` has no noise
                features *= inputs.extras[index, layer]
            features = tf.nn.relu(layer_normalization(features, f"norm{layer}"))
        return features

    def q(self, values):
        return tf.reduce_mean(values, axis=[1, 2])  # for the actor; targets still take the least


def with_dropout(loss):
    def on_thinned_critics(theta, target, batch, noise):
        normal, masks = noise
        inputs, next_inputs = batch.inputs._replace(extras=masks[0]), batch.next_inputs._replace(extras=masks[1])
        return loss(theta, target, batch._replace(inputs=inputs, next_inputs=next_inputs), normal)

    return on_thinned_critics


class Model(sac.Model):
    def make_policy(self):
        return Networks(self.spaces, self.config)

    def noise_for_loss(self, rows):
        config = self.config
        lots = self.loss_random.random((2, config.num_critics, LAYERS, rows, config.critic_width), np.float32)
        return super().noise_for_loss(rows), (lots >= config.dropout) / np.float32(1 - config.dropout)

    def objectives(self):
        return [
            Objective("loss/critic_loss", with_dropout(self.critic_loss), "q"),
            Objective("loss/actor_loss", with_dropout(self.actor_loss), "pi", period=self.config.gradient_steps),
        ]


def fit(network, env, **settings):
    return fit_variant(Config, Model, Runner, network, env, settings)
