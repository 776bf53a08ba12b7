"""DQN's loss."""

import os
from pathlib import Path

import numpy as np

from baselines.common import logger
from baselines.common._off_policy.model import ReplayModel
from baselines.common._off_policy.replay import Batch
from baselines.common.distributions import CategoricalPd
from baselines.common.graph.engine import Tree
from baselines.common.graph.layers import chosen
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import huber_loss
from baselines.common.policies import Inputs
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.deepq._policy import QPolicy, noisy_q
from baselines.deepq.defaults import Config


class Model(ReplayModel[Config]):
    policy: QPolicy

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self.epsilon = 0.0  # of the latest block of training
        # (θ, inputs, noise, output noise)
        self.act_with = self.engine.function(self._build_act_with, any_rows=True)
        self.divergence_from = self.engine.function(self._build_divergence)  # (θ, another θ, inputs)

    def __call__(self, observations: Tree, stochastic: bool = True, update_eps: float = -1) -> np.ndarray:
        """The original's `act`: ε-greedy actions for a batch. `update_eps` sets ε from the next call on."""
        actions, random = self.step(observations)[0], self._prediction_random
        if stochastic:
            anywhere = self.spaces.shaped_actions(random.integers(self.policy.pdtype.size, size=len(actions)))
            actions = np.where(random.random(len(actions)) < self.epsilon, anywhere, actions)
        self.epsilon = self.epsilon if update_eps < 0 else update_eps
        return actions

    def save_act(self, path: str | os.PathLike[str] | None = None) -> None:
        """The original's `save`, by default to model.pkl in the logger's folder."""
        self.save(path or Path(logger.get_current().get_dir() or ".", "model.pkl"))

    def state(self) -> dict[str, Tree]:
        return super().state() | {"epsilon": self.epsilon}

    def restore_weights(self, state: dict[str, Tree]) -> None:
        super().restore_weights(state)
        original = state.get("original")
        self.epsilon = float(original.get("deepq/eps", 0) if isinstance(original, dict) else state.get("epsilon", 0))

    def make_policy(self) -> QPolicy:
        return QPolicy(self.spaces, self.config)

    def noise_for_loss(self, rows: int) -> Tree:
        shape = (3, rows, self.policy.pdtype.size)
        return self.random.next().standard_normal(shape, np.float32) if self.config.output_noise else None

    def loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> dict[str, Tensor]:
        config, policy = self.config, self.policy
        noise = [None] * 3 if noise is None else tf.unstack(noise)
        target_q = noisy_q(self.forward(target, batch.next_inputs), noise[0])
        choosing_q = noisy_q(self.forward(theta, batch.next_inputs), noise[1]) if config.double_q else target_q
        next_values = policy.soft_value(policy.distribution(choosing_q, batch.next_inputs.action_masks), target_q)

        outputs = self.forward(theta, batch.inputs)
        q = chosen(noisy_q(outputs, noise[2]), batch.actions)
        targets = batch.rewards + batch.discounts * next_values
        if config.td_clip is not None:
            targets = q + tf.clip_by_value(targets - q, -config.td_clip, config.td_clip)
        error = q - tf.stop_gradient(targets)
        loss = huber_loss(error) if config.td_loss == "huber" else 0.5 * tf.square(error)
        spread = tf.math.reduce_std(outputs.extras["q"], axis=1)
        return {"loss": batch.weights * loss, "td_error": error, "value": outputs.values, "q_spread": spread}

    def _build_act_with(self, theta: Tensor, inputs: Inputs, noise: Tensor, output_noise: Tensor) -> Tensor:
        q = noisy_q(self.forward(theta, inputs), output_noise)
        return self.policy.distribution(q, inputs.action_masks).sample(noise)

    def _build_divergence(self, theta: Tensor, other: Tensor, inputs: Inputs) -> Tensor:
        """The mean KL between softmax(Q) at two θ, which is how parameter noise measures its own size."""
        first, second = (
            CategoricalPd(self.policy.pdtype.from_outputs(q, inputs.action_masks).flatparam())
            for q in (self.forward(each, inputs).extras["q"] for each in (theta, other))
        )
        return tf.reduce_mean(first.kl(second))
