"""Environments with known answers, importable by workers."""

import os
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from baselines.common.errors import UsageError


class Counter(gymnasium.Env):
    """Counts from 1 in one reused array; the reward is the action. It reuses its info and mask too."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, length=3, terminates=True, truncates=False):
        self.observation_space = spaces.Box(1, 100, (1,), np.float32)
        self.action_space = spaces.Discrete(5)
        self.length, self.terminates, self.truncates = length, terminates, truncates
        self.count, self.mask, self.info, self.resets = np.ones(1, np.float32), np.zeros(5, bool), {}, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count[:] = 1
        self.resets += 1
        return self.count, {"resets": self.resets, "seed": -1 if seed is None else seed}

    def step(self, action):
        self.count += 1
        done = bool(self.count[0] > self.length)
        self.info.pop("episode", None)  # RecordEpisodeStatistics insists
        self.info["count"] = int(self.count[0])
        return self.count, float(action), done and self.terminates, done and self.truncates, self.info

    def action_masks(self):
        self.mask[:] = np.arange(5) < self.count
        return self.mask

    def render(self):
        return np.full((2, 2, 3), self.length, np.uint8)


class Nested(gymnasium.Env):
    """Random nested observations, in looser types than the space's, and a Dict action."""

    def __init__(self):
        pair = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 255, (2, 3), np.uint8)])
        self.observation_space = spaces.Dict(position=spaces.Box(0, 1, (2,), np.float32), pair=pair)
        self.action_space = spaces.Dict(push=spaces.Discrete(9))

    def observe(self):
        random = self.np_random
        return {
            "pair": [int(random.integers(-1, 2)), random.integers(256, size=(2, 3), dtype=np.uint16)],
            "position": random.random(2),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {"draw": self.np_random.random()}

    def step(self, action):
        return self.observe(), action["push"] / 3, self.np_random.random() < 0.2, self.np_random.random() < 0.2, {}


class Faulty(Counter):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.fail("constructor")
        if fault == "usage":
            raise UsageError("No such level. Use level 1.")

    def fail(self, place):
        if self.fault == place:
            raise KeyError(f"broken {place}")

    def reset(self, **arguments):
        self.fail("reset")
        return super().reset(**arguments)

    def step(self, action):
        self.fail("step")
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "hang":
            print("hanging", flush=True)
            time.sleep(600)
        return super().step(action)


class Reporter(Counter):
    """Describes its process, and leaves a file when it is closed."""

    def __init__(self, path=None):
        super().__init__()
        self.path = path

    def reset(self, **arguments):
        heavy = [name for name in ("tensorflow", "mpi4py") if name in sys.modules]
        return super().reset(**arguments)[0], {"pid": os.getpid(), "rank": os.getenv("PMI_RANK"), "heavy": heavy}

    def close(self):
        if self.path:
            Path(self.path).touch()
