"""CrossQ (Bhatt et al. 2024): SAC without a target network, whose critics have batch renormalisation."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np

from baselines import sac
from baselines.common.environments import EnvLike
from baselines.common.graph.initializers import constant
from baselines.common.graph.layers import fc, variable
from baselines.common.graph.optimizers import Adam, Slots
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree, joined
from baselines.common.models import NetworkLike
from baselines.common.off_policy import Batch, Objective, Terms, td_targets
from baselines.common.policies import Inputs
from baselines.common.settings.config import Presets, SearchSpace
from baselines.common.settings.fields import UNUSED, Needs, setting
from baselines.common.training import fit_variant
from baselines.sac import Runner
from baselines.sac.model import GaussianActorAndCritics

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]

_MOMENTUM, _EPSILON = 0.01, 1e-3
# Normalised rewards part the actions' values by little. Features of unit size drown that in the noise of Adam's steps.
_SMALL_FEATURES = 0.02
_adam = functools.partial(Adam, beta1=0.5)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(sac.Config):
    """The settings of CrossQ, besides SAC's."""

    hiddens: tuple[int, ...] = setting((256, 256), "Each critic's ReLU layers. The network's options size the actor.")
    policy_delay: int = setting(3, "Gradient steps of the critics for each of the actor and α.", minimum=1)
    renormalization_starts: int = setting(100_000, "Gradient steps of plain batch normalisation.", minimum=0)
    polyak: float | None = None

    needs: ClassVar[Needs] = {"hiddens": None, "polyak target_network_update_freq grad_norm_clipping": UNUSED}
    search_space: ClassVar[SearchSpace] = {k: v for k, v in sac.Config.search_space.items() if k != "polyak"}
    # α starts lower than SAC's, since it is tuned a third as often.
    presets: ClassVar[Presets] = {"general": {**sac.Config.presets["general"], "polyak": None, "alpha": 0.01}}


class BatchPass(NamedTuple):
    """The `extras` of a pass that normalises by its own batch. Any other uses the running moments."""

    renormalizes: Tensor  # 0 or 1
    pulls: list[Tensor]  # gains terms whose gradient is a running moment less the batch's


def renormalized(x: Tensor, scope: str, batch: BatchPass | None) -> Tensor:
    """Batch renormalisation (Ioffe 2017), with a learned scale and shift."""
    firsts = {"scale": 1.0, "shift": 0.0, "running_mean": 0.0, "running_variance": 1.0}
    scale, shift, *running = (variable(f"{scope}/{name}", (x.shape[1],), constant(firsts[name])) for name in firsts)
    mean, deviation = tf.stop_gradient(running[0]), tf.sqrt(tf.stop_gradient(running[1]) + _EPSILON)
    if batch is None:
        return (x - mean) * (scale / deviation) + shift
    moments = tf.nn.moments(x, [0])
    batch.pulls.append(0.5 * tf.reduce_sum(tf.square(tf.stack(running) - tf.stop_gradient(tf.stack(moments)))))
    own_deviation = tf.sqrt(moments[1] + _EPSILON)
    r = tf.stop_gradient(tf.clip_by_value(own_deviation / deviation, 1 / 3, 3) ** batch.renormalizes)
    d = tf.stop_gradient(tf.clip_by_value((moments[0] - mean) / deviation, -5, 5) * batch.renormalizes)
    return (x - moments[0]) * (scale * r / own_deviation) + (scale * d + shift)


class _RenormalizedCritics(GaussianActorAndCritics):
    def critic_layers(self, features: Tensor, index: int, inputs: Inputs) -> Tensor:
        batch = inputs.extras if isinstance(inputs.extras, BatchPass) else None
        features = renormalized(features, "norm", batch)
        for number, units in enumerate(self.config.hiddens):
            features = renormalized(tf.nn.relu(fc(features, f"fc{number}", units)), f"norm{number}", batch)
        return features * _SMALL_FEATURES if self.config.normalize_rewards else features


class _AdamWithMoments:
    """Running moments lie in θ and move by their gradient, so ranks average them and checkpoints hold them."""

    def __init__(self, is_moment: np.ndarray) -> None:
        self._is_moment, self.initial_slots = is_moment, _adam().initial_slots

    def step(self, theta: Tensor, gradient: Tensor, slots: Slots, rate: Tensor) -> tuple[Tensor, Slots]:
        learned, slots = _adam().step(theta, gradient, slots, rate)
        return tf.where(self._is_moment, theta - _MOMENTUM * gradient, learned), slots


class Model(sac.Model):
    """The critics see (s, a) and (s′, a′) as one batch, so that their moments cover both."""

    config: Config

    def make_policy(self) -> GaussianActorAndCritics:
        return _RenormalizedCritics(self.spaces, self.config)

    def objectives(self) -> list[Objective]:
        (critic, actor), layout = super().objectives(), self.layout.within("q")
        is_moment = layout.flatten({name: np.full(size, "/running_" in name) for name, size in layout.shapes.items()})
        optimizer: Any = _AdamWithMoments(is_moment > 0)
        return [
            critic._replace(optimizer=optimizer),
            actor._replace(optimizer=_adam(), period=self.config.policy_delay),
        ]

    def noise_for_loss(self, rows: int) -> Tree:
        """Whether to renormalise follows the noise."""
        return *super().noise_for_loss(rows), np.float32(self.gradient_steps >= self.config.renormalization_starts)

    def critic_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        """SAC's, with the present critics in y."""
        actions, logp = self.actor(tf.stop_gradient(theta), batch.next_inputs).sample_with_logp(noise[0])
        pairs = (batch.inputs.observations, batch.actions), (batch.next_inputs.observations, actions)
        observations, actions = joined(lambda halves: tf.concat(halves, 0), pairs)
        both = Inputs(observations, extras=BatchPass(noise[2], []))
        values, following = tf.split(self.critics(theta, both, actions)[..., 0], 2)
        soft = tf.reduce_min(following, axis=1) - tf.exp(self.log_alpha(theta)) * logp
        errors, pull = values - td_targets(batch, soft[:, None]), tf.add_n(both.extras.pulls)
        loss = batch.weights * 0.5 * tf.reduce_sum(tf.square(errors), axis=1) + (pull - tf.stop_gradient(pull))
        return {"loss": loss, "td_error": tf.reduce_mean(tf.abs(errors), axis=1)}


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train CrossQ. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
