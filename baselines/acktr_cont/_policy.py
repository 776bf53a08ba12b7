"""A Gaussian policy on two consecutive observations, and a critic that also sees that policy and the clock."""

import numpy as np
import optree
from gymnasium.spaces import Box, flatdim

from baselines.acktr_cont.defaults import Config
from baselines.common.distributions import LOGSTD, DiagGaussianPd
from baselines.common.errors import UsageError
from baselines.common.graph.initializers import column_normalized, constant
from baselines.common.graph.layers import fc, variable
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import encoded
from baselines.common.models import build_network, flat_features
from baselines.common.policies import Inputs, Outputs, Policy
from baselines.common.spaces import Spaces, center_and_radius, is_image

_CRITIC_UNITS = (64, 64)
_STEPS_PER_CLOCK_UNIT = 10


def critic(features: Tensor) -> Tensor:
    """Values [rows], from the policy's extra output "critic_features"."""
    with tf.compat.v1.variable_scope("vf"):
        for number, units in enumerate(_CRITIC_UNITS, start=1):
            features = tf.nn.elu(fc(features, f"h{number}", units, initializer=column_normalized()))
        return fc(features, "hfinal", 1, initializer=column_normalized())[:, 0]


class GaussianPolicy(Policy):
    """The state holds the previous observation and the step's number. No weight affects it, so rows are independent."""

    def __init__(self, spaces: Spaces, config: Config) -> None:
        super().__init__(spaces)
        parts = optree.tree_leaves(spaces.observation_parts)
        if not isinstance(spaces.action, Box):
            raise UsageError(f"acktr_cont needs Box actions, not {spaces.action}. Use acktr.")
        if any(map(is_image, parts)):
            raise UsageError(f"acktr_cont reads vectors, and {spaces.observation} holds an image. Use acktr.")
        self._network = build_network(config.network, config.network_kwargs)
        if self._network.state_size:
            raise UsageError("acktr_cont does not support recurrent networks. Use ppo2 or a2c, or frame_stack.")
        self.state_size = sum(map(flatdim, parts)) + 1
        self._initial_logstd = constant(np.log(config.initial_deviation))
        bounds = spaces.action if config.rescale_actions else Box(-1, 1, spaces.action.shape)
        self._center, self._radius = map(np.ravel, center_and_radius(bounds))

    def build(self, inputs: Inputs) -> Outputs:
        with encoded(self.spaces, inputs.observations) as x:
            current = flat_features(x)
        states = tf.where(inputs.episode_starts[:, None], 0.0, inputs.states)
        both, time = tf.concat([current, states[:, :-1]], axis=1), states[:, -1:]
        with tf.compat.v1.variable_scope("pi"):
            latent = self._network(both)
        mean = fc(latent, "pi", self.pdtype.size, initializer=column_normalized(0.1))
        logstd = variable(LOGSTD, (1, self.pdtype.size), self._initial_logstd)

        deviation = tf.exp(logstd) + tf.zeros_like(mean)
        features = tf.concat([both, mean, deviation, time / _STEPS_PER_CLOCK_UNIT, tf.ones_like(time)], axis=1)
        return Outputs(
            DiagGaussianPd(self._center + self._radius * mean, logstd + np.log(self._radius)),
            critic(features),
            tf.concat([current, time + 1], axis=1),
            {"critic_features": features},
        )
