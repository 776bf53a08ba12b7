"""Environments with goals."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from baselines.common.off_policy import ReplayRunner


class Reach(gymnasium.Env):
    """Move a point to within 0.1 of a goal, in four dimensions, where random play almost never gets there."""

    observation_space = Dict({key: Box(-1, 1, (4,)) for key in ("observation", "achieved_goal", "desired_goal")})
    action_space = Box(-0.3, 0.3, (4,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.6, 0.6, (2, 4))
        return self.observe(), {}

    def observe(self):
        seen = {"observation": self.position, "achieved_goal": self.position, "desired_goal": self.goal}
        return {key: np.float32(value) for key, value in seen.items()}

    def step(self, action):
        self.position = np.clip(self.position + action, -1, 1)
        reward = float(Reach.compute_reward(self, self.position, self.goal, {}))
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (np.linalg.norm(achieved - desired, axis=-1) > 0.1)


gymnasium.register("Reach-v0", Reach, max_episode_steps=8)


class Counting(gymnasium.Env):
    """Achieves 100·episode + time, whatever is done. It pays 0 at the goal and −1 elsewhere, less info["toll"].

    The real goal is at the time `goal`. It ends there if `ends_at_goal`, and otherwise at 5 steps: by a time-out, or by
    a failure in every second episode.
    """

    observation_space = Dict(
        {key: Box(-np.inf, np.inf, (1,)) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = Box(-1, 1, (1,))

    def __init__(self, goal=50, ends_at_goal=False, first_episode=0):
        self.goal, self.ends_at_goal, self.episode = goal, ends_at_goal, first_episode

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), {}

    def observe(self):
        now, goal = np.float32(100 * self.episode + np.array([[self.time], [self.goal]]))
        return {"observation": now, "achieved_goal": now, "desired_goal": goal}

    def step(self, action):
        self.time += 1
        seen, is_there = self.observe(), self.time == self.goal
        info = {"toll": self.time / 8, "is_success": is_there, "note": "text"}
        terminated = (is_there and self.ends_at_goal) or (self.time == 5 and self.episode % 2 == 0)
        return seen, is_there - 1 - info["toll"], terminated, self.time == 5, info

    def compute_reward(self, achieved, desired, info):
        """For one row only, as many are written."""
        return float(achieved[0] == desired[0]) - 1 - info["toll"]


def drawn_batches(monkeypatch):
    """A list that gets every batch which a Runner draws."""
    seen, draw = [], ReplayRunner.draw

    def watched(runner):
        batch, slots = draw(runner)
        seen.append(batch)
        return batch, slots

    monkeypatch.setattr(ReplayRunner, "draw", watched)
    return seen
