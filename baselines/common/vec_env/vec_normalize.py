"""Running normalisation of a VecEnv's observations and rewards."""

import numpy as np
from gymnasium import spaces

from baselines.common._door.infos import raw_reward, with_raw_reward
from baselines.common._door.results import checked_batch
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.running_mean_std import RunningMeanStd, frozen_copy
from baselines.common.vec_env.vec_env import StepResult, VecEnv, VecEnvWrapper, endings
from baselines.common.wrappers import of_the_same_kind


class VecNormalize(VecEnvWrapper):
    """Standardises observations (`ob`), and divides rewards by the deviation of the discounted return (`ret`).

    The statistics, `ob_rms` and `ret_rms`, are None for what is turned off. They take in every step, and are this
    process's own. The unchanged reward stays in `info["raw_reward"]`. `use_tf` is accepted and changes nothing.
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
            raise UsageError(
                "VecNormalize needs clipob and cliprew above 0, gamma from 0 to 1 and epsilon from 0 up, "
                f"not {clipob=}, {cliprew=}, {gamma=}, {epsilon=}."
            )
        self.clipob, self.cliprew, self.gamma, self.epsilon, self.use_tf = clipob, cliprew, gamma, epsilon, use_tf
        self.ob_rms: RunningMeanStd | None = None
        self.ret_rms = RunningMeanStd() if ret else None
        self.ret = np.zeros(self.num_envs)  # the discounted return of each episode under way
        if ob:
            space = self.observation_space
            if not isinstance(space, spaces.Box):
                raise UsageError(
                    f"VecNormalize standardises Box observations, not {space}. "
                    "Pick one part of a Dict with VecExtractDictObs, flatten it, or pass ob=False."
                )
            self.ob_rms = RunningMeanStd(shape=space.shape)
            # Under a space of bytes, whoever stores the observations would round them to whole numbers.
            dtype: type = np.float64 if space.dtype == np.float64 else np.float32
            self.observation_space = of_the_same_kind(spaces.Box(-clipob, clipob, space.shape, dtype), space)

    def reset(self) -> Tree:
        self.ret = np.zeros(self.num_envs)
        return self._obfilt(self.venv.reset())

    def step_wait(self) -> StepResult:
        observations, rewards, dones, infos = checked_batch(self.venv.step_wait(), self.num_envs)
        observations, rewards = self._obfilt(observations), np.asarray(rewards, np.float64)
        infos = list(map(with_raw_reward, infos, map(raw_reward, rewards.tolist(), infos)))
        for index, last, _ in endings(dones, infos):
            if self.ob_rms is not None and last is not None:
                infos[index]["terminal_observation"] = self.normalize_obs(np.asarray(last)[None])[0]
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
