"""The matching loss."""

import math

from gymnasium.spaces import Discrete

from baselines import ibac, ppo2
from baselines.common.distributions import DiagGaussianPd
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Outputs, Policy
from baselines.common.training import Progress
from baselines.dist_match.defaults import Config
from baselines.ibac import fitted_gaussians

__all__ = ["Model"]

_JSD_SAMPLES = 64  # from each Gaussian


def jensen_shannon(first: DiagGaussianPd, second: DiagGaussianPd, noise: Tensor) -> Tensor:
    """½KL(p‖m) + ½KL(q‖m) with m = (p + q)/2, estimated from `noise` shaped [samples, …]."""

    def from_mixture(own: DiagGaussianPd, other: DiagGaussianPd) -> Tensor:
        samples = own.sample(noise)
        return math.log(2) - tf.reduce_mean(tf.nn.softplus(other.logp(samples) - own.logp(samples)), axis=0)

    return 0.5 * (from_mixture(first, second) + from_mixture(second, first))


class Model(ibac.Model):
    """IBAC's Model, with a loss between the latents of training and validation levels."""

    config: Config

    def make_policy(self) -> Policy:
        if not isinstance(self.spaces.action, Discrete):
            raise UsageError(f"dist_match compares latents by Discrete action, not {self.spaces.action}. Use ibac.")
        return super().make_policy()

    def loss_settings(self, progress: Progress) -> dict[str, float]:
        return super().loss_settings(progress) | {"update": progress.update}

    def loss(self, outputs: Outputs, batch: ppo2.Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        terms = super().loss(outputs, batch, settings)
        taken = tf.one_hot(batch.actions, self.policy.pdtype.size)
        # Validation rows have no weight, so every other term passes them by.
        members = [taken * tf.cast(rows, tf.float32)[:, None] for rows in (settings["weights"], ~batch.valid)]
        training, validation = (fitted_gaussians(outputs.extras["latent"], each) for each in members)
        if self.config.divergence == "kl":
            divergences = training.kl(validation)
        else:
            seed = tf.cast([settings["update"], settings["epoch"]], tf.int32)
            noise = tf.random.stateless_normal((_JSD_SAMPLES, *training.mean.shape), seed)
            divergences = jensen_shannon(training, validation, noise)
        counts = tf.reduce_sum(members, axis=1)
        shares = tf.reduce_sum(counts, axis=0) / tf.reduce_sum(counts)
        match = tf.reduce_sum(tf.where(tf.reduce_min(counts, axis=0) >= 2, shares * divergences, 0.0))
        loss = terms["loss"] + self.config.match_coef * match if self.config.match_coef else terms["loss"]
        return terms | {"loss": loss, "match": match}
