"""Small pieces of mathematics on NumPy arrays. The compiled loop also gives them tensors."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import optree

from baselines.common._system.arrays import as_float, is_tensor, library_of
from baselines.common.ranks import Ranks

__all__ = ["discount", "discounted_sums", "explained_variance"]


Tree: TypeAlias = Any  # arrays or tensors, nested in tuples, named tuples and dicts; None is an empty branch


def take_rows(tree: Tree, rows: int | slice | np.ndarray) -> Tree:
    """The same rows of every array."""
    return optree.tree_map(lambda array: array[rows], tree)


def joined(join: Callable[..., np.ndarray], trees: Iterable[Tree]) -> Tree:
    """Trees of one structure as one, by `np.stack` or `np.concatenate`."""
    return optree.tree_map(lambda *arrays: join(arrays), *trees)


def discounted_sums(values: np.ndarray, discounts: np.ndarray, beyond: np.ndarray | float = 0.0) -> np.ndarray:
    """y[t] = values[t] + discounts[t]·y[t+1] along the first axis, where y past the end is `beyond`.

    `discounts` has the leading axes of `values`.
    """
    xp = library_of(values)
    sums, reach = xp.asarray(values, np.float64), xp.asarray(discounts, np.float64)
    reach = xp.reshape(reach, (*reach.shape, *[1] * (len(sums.shape) - len(reach.shape))))
    sums = xp.concatenate([sums[:-1], sums[-1:] + reach[-1:] * beyond])
    # Each pass doubles the steps that a sum covers (Hillis and Steele 1986), where a loop over t would take T passes.
    span = 1
    while span < sums.shape[0]:
        sums = xp.concatenate([sums[:-span] + reach[:-span] * sums[span:], sums[-span:]])
        reach = xp.concatenate([reach[:-span] * reach[span:], reach[-span:]])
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
    xp = library_of(y)
    moments = (ranks or Ranks()).moments(
        xp.stack([y, y - ypred if is_tensor(y) else np.subtract(y, ypred)], 1), weights
    )
    total, unexplained = moments.variance[0], moments.variance[1]
    varies = total > (1e-12 * moments.mean[0]) ** 2  # an inexact mean leaves even a constant some variance
    return as_float(1 - unexplained / xp.where(varies, total, math.nan))
