"""An environment of your own in tensors, with which PPO2 and A2C compile their whole loop.

python -m baselines.run --env=examples.stock:Stock-v0 --num_env=32 --num_timesteps=300000
"""

import numpy as np
from gymnasium.spaces import Box, Discrete

from baselines.common.graph.tensorflow import tf
from baselines.common.tensor_env import TensorEnv


class Stock(TensorEnv):
    """A shop orders up to nine goods each day. They arrive the next morning, and up to six are asked for daily."""

    observation_space = Box(0, np.float32([20, 9]))
    action_space = Discrete(10)
    max_episode_steps = 50

    def __init__(self, price=3.0, rent=0.2):
        self.price, self.rent = price, rent

    def reset(self, noise):
        return {"shelf": tf.floor(10 * noise[:, 0]), "ordered": tf.zeros_like(noise[:, 0])}

    def step(self, state, action, noise):
        shelf = tf.minimum(state["shelf"] + state["ordered"], 20)
        sold = tf.minimum(shelf, tf.floor(7 * noise[:, 0]))
        ordered = tf.cast(action, tf.float32)
        profit = self.price * sold - ordered - self.rent * (shelf - sold)
        return {"shelf": shelf - sold, "ordered": ordered}, profit, False  # only the time limit ends an episode

    def observe(self, state):
        return tf.stack([state["shelf"], state["ordered"]], axis=1)


Stock.register("Stock-v0")
