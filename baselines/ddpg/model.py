"""What DDPG adds to TD3's losses: weight decay and Pop-Art."""

from typing import ClassVar

import numpy as np

from baselines import td3
from baselines.common.graph.initializers import Initializer
from baselines.common.graph.layers import variable
from baselines.common.graph.optimizers import Slots
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.off_policy import ActorAndCritics, Batch, Objective
from baselines.common.policies import Inputs
from baselines.common.policy_model import ObservationNormalizer
from baselines.ddpg.defaults import Config

_MOMENTS = "returns/moments"  # the mean of the targets, and of their squares


def _mean_and_deviation(moments: Tensor) -> tuple[Tensor, Tensor]:
    variance = moments[1] - moments[0] ** 2
    return moments[0], (np.maximum if isinstance(moments, np.ndarray) else tf.maximum)(variance, 1e-2) ** 0.5


class _ActorAndCritic(ActorAndCritics):
    config: Config
    head_initializer: ClassVar[Initializer] = Initializer(lambda shape, random: random.uniform(-3e-3, 3e-3, shape))

    def critics(self, inputs: Inputs, actions: Tensor) -> Tensor:
        values = super().critics(inputs, actions)
        if not self.config.popart:
            return values
        mean, deviation = _mean_and_deviation(variable(_MOMENTS, (2,), Initializer(lambda *_: np.array([0, 1]))))
        return mean + deviation * values


class _RunningMean:
    """Steps of 1/n on ½(m − x)² keep m at the mean of every x so far, on all ranks."""

    def initial_slots(self, size: int) -> Slots:
        return {"steps": np.zeros((), np.float32)}

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tree) -> tuple[Tensor, Slots]:
        return theta - gradient / (slots["steps"] + 1), {"steps": slots["steps"] + 1}


class Model(td3.Model):
    """With Pop-Art (van Hasselt et al. 2016) the critic's last layer gives standardised values."""

    config: Config

    def make_policy(self) -> ActorAndCritics:
        return _ActorAndCritic(self.spaces, self.config)

    def make_normalizer(self) -> ObservationNormalizer:
        return ObservationNormalizer(
            self.engine, self.spaces, clip=5.0, variance_floor=1e-2, scales_images=self.config.scale_images
        )

    def objectives(self) -> list[Objective]:
        moments = Objective("moments", self._moments_loss, "returns", 1, _RunningMean(), self._preserve_values)
        return [*super().objectives(), *([moments] if self.config.popart else [])]

    def critic_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> dict[str, Tensor]:
        """(Q − y)², in units of the targets' deviation, plus `critic_l2_reg`·½‖hidden kernels‖²."""
        terms, weights = super().critic_loss(theta, target, batch, noise), self.layout.tensors(theta)
        if self.config.popart:
            terms["loss"] /= tf.square(_mean_and_deviation(weights[_MOMENTS])[1])
        if self.config.critic_l2_reg:
            hidden = (name for name in weights if name.startswith("q/") and "/value/" not in name)
            kernels = [weights[name] for name in hidden if name.endswith(("/w", "/weights", "/kernel"))]
            terms["loss"] += self.config.critic_l2_reg * sum(map(tf.nn.l2_loss, kernels))
        return terms

    def return_statistics(self) -> tuple[float, float]:
        """The mean and deviation by which the critic's outputs are scaled."""
        moments = self.layout.arrays(self.theta).get(_MOMENTS, np.array([0.0, 1.0]))
        mean, deviation = _mean_and_deviation(moments)
        return float(mean), float(deviation)

    def take_statistics(self) -> dict[str, float]:
        return {name: mean for name, mean in super().take_statistics().items() if name != "moments"}

    def _moments_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> dict[str, Tensor]:
        targets, moments = self.targets(target, batch, noise), self.layout.tensors(theta)[_MOMENTS]
        gaps = tf.stop_gradient(moments - tf.concat([targets, tf.square(targets)], axis=1))
        return {"loss": tf.reduce_sum(moments * gaps, axis=1)}  # whose gradient is that of ½ gap²

    def _preserve_values(self, old_theta: Tensor, theta: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        moments = self.layout.tensors(theta)[_MOMENTS]
        old_mean, old_deviation = _mean_and_deviation(self.layout.tensors(old_theta)[_MOMENTS])
        mean, deviation = _mean_and_deviation(moments)

        def rescaled(name: str, weight: Tensor) -> Tensor:
            if name.startswith("q/") and "/value/" in name:
                return (weight * old_deviation + (old_mean - mean if name.endswith("/b") else 0)) / deviation
            return moments if name == _MOMENTS else weight

        def each_rescaled(vector: Tensor) -> Tensor:
            return tf.concat([tf.reshape(rescaled(*each), [-1]) for each in self.layout.tensors(vector).items()], 0)

        return each_rescaled(theta), each_rescaled(target)
