"""SAC's policy and losses."""

import math

import numpy as np

from baselines.common import off_policy
from baselines.common.graph.initializers import constant
from baselines.common.graph.layers import matrix_product, variable
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import alpha_tuning
from baselines.common.math_util import Tree
from baselines.common.off_policy import Batch, Objective, SquashedPd, Terms, td_targets
from baselines.common.policies import Inputs, Outputs
from baselines.sac.defaults import Config

__all__ = ["GaussianActorAndCritics", "Model"]

_LOG_ALPHA = "pi/log_alpha"
SDE_LOGSTD = "pi/sde_logstd"


class GaussianActorAndCritics(off_policy.ActorAndCritics):
    """a = tanh(μ(s) + σ(s)·ε)."""

    config: Config

    def actor(self, inputs: Inputs) -> SquashedPd:
        latent, size = self.features(self.network, "pi", inputs)[0], self.pdtype.size
        mean = self.head(latent, "pi/mean", size, 0.01)
        if self.config.use_sde:
            return self._with_state_dependent_noise(tf.clip_by_value(mean, -2, 2), latent, inputs.extras)
        logstd = self.head(latent, "pi/spread", size, 0.01, math.log(self.config.initial_deviation))
        return SquashedPd(mean, tf.clip_by_value(logstd, -20, 2))

    def build(self, inputs: Inputs) -> Outputs:
        if self.config.tune_alpha:
            variable(_LOG_ALPHA, (1,), constant(math.log(self.config.alpha)))
        return super().build(inputs)

    def _with_state_dependent_noise(self, mean: Tensor, latent: Tensor, noise: Tensor) -> SquashedPd:
        """u = μ + φW, with W = σ·noise (Raffin et al. 2022). Over all W, that is a Gaussian."""
        shape = (latent.shape[1], mean.shape[1])
        deviations = tf.exp(variable(SDE_LOGSTD, shape, constant(self.config.sde_log_deviation)))
        if noise is not None:
            return SquashedPd(mean + tf.reduce_sum(latent[:, :, None] * deviations * noise, axis=1))
        return SquashedPd(mean, 0.5 * tf.math.log(matrix_product(tf.square(latent), tf.square(deviations)) + 1e-6))


class Model(off_policy.ContinuousModel[Config]):
    """The critics take their step, and then the actor and α take theirs."""

    def make_policy(self) -> GaussianActorAndCritics:
        return GaussianActorAndCritics(self.spaces, self.config)

    def objectives(self) -> list[Objective]:
        return [
            Objective("loss/critic_loss", self.critic_loss, "q"),
            Objective("loss/actor_loss", self.actor_loss, "pi"),
        ]

    def log_alpha(self, theta: Tensor) -> Tensor:
        """A variable, or a constant where α is not tuned."""
        if self.config.tune_alpha:
            return self.layout.tensors(theta)[_LOG_ALPHA][0]
        return np.log(np.float32(self.config.alpha))

    def noise_for_loss(self, rows: int) -> Tree:
        """Under cost_limit, the multiplier λ follows the noise."""
        noise = super().noise_for_loss(rows)
        return noise if self.cost_limit is None else (*noise, np.float32(self.cost_limit.multiplier))

    def soft_next_values(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Tensor:
        """Q′(s′, a′) − α log π(a′) for a fresh a′, shaped [rows, critics, outputs]."""
        actions, logp = self.actor(theta, batch.next_inputs).sample_with_logp(noise)
        bonus = -tf.exp(self.log_alpha(theta)) * logp[:, None, None]
        values = self.critics(target, batch.next_inputs, actions)
        return values + (bonus if batch.costs is None else bonus * [1.0, 0.0])  # entropy is no cost

    def critic_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        """½ Σ (Q − y)², with the least of the target critics in y. That of costs has their mean."""
        following = self.soft_next_values(theta, target, batch, noise[0])
        values = self.critics(theta, batch.inputs, batch.actions)
        errors = values[..., 0] - td_targets(batch, tf.reduce_min(following[..., :1], axis=1))
        if batch.costs is not None:
            targets = td_targets(batch._replace(rewards=batch.costs), tf.reduce_mean(following[..., 1:], axis=1))
            errors = tf.concat([errors, values[..., 1] - targets], axis=1)
        loss = batch.weights * 0.5 * tf.reduce_sum(tf.square(errors), axis=1)
        return {"loss": loss, "td_error": tf.reduce_mean(tf.abs(errors), axis=1)}

    def actor_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        """α log π − Q, through the action. α falls while the entropy is above its target."""
        policy, log_alpha = self.actor(theta, batch.inputs), self.log_alpha(theta)
        actions, logp = policy.sample_with_logp(noise[1])
        values = self.critics(tf.stop_gradient(theta), batch.inputs, actions)
        q = gain = self.policy.q(values)
        if self.cost_limit is not None:
            gain = (q - noise[2] * tf.reduce_mean(values[..., 1], axis=1)) / (1 + noise[2])
        alpha, wanted = tf.stop_gradient(tf.exp(log_alpha)), self.config.target_entropy
        tuning = alpha_tuning(log_alpha, -logp, -self.policy.pdtype.size if wanted is None else wanted)
        terms = {"value": q, "alpha": alpha, "policy_entropy": -logp, "sigma": tf.reduce_mean(tf.exp(policy.logstd), 1)}
        return terms | {"loss": alpha * logp - gain + tuning}

    def take_statistics(self) -> dict[str, float]:
        means = super().take_statistics().items()
        return {"action_sigma" if name == "loss/sigma" else name: mean for name, mean in means}
