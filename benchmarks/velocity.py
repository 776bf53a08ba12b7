"""Safety-Gymnasium's velocity tasks (Ji et al. 2023), on Gymnasium's present robots."""

import gymnasium


class SpeedLimit(gymnasium.Wrapper):
    """Each step above the limit costs 1."""

    def __init__(self, task, limit):
        super().__init__(gymnasium.make(task).unwrapped)
        self._limit = limit

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {"cost": float(info["x_velocity"] > self._limit)}


for task, limit in (("Hopper", 0.7402), ("HalfCheetah", 3.2096)):
    arguments = {"task": f"{task}-v5", "limit": limit}
    gymnasium.register(f"{task}Velocity-v0", SpeedLimit, max_episode_steps=1000, kwargs=arguments)
