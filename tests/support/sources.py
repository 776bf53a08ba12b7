"""One environment in each form that `env` can take, and a scripted environment to put there."""

import contextlib
import functools
import random

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from baselines.common.environments import open_environment
from baselines.common.settings.config import RunConfig
from baselines.common.stepper import Stepper
from baselines.common.vec_env import DummyVecEnv, VecEnv

PARTS = ("observation", "reward", "terminated", "truncated", "info")


class Scripted(gymnasium.Env):
    """Pays 1 a step until a time-out at step 4. At step `at`, or else always, it gives the `changes` instead."""

    action_space = Discrete(2)

    def __init__(self, space=None, at=None, **changes):
        self.observation_space, self.at, self.changes = space or Box(0, 9, (3,)), at, changes
        self.observation_space.seed(0)
        self.usual = self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.usual, {}

    def step(self, action):
        self.time += 1
        changes = self.changes if self.at in (None, self.time) else {}
        usual = dict(zip(PARTS, (self.usual, 1.0, False, self.time == 4, {}), strict=True))
        return changes.get("whole", tuple((usual | changes).values()))


class GlobalDraws(Scripted):
    """Shows a draw from `np.random`, one from `random`, and one that its constructor made."""

    def __init__(self, layout=None, action_space=None):
        super().__init__()
        self.layout, self.action_space = np.random.random() if layout is None else layout, action_space or Discrete(2)

    def step(self, action):
        observation = np.float32([np.random.random(), random.random(), self.layout])
        return observation, float(observation.sum()), *super().step(action)[2:]


class OwnVecEnv(VecEnv):
    """A user's VecEnv, which converts nothing and reuses its buffers."""

    def __init__(self, factories):
        self.envs = [make() for make in factories]
        super().__init__(len(self.envs), self.envs[0].observation_space, self.envs[0].action_space)
        self.dones = np.zeros(self.num_envs, bool)

    def reset(self):
        return [env.reset()[0] for env in self.envs]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        results = [list(env.step(action)) for env, action in zip(self.envs, self.actions, strict=True)]
        for index, result in enumerate(results):
            self.dones[index] = result[2] or result[3]
            if self.dones[index]:
                result[4] = result[4] | {"terminal_observation": result[0], "TimeLimit.truncated": not result[2]}
                result[0] = self.envs[index].reset()[0]
        observations, rewards, *_, infos = map(list, zip(*results, strict=True))
        return observations, rewards, self.dones, infos


class Duck:
    """The same, of another library."""

    def __init__(self, factories):
        own = OwnVecEnv(factories)
        self.num_envs, self.observation_space, self.action_space = own.num_envs, own.observation_space, own.action_space
        self.reset, self.step, self.envs = own.reset, own.step, own.envs


def registered(make):
    """An id, whose environments lie beneath Gymnasium's own wrappers."""
    gymnasium.registry["Scripted-v0"] = gymnasium.envs.registration.EnvSpec(
        "Scripted-v0", lambda: make(), max_episode_steps=99
    )
    return "Scripted-v0"


# Each takes a factory, and gives `env` with its settings.
SOURCES = {
    "factory": lambda make: (make, {}),
    "id": lambda make: (registered(make), {}),
    "object": lambda make: (make(), {}),
    "made": lambda make: (gymnasium.make(registered(make)), {}),
    "workers": lambda make: (make, {"num_workers": 1}),
    "scaled": lambda make: (make, {"reward_scale": 0.5}),
    "dummy": lambda make: (DummyVecEnv([make]), {}),
    "own": lambda make: (OwnVecEnv([make]), {}),
    "own scaled": lambda make: (OwnVecEnv([make]), {"reward_scale": 0.5}),
    "duck": lambda make: (Duck([make]), {}),
    "gymnasium": lambda make: (SyncVectorEnv([make]), {}),
    "same step": lambda make: (SyncVectorEnv([make], autoreset_mode=AutoresetMode.SAME_STEP), {}),
}
SINGLES = ("factory", "id", "object", "made", "scaled", "dummy")
VECTORS = ("own", "own scaled", "duck")


@contextlib.contextmanager
def stepping(source, make, **settings):
    """A stepper that has been reset, on the environments of `make` in the form `source`."""
    env, more = SOURCES[source](make)
    config = RunConfig(**more | settings)
    with contextlib.closing(open_environment(env, config, seed=0, cores=1)) as opened:
        stepper = Stepper(opened.venv, config)
        stepper.reset()
        yield stepper


def play(source, settings=None, steps=4, **script):
    """The stepper and its transitions, after some steps in a `Scripted`."""
    with stepping(source, functools.partial(Scripted, **script), **settings or {}) as stepper:
        return stepper, [stepper.step(np.zeros(stepper.num_envs, int)) for _ in range(steps)]
