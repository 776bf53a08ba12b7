"""Holding an episode's mean cost under `cost_limit`, with a PID Lagrangian (Stooke et al. 2020)."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from baselines.common.math_util import Tree
from baselines.common.ranks import Ranks
from baselines.common.wrappers import Episode

_AIM = 0.85  # of the limit, since the cost swings about its aim
_PROPORTIONAL, _INTEGRAL, _DERIVATIVE = 1.0, 0.1, 0.5
_QUICK, _SLOW = 0.5, 0.1  # the weights of the latest episodes in the two running means
MOST_MULTIPLIER = 1000.0  # where the reward hardly counts any more
_MOST_HORIZON = 40  # steps


@dataclasses.dataclass
class CostLimit:
    """The multiplier λ, and the scale at which critics learn costs. Neither depends on the cost's unit."""

    limit: float
    multiplier: float = 0.0
    integral: float = 0.0
    quick_mean: float = math.nan  # of an episode's cost
    slow_mean: float = math.nan
    mean_length: float = math.nan
    steps: float = 0.0
    sum_of_squares: float = 0.0  # of each step's cost
    pending: Tree = (0, 0, 0)  # episodes, with their cost and steps, that have not moved λ yet

    def observe(self, costs: np.ndarray, episodes: Sequence[Episode], ranks: Ranks, period: int = 1) -> None:
        """Count new steps and episodes on all ranks. λ moves once episodes of `period` steps a rank have ended."""
        ended = np.reshape([(1, episode.cost, episode.length) for episode in episodes], (-1, 3)).sum(axis=0)
        steps, squares, *ended = ranks.sum(np.r_[costs.size, np.square(costs).sum(), ended] * (ranks.weight > 0))
        self.steps, self.sum_of_squares = self.steps + float(steps), self.sum_of_squares + float(squares)
        count, cost, length = self.pending = np.add(self.pending, ended).tolist()
        if length >= period * ranks.size:
            self.pending = [0, 0, 0]
            self._control(cost / count, length / count)

    def scaled(self, costs: Tree) -> Tree:
        """Raw costs in a critic's unit, in which their values are about as large as those of normalised rewards."""
        horizon = self.mean_length if self.mean_length < _MOST_HORIZON else _MOST_HORIZON
        return costs * (2 / horizon * math.sqrt(self.steps / self.sum_of_squares) if self.sum_of_squares else 0.0)

    def excess_per_step(self) -> float:
        """How far the latest episodes were above the aim, in a critic's unit. It is −∞ until one has ended."""
        if math.isnan(self.quick_mean) or not self.sum_of_squares:
            return -math.inf
        # Steps along a noisy constraint drift upwards, so the integral lowers the aim until the limit holds.
        return self.scaled((self.quick_mean - _AIM * self.limit * (2 - math.exp(self.integral))) / self.mean_length)

    def state(self) -> dict[str, Tree]:
        return {name: value for name, value in vars(self).items() if name != "limit"}

    def restore(self, state: dict[str, Tree]) -> None:
        vars(self).update(state)

    def _control(self, cost: float, length: float) -> None:
        if math.isnan(self.quick_mean):
            self.quick_mean, self.slow_mean, self.mean_length = cost, cost, length
        self.quick_mean += _QUICK * (cost - self.quick_mean)
        self.slow_mean += _SLOW * (cost - self.slow_mean)
        self.mean_length += _QUICK * (length - self.mean_length)
        # Errors are relative, or a start at forty times the limit would wind the integral up for good.
        aim = _AIM * self.limit
        unit = max(aim, abs(self.slow_mean)) or 1.0
        self.integral = _bounded(self.integral + _INTEGRAL * (cost - aim) / unit)
        error, rise = (self.quick_mean - aim) / unit, max(0.0, self.quick_mean - self.slow_mean) / unit
        # The controller sets log(1 + λ), so that the same gains find a small price and a large one.
        self.multiplier = math.expm1(_bounded(self.integral + _PROPORTIONAL * error + _DERIVATIVE * rise))


def _bounded(logarithm: float) -> float:
    return min(max(logarithm, 0.0), math.log1p(MOST_MULTIPLIER))
