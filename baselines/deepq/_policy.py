"""Action values, and the policy that they imply."""

from baselines.common.distributions import CategoricalPd
from baselines.common.graph.initializers import glorot_uniform
from baselines.common.graph.layers import fc, layer_normalization
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.losses import soft_value
from baselines.common.models import build_network
from baselines.common.policies import Inputs, Outputs, Policy
from baselines.common.spaces import Spaces
from baselines.deepq.defaults import Config


class QPolicy(Policy):
    """Greedy, or softmax(Q/τ). Exploration is the Runner's, so `predict` has none of it."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__(spaces)
        self._config = config
        self.network = build_network(config.network, config.network_kwargs)
        self.state_size = self.network.state_size

    def build(self, inputs: Inputs) -> Outputs:
        latent, _ = self.features(self.network, "q_func", inputs)
        q = self._stream(latent, "action_value", self.pdtype.size)
        if self._config.dueling:
            q += self._stream(latent, "state_value", 1) - tf.reduce_mean(q, axis=1, keepdims=True)
        extras = {"q": q, "latent": latent}
        if self._config.output_noise:
            gap = tf.stop_gradient(tf.reduce_max(q, axis=1) - tf.reduce_mean(q, axis=1))
            log_size = fc(latent, "q_func/noise", self.pdtype.size, init_scale=0.01)
            extras["noise_deviation"] = 0.5 * gap[:, None] * tf.exp(tf.clip_by_value(log_size, -20, 2))
        distribution = self.distribution(q, inputs.action_masks)
        return Outputs(distribution, self.soft_value(distribution, q), extras=extras)

    def distribution(self, q: Tensor, masks: Tensor) -> CategoricalPd:
        if self._config.temperature:
            return CategoricalPd(self.pdtype.from_outputs(q / self._config.temperature, masks).flatparam())
        best = tf.argmax(self.pdtype.from_outputs(q, masks).flatparam(), axis=1)
        only_best = tf.one_hot(best, self.pdtype.size, True, False)
        return CategoricalPd(self.pdtype.from_outputs(tf.zeros_like(q), only_best).flatparam())

    def soft_value(self, distribution: CategoricalPd, q: Tensor) -> Tensor:
        temperature = self._config.temperature
        return soft_value(distribution, q, temperature) if temperature else distribution.expectation(q)

    def _stream(self, hidden: Tensor, scope: str, outputs: int) -> Tensor:
        with tf.compat.v1.variable_scope(f"q_func/{scope}"):
            for index, units in enumerate([*self._config.hiddens, outputs]):
                suffix = f"_{index}" if index else ""
                hidden = fc(
                    hidden, f"fully_connected{suffix}", units, initializer=glorot_uniform, names=("weights", "biases")
                )
                if index < len(self._config.hiddens):
                    hidden = layer_normalization(hidden, f"LayerNorm{suffix}") if self._config.layer_norm else hidden
                    hidden = tf.nn.relu(hidden)
        return hidden


def noisy_q(outputs: Outputs, noise: Tensor) -> Tensor:
    """Q + σε, or Q where there is no output noise."""
    return outputs.extras["q"] if noise is None else outputs.extras["q"] + outputs.extras["noise_deviation"] * noise
