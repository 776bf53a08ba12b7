"""DQN's network and loss."""

import os
from pathlib import Path

import numpy as np

from baselines.common import logger
from baselines.common.distributions import MASKED_LOGIT, CategoricalPd
from baselines.common.graph.initializers import glorot_uniform
from baselines.common.graph.layers import chosen, fc, layer_normalization
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import huber_loss, quantile_huber_loss, soft_value
from baselines.common.math_util import Tree
from baselines.common.off_policy import Batch, DiscreteModel, NetworkPolicy, Terms, td_targets
from baselines.common.policies import Inputs, Outputs
from baselines.common.ranks import Ranks
from baselines.common.spaces import Spaces
from baselines.deepq.defaults import Config

__all__ = ["Model"]


class QPolicy(NetworkPolicy):
    """Greedy, or softmax(Q/τ). Exploration is the Runner's, so `predict` has none of it."""

    def build(self, inputs: Inputs) -> Outputs:
        latent, _ = self.features(self.network, "q_func", inputs)
        q = self._stream(latent, "action_value", self.pdtype.size)
        if self.config.dueling:
            q += self._stream(latent, "state_value", 1) - tf.reduce_mean(q, axis=1, keepdims=True)
        extras = {"quantiles": q} if self.config.num_quantiles else {}
        q = tf.reduce_mean(q, axis=2) if extras else q
        extras |= {"q": q, "latent": latent}
        if self.config.output_noise:
            gap = tf.stop_gradient(tf.reduce_max(q, axis=1) - tf.reduce_mean(q, axis=1))
            log_size = fc(latent, "q_func/noise", self.pdtype.size, init_scale=0.01)
            extras["noise_deviation"] = 0.5 * gap[:, None] * tf.exp(tf.clip_by_value(log_size, -20, 2))
        distribution = self.distribution(q, inputs.action_masks)
        return Outputs(distribution, self.soft_value(distribution, q), extras=extras)

    def distribution(self, q: Tensor, masks: Tensor) -> CategoricalPd:
        if self.config.temperature:
            return CategoricalPd(self.pdtype.from_outputs(q / self.config.temperature, masks).flatparam())
        best = tf.argmax(self.pdtype.from_outputs(q, masks).flatparam(), axis=1)
        return CategoricalPd(tf.one_hot(best, self.pdtype.size, 0.0, MASKED_LOGIT))

    def soft_value(self, distribution: CategoricalPd, q: Tensor) -> Tensor:
        temperature = self.config.temperature
        return soft_value(distribution, q, temperature) if temperature else distribution.expectation(q)

    def _stream(self, hidden: Tensor, scope: str, outputs: int) -> Tensor:
        """[rows, outputs], with a last axis for any quantiles."""
        quantiles = self.config.num_quantiles
        with tf.compat.v1.variable_scope(f"q_func/{scope}"):
            for index, units in enumerate([*self.config.hiddens, outputs * (quantiles or 1)]):
                suffix = f"_{index}" if index else ""
                layer, names = f"fully_connected{suffix}", ("weights", "biases")
                hidden = fc(hidden, layer, units, initializer=glorot_uniform, names=names)
                if index < len(self.config.hiddens):
                    hidden = layer_normalization(hidden, f"LayerNorm{suffix}") if self.config.layer_norm else hidden
                    hidden = tf.nn.relu(hidden)
        return tf.reshape(hidden, (-1, outputs, quantiles)) if quantiles else hidden


def noisy_q(outputs: Outputs, noise: Tensor) -> Tensor:
    """Q + σε, or Q where there is no output noise."""
    return outputs.extras["q"] if noise is None else outputs.extras["q"] + outputs.extras["noise_deviation"] * noise


def _quantiles_of(outputs: Outputs, actions: Tensor) -> Tensor:
    quantiles = outputs.extras["quantiles"]
    return tf.reduce_sum(quantiles * tf.one_hot(actions, quantiles.shape[1])[..., None], axis=1)


class Model(DiscreteModel[Config]):
    """Action values, learned against a target network."""

    policy: QPolicy

    def __init__(self, spaces: Spaces, config: Config, ranks: Ranks | None = None) -> None:
        super().__init__(spaces, config, ranks)
        self.epsilon = 0.0  # of the latest block of training
        self.act_with = self.engine.function(self._build_act_with, any_rows=True)
        self.divergence_from = self.engine.function(self._build_divergence)  # (θ, another θ, inputs)

    def __call__(self, observations: Tree, stochastic: bool = True, update_eps: float = -1) -> np.ndarray:
        """The original's `act`: ε-greedy actions for a batch. `update_eps` sets the next ε."""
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

    def loss(self, theta: Tensor, target: Tensor, batch: Batch, noise: Tree) -> Terms:
        config, policy = self.config, self.policy
        noise = [None] * 3 if noise is None else tf.unstack(noise)
        target_q = noisy_q(following := self.forward(target, batch.next_inputs), noise[0])
        choosing_q = noisy_q(self.forward(theta, batch.next_inputs), noise[1]) if config.double_q else target_q
        choice = policy.distribution(choosing_q, batch.next_inputs.action_masks)
        outputs = self.forward(theta, batch.inputs)
        q = chosen(noisy_q(outputs, noise[2]), batch.actions)
        targets = td_targets(batch, policy.soft_value(choice, target_q))
        if config.td_clip is not None:
            targets = q + tf.clip_by_value(targets - q, -config.td_clip, config.td_clip)
        error = q - tf.stop_gradient(targets)
        loss = huber_loss(error) if config.td_loss == "huber" else 0.5 * tf.square(error)
        if config.num_quantiles:  # Dabney et al. (2018). One next action is chosen, by its mean
            samples = td_targets(batch, _quantiles_of(following, choice.sample(tf.zeros_like(target_q))))
            losses = quantile_huber_loss(_quantiles_of(outputs, batch.actions), samples, config.num_quantiles)
            loss = tf.reduce_sum(losses, axis=[1, 2]) / config.num_quantiles
        spread = tf.math.reduce_std(outputs.extras["q"], axis=1)
        return {"loss": batch.weights * loss, "td_error": error, "value": outputs.values, "q_spread": spread}

    def _build_act_with(self, theta: Tensor, inputs: Inputs, noise: Tensor, output_noise: Tensor) -> Tensor:
        q = noisy_q(self.forward(theta, inputs), output_noise)
        return self.policy.distribution(q, inputs.action_masks).sample(noise)

    def _build_divergence(self, theta: Tensor, other: Tensor, inputs: Inputs) -> Tensor:
        """The mean KL between softmax(Q) at two θ, by which parameter noise is sized."""
        first, second = (
            CategoricalPd(self.policy.pdtype.from_outputs(q, inputs.action_masks).flatparam())
            for q in (self.forward(each, inputs).extras["q"] for each in (theta, other))
        )
        return tf.reduce_mean(first.kl(second))
