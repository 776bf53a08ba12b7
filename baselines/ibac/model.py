"""IBAC's loss."""

from baselines import ppo2
from baselines.common.distributions import standard_normal_kl
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.policies import Outputs, Policy
from baselines.ibac._bottleneck import BottleneckPolicy
from baselines.ibac.defaults import Config


class Model(ppo2.Model):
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
