"""Pieces of a training loop of the caller's own, from `common.runners`, `a2c.utils` and `ppo2`."""

import abc
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.math_util import discounted_sums
from baselines.common.runners import as_rows
from baselines.common.settings.formulas import ANNEALING, annealing


class AbstractEnvRunner(abc.ABC):
    """Resets `env`, and keeps what a rollout carries from one call of `run` to the next."""

    def __init__(self, *, env: Any, model: Any, nsteps: int) -> None:
        self.env, self.model, self.nsteps = env, model, nsteps
        self.nenv = getattr(env, "num_envs", 1)
        space = env.observation_space
        self.batch_ob_shape = (self.nenv * nsteps, *space.shape)
        self.obs = np.array(env.reset(), space.dtype).reshape(self.nenv, *space.shape)
        self.states = model.initial_state
        self.dones = [False] * self.nenv

    @abc.abstractmethod
    def run(self) -> Any:
        """Collect `nsteps` in each environment."""


class Scheduler:
    """`v`, constant or falling to zero over `nvalues` steps."""

    def __init__(self, v: float, nvalues: float, schedule: str) -> None:
        if schedule not in ANNEALING:
            raise UsageError(f"schedule is {' or '.join(ANNEALING)}, not {schedule!r}. Use PiecewiseSchedule for more.")
        self.v, self.nvalues, self.schedule, self.n = v, nvalues, schedule, 0

    def value(self) -> float:
        """The present value. Each call counts one step."""
        self.n += 1
        return self.value_steps(self.n - 1)

    def value_steps(self, steps: float) -> float:
        """The value after this many steps."""
        return self.v * annealing(self.schedule, 1 - steps / self.nvalues)


def discount_with_dones(rewards: Sequence[float], dones: Sequence[bool], gamma: float) -> list[float]:
    """The discounted return from each step to the end of its episode."""
    return list(discounted_sums(np.asarray(rewards), gamma * (1 - np.asarray(dones, float))))


def sf01(arr: np.ndarray) -> np.ndarray:
    """From [T, N, …] to rows, with each environment's steps together."""
    return as_rows(arr)


def safemean(xs: Sequence[float]) -> float:
    """The mean, or NaN of nothing."""
    return float(np.mean(xs)) if len(xs) else float("nan")


def constfn(val: float) -> Callable[[float], float]:
    """A schedule that is always `val`."""
    return lambda remaining: val


def make_path(f: str | os.PathLike[str]) -> None:
    """Make a folder and those above it, unless they exist."""
    Path(f).mkdir(parents=True, exist_ok=True)
