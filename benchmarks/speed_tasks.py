"""Tasks and networks that are only timed. The peers import this file too, so it needs nothing but Gymnasium."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete


class Reach(gymnasium.Env):
    """Move a point to within 0.1 of a goal."""

    observation_space = Dict({key: Box(-1, 1, (4,)) for key in ("observation", "achieved_goal", "desired_goal")})
    action_space = Box(-0.3, 0.3, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._position, self._goal = self.np_random.uniform(-0.6, 0.6, (2, 4)).astype(np.float32)
        return self._observe(), {}

    def step(self, action):
        self._position = np.clip(self._position + action, -1, 1)
        return self._observe(), float(self.compute_reward(self._position, self._goal, {})), False, False, {}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.1)

    def _observe(self):
        return {"observation": self._position, "achieved_goal": self._position, "desired_goal": self._goal}


class Parts(gymnasium.Env):
    """An action of `count` parts, which are choices and numbers in turn."""

    observation_space = Box(-1, 1, (4,))

    def __init__(self, count):
        self.action_space = Dict({f"part{index}": Box(-1, 1) if index % 2 else Discrete(3) for index in range(count)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 4).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action["part0"]), False, False, {}


def keras_mlp(layers=2):
    import keras

    return keras.Sequential([keras.layers.Dense(64, "tanh") for _ in range(layers)])


gymnasium.register("Reach-v0", Reach, max_episode_steps=50)
gymnasium.register("Parts-v0", Parts, max_episode_steps=50)
