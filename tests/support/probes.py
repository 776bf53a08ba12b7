"""Tiny environments whose right answers are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple


class Constant(gymnasium.Env):
    """One observation and a reward of 1, until `length` steps end it in the given way."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, action_space=None, length=5, terminated=False, truncated=True):
        self.action_space = action_space or Discrete(2)
        self.length, self.ending = length, (terminated, truncated)

    def observe(self):
        return np.ones(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        ending = self.ending if self.time == self.length else (False, False)
        return self.observe(), 1.0, *ending, {}


class Chain(Constant):
    """Three states in a row, with a reward only for leaving the last. Every other ending is also at a time limit.

    The last state is shown again at the end, so counting its future after either kind of ending raises its value.
    """

    observation_space = Discrete(3)

    def __init__(self, action_space=None):
        super().__init__(action_space, length=3, terminated=True, truncated=False)

    def observe(self):
        return min(self.time, 2)

    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        if terminated:
            self.ending = (True, not truncated)
        return observation, float(terminated), terminated, truncated, info


class Identity(gymnasium.Env):
    """Shows one of two cues, and pays for the action that belongs to it."""

    observation_space = Discrete(2, start=5)

    def __init__(self, action_space, targets):
        self.action_space, self.targets = action_space, targets

    def show(self, cue):
        return 5 + cue

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.show(self.cue), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        error = np.abs(np.asarray(action, float) - self.targets[self.cue])
        reward = -np.mean(error if isinstance(self.action_space, Box) else error > 0)
        return self.show(self.cue), reward, True, False, {}


class NestedIdentity(Identity):
    """The cue is in an image, or else in a vector, so a network must read both."""

    observation_space = Dict(image=Box(0, 255, (20, 20, 1), np.uint8), rest=Tuple([Box(-9, 9, (2,)), Discrete(2)]))

    def show(self, cue, in_image=None):
        in_image = int(self.np_random.integers(2)) if in_image is None else in_image
        image = np.zeros((20, 20, 1), np.uint8)
        image[10 * cue : 10 * cue + 10] = 255 * in_image
        return {"image": image, "rest": (np.float32([(2 * cue - 1) * (1 - in_image), 0]), in_image)}


class Drift(gymnasium.Env):
    """Observations far from zero that follow the actions. `stream` replaces the seed, to match copies across runs."""

    observation_space = Box(-np.inf, np.inf, (3,))

    def __init__(self, action_space=None, stream=None, length=7):
        self.action_space, self.stream, self.length = action_space or Discrete(3), stream, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if seed is None or self.stream is None else self.stream)
        self.time, self.position = 0, self.np_random.normal(size=3)
        return self.observe(), {}

    def observe(self):
        return np.float32(3 + 2 * self.position)

    def step(self, action):
        self.time += 1
        self.position = 0.8 * self.position + 0.3 * np.mean(action) + 0.3 * self.np_random.normal(size=3)
        info = {"time": self.time, "label": 'a,"b"\nc', "is_success": self.time % 2 == 1}
        return self.observe(), -(self.position[0] ** 2), False, self.time == self.length, info


class PixelDrift(Drift):
    """The same as a colour image that every network takes."""

    observation_space = Box(0, 255, (36, 36, 3), np.uint8)

    def observe(self):
        return np.uint8(np.indices((36, 36, 3)).sum(0) * np.abs(super().observe()) % 256)


class Faulty(Drift):
    """At its `step`-th step it raises, or emits a number that is not finite."""

    def __init__(self, fault, step, action_space=None):
        super().__init__(action_space)
        self.fault, self.steps_left = fault, step

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left == 0:
            if self.fault == "raise":
                raise ZeroDivisionError("the simulator broke")
            observation, reward = (
                (observation * np.nan, reward) if self.fault == "observation" else (observation, np.inf)
            )
        return observation, reward, *rest


class Recall(gymnasium.Env):
    """Shows a cue, then blanks, and pays for naming the cue at the fourth step."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def show(self, value):
        return np.float32([value])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.show(2 * self.cue - 1), {}

    def step(self, action):
        self.time += 1
        return self.show(0), float(self.time == 4 and action == self.cue), self.time == 4, False, {}


class PixelRecall(Recall):
    observation_space = Box(0, 255, (36, 36, 1), np.uint8)

    def show(self, value):
        image = np.zeros((36, 36, 1), np.uint8)
        image[:18], image[18:] = 255 * (value < 0), 255 * (value > 0)
        return image


class Masked(Drift):
    """Allows a random half of its actions, and fails on any other."""

    def __init__(self, action_space=None):
        super().__init__(action_space or Discrete(3))
        self.sizes = np.ravel(getattr(self.action_space, "nvec", getattr(self.action_space, "n", None)))

    def observe(self):
        self.allowed = [self.np_random.permutation(np.arange(size) < (size + 1) // 2) for size in self.sizes]
        return super().observe()

    def action_masks(self):
        return np.concatenate(self.allowed)

    def step(self, action):
        assert all(allowed[choice] for allowed, choice in zip(self.allowed, np.ravel(action), strict=True)), "masked"
        return super().step(action)


class Repeating(Drift):
    """Every episode has the same noise, so that a run that restarts its episodes meets what it would have met."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)
