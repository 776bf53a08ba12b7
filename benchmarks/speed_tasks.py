"""Tasks that are only timed. The peers import this file too, so it needs nothing but Gymnasium."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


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


gymnasium.register("Reach-v0", Reach, max_episode_steps=50)
