"""An environment in its own units: a battery that buys power when it is cheap, and sells it when it is dear.

python -m baselines.check --env=examples.battery:Battery-v0
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

CAPACITY = 1000  # kWh


class Battery(gymnasium.Env):
    """A step is an hour. It observes the charge in kWh, the price per MWh and the grid's load in kW."""

    observation_space = Box(0, np.float32([CAPACITY, 200, 37_000]))
    action_space = Box(-250, 250, (1,))  # kW sold; below zero, bought

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.charge = self.np_random.integers(24), 0.0
        return self.observe(), {}

    def step(self, action):
        sold = float(np.clip(float(action[0]), self.charge - CAPACITY, self.charge))
        reward = sold * self.price / 1000
        self.hour, self.charge = self.hour + 1, self.charge - sold
        return self.observe(), reward, False, False, {"traded": abs(sold)}

    def observe(self):
        load = 25_000 + 10_000 * np.sin(2 * np.pi * self.hour / 24) + self.np_random.uniform(-2000, 2000)
        self.price = (load - 10_000) / 150 + self.np_random.uniform(-15, 15)
        return np.float32([self.charge, self.price, load])


gymnasium.register("Battery-v0", Battery, max_episode_steps=48)
