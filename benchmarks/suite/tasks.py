"""The suite's tasks, under ids that no preset knows. The peers import this file too, so it needs only Gymnasium."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from benchmarks import awkward_tasks, third_party_tasks

RACED = ("ppo2", "sac", "td3", "deepq")
OTHERS = ("trpo_mpi", "a2c", "acktr", "tqc", "pqn", "qrdqn", "crossq", "ars")
_CONTINUOUS = ("sac", "td3", "tqc", "crossq")
FLAGS = {"qrdqn": ["alg=deepq", "num_quantiles=25"]}  # for a name that is not an algorithm's


class Dosing(gymnasium.Env):
    """Keep a tank's level at a wish for a batch of 20 steps, which ends by `terminated` and shows no clock."""

    observation_space = Box(0, 20, (2,))
    action_space = Box(0, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.level, self.wish), self.steps = self.np_random.uniform(2, 8, 2), 0
        return np.float32([self.level, self.wish]), {}

    def step(self, action):
        self.level, self.steps = 0.7 * self.level + float(action[0]), self.steps + 1
        reward = 10 - abs(self.level - self.wish)
        self.wish = self.np_random.uniform(2, 8) if self.np_random.random() < 0.2 else self.wish
        return np.float32([self.level, self.wish]), reward, self.steps == 20, False, {}


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env] | str  # or the id of one of Gymnasium's
    is_discrete: bool
    target: float  # for the mean training score of the last `window` episodes
    limit: int | None = None  # on an episode's steps, where `make` sets none
    window: int = 20
    on_policy_target: float | None = None

    def target_for(self, alg: str) -> float:
        return self.target if alg in _CONTINUOUS or self.on_policy_target is None else self.on_policy_target

    def suits(self, alg: str) -> bool:
        return alg not in _CONTINUOUS if self.is_discrete else alg not in ("deepq", "qrdqn", "pqn")


# The targets were fixed before any race. They are the usual marks for "solved" where a task has one. On Thermostat,
# Dosing and Mirror they lie 90% of the way from random play to a good rule.
TUNING = {
    "CartPole": Task("CartPole-v1", True, 475),
    "MountainCar": Task("MountainCar-v0", True, -130),
    "Pendulum": Task("Pendulum-v1", False, -200),
    "LunarLanderContinuous": Task("LunarLanderContinuous-v3", False, 200),
    "HalfCheetah": Task("HalfCheetah-v5", False, 4000, window=10, on_policy_target=1400),
    "Thermostat": Task(awkward_tasks.Thermostat, False, -16, 50),
    "Dosing": Task(Dosing, False, 192),
    "Breakout": Task(functools.partial(third_party_tasks.minatar, "breakout"), True, 8, window=100),
    "MiniGridEmpty": Task(third_party_tasks.empty_room, True, 0.9),
}
HELD_OUT = {
    "Acrobot": Task("Acrobot-v1", True, -100),
    "MountainCarContinuous": Task("MountainCarContinuous-v0", False, 85),
    "LunarLander": Task("LunarLander-v3", True, 200),
    "Hopper": Task("Hopper-v5", False, 1000),
    "Reacher": Task("Reacher-v5", False, -6, window=50),
    "InvertedDoublePendulum": Task("InvertedDoublePendulum-v5", False, 8000),
    "Mirror": Task(awkward_tasks.Mirror, False, -0.03, 50),
    "SpaceInvaders": Task(third_party_tasks.space_invaders, True, 25, window=100),
    "MiniGridDoorKey": Task(functools.partial(third_party_tasks.minigrid, "DoorKey-5x5"), True, 0.9),
}
TASKS = TUNING | HELD_OUT
BUDGET = 1_000_000  # ours with no flags, and so the peers' at their defaults


def env_id(name: str) -> str:
    return f"{__name__}:Suite{list(TASKS).index(name)}-v0"


def _made(name: str) -> gymnasium.Env:
    make = TASKS[name].make
    return gymnasium.make(make).unwrapped if isinstance(make, str) else make()


for number, (name, task) in enumerate(TASKS.items()):
    limit = gymnasium.spec(task.make).max_episode_steps if isinstance(task.make, str) else task.limit
    gymnasium.register(
        f"Suite{number}-v0", functools.partial(_made, name), max_episode_steps=limit, disable_env_checker=True
    )
