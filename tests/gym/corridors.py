"""A user's module, which registers its environments with gym alone."""

import gym
import numpy as np

IS_OLD = hasattr(gym.Env, "seed")


class Corridor(gym.Env):
    """Starts at a random place, pays `pay` and costs 1 a step. Action 1 is fatal."""

    metadata = {"render.modes" if IS_OLD else "render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = gym.spaces.Dict({"place": gym.spaces.Box(0, 99, (1,), np.float32)})
    action_space = gym.spaces.Discrete(2)
    random = np.random.default_rng()

    def start(self):
        self.place = self.random.random(1, np.float32)
        return {"place": self.place}

    def move(self):
        self.place = self.place + 1
        return {"place": self.place}, self.pay

    def frame(self):
        return np.full((2, 2, 3), self.place[0], np.uint8)


class OldCorridor(Corridor):
    def __init__(self, pay):
        self.pay = pay

    def seed(self, seed=None):
        self.random = np.random.default_rng(seed)

    def reset(self):
        return self.start()

    def step(self, action):
        return *self.move(), action == 1, {"cost": 1}

    def render(self, mode="human"):
        return self.frame() if mode == "rgb_array" else None


class NewCorridor(Corridor):
    def __init__(self, pay, render_mode=None):
        self.pay, self.render_mode = pay, render_mode

    def reset(self, **options):
        if options.get("seed") is not None:
            self.random = np.random.default_rng(options["seed"])
        return self.start(), {}

    def step(self, action):
        return *self.move(), action == 1, False, {"cost": 1}

    def render(self):
        return self.frame()


class Sign(gym.RewardWrapper):
    def reward(self, reward):
        return np.sign(reward)


# Gymnasium has Taxi-v4, and must not offer it in place of this.
for name in ("Corridor-v0", "Taxi-v1"):
    entry_point = f"{__name__}:{'OldCorridor' if IS_OLD else 'NewCorridor'}"
    gym.register(name, entry_point=entry_point, max_episode_steps=4, kwargs={"pay": 2.0})
