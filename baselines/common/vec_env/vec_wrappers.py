"""Wrappers of a VecEnv that stack frames, keep scores, normalise, or pick one observation."""

import os
import time
from collections import deque
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from gymnasium import spaces

from baselines.common._validation import StepResult, checker, copied, with_raw_reward
from baselines.common.errors import UsageError
from baselines.common.logger import ResultsWriter
from baselines.common.math_util import Tree
from baselines.common.running_mean_std import RunningMeanStd, frozen_copy
from baselines.common.vec_env.vec_env import VecEnv, VecEnvObservationWrapper, VecEnvWrapper, map_last_observations
from baselines.common.wrappers import EpisodeCounter, checked_columns, of_the_same_kind, records_episodes


class VecFrameStack(VecEnvWrapper):
    """Joins the last `nstack` observations along the last axis, oldest first, padded with zeros."""

    def __init__(self, venv: VecEnv, nstack: int) -> None:
        super().__init__(venv)
        frame = self.observation_space
        if not isinstance(nstack, int | np.integer) or nstack < 1:
            raise UsageError(f"nstack is a number of frames, 1 or more, not {nstack!r}.")
        if not isinstance(frame, spaces.Box) or not frame.shape:
            raise UsageError(f"A frame stack needs Box observations, not {frame}. Flatten them.")
        self.nstack = nstack
        self._check, self._check_one = checker(frame, self.num_envs), checker(frame)
        self._width = frame.shape[-1]
        # Older frames may be padding, so their bounds must admit zero.
        low = np.concatenate([np.minimum(frame.low, 0)] * (nstack - 1) + [frame.low], axis=-1)
        high = np.concatenate([np.maximum(frame.high, 0)] * (nstack - 1) + [frame.high], axis=-1)
        dtype: Any = frame.dtype
        self.observation_space = of_the_same_kind(spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype), frame)
        self._stacks = np.zeros((self.num_envs, *low.shape), dtype)

    def reset(self) -> np.ndarray:
        self._stacks.fill(0)
        self._stacks[..., -self._width :] = self._check(self.venv.reset())
        return self._stacks.copy()

    def step_wait(self) -> StepResult:
        frames, rewards, dones, infos = super().step_wait()
        stacks, width = self._stacks, self._width
        # One flat move is many times faster than a strided one. What spills between rows lands in
        # the newest frame's place, and is overwritten.
        flat = stacks.reshape(-1)
        flat[:-width] = flat[width:]
        for index in np.flatnonzero(dones):
            if "terminal_observation" in infos[index]:
                stacks[index, ..., -width:] = self._check_one(infos[index]["terminal_observation"])
                infos[index]["terminal_observation"] = stacks[index].copy()
            stacks[index] = 0
        stacks[..., -width:] = self._check(frames)
        return stacks.copy(), rewards, dones, infos


class VecMonitor(VecEnvWrapper):
    """Adds `info["episode"]` with each episode's raw score, or that of a Monitor further inside.

    All environments share one file. `epret_buf` and `eplen_buf` hold the last `keep_buf` results.
    """

    def __init__(
        self,
        venv: VecEnv,
        filename: str | os.PathLike[str] | None = None,
        keep_buf: int = 0,
        info_keywords: Iterable[str] = (),
    ) -> None:
        super().__init__(venv)
        self.reports_episodes = True
        self.keep_buf, self.info_keywords = keep_buf, checked_columns(info_keywords)
        self.tstart, self.epcount = time.time(), 0
        self.epret_buf: deque[float] = deque(maxlen=keep_buf)
        self.eplen_buf: deque[int] = deque(maxlen=keep_buf)
        self._counter = EpisodeCounter(self.num_envs, records_episodes(venv))
        header = {"t_start": self.tstart}
        self.results_writer = ResultsWriter(filename, header, self.info_keywords) if filename else None

    def reset(self) -> Tree:
        self._counter.restart()
        return self.venv.reset()

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = super().step_wait()
        infos = list(infos)
        self._counter.add(0, rewards, dones, infos)
        for ended in self._counter.take():
            info = infos[ended.env_index]
            episode = dict(info["episode"]) if isinstance(info.get("episode"), dict) else {}
            episode.update(r=ended.score, l=ended.length, t=round(ended.time - self.tstart, 6))
            episode.update((name, copied(info[name])) for name in self.info_keywords if name in info)
            infos[ended.env_index] = {**info, "episode": episode}
            self.epcount += 1
            self.epret_buf.append(ended.score)
            self.eplen_buf.append(ended.length)
            if self.results_writer:
                self.results_writer.write_row(episode)
        return observations, rewards, dones, infos

    def close_extras(self) -> None:
        if self.results_writer:
            self.results_writer.close()


class VecNormalize(VecEnvWrapper):
    """Standardises observations (`ob`), and divides rewards by the return's deviation (`ret`).

    The statistics `ob_rms` and `ret_rms` are this process's own, and None for what is turned off.
    The original reward stays in `info["raw_reward"]`. `use_tf` is accepted and changes nothing.
    """

    def __init__(
        self,
        venv: VecEnv,
        ob: bool = True,
        ret: bool = True,
        clipob: float = 10.0,
        cliprew: float = 10.0,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        use_tf: bool = False,
    ) -> None:
        super().__init__(venv)
        if not (clipob > 0 and cliprew > 0 and 0 <= gamma <= 1 and epsilon >= 0):
            raise UsageError("VecNormalize needs clipob, cliprew > 0, 0 ≤ gamma ≤ 1 and epsilon ≥ 0.")
        self.clipob, self.cliprew, self.gamma, self.epsilon, self.use_tf = clipob, cliprew, gamma, epsilon, use_tf
        self.ob_rms: RunningMeanStd | None = None
        self.ret_rms = RunningMeanStd() if ret else None
        self.ret = np.zeros(self.num_envs)  # the discounted return of each episode under way
        if ob:
            space = self.observation_space
            if not isinstance(space, spaces.Box):
                raise UsageError(f"{space} is not a Box. Use VecExtractDictObs, or pass ob=False.")
            self.ob_rms = RunningMeanStd(shape=space.shape)
            # With a space of bytes, a replay buffer would round the observations to whole numbers.
            dtype: type = np.float64 if space.dtype == np.float64 else np.float32
            self.observation_space = of_the_same_kind(spaces.Box(-clipob, clipob, space.shape, dtype), space)

    def reset(self) -> Tree:
        self.ret = np.zeros(self.num_envs)
        return self._obfilt(self.venv.reset())

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = super().step_wait()
        observations = self._obfilt(observations)
        infos = list(map(with_raw_reward, infos, rewards.tolist()))
        if self.ob_rms is not None:
            map_last_observations(lambda last: self.normalize_obs(np.asarray(last)[None])[0], dones, infos)
        self.ret = self.ret * self.gamma + rewards
        if self.ret_rms is not None:
            self.ret_rms.update(self.ret)
            rewards = np.clip(rewards / np.sqrt(self.ret_rms.var + self.epsilon), -self.cliprew, self.cliprew)
        self.ret[dones] = 0.0
        return observations, rewards, dones, infos

    def normalize_obs(self, obs: Tree) -> Tree:
        """Normalise a batch by the present statistics, and leave them as they are."""
        # Through _obfilt, because subclasses change the formula there.
        statistics = self.ob_rms
        self.ob_rms = None if statistics is None else frozen_copy(statistics)
        try:
            return self._obfilt(obs)
        finally:
            self.ob_rms = statistics

    def _obfilt(self, obs: Tree) -> Tree:
        """Add a batch to the statistics, and normalise it."""
        if self.ob_rms is None:
            return obs
        self.ob_rms.update(obs)
        standardised = (obs - self.ob_rms.mean) / np.sqrt(self.ob_rms.var + self.epsilon)
        return np.clip(standardised, -self.clipob, self.clipob).astype(self.observation_space.dtype, copy=False)


class VecExtractDictObs(VecEnvObservationWrapper):
    """Shows only the entry `key` of each observation."""

    def __init__(self, venv: VecEnv, key: str) -> None:
        super().__init__(venv)
        self.key = key
        self.observation_space = cast(spaces.Dict, self.observation_space)[key]

    def process(self, obs: Tree) -> Tree:
        return obs[self.key]
