"""Whole episodes with their raw scores: adding them up, reporting them in `info`, and writing monitor files."""

import dataclasses
import numbers
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.logger import EXTENSION, ResultsWriter
from baselines.common.wrappers._base import Info, Reset, Step, Wrapper, raw_reward

AGENT_SCORES = "TeamEnv.scores"  # the entry of info with each agent's score and length so far
_ALWAYS_CARRIED = "is_success"


@dataclasses.dataclass(frozen=True)
class Episode:
    score: float
    length: int
    env_index: int
    step: int  # how many steps each environment had taken when it ended
    time: float
    extras: dict[str, Any]  # the info_keywords
    cost: float = 0.0  # the sum of info["cost"]
    discounted: tuple[float, float] = (0.0, 0.0)  # reward and cost, where discounts were asked for
    apart: tuple[str, bool] | None = None  # in a run that reports some episodes apart: their name, and if it is one
    labels: Mapping[str, bool] = dataclasses.field(default_factory=dict)  # for each kind reported apart: is it one?


class StepTotals(NamedTuple):
    steps: int
    reward: float  # raw
    cost: float
    has_costs: bool


def keyword_names(info_keywords: Sequence[str]) -> list[str]:
    names = [keyword.removeprefix("sum:") for keyword in info_keywords]
    for name in names:
        if name.startswith(("max:", "min:", "mean:", "last:")):
            raise UsageError(f"info_keywords takes NAME or sum:NAME, not {name!r}.")
        if name in ("r", "l", "t") or names.count(name) > 1:
            raise UsageError(f"info_keywords cannot hold {name!r}: a monitor file would have two columns of that name.")
    return names


def as_number(value: Any) -> float | None:
    is_scalar = isinstance(value, numbers.Real) or (isinstance(value, np.ndarray | np.bool_) and value.size == 1)
    return float(np.ravel(value)[0]) if is_scalar and np.asarray(value).dtype.kind in "biuf" else None


class EpisodeCounter:
    """Takes info["episode"] where the environment gives it, and otherwise adds up the rewards."""

    def __init__(
        self,
        num_envs: int,
        reports_episodes: bool,
        info_keywords: Sequence[str],
        discounts: tuple[float, float] | None = None,
    ) -> None:
        """`discounts` are those of reward and cost, if discounted sums are wanted."""
        self._apart_name = ""
        self._is_apart: Callable[[int], bool] = lambda index: False
        self._reported, self._discounts = reports_episodes, discounts
        self._steps, self._reward, self._cost, self._has_costs = 0, 0.0, 0.0, False
        self._names = keyword_names(info_keywords)
        self._summed = {keyword.removeprefix("sum:") for keyword in info_keywords if keyword.startswith("sum:")}
        self._num_envs = num_envs
        self.finished: list[Episode] = []  # since the last `take`
        self.restart()

    def restart(self) -> None:
        """Forget the episodes in progress."""
        self._scores, self._lengths = [0.0] * self._num_envs, [0] * self._num_envs
        self._extras: list[dict[str, Any]] = [{} for _ in range(self._num_envs)]
        self._costs, self._discounted = [0.0] * self._num_envs, [(0.0, 0.0)] * self._num_envs
        self.apart = [self._is_apart(index) for index in range(self._num_envs)]  # of the episodes under way

    def set_apart(self, name: str, choose: Callable[[int], bool]) -> None:
        """Report some episodes as `<name>_eprewmean` alone. `choose(environment)` is asked as each one starts."""
        self._apart_name, self._is_apart = name, choose

    def add(self, step: int, rewards: Sequence[float], dones: Sequence[bool], infos: Sequence[dict[str, Any]]) -> None:
        self._steps += len(infos)
        for index, info in enumerate(infos):
            if self._names:
                self._note_keywords(self._extras[index], info)
            reward = raw_reward(rewards[index], info)
            self._reward += reward
            if self._discounts or "cost" in info:
                self._note_signals(index, reward, as_number(info.get("cost")))
            self._lengths[index] += 1
            if "episode" in info and isinstance(report := info["episode"], dict) and "r" in report:
                self._reported = True
                length = report.get("l", self._lengths[index])
                self._finish(index, step, np.asarray(report["r"]).item(), np.asarray(length).item(), info)
            elif not self._reported:
                self._scores[index] += reward
                if dones[index] and not info.get("life_lost"):
                    self._finish(index, step, self._scores[index], self._lengths[index], info)

    def take(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        finished, self.finished = self.finished, []
        return finished

    def take_totals(self) -> StepTotals:
        """Over the steps since the last call."""
        totals = StepTotals(self._steps, self._reward, self._cost, self._has_costs)
        self._steps, self._reward, self._cost = 0, 0.0, 0.0
        return totals

    def _note_signals(self, index: int, reward: float, cost: float | None) -> None:
        self._has_costs |= cost is not None
        cost = cost or 0.0
        self._cost += cost
        self._costs[index] += cost
        if self._discounts:
            (rewards, costs), age = self._discounted[index], self._lengths[index]
            gamma, cost_gamma = self._discounts
            self._discounted[index] = rewards + gamma**age * reward, costs + cost_gamma**age * cost

    def _note_keywords(self, extras: dict[str, Any], info: dict[str, Any]) -> None:
        for name in self._names:
            if name not in info:
                continue
            number = as_number(info[name])
            if name not in self._summed:
                extras[name] = str(info[name]) if number is None else number
            elif number is None:
                raise UsageError(f"info[{name!r}] is {info[name]!r}, which cannot be summed. Drop 'sum:' before it.")
            else:
                extras[name] = extras.get(name, 0.0) + number

    def _finish(self, index: int, step: int, score: float, length: int, info: dict[str, Any]) -> None:
        extras = self._extras[index]
        if (success := as_number(info.get(_ALWAYS_CARRIED))) is not None:
            extras.setdefault(_ALWAYS_CARRIED, success)
        for agent, (own_score, own_length) in info.get(AGENT_SCORES, {}).items():
            extras |= {f"{agent}/r": own_score, f"{agent}/l": own_length}
        apart = (self._apart_name, self.apart[index]) if self._apart_name else None
        signals = self._costs[index], self._discounted[index], apart
        self.finished.append(Episode(float(score), int(length), index, step, time.time(), extras, *signals))
        self._costs[index], self._discounted[index] = 0.0, (0.0, 0.0)
        self.apart[index] = self._is_apart(index)
        self._scores[index], self._lengths[index], self._extras[index] = 0.0, 0, {}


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
