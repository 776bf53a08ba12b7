"""The networks of continuous control. They see actions in [−1, 1], whatever the bounds of the space."""

import dataclasses
import math
from typing import ClassVar, Self

import numpy as np

from baselines.common.distributions import DiagGaussianPd, Pd
from baselines.common.graph.initializers import Initializer
from baselines.common.graph.layers import HIDDEN_GAIN, fc
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.models import Network, build_network, flat_features
from baselines.common.off_policy._config import ContinuousConfig
from baselines.common.policies import Inputs, Outputs, Policy
from baselines.common.spaces import Spaces, center_and_radius


@dataclasses.dataclass
class SquashedPd(Pd):
    """a = tanh u, for a Gaussian u. Without `logstd` it is tanh of the mean, and takes no notice of noise.

    `sample` and `neglogp` are in the units that `center` and `radius` give. Densities are always those of a.
    """

    mean: Tensor
    logstd: Tensor = None
    center: np.ndarray | float = 0.0
    radius: np.ndarray | float = 1.0

    def sample_with_logp(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """a and log π(a), with gradients through both (Haarnoja et al. 2018, appendix C)."""
        u = self._gaussian.sample(noise)
        return tf.tanh(u), self._logp_at(u, noise)

    def flatparam(self) -> Tensor:
        return self.mean if self.logstd is None else self._gaussian.flatparam()

    def neglogp(self, x: Tensor) -> Tensor:
        if self.logstd is None:
            return tf.zeros_like(self.mean[..., 0])
        # Rounding has lost a large u, so a loss must use `sample_with_logp` instead.
        u = tf.atanh(tf.clip_by_value((x - self.center) / self.radius, -1 + 1e-6, 1 - 1e-6))
        return -self._logp_at(u, (u - self.mean) / self._gaussian.std)

    def kl(self, other: Self) -> Tensor:
        return self._gaussian.kl(other._gaussian)  # which squashing both leaves as it is

    def entropy(self) -> Tensor:
        raise TypeError("A squashed Gaussian's entropy has no closed form. Average −log π from sample_with_logp.")

    @property
    def _gaussian(self) -> DiagGaussianPd:
        return DiagGaussianPd(self.mean, self.logstd)

    def _draw_noise(self) -> Tensor:
        return tf.random.normal(tf.shape(self.mean))

    def _sample(self, noise: Tensor) -> Tensor:
        return self.center + self.radius * tf.tanh(self.mean if self.logstd is None else self._gaussian.sample(noise))

    def _logp_at(self, u: Tensor, noise: Tensor) -> Tensor:
        # From the noise itself, since u − μ is all rounding where σ is tiny.
        log_slope = 2 * (math.log(2) - u - tf.nn.softplus(-2 * u))  # log(1 − tanh²u)
        return DiagGaussianPd(0.0, 0.0).logp(noise) - tf.reduce_sum(self.logstd + log_slope, axis=-1)


class ActorAndCritics(Policy):
    """A deterministic actor under the scope `pi`, and critics under `q`. Subclasses change their heads.

    With "mlp", each critic is that network on the observation and the action. Any other network reads observations
    alone: the critics share one copy of it, and each adds `hiddens` on its features and the action.
    """

    head_initializer: ClassVar[Initializer | None] = None

    def __init__(self, spaces: Spaces, config: ContinuousConfig, outputs: int = 1) -> None:
        """Each critic gives `outputs` numbers."""
        super().__init__(spaces)
        self.config, self._outputs = config, outputs
        self.network = build_network(config.network, config.network_kwargs)
        self.state_size = self.network.state_size
        self.center, self.radius = map(np.ravel, center_and_radius(spaces.action))  # type: ignore[arg-type]

    def actor(self, inputs: Inputs) -> SquashedPd:
        """The policy, in [−1, 1]."""
        return SquashedPd(self.head(self.features(self.network, "pi", inputs)[0], "pi/mean", self.pdtype.size, 0.01))

    def critics(self, inputs: Inputs, actions: Tensor) -> Tensor:
        """[rows, critics, outputs], for actions in [−1, 1]."""
        encoder = Network(flat_features) if self.network.name == "mlp" else self.network
        features = tf.concat([self.features(encoder, "q/encoder", inputs)[0], actions], axis=1)
        values = []
        for index in range(self.config.num_critics):
            with tf.compat.v1.variable_scope(f"q/{index}"):
                values.append(self.head(self.critic_layers(features, index, inputs), "value", self._outputs, 1.0))
        return tf.stack(values, axis=1)

    def critic_layers(self, features: Tensor, index: int, inputs: Inputs) -> Tensor:
        """The hidden layers of one critic, on the observation's features and the action."""
        if self.network.name == "mlp":
            return self.network(features)
        for number, units in enumerate(self.config.hiddens):
            features = tf.nn.relu(fc(features, f"fc{number}", units, init_scale=HIDDEN_GAIN))
        return features

    def q(self, values: Tensor) -> Tensor:
        """[rows], from what `critics` gave: the least of them."""
        return tf.reduce_min(values[..., 0], axis=1)

    def head(self, latent: Tensor, scope: str, size: int, init_scale: float, init_bias: float = 0.0) -> Tensor:
        """An output layer."""
        return fc(latent, scope, size, init_scale=init_scale, init_bias=init_bias, initializer=self.head_initializer)

    def build(self, inputs: Inputs) -> Outputs:
        policy = self.actor(inputs)
        values = self.q(self.critics(inputs, tf.tanh(policy.mean)))
        return Outputs(dataclasses.replace(policy, center=self.center, radius=self.radius), values)
