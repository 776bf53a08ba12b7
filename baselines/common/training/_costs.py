"""Reward and cost for each episode (RPE, CPE) and each step (RPS, CPS), over a run and over a window."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.common.math_util import Tree
from baselines.common.settings.config import RunConfig
from baselines.common.wrappers import Episode, StepTotals

_WINDOW_EPISODES = 100
_WINDOW_STEPS = 100_000
_BUCKET_STEPS = 1000  # short updates are merged, which keeps the window cheap to checkpoint


class CostStatistics:
    """Counts from the start of a run, since the first cost may come late. Each row leads with its count."""

    def __init__(self) -> None:
        self._has_costs = False
        self._episodes = np.zeros(5)  # count, reward, cost, discounted reward, discounted cost
        self._steps = np.zeros(3)  # count, reward, cost
        self._recent_episodes: deque[Sequence[float]] = deque(maxlen=_WINDOW_EPISODES)
        self._recent_steps: list[Sequence[float]] = []

    def add(self, episodes: list[Episode], totals: list[StepTotals]) -> None:
        for episode in episodes:
            self._recent_episodes.append(row := (1, episode.score, episode.cost, *episode.discounted))
            self._episodes = self._episodes + row
        self._has_costs |= any(each.has_costs for each in totals)
        steps: Sequence[float] = [sum(column) for column in zip(*totals, strict=True)][:3]
        self._steps = self._steps + steps
        recent = self._recent_steps
        if recent and recent[-1][0] < _BUCKET_STEPS:
            steps = [old + new for old, new in zip(recent.pop(), steps, strict=True)]
        recent.append(steps)
        while sum(row[0] for row in recent[1:]) >= _WINDOW_STEPS:
            del recent[0]

    def columns(self, config: RunConfig) -> dict[str, float]:
        if not self._has_costs:
            return {}
        columns: dict[str, float] = {}
        spans: dict[str, Tree] = {
            "": (self._episodes, self._steps),
            "_window": (self._recent_episodes, self._recent_steps),
        }
        for suffix, (episodes, steps) in spans.items():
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

    def state(self) -> dict[str, Tree]:
        return {
            "has_costs": self._has_costs,
            "episodes": self._episodes,
            "steps": self._steps,
            "recent_episodes": list(self._recent_episodes),
            "recent_steps": list(self._recent_steps),
        }

    def restore(self, state: dict[str, Tree]) -> None:
        self._has_costs, self._episodes, self._steps = state["has_costs"], state["episodes"], state["steps"]
        self._recent_episodes = deque(state["recent_episodes"], maxlen=_WINDOW_EPISODES)
        self._recent_steps = list(state["recent_steps"])


def _means(rows: Any, columns: int) -> list[float]:
    count, *sums = np.reshape(rows, (-1, 1 + columns)).sum(axis=0).tolist()
    return [total / count if count else math.nan for total in sums]
