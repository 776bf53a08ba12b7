"""Adding up the raw scores of whole episodes, and reporting them in `info` and monitor files."""

import dataclasses
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat

from baselines.common._validation import AGENT_SCORES, LABELS, LIFE_LOST, RAW_REWARD, as_number, copied, has_report
from baselines.common.errors import UsageError
from baselines.common.logger import EXTENSION, ResultsWriter
from baselines.common.wrappers._base import Environment, Info, Reset, Step, Wrapper


@dataclasses.dataclass(slots=True)
class Episode:
    """An episode with its raw score, finished or so far. On Atari it is a whole game."""

    score: float = 0.0
    length: int = 0
    env_index: int = 0
    step: int = 0  # how many steps each environment had taken when it ended
    time: float = 0.0  # when it ended
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)  # the info_keywords
    cost: float = 0.0  # the sum of info["cost"]
    discounted: tuple[float, float] = (0.0, 0.0)  # reward and cost, if discounts were given
    labels: Mapping[str, bool] = dataclasses.field(default_factory=dict)  # kinds logged apart

    def add(self, reward: SupportsFloat, info: Info) -> float:
        """Count one step, and return its raw reward."""
        raw = float(info.get(RAW_REWARD, reward) if info else reward)
        self.score += raw
        self.length += 1
        return raw

    def note_success(self, last_info: Info) -> None:
        """Keep the last step's `is_success`, whether the episode ended there or was cut."""
        if (success := as_number(last_info.get("is_success"))) is not None:
            self.extras.setdefault("is_success", success)


class StepTotals(NamedTuple):
    """Sums over steps of all environments, whether or not their episodes have ended."""

    steps: int
    reward: float  # raw
    cost: float
    has_costs: bool


def with_failures(extras: Sequence[Mapping[str, Any]], reports_success: bool = False) -> list[dict[str, Any]]:
    """Fill in `is_success` = 0 once any episode has that key, which some give only on a win."""
    failure = {"is_success": 0.0} if reports_success or any("is_success" in each for each in extras) else {}
    return [{**failure, **each} for each in extras]


def keyword_names(info_keywords: Sequence[str]) -> list[str]:
    """The entries of `info` that `info_keywords` names, without any "sum:"."""
    names = [keyword.removeprefix("sum:") for keyword in info_keywords]
    for name in names:
        if name.startswith(("max:", "min:", "mean:", "last:")):
            raise UsageError(f"info_keywords takes NAME or sum:NAME, not {name!r}.")
        if names.count(name) > 1:
            raise UsageError(f"info_keywords holds {name!r} twice, which would make two columns.")
    return list(checked_columns(names))


def summed_keywords(info_keywords: Sequence[str]) -> list[str]:
    """The entries of `info` that `info_keywords` names with "sum:"."""
    return [each.removeprefix("sum:") for each in info_keywords if each.startswith("sum:")]


def checked_columns(keywords: Iterable[str]) -> tuple[str, ...]:
    """A monitor's keywords, none of which may replace the score, the length or the time."""
    keywords = tuple(keywords)
    for name in {"r", "l", "t", ""}.intersection(str(name).strip() for name in keywords):
        raise UsageError(f"A keyword cannot be blank, r, l or t, which a monitor uses: {name!r}.")
    return keywords


class EpisodeCounter:
    """Finds the whole episodes in the steps of several environments.

    It takes info["episode"] where the environment gives it, and otherwise adds up raw rewards.
    """

    def __init__(
        self,
        num_envs: int,
        reports_episodes: bool = False,
        info_keywords: Sequence[str] = (),
        discounts: tuple[float, float] | None = None,
    ) -> None:
        """`discounts` are those of reward and cost, if discounted sums are wanted."""
        self._reported, self._discounts = reports_episodes, discounts
        self._steps, self._reward, self._cost, self._has_costs = 0, 0.0, 0.0, False
        self._names = keyword_names(info_keywords)
        self._summed = summed_keywords(info_keywords)
        self._num_envs = num_envs
        self.finished: list[Episode] = []  # since the last `take`
        self.restart()

    def restart(self) -> None:
        """Forget the episodes in progress."""
        self.running = [Episode() for _ in range(self._num_envs)]

    def add(self, step: int, rewards: Any, dones: Any, infos: Sequence[Info]) -> None:
        """Count step number `step` of every environment. Rewards and dones are lists or arrays."""
        self._steps += len(infos)
        for index, info in enumerate(infos):
            episode = self.running[index]
            reward = episode.add(rewards[index], info)
            self._reward += reward
            if self._names or self._discounts or "cost" in info:
                self._note_info(episode, reward, info)
            if "episode" in info and has_report(info):
                self._reported, report = True, info["episode"]
                episode.score = as_number(report["r"]) or 0.0
                episode.length = int(as_number(report.get("l")) or episode.length)
                self._finish(index, step, info)
            elif dones[index] and not (self._reported or info.get(LIFE_LOST)):
                self._finish(index, step, info)

    def take(self) -> list[Episode]:
        """The episodes that have ended since the last call."""
        finished, self.finished = self.finished, []
        return finished

    def take_totals(self) -> StepTotals:
        """The totals of the steps since the last call."""
        totals = StepTotals(self._steps, self._reward, self._cost, self._has_costs)
        self._steps, self._reward, self._cost = 0, 0.0, 0.0
        return totals

    def _note_info(self, episode: Episode, reward: float, info: Info) -> None:
        """Add up a step's cost and its discounted values, and keep its `info_keywords`."""
        cost = as_number(info.get("cost"))
        if cost is not None:
            self._has_costs = True
            self._cost += cost
            episode.cost += cost
        if self._discounts:
            (rewards, costs), age = episode.discounted, episode.length - 1
            gamma, cost_gamma = self._discounts
            episode.discounted = rewards + gamma**age * reward, costs + cost_gamma**age * (cost or 0.0)
        for name in self._names:
            if name not in info or (name == "episode" and has_report(info)):
                continue
            number = as_number(info[name])
            if name not in self._summed:
                episode.extras[name] = str(info[name]) if number is None else number
            elif number is None:
                raise UsageError(f"info[{name!r}] is {info[name]!r}, which cannot be summed.")
            else:
                episode.extras[name] = float(episode.extras.get(name, 0.0)) + number

    def _finish(self, index: int, step: int, info: Info) -> None:
        ended, self.running[index] = self.running[index], Episode()
        ended.note_success(info)
        for agent, (own_score, own_length) in info.get(AGENT_SCORES, {}).items():
            ended.extras |= {f"{agent}/r": own_score, f"{agent}/l": own_length}
        ended.env_index, ended.step, ended.time, ended.labels = index, step, time.time(), info.get(LABELS, {})
        self.finished.append(ended)


class Monitor(Wrapper):
    """Adds `info["episode"]` at each episode's end: its raw score `r`, length `l` and time `t`.

    `filename` is a folder, a prefix for `.monitor.csv`, or None to write nothing. `reset_keywords`
    (arguments of `reset`) and `info_keywords` (entries of the last `info`) become further columns.
    """

    EXT = EXTENSION

    def __init__(
        self,
        env: Environment,
        filename: str | os.PathLike[str] | None,
        allow_early_resets: bool = False,
        reset_keywords: Iterable[str] = (),
        info_keywords: Iterable[str] = (),
    ) -> None:
        super().__init__(env)
        self.allow_early_resets = allow_early_resets
        self.reset_keywords = checked_columns(reset_keywords)
        self.info_keywords = checked_columns(info_keywords)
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
        self._episode = Episode()
        self._between_lives = False
        self._reset_values: Info = {}

    def _reset(self, **options: Any) -> Reset:
        if not self.needs_reset and not self.allow_early_resets:
            raise UsageError("reset() came before the episode ended. Pass allow_early_resets=True.")
        given = {**(options.get("options") or {}), **options}
        for name in self.reset_keywords:
            if given.get(name) is None:
                raise UsageError(f"Monitor records {name!r}, so pass it to reset() or its options.")
            self._reset_values[name] = copied(given[name])
        if not self._between_lives or options.get("seed") is not None:
            self._episode = Episode()
        self.needs_reset = self._between_lives = False
        return super()._reset(**options)

    def _step(self, action: object) -> Step:
        if self.needs_reset:
            raise UsageError("step() came with no episode running. Call reset() first.")
        observation, reward, terminated, truncated, info = self._checked_step(action)
        self._episode.add(reward, info)
        self.total_steps += 1
        if terminated or truncated:
            self.needs_reset = True
            self._between_lives = bool(info.get(LIFE_LOST))
            if not self._between_lives:
                info = {**info, "episode": self._record(self._episode, info)}
        return observation, reward, terminated, truncated, info

    def _record(self, ended: Episode, info: Info) -> Info:
        seconds = time.time() - self.tstart
        self.episode_rewards.append(ended.score)
        self.episode_lengths.append(ended.length)
        self.episode_times.append(seconds)
        episode = {"r": round(ended.score, 6), "l": ended.length, "t": round(seconds, 6), **self._reset_values}
        episode.update((name, copied(info[name])) for name in self.info_keywords if name in info)
        if self.results_writer:
            self.results_writer.write_row(episode)
        return episode

    def close(self) -> None:
        if self.results_writer:
            self.results_writer.close()
        if hasattr(self.env, "close"):
            self.env.close()

    def get_total_steps(self) -> int:
        """The steps taken in all episodes, the present one included."""
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        """The raw score of each finished episode."""
        return self.episode_rewards

    def get_episode_lengths(self) -> list[int]:
        return self.episode_lengths

    def get_episode_times(self) -> list[float]:
        """When each episode ended, in seconds since this Monitor was made."""
        return self.episode_times
