"""Episode scores for a VecEnv whose environments cannot each be given a Monitor."""

import os
import time
from collections import deque
from collections.abc import Iterable

from baselines.common._door.infos import kept
from baselines.common._door.results import checked_batch
from baselines.common.logger import ResultsWriter
from baselines.common.math_util import Tree
from baselines.common.vec_env.vec_env import StepResult, VecEnv, VecEnvWrapper
from baselines.common.wrappers import EpisodeCounter, checked_columns, records_episodes


class VecMonitor(VecEnvWrapper):
    """Adds `info["episode"]` for each whole episode, with its raw score. A score reported from beneath stands.

    All environments share one monitor file. `epret_buf` and `eplen_buf` hold the last `keep_buf` scores and lengths.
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
        observations, rewards, dones, infos = checked_batch(self.venv.step_wait(), self.num_envs)
        infos = list(infos)
        self._counter.add(0, rewards, dones, infos)
        for ended in self._counter.take():
            info = infos[ended.env_index]
            episode = dict(info["episode"]) if isinstance(info.get("episode"), dict) else {}
            episode.update(r=ended.score, l=ended.length, t=round(ended.time - self.tstart, 6))
            episode.update((name, kept(info[name])) for name in self.info_keywords if name in info)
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
