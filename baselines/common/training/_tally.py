"""The counters and recent episodes of a run, over all ranks."""

import dataclasses
import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from baselines.common.training._costs import CostStatistics
from baselines.common.wrappers import Episode, StepTotals

_WINDOW = 100  # episodes in each logged mean


class RankReport(NamedTuple):
    """What one rank did in one update."""

    trains: bool  # false at mpi_rank_weight=0
    num_envs: int
    steps: int  # in each environment
    episodes: list[Episode]
    totals: StepTotals
    seconds: float


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values) if values else math.nan


@dataclasses.dataclass
class Tally:
    updates: int = 0
    env_steps: int = 0  # summed over all ranks
    budget_steps: float = 0.0  # towards total_timesteps: the training ranks' mean, or their sum if it is shared
    serial_steps: int = 0  # in one environment
    episodes: int = 0  # of the training ranks
    new_episodes: int = 0  # in the latest update
    seconds: float = 0.0
    # Score, length and info_keywords. A rank that only tests sees the test ranks' episodes here.
    recent: deque[tuple[float, int, dict[str, Any]]] = dataclasses.field(default_factory=lambda: deque(maxlen=_WINDOW))
    apart: dict[str, list[tuple[float, int]]] = dataclasses.field(default_factory=dict)  # see `set_apart`
    signals: CostStatistics = dataclasses.field(default_factory=CostStatistics)

    def add(self, reports: list[RankReport], trains: bool, budget_is_shared: bool) -> None:
        training = [report for report in reports if report.trains]
        self.updates += 1
        self.env_steps += sum(report.steps * report.num_envs for report in reports)
        self.budget_steps += budget_share([report.steps * report.num_envs for report in training], budget_is_shared)
        self.serial_steps += reports[0].steps
        self.new_episodes = sum(len(report.episodes) for report in training)
        self.episodes += self.new_episodes
        self.seconds += reports[0].seconds  # one clock, so that all ranks stop together
        alike = [report for report in reports if report.trains == trains]
        episodes = [episode for report in alike for episode in report.episodes]
        # In the order of their ending, or a full window would hold the last rank's episodes alone.
        episodes.sort(key=lambda episode: episode.step)
        for episode in episodes:
            if episode.apart and episode.apart[1]:  # in new containers, since a snapshot may hold the old ones
                earlier = self.apart.get(name := episode.apart[0], [])
                self.apart = self.apart | {name: [*earlier, (episode.score, episode.length)][-_WINDOW:]}
        episodes = [episode for episode in episodes if not (episode.apart and episode.apart[1])]
        self.recent.extend((episode.score, episode.length, episode.extras) for episode in episodes)
        self.signals.add(episodes, [report.totals for report in alike])

    def mean_score(self, window: int = _WINDOW) -> float:
        return _mean([score for score, _, _ in self.recent][-window:])

    def mean_length(self, window: int = _WINDOW) -> float:
        return _mean([length for _, length, _ in self.recent][-window:])

    def apart_columns(self) -> dict[str, float]:
        return {
            f"{name}_{column}": _mean([episode[field] for episode in episodes])
            for name, episodes in self.apart.items()
            for field, column in enumerate(("eprewmean", "eplenmean"))
        }

    def mean_extras(self) -> dict[str, Any]:
        """Each keyword's mean over the recent episodes that have it; for text, the latest."""
        values: dict[str, list[Any]] = {}
        for _, _, extras in self.recent:
            for name, value in extras.items():
                values.setdefault(name, []).append(value)
        return {
            name: found[-1] if any(isinstance(value, str) for value in found) else sum(found) / len(found)
            for name, found in values.items()
        }

    def state(self) -> dict[str, Any]:
        return vars(self) | {"recent": list(self.recent), "signals": self.signals.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.signals.restore(state["signals"])
        vars(self).update(state, recent=deque(map(tuple, state["recent"]), maxlen=_WINDOW), signals=self.signals)


def budget_share(steps_by_rank: Sequence[int], budget_is_shared: bool) -> float:
    return sum(steps_by_rank) / (1 if budget_is_shared else len(steps_by_rank))
