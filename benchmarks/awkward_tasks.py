"""Small tasks in awkward units, each with a rule that plays it well. Only Gymnasium is needed to import them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import examples.battery  # noqa: F401 (registers its id)


class Thermostat(gymnasium.Env):
    """Set 15 to 30 °C, so that a room which follows slowly meets a changing wish. It also sees the outdoors."""

    observation_space = Box(-10, 40, (3,))
    action_space = Box(15, 30, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.room, self.wish, self.outdoors = self.np_random.uniform([15, 18, -10], [30, 26, 35])
        return np.float32([self.room, self.wish, self.outdoors]), {}

    def step(self, action):
        self.room += 0.5 * (float(action[0]) - self.room) + 0.05 * (self.outdoors - self.room)
        reward = -abs(self.room - self.wish)
        if self.np_random.random() < 0.1:
            self.wish = self.np_random.uniform(18, 26)
        return np.float32([self.room, self.wish, self.outdoors]), reward, False, False, {}


class Mirror(gymnasium.Env):
    """Turn a mirror about two axes by up to 0.001 rad a step, to keep a drifting beam on its target."""

    observation_space = Box(-0.01, 0.01, (2,))
    action_space = Box(-0.001, 0.001, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error = self.np_random.uniform(-0.004, 0.004, 2)
        return np.float32(self.error), {}

    def step(self, action):
        self.error = np.clip(self.error + action + self.np_random.normal(0, 1e-4, 2), -0.01, 0.01)
        return np.float32(self.error), -float(np.linalg.norm(self.error)), False, False, {}


class Warehouse(gymnasium.Env):
    """Order up to 10,000 pieces a day. Each costs 7 and sells for 12, and half of those left over spoil."""

    observation_space = Dict(stock=Box(0, 20_000, (1,)), forecast=Box(0, 10_000, (1,)), weekday=Discrete(7))
    action_space = Box(0, 10_000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.weekday = 0.0, int(self.np_random.integers(7))
        return self.observe(), {}

    def step(self, action):
        ordered, demand = float(action[0]), self.forecast * self.np_random.uniform(0.9, 1.1)
        sold = min(self.stock + ordered, demand)
        self.stock, self.weekday = (self.stock + ordered - sold) / 2, (self.weekday + 1) % 7
        return self.observe(), 12 * sold - 7 * ordered, False, False, {}

    def observe(self):
        self.forecast = self.np_random.uniform(500, 4000) * (2 if self.weekday >= 5 else 1)
        return {"stock": np.float32([self.stock]), "forecast": np.float32([self.forecast]), "weekday": self.weekday}


for task in (Thermostat, Mirror, Warehouse):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=50)

# From an observation to an action, which is then clipped to its bounds.
RULES = {
    "Thermostat-v0": lambda seen: [2 * seen[1] - seen[0] - 0.1 * (seen[2] - seen[0])],
    "Battery-v0": lambda seen: [250 if seen[1] > 145 else -250 if seen[1] < 55 else 0],
    "Mirror-v0": lambda seen: -seen,
    "Warehouse-v0": lambda seen: seen["forecast"] - seen["stock"],
}
