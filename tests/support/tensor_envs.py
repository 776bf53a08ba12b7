"""Small environments in tensors."""

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from baselines.common.graph.tensorflow import tf
from baselines.common.tensor_env import TensorEnv


class Wander(TensorEnv):
    """A noisy walk with true endings and time-outs. Nothing in it magnifies rounding."""

    observation_space = Dict(place=Box(-np.inf, np.inf, (2,)), day=Discrete(3, start=1))
    action_space, noise_size, max_episode_steps = Box(-1, 1, (2,)), 3, 7

    def __init__(self, action_space=None):
        self.action_space = action_space or self.action_space

    def reset(self, noise):
        return {"place": 4 + noise[:, :2], "day": tf.ones_like(noise[:, 0], tf.int32)}

    def step(self, state, action, noise):
        push = tf.reshape(tf.cast(action, tf.float32), [noise.shape[0], -1])
        place = 0.9 * state["place"] + push + noise[:, :2]
        return {"place": place, "day": state["day"] % 3 + 1}, place[:, 0] - place[:, 1] + 1, noise[:, 2] < 0.1


class Breaking(TensorEnv):
    """It counts its steps, and at the fifth one thing goes wrong."""

    observation_space, action_space = Dict(count=Box(0, 9, ()), kind=Discrete(2)), Discrete(2)

    def __init__(self, what):
        self.what = what

    def reset(self, noise):
        return tf.zeros_like(noise[:, 0])

    def step(self, state, action, noise):
        return state + 1, self._unless_broken("reward", state + 1, np.nan), False

    def observe(self, state):
        kind = tf.cast(self._unless_broken("kind", state, 2.0), tf.int32)
        return {"count": self._unless_broken("count", state, np.inf), "kind": kind}

    def _unless_broken(self, what, count, value):
        return tf.where((count == 5) & (what == self.what), value, 0.0)
