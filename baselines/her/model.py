"""What the original's agent for hindsight adds to DDPG."""

import dataclasses
import math

import numpy as np

from baselines import td3
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.math_util import Tree
from baselines.common.models import Network
from baselines.common.off_policy import ActorAndCritics, Batch, require_goals
from baselines.common.policies import Inputs
from baselines.common.policy_model import ObservationNormalizer, scaled_and_clipped
from baselines.her.defaults import Config


def _prepared(observations: Tree, config: Config) -> Tree:
    """Of arrays or tensors."""
    if config.relative_goals:
        observations = observations | {"desired_goal": observations["desired_goal"] - observations["achieved_goal"]}
    keys = ("observation", "desired_goal")
    return observations | {key: scaled_and_clipped(observations[key], 0.0, 1.0, config.clip_obs) for key in keys}


class _Normalizer(ObservationNormalizer):
    config: Config

    def __call__(self, observations: Tree) -> Tree:
        return super().__call__(_prepared(observations, self.config))

    def observe(self, observations: Tree) -> None:
        super().observe(_prepared(observations, self.config))


class _OnGoals(ActorAndCritics):
    def features(self, network: Network, scope: str, inputs: Inputs) -> tuple[Tensor, Tensor]:
        on_two = dataclasses.replace(network, build=lambda x: network([x["observation"], x["desired_goal"]]))
        return super().features(on_two, scope, inputs)


class Model(td3.Model):
    """The networks read the observation and the desired goal. A batch ends with the rows of any demonstrations."""

    config: Config

    def make_policy(self) -> ActorAndCritics:
        require_goals(self.spaces)
        return _OnGoals(self.spaces, self.config)

    def make_normalizer(self) -> ObservationNormalizer:
        normalizer = _Normalizer(self.engine, self.spaces, self.config.norm_clip, self.config.norm_eps**2)
        normalizer.config = self.config
        return normalizer

    def target_period(self) -> int:
        return self.config.gradient_steps

    def targets(self, target: Tensor, batch: Batch, noise: Tensor) -> Tensor:
        targets, gamma = super().targets(target, batch, noise), self.config.gamma or 0.0
        if not self.config.clip_return:
            return targets
        return tf.clip_by_value(targets, -1 / (1 - gamma) if gamma < 1 else -math.inf, 0)

    def actor_loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tensor) -> dict[str, Tensor]:
        """−Q + `action_l2`·mean a², and the distance from demonstrated actions (Nair et al. 2018)."""
        config, terms = self.config, super().actor_loss(theta, target, batch, noise)
        actions = self.actor(theta, batch.inputs).mode()
        terms["loss"] += config.action_l2 * tf.reduce_mean(tf.square(actions), axis=1)
        if not config.demo_file:
            return terms
        rows = batch.actions.shape[0]
        is_imitated = np.arange(rows) >= rows - config.demo_batch_size
        if config.q_filter:
            is_imitated = tf.logical_and(
                is_imitated, self.critics(theta, batch.inputs, batch.actions)[:, 0, 0] > terms["value"]
            )
        # Terms are averaged over the rows, and this one is a sum.
        cloning = rows * tf.where(is_imitated, tf.reduce_sum(tf.square(actions - batch.actions), axis=1), 0.0)
        loss = config.prm_loss_weight * terms["loss"] + config.aux_loss_weight * cloning
        return terms | {"loss": loss, "cloning_loss": cloning}
