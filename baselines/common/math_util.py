"""Small pieces of mathematics on NumPy arrays."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import optree

from baselines.common.ranks import Ranks

__all__ = ["discount", "discounted_sums", "explained_variance"]


Tree: TypeAlias = Any  # arrays or tensors, nested in tuples, named tuples and dicts; None is an empty branch


def take_rows(tree: Tree, rows: slice | np.ndarray) -> Tree:
    """The same rows of every array."""
    return optree.tree_map(lambda array: array[rows], tree)


def joined(join: Callable[..., np.ndarray], trees: Iterable[Tree]) -> Tree:
    """Trees of one structure as one, by `np.stack` or `np.concatenate`."""
    return optree.tree_map(lambda *arrays: join(arrays), *trees)


def discounted_sums(values: np.ndarray, discounts: np.ndarray, beyond: np.ndarray | float = 0.0) -> np.ndarray:
    """y[t] = values[t] + discounts[t]·y[t+1] along the first axis, where y past the end is `beyond`.

    `discounts` has the leading axes of `values`.
    """
    sums = np.array(values, np.float64)
    reach = np.array(discounts, np.float64).reshape(np.shape(discounts) + (1,) * (sums.ndim - np.ndim(discounts)))
    sums[-1:] += reach[-1:] * beyond
    # Each pass doubles the steps that a sum covers (Hillis and Steele 1986), where a loop over t would take T passes.
    span = 1
    while span < len(sums):
        sums[:-span] += reach[:-span] * sums[span:]
        reach[:-span] *= reach[span:]
        span *= 2
    return sums


def all_finite(array: np.ndarray) -> bool:
    # A dot product is the cheapest test that any NaN or infinity fails; it can also overflow, so look again.
    return array.dtype.kind != "f" or math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())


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
