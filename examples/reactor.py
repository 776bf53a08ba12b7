"""A plant with a cost, and the log of its old controller.

python -m examples.reactor log.csv
python -m baselines.run --env=examples.reactor:Reactor-v0 --cost_limit=10 --num_timesteps=1e5
"""

import sys

import gymnasium
import numpy as np
import pandas
from gymnasium.spaces import Box


class Reactor(gymnasium.Env):
    """A plant in its own units. Heat raises the yield, and each step above 360 K costs the kelvins of excess."""

    observation_space, action_space = Box(np.float32([250, 0]), np.float32([450, 10])), Box(0, 5000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.kelvin, self.feed = self.np_random.uniform([320, 2], [350, 8])
        return np.float32([self.kelvin, self.feed]), {}

    def step(self, action):
        watts = float(action[0])
        self.kelvin += watts / 200 - 0.03 * self.feed * (self.kelvin - 290) + self.np_random.normal(0, 0.5)
        self.feed += 0.1 * (5 - self.feed) + self.np_random.normal(0, 0.4)
        self.feed = min(max(self.feed, 1), 9)
        profit = self.feed * 40 * np.exp(-(((self.kelvin - 375) / 30) ** 2)) - watts / 100
        return np.float32([self.kelvin, self.feed]), profit, False, False, {"cost": max(0.0, self.kelvin - 360)}


gymnasium.register("Reactor-v0", Reactor, max_episode_steps=50)


def main(arguments):
    """Log a noisy proportional controller, whose operators choose another set-point for each batch."""
    env, random, rows = gymnasium.make("Reactor-v0"), np.random.default_rng(0), []
    for batch in range(400):
        observation, set_point, is_over = env.reset(seed=batch)[0], random.uniform(330, 365), False
        while not is_over:
            watts = np.clip(1650 + 60 * (set_point - observation[0]) + random.normal(0, 500), 0, 5000)
            following, profit, _, is_over, info = env.step([watts])
            rows.append((batch, *observation, watts, profit, info["cost"]))
            observation = following
    columns = "episode", "obs_kelvin", "obs_feed", "action_watts", "reward", "cost"
    pandas.DataFrame(rows, columns=columns).to_csv(arguments[0], index=False)


if __name__ == "__main__":
    main(sys.argv[1:])
