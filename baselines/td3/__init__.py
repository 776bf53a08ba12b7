"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

import dataclasses
from typing import Any, ClassVar

from baselines.common.environments import EnvLike
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.models import NetworkLike
from baselines.common.off_policy import Batch, ContinuousConfig, ContinuousModel, Objective, Terms, td_targets
from baselines.common.off_policy import ContinuousRunner as Runner
from baselines.common.settings.config import Presets, SearchSpace
from baselines.common.settings.fields import Need, Needs, setting
from baselines.common.settings.formulas import Schedule
from baselines.common.training import fit_variant

__all__ = ["Batch", "Config", "Model", "Runner", "fit"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ContinuousConfig):
    """The settings of TD3, besides those that every algorithm has."""

    lr: Schedule = 1e-3
    policy_lr: Schedule = 1e-3
    noise_type: str = "normal_0.1"
    policy_delay: int = setting(2, "Critic steps for each actor and target step.", minimum=1)
    target_noise: float = setting(0.2, "σ of the noise on the next action in a target.", minimum=0)
    target_noise_clip: float = setting(0.5, "That noise is clipped to this size.", minimum=0)
    saturation_coef: float = setting(0.0, "Penalty on the squared action before tanh.", minimum=0)

    needs: ClassVar[Needs] = {
        "target_noise_clip": "target_noise",
        "initial_deviation": Need("on a deterministic policy. Set noise_type instead", lambda config, _: False),
    }
    search_space: ClassVar[SearchSpace] = {
        **ContinuousConfig.search_space,
        "noise_type": "normal_0.1,normal_0.3,ou_0.2,ou_0.5",
    }
    presets: ClassVar[Presets] = {
        **ContinuousConfig.presets,
        # A faster actor follows the immediate reward to a bound, where tanh has no gradient.
        "general": {
            **ContinuousConfig.presets["general"],
            "policy_lr": 3e-4,
            "saturation_coef": 1e-3,
            "polyak": 0.98,
        },
    }


class Model(ContinuousModel[Config]):
    """The critics learn at each step, and the actor and the targets at every `policy_delay`-th."""

    def objectives(self) -> list[Objective]:
        actor = Objective("loss/actor_loss", self.actor_loss, "pi", self.config.policy_delay)
        return [Objective("loss/critic_loss", self.critic_loss, "q"), actor]

    def target_period(self) -> int:
        return self.config.policy_delay

    def targets(self, target: Tensor, batch: Batch, noise: Tensor) -> Tensor:
        """y, shaped [rows, 1]: the least target Q, at the target actor's action plus noise."""
        limit = self.config.target_noise_clip
        smoothing = tf.clip_by_value(self.config.target_noise * noise[0], -limit, limit)
        actions = tf.clip_by_value(self.actor(target, batch.next_inputs).mode() + smoothing, -1, 1)
        return td_targets(batch, tf.reduce_min(self.critics(target, batch.next_inputs, actions), axis=1))

    def critic_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        """Σ (Q − y)²."""
        errors = self.critics(theta, batch.inputs, batch.actions)[..., 0] - self.targets(target, batch, noise)
        loss = batch.weights * tf.reduce_sum(tf.square(errors), axis=1)
        return {"loss": loss, "td_error": tf.reduce_mean(tf.abs(errors), axis=1)}

    def actor_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> Terms:
        """−Q₁(s, tanh u), through the action, plus `saturation_coef`·‖u‖²."""
        policy = self.actor(theta, batch.inputs)
        q = self.critics(tf.stop_gradient(theta), batch.inputs, policy.mode())[:, 0, 0]
        penalty = self.config.saturation_coef * tf.reduce_sum(tf.square(policy.mean), axis=1)
        return {"loss": penalty - q, "value": q}


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train TD3. `settings` are the fields of `Config` and the options of the network."""
    return fit_variant(Config, Model, Runner, network, env, settings)
