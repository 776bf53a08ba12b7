"""Episode scores, reported in `info["episode"]` and written to monitor files."""

import os
import time
from collections.abc import Iterable
from typing import Any

from baselines.common.errors import UsageError
from baselines.common.logger import EXTENSION, ResultsWriter
from baselines.common.wrappers._base import Info, Reset, Step, Wrapper, raw_reward


class Monitor(Wrapper):
    """Adds `info["episode"]` at each episode's end: its raw score `r`, length `l` and the seconds `t` since the start.

    `filename` is a folder, a prefix for `.monitor.csv`, or None to write nothing. The values of `reset_keywords`
    (arguments of `reset`) and `info_keywords` (entries of the last `info`) become further columns.
    """

    EXT = EXTENSION

    def __init__(
        self,
        env: Any,
        filename: str | os.PathLike[str] | None,
        allow_early_resets: bool = False,
        reset_keywords: Iterable[str] = (),
        info_keywords: Iterable[str] = (),
    ) -> None:
        super().__init__(env)
        self.allow_early_resets = allow_early_resets
        self.reset_keywords = tuple(reset_keywords)
        self.info_keywords = tuple(info_keywords)
        self.tstart = time.time()
        self.results_writer = None
        if filename:
            header = {"t_start": self.tstart, "env_id": getattr(getattr(self.unwrapped, "spec", None), "id", None)}
            self.results_writer = ResultsWriter(filename, header, self.reset_keywords + self.info_keywords)
        self.needs_reset = True
        self.total_steps = 0
        self.episode_rewards: list[float] = []
        self.episode_lengths: list[int] = []
        self.episode_times: list[float] = []
        self._score = 0.0
        self._length = 0
        self._between_lives = False
        self._reset_values: dict[str, Any] = {}

    def _reset(self, **options: Any) -> Reset:
        if not self.needs_reset and not self.allow_early_resets:
            raise UsageError("reset() came before the episode ended. To permit that, pass allow_early_resets=True.")
        given = {**(options.get("options") or {}), **options}
        for name in self.reset_keywords:
            if given.get(name) is None:
                raise UsageError(f"Monitor records {name!r} for each episode, so pass it to reset() or its options.")
            self._reset_values[name] = given[name]
        if not self._between_lives or options.get("seed") is not None:
            self._score, self._length = 0.0, 0
        self.needs_reset = self._between_lives = False
        return super()._reset(**options)

    def _step(self, action: Any) -> Step:
        if self.needs_reset:
            raise UsageError("step() came with no episode running. Call reset() first, and after each ending.")
        observation, reward, terminated, truncated, info = super()._step(action)
        self._score += raw_reward(reward, info)
        self._length += 1
        self.total_steps += 1
        if terminated or truncated:
            self.needs_reset = True
            self._between_lives = bool(info.get("life_lost"))
            if not self._between_lives:
                info = {**info, "episode": self._record(self._score, self._length, info)}
        return observation, reward, terminated, truncated, info

    def _record(self, score: float, length: int, info: Info) -> dict[str, Any]:
        seconds = time.time() - self.tstart
        self.episode_rewards.append(score)
        self.episode_lengths.append(length)
        self.episode_times.append(seconds)
        episode = {"r": round(score, 6), "l": length, "t": round(seconds, 6), **self._reset_values}
        episode.update((name, info[name]) for name in self.info_keywords if name in info)
        if self.results_writer:
            self.results_writer.write_row(episode)
        return episode

    def close(self) -> None:
        if self.results_writer:
            self.results_writer.close()
        if hasattr(self.env, "close"):
            self.env.close()

    def get_total_steps(self) -> int:
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        return self.episode_rewards

    def get_episode_lengths(self) -> list[int]:
        return self.episode_lengths

    def get_episode_times(self) -> list[float]:
        return self.episode_times
