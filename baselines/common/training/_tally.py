"""The counters and recent episodes of a run, over all ranks."""

import dataclasses
import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from baselines.common.math_util import Tree
from baselines.common.stepper import Counts
from baselines.common.training._costs import CostStatistics
from baselines.common.wrappers import with_failures

_WINDOW = 100  # episodes in each logged mean


class RankReport(NamedTuple):
    """What one rank did in one update."""

    trains: bool  # false at mpi_rank_weight=0
    counts: Counts
    seconds: float


def _mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values) if values else math.nan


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
    apart: dict[str, list[tuple[float, int]]] = dataclasses.field(default_factory=dict)  # the latest, by their label
    signals: CostStatistics = dataclasses.field(default_factory=CostStatistics)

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
        """Each keyword's mean over the recent episodes that have it; for text, the latest."""
        values: dict[str, list[Any]] = {}
        for _, _, extras in self.recent:
            for name, value in extras.items():
                values.setdefault(name, []).append(value)
        return {
            name: found[-1] if any(isinstance(value, str) for value in found) else sum(found) / len(found)
            for name, found in values.items()
        }

    def state(self) -> dict[str, Tree]:
        """What a checkpoint keeps of it."""
        return vars(self) | {"recent": list(self.recent), "signals": self.signals.state()}

    def restore(self, state: dict[str, Tree]) -> None:
        """Take back what `state` gave."""
        self.signals.restore(state["signals"])
        vars(self).update(state, recent=deque(map(tuple, state["recent"]), maxlen=_WINDOW), signals=self.signals)


def budget_share(steps_by_rank: Sequence[int], budget_is_shared: bool) -> float:
    return sum(steps_by_rank) / (1 if budget_is_shared else len(steps_by_rank))
