"""Small pieces of mathematics on NumPy arrays."""

import numpy as np

from baselines.common.ranks import Ranks


def discounted_sums(values: np.ndarray, discounts: np.ndarray, beyond: np.ndarray | float = 0.0) -> np.ndarray:
    """y[t] = values[t] + discounts[t]·y[t+1] along the first axis, where y past the end is `beyond`."""
    sums = np.empty(values.shape, np.float64)
    for step in reversed(range(len(values))):
        sums[step] = beyond = values[step] + discounts[step] * beyond
    return sums


def discount(x: np.ndarray, gamma: float) -> np.ndarray:
    """y[t] = x[t] + γ·x[t+1] + γ²·x[t+2] + …"""
    return discounted_sums(np.asarray(x), np.full(len(x), gamma))


def explained_variance(
    ypred: np.ndarray, y: np.ndarray, ranks: Ranks | None = None, weights: np.ndarray | None = None
) -> float:
    """1 − Var[y − ypred] / Var[y]: 1 is perfect, 0 is no better than a constant, and NaN means y is constant."""
    if np.ndim(y) != 1 or np.shape(ypred) != np.shape(y):
        raise ValueError(f"explained_variance takes two vectors of one length, not {np.shape(ypred)}, {np.shape(y)}.")
    moments = (ranks or Ranks()).moments(np.stack([y, np.subtract(y, ypred)], axis=1), weights)
    total, unexplained = moments.variance
    rounding = (1e-12 * moments.mean[0]) ** 2  # an inexact mean leaves even a constant some variance
    return float(1 - unexplained / total) if total > rounding else float("nan")
