"""The state of a run as its callbacks see it, with its counters, recent episodes and budget."""

import contextlib
import dataclasses
import functools
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from baselines.common.environments import EnvSource
from baselines.common.math_util import Tree
from baselines.common.protocols import Model
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig
from baselines.common.spaces import Spaces
from baselines.common.stepper import Counts, Stepper
from baselines.common.wrappers import Episode, StepTotals, with_failures

_WINDOW_STEPS = 100_000
_BUCKET_STEPS = 1000  # short updates are merged, which keeps the window cheap to checkpoint
_WINDOW = 100  # episodes in each logged mean
_Config_co = TypeVar("_Config_co", bound=RunConfig, covariant=True)


@dataclasses.dataclass
class CostStatistics:
    """Sums from the start of a run, since the first cost may come late. A snapshot may hold them, so `add` copies."""

    has_costs: bool = False
    episodes: Tree = (0, 0, 0, 0, 0)  # count, reward, cost, discounted reward, discounted cost
    steps: Tree = (0, 0, 0)  # count, reward, cost
    recent_episodes: Sequence[Sequence[float]] = ()  # a row like `episodes` for each
    recent_steps: Sequence[Sequence[float]] = ()

    def add(self, episodes: list[Episode], totals: list[StepTotals]) -> None:
        rows = [(1, episode.score, episode.cost, *episode.discounted) for episode in episodes]
        self.episodes = functools.reduce(np.add, rows, self.episodes)
        self.recent_episodes = [*self.recent_episodes, *rows][-_WINDOW:]
        self.has_costs |= any(each.has_costs for each in totals)
        steps = [sum(column) for column in zip(*totals, strict=True)][:3]
        self.steps, recent = np.add(self.steps, steps), list(self.recent_steps)
        if recent and recent[-1][0] < _BUCKET_STEPS:
            steps = [old + new for old, new in zip(recent.pop(), steps, strict=True)]
        self.recent_steps = recent = [*recent, steps]
        while sum(row[0] for row in recent[1:]) >= _WINDOW_STEPS:
            del recent[0]

    def columns(self, config: RunConfig) -> dict[str, float]:
        if not self.has_costs:
            return {}
        columns: dict[str, float] = {}
        spans = ("", self.episodes, self.steps), ("_window", self.recent_episodes, self.recent_steps)
        for suffix, episodes, steps in spans:
            reward, cost, discounted_reward, discounted_cost = _means(episodes, 4)
            plain = dict(zip(("RPE", "CPE", "RPS", "CPS"), (reward, cost, *_means(steps, 2)), strict=True))
            columns |= {f"{name}{suffix}": value for name, value in plain.items()}
            if (config.reward_scale, config.cost_scale) != (1, 1):
                scales = {"R": config.reward_scale, "C": config.cost_scale}
                columns |= {f"scaled/{name}{suffix}": scales[name[0]] * value for name, value in plain.items()}
            if config.cost_gamma is not None:
                columns |= {f"discounted/RPE{suffix}": discounted_reward, f"discounted/CPE{suffix}": discounted_cost}
        columns["epcostmean"] = columns.pop("CPE_window")
        return columns


def _means(rows: ArrayLike, columns: int) -> list[float]:
    count, *sums = np.reshape(rows, (-1, 1 + columns)).sum(axis=0).tolist()
    return [total / count if count else math.nan for total in sums]


class RankReport(NamedTuple):
    """What one rank did in one update."""

    trains: bool  # false at mpi_rank_weight=0
    counts: Counts
    seconds: float


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values) if values else math.nan


def mean_extras(episodes: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Each info keyword's mean over the episodes that have it; for text, the latest."""
    values: dict[str, list[Any]] = {}
    for name, value in (item for extras in episodes for item in extras.items()):
        values.setdefault(name, []).append(value)
    return {
        name: found[-1] if any(isinstance(value, str) for value in found) else sum(found) / len(found)
        for name, found in values.items()
    }


@dataclasses.dataclass
class Tally:
    """A run's counters and its latest episodes. It is `run.tally`, the same on all ranks that train."""

    updates: int = 0
    env_steps: int = 0  # summed over all ranks
    budget_steps: float = 0.0  # towards total_timesteps: the training ranks' mean, or their sum if it is shared
    serial_steps: int = 0  # in one environment
    episodes: int = 0  # of the training ranks
    new_episodes: int = 0  # in the latest update
    seconds: float = 0.0
    # Score, length and info_keywords. A rank that only tests sees the test ranks' episodes here.
    recent: deque[tuple[float, int, dict[str, Any]]] = dataclasses.field(default_factory=lambda: deque(maxlen=_WINDOW))
    apart: dict[str, list[tuple[float, int]]] = dataclasses.field(default_factory=dict)  # the latest with each label
    signals: CostStatistics = dataclasses.field(default_factory=CostStatistics)  # checkpoints have it by this name

    def add(self, reports: list[RankReport], trains: bool, budget_is_shared: bool) -> None:
        """Count an update, from every rank's report. `trains` is this rank's."""
        training = [report.counts for report in reports if report.trains]
        self.updates += 1
        self.env_steps += sum(report.counts.steps * report.counts.num_envs for report in reports)
        self.budget_steps += budget_share([counts.steps * counts.num_envs for counts in training], budget_is_shared)
        self.serial_steps += reports[0].counts.steps
        self.new_episodes = sum(len(counts.episodes) for counts in training)
        self.episodes += self.new_episodes
        self.seconds += reports[0].seconds  # one clock, so that all ranks stop together
        alike = [report.counts for report in reports if report.trains == trains]
        # In the order of their ending, or a full window would hold the last rank's episodes alone.
        episodes = sorted((episode for counts in alike for episode in counts.episodes), key=lambda each: each.step)
        for episode in episodes:
            for label in filter(episode.labels.get, episode.labels):
                latest = [*self.apart.get(label, []), (episode.score, episode.length)][-_WINDOW:]
                self.apart = self.apart | {label: latest}  # a new dict, since a snapshot may hold the old one
        episodes = [episode for episode in episodes if not any(episode.labels.values())]
        if episodes:
            rows = [*self.recent, *((episode.score, episode.length, episode.extras) for episode in episodes)]
            scores, lengths, extras = zip(*rows, strict=True)
            self.recent = deque(zip(scores, lengths, with_failures(extras), strict=True), maxlen=_WINDOW)
        self.signals.add(episodes, [counts.totals for counts in alike])

    def mean_score(self, window: int = _WINDOW) -> float:
        """Of the latest episodes, or NaN before the first."""
        return _mean([score for score, _, _ in self.recent][-window:])

    def mean_length(self, window: int = _WINDOW) -> float:
        """Of the latest episodes, or NaN before the first."""
        return _mean([length for _, length, _ in self.recent][-window:])

    def apart_columns(self) -> dict[str, float]:
        """The means of the episodes with each label, which count in no other mean."""
        return {
            f"{name}_{column}": _mean([episode[field] for episode in episodes])
            for name, episodes in self.apart.items()
            for field, column in enumerate(("eprewmean", "eplenmean"))
        }

    def mean_extras(self) -> dict[str, Any]:
        """Of the latest episodes."""
        return mean_extras(extras for _, _, extras in self.recent)

    def state(self) -> dict[str, Tree]:
        return vars(self) | {"recent": list(self.recent), "signals": dict(vars(self.signals))}

    def restore(self, state: dict[str, Tree]) -> None:
        recent = deque(map(tuple, state["recent"]), maxlen=_WINDOW)
        vars(self).update(state, recent=recent, signals=CostStatistics(**state["signals"]))


def budget_share(steps_by_rank: Sequence[int], budget_is_shared: bool) -> float:
    return sum(steps_by_rank) / (1 if budget_is_shared else len(steps_by_rank))


class Budget:
    """The first limit that is reached ends the run."""

    def __init__(self, config: RunConfig, batch_by_rank: list[int | None], steps_taken: float) -> None:
        """`batch_by_rank` has each training rank's steps in an update, or None where that varies."""
        self._config, self._ranks = config, len(batch_by_rank)
        sizes = [size for size in batch_by_rank if size]
        self._batch = budget_share(sizes, config.budget_is_shared) if len(sizes) == len(batch_by_rank) else None
        self._steps: float = config.total_timesteps or 0
        if self._steps and self._batch:
            whole = math.ceil if config.budget_is_shared else math.floor
            # Counted from where a resumed run stands, since its batch may have another size now.
            self._updates = max(0 if steps_taken else 1, whole((self._steps - steps_taken) / self._batch))
            self._steps = steps_taken + self._updates * self._batch

    def remaining(self, tally: Tally) -> float:
        """The share of the budget that is left; 0 ends the run."""
        config = self._config
        limits = (
            (tally.budget_steps, self._steps),
            (tally.episodes, config.max_episodes),
            (tally.updates, config.max_iters),
            (tally.seconds, config.max_seconds),
        )
        share = max((used / limit for used, limit in limits if limit), default=1.0)
        return 0.0 if share > 1 - 1e-12 else 1 - share  # a mean over ranks gathers rounding

    def describe(self) -> str:
        config, limits = self._config, []
        if self._steps:
            in_all = self._steps if config.budget_is_shared else self._steps * self._ranks
            steps = f"{in_all:,.0f} steps"
            if config.is_offline:
                steps = f"{self._steps:,.0f} gradient steps"
            elif self._ranks > 1:
                steps += f", which is {in_all / self._ranks:,.0f} on each rank"
            if self._batch:
                steps += f", with {self._updates:,} updates to go"
            if self._steps != config.total_timesteps:
                steps += f" (total_timesteps={config.total_timesteps:,} in whole batches)"
            limits.append(steps)
        others = {"episodes": config.max_episodes, "updates": config.max_iters, "seconds": config.max_seconds}
        limits += [f"{limit:,} {unit}" for unit, limit in others.items() if limit]
        return ", or ".join(limits) or "none, so nothing is trained"


class RunState(Generic[_Config_co]):
    """The state of a run. `Training` fills it in and moves it on."""

    config: _Config_co
    source: EnvSource  # what the user gave as `env`
    stepper: Stepper  # this rank's training environments
    model: Model
    folder: Path | None  # the run directory
    description: dict[str, Tree] | None = None  # its config.json, on rank 0
    remaining: float  # the share of the budget that is left
    row_is_due: bool  # whether the settings ask for the present update's row

    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.tally = ranks, Tally()
        self.steppers: list[Stepper] = []  # one as a rule, and none in an offline run
        self.statistics: dict[str, Any] = {}  # the present update's columns
        self.evaluation_row: dict[str, Any] = {}  # those of the latest update that had an evaluation
        self.resources = contextlib.ExitStack()  # closed as the run ends, however it ends
        self._clock = 0.0

    @property
    def spaces(self) -> Spaces:
        """Those of the training environments."""
        return self.stepper.spaces

    def record(self, statistics: Mapping[str, Any]) -> None:
        """Add columns to this update's row of the log."""
        self.statistics |= statistics

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """Keep work that is not training from lowering `fps`, and from shortening a run that has `max_seconds`."""
        started = time.perf_counter()
        yield
        self._clock += time.perf_counter() - started

    def _take_seconds(self) -> float:
        started, self._clock = self._clock, time.perf_counter()
        return self._clock - started
