"""Stacking recent observations."""

from typing import Any

import numpy as np
from gymnasium import spaces

from baselines.common._door.observations import fitter
from baselines.common._door.results import checked_batch
from baselines.common.errors import UsageError
from baselines.common.vec_env.vec_env import StepResult, VecEnv, VecEnvWrapper
from baselines.common.wrappers import of_the_same_kind


class VecFrameStack(VecEnvWrapper):
    """Joins the last `nstack` observations along the last axis, oldest first, with zeros before an episode's start."""

    def __init__(self, venv: VecEnv, nstack: int) -> None:
        super().__init__(venv)
        frame = self.observation_space
        if not isinstance(nstack, int | np.integer) or nstack < 1:
            raise UsageError(f"nstack is a number of frames, 1 or more, not {nstack!r}.")
        if not isinstance(frame, spaces.Box) or not frame.shape:
            raise UsageError(
                f"VecFrameStack stacks Box observations with at least one axis, not {frame}. "
                "Flatten them first, or pick one part of a Dict."
            )
        self.nstack = nstack
        self._fit, self._fit_one = fitter(frame, self.num_envs), fitter(frame)
        self._width = frame.shape[-1]
        # Older frames may be padding, so their bounds must admit zero.
        low = np.concatenate([np.minimum(frame.low, 0)] * (nstack - 1) + [frame.low], axis=-1)
        high = np.concatenate([np.maximum(frame.high, 0)] * (nstack - 1) + [frame.high], axis=-1)
        dtype: Any = frame.dtype
        self.observation_space = of_the_same_kind(spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype), frame)
        self._stacks = np.zeros((self.num_envs, *low.shape), dtype)

    def reset(self) -> np.ndarray:
        self._stacks.fill(0)
        self._stacks[..., -self._width :] = self._fit(self.venv.reset())
        return self._stacks.copy()

    def step_wait(self) -> StepResult:
        frames, rewards, dones, infos = checked_batch(self.venv.step_wait(), self.num_envs)
        stacks, width = self._stacks, self._width
        # One flat move is many times faster than a strided one. What spills between rows lands in the newest frame's
        # place, and is overwritten.
        flat = stacks.reshape(-1)
        flat[:-width] = flat[width:]
        for index in np.flatnonzero(dones):
            if "terminal_observation" in infos[index]:
                stacks[index, ..., -width:] = self._fit_one(infos[index]["terminal_observation"])
                infos[index]["terminal_observation"] = stacks[index].copy()
            stacks[index] = 0
        stacks[..., -width:] = self._fit(frames)
        return stacks.copy(), rewards, dones, infos
