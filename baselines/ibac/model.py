"""IBAC's policy, whose heads read a Gaussian latent, and its loss."""

from baselines import ppo2
from baselines.common.distributions import DiagGaussianPd, standard_normal_kl
from baselines.common.graph.layers import fc
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import ActorCritic, Inputs, Outputs, Policy
from baselines.common.spaces import Spaces
from baselines.ibac.defaults import Config

__all__ = ["Model"]


class BottleneckPolicy(ActorCritic):
    """The heads read z = μ + σε, where ε is `inputs.extras`, or μ where there is none, as in `predict`."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__(spaces, config.network, config.network_kwargs)
        self._latent_size = config.latent_size

    def build(self, inputs: Inputs) -> Outputs:
        features, _ = self.features(self.network, "pi", inputs)
        mean, raw_deviation = tf.split(fc(features, "pi/bottleneck", 2 * self._latent_size), 2, axis=1)
        bottleneck = DiagGaussianPd(mean, tf.math.log(tf.nn.softplus(raw_deviation - 5) + 1e-20))
        at_mean = self.heads(mean, mean, inputs)
        if inputs.extras is None:
            return at_mean._replace(extras={"latent": mean, "bottleneck": bottleneck})
        latent = bottleneck.sample(inputs.extras)
        extras = {"latent": latent, "bottleneck": bottleneck, "at_mean": at_mean}
        return self.heads(latent, latent, inputs)._replace(extras=extras)


def fitted_gaussians(latents: Tensor, members: Tensor) -> DiagGaussianPd:
    """A diagonal Gaussian for each group. `members` is [rows, groups], with 1 where a row of `latents` belongs."""
    counts = tf.reduce_sum(members, axis=0)[:, None]
    means = tf.matmul(members, latents, transpose_a=True) / tf.maximum(counts, 1)
    squares = tf.reduce_sum(members[:, :, None] * tf.square(latents[:, None] - means), axis=0)
    deviations = tf.sqrt(squares / tf.maximum(counts - 1, 1) + 1e-12)  # the root has no gradient at 0
    return DiagGaussianPd(means, tf.math.log(deviations + 1e-3))


class Model(ppo2.Model):
    """PPO2's Model, whose heads read a Gaussian latent that is drawn towards N(0, I)."""

    config: Config
    supports_recurrence = False

    def make_policy(self) -> Policy:
        return BottleneckPolicy(self.spaces, self.config)

    def outputs_for_loss(self, theta: Tensor, batch: ppo2.Batch, settings: dict[str, Tensor]) -> Outputs:
        noise = tf.gather(batch.extras["noise"], tf.cast(settings["epoch"], tf.int32), axis=1)
        return self.forward(theta, batch.inputs._replace(extras=noise))

    def loss(self, outputs: Outputs, batch: ppo2.Batch, settings: dict[str, Tensor]) -> dict[str, Tensor]:
        config, at_mean = self.config, outputs.extras["at_mean"]
        terms = super().loss(outputs._replace(values=at_mean.values) if config.sni else outputs, batch, settings)
        if config.sni:
            share, without_noise = config.sni_coef, super().loss(at_mean, batch, settings)
            terms = {name: share * without_noise[name] + (1 - share) * term for name, term in terms.items()}
        kl = standard_normal_kl(outputs.extras["bottleneck"])
        return terms | {"loss": terms["loss"] + config.vib_coef * kl, "bottleneck_kl": kl}
