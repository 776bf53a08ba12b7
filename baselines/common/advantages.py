"""Advantage estimates, as pure functions of a rollout."""

from typing import NamedTuple

import numpy as np

from baselines.common.math_util import discounted_sums, library_of
from baselines.common.ranks import Ranks
from baselines.common.runners import Rollout

__all__ = ["generalized_advantages", "lambda_returns", "standardized", "td_errors"]

EPSILON = 1e-8  # added to the deviation of advantages before dividing by it


def td_errors(rollout: Rollout, gamma: float) -> np.ndarray:
    """δ = r + γV(s′) − V(s), shaped [T, N]. Termination drops V(s′), and a time limit keeps it."""
    xp = library_of(rollout.values)
    future = gamma * xp.where(rollout.terminated, 0.0, rollout.next_values)
    rewards, future, values = (xp.asarray(x, np.float64) for x in (rollout.rewards, future, rollout.values))
    return rewards + future - values


def generalized_advantages(rollout: Rollout, gamma: float, lam: float) -> np.ndarray:
    """Â = Σ (γλ)ᵏ δ to the end of the episode or rollout, as [T, N] (Schulman et al. 2016)."""
    xp = library_of(rollout.values)
    discounts = gamma * lam * xp.asarray(~rollout.dones, np.float64)
    return xp.asarray(discounted_sums(td_errors(rollout, gamma), discounts), np.float32)


def lambda_returns(rollout: Rollout, gamma: float, lam: float) -> np.ndarray:
    """Â + V, the value targets, shaped [T, N]. At λ = 1 they are the discounted returns."""
    return generalized_advantages(rollout, gamma, lam) + rollout.values


class CostTargets(NamedTuple):
    """A batch's part under `cost_limit`."""

    advantages: np.ndarray
    returns: np.ndarray


def cost_targets(rollout: Rollout, gamma: float, lam: float) -> CostTargets | None:
    """GAE on a rollout's costs, if it has any."""
    if rollout.costs is None:
        return None
    advantages = generalized_advantages(rollout.costs, gamma, lam)
    return CostTargets(advantages, advantages + rollout.costs.values)


def standardized(advantages: np.ndarray, ranks: Ranks, weights: np.ndarray | None = None) -> np.ndarray:
    """Rows of advantages, brought to mean 0 and deviation 1 over all ranks."""
    moments = ranks.moments(advantages, weights)
    return ((advantages - moments.mean) / (np.sqrt(moments.variance) + EPSILON)).astype(np.float32)
