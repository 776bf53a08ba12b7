"""TD3's losses."""

from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.off_policy import Batch, ContinuousModel, Objective, td_targets
from baselines.td3.defaults import Config


class Model(ContinuousModel[Config]):
    """The critics take every step. The actor and the targets move at every `policy_delay`-th."""

    def objectives(self) -> list[Objective]:
        actor = Objective("loss/actor_loss", self.actor_loss, "pi", self.config.policy_delay)
        return [Objective("loss/critic_loss", self.critic_loss, "q"), actor]

    def target_period(self) -> int:
        return self.config.policy_delay

    def targets(self, target: Tensor, batch: Batch, noise: Tensor) -> Tensor:
        """y, shaped [rows, 1]: by the least of the target critics, at the target actor's action with clipped noise."""
        limit = self.config.target_noise_clip
        smoothing = tf.clip_by_value(self.config.target_noise * noise[0], -limit, limit)
        actions = tf.clip_by_value(self.actor(target, batch.next_inputs).mode() + smoothing, -1, 1)
        return td_targets(batch, tf.reduce_min(self.critics(target, batch.next_inputs, actions), axis=1))

    def critic_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> dict[str, Tensor]:
        """Σ (Q − y)²."""
        errors = self.critics(theta, batch.inputs, batch.actions)[..., 0] - self.targets(target, batch, noise)
        loss = batch.weights * tf.reduce_sum(tf.square(errors), axis=1)
        return {"loss": loss, "td_error": tf.reduce_mean(tf.abs(errors), axis=1)}

    def actor_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> dict[str, Tensor]:
        """−Q₁(s, tanh u), through the action, plus `saturation_coef`·‖u‖²."""
        policy = self.actor(theta, batch.inputs)
        q = self.critics(tf.stop_gradient(theta), batch.inputs, policy.mode())[:, 0, 0]
        penalty = self.config.saturation_coef * tf.reduce_sum(tf.square(policy.mean), axis=1)
        return {"loss": penalty - q, "value": q}
