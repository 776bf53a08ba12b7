"""Environments with Dict and Tuple actions, which fail on any action that is invalid or masked."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

# Of every kind, nested, and not in sorted order.
EVERYTHING = Dict(
    [
        ("valves", Tuple([MultiBinary(2), Box(0, 5, (), np.int64), MultiDiscrete([2, 2], start=[3, 3])])),
        ("setpoint", Box(100, 300, (1, 2), np.float64)),
        ("mode", Discrete(3, start=-1)),
    ]
)
BOXES = Dict([("speed", Box(100, 300, (2,))), ("arm", Tuple([Box(-0.01, 0.01, ())]))])


class Strict(gymnasium.Env):
    """With `masked`, the observation's sign says which mode is forbidden."""

    observation_space = Box(-1, 1, (2,))

    def __init__(self, action_space=EVERYTHING, masked=False):
        self.action_space, self.masked = action_space, masked

    def observe(self):
        self.seen = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.seen, {"action_mask": self.mask_for(self.seen)} if self.masked else {}

    @staticmethod
    def mask_for(seen):
        return {"mode": np.int8([seen[0] > 0, 1, seen[0] <= 0])}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action), action
        assert not self.masked or self.mask_for(self.seen)["mode"][action["mode"] + 1], "masked"
        self.time += 1
        seen, info = self.observe()
        return seen, float(seen[1]), False, self.time == 5, info


class Plant(gymnasium.Env):
    """Each order needs its own mode, and a set-point that rises with its size. The best score is 10."""

    observation_space = Dict(order=Discrete(3), size=Box(0, 1, ()))
    action_space = Dict(mode=Discrete(3, start=1), setpoint=Box(150, 250, (1,)))

    @staticmethod
    def best(seen):
        return {"mode": 3 - seen["order"], "setpoint": np.float32([170 + 60 * seen["size"]])}

    def observe(self):
        self.seen = {"order": self.np_random.integers(3), "size": np.float32(self.np_random.random())}
        return self.seen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        best, self.time = self.best(self.seen), self.time + 1
        reward = (action["mode"] == best["mode"]) - ((action["setpoint"][0] - best["setpoint"][0]) / 30) ** 2
        return self.observe(), float(reward), self.time == 10, False, {}
