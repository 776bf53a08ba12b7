"""The original's moving averages, with its numbers."""

import numpy as np
from numpy.typing import ArrayLike

from baselines.common.errors import UsageError

Resampled = tuple[np.ndarray, np.ndarray, np.ndarray]  # the grid, the averages, and the weight behind each


def smooth(y: ArrayLike, radius: int, mode: str = "two_sided", valid_only: bool = False) -> np.ndarray:
    """The mean of the points within `radius` of each, or if `mode` is "causal" of the last `radius` points.

    `valid_only` puts NaN within `radius` of an end that cuts the window. Up to 2·radius points all become their mean.
    """
    if mode not in ("two_sided", "causal"):
        raise UsageError(f"mode must be two_sided or causal, not {mode!r}.")
    if radius < 0:
        raise UsageError(f"radius must be at least 0, not {radius}.")
    values = np.asarray(y, float)
    if len(values) <= 2 * radius:
        return np.full(len(values), values.mean() if len(values) else np.nan)
    ahead = radius if mode == "two_sided" else 0
    kernel = np.ones(2 * radius + 1 if mode == "two_sided" else max(radius, 1))
    sums, counts = (np.convolve(each, kernel)[ahead:][: len(values)] for each in (values, np.ones(len(values))))
    means = sums / counts
    if valid_only:
        means[:radius] = means[len(means) - ahead :] = np.nan
    return means


def one_sided_ema(
    xolds: ArrayLike,
    yolds: ArrayLike,
    low: float | None = None,
    high: float | None = None,
    n: int = 512,
    decay_steps: float = 1.0,
    low_counts_threshold: float = 1e-8,
) -> Resampled:
    """At `n` even points from `low` to `high`, average what came before, with weights that fall by e in
    `decay_steps` steps of that grid. Where the weights sum to less than the threshold, the average is NaN."""
    x, y, grid = _checked(xolds, yolds, low, high, n, decay_steps)
    return _averaged(grid, _decayed_sums(x, y, grid, decay_steps), low_counts_threshold)


def symmetric_ema(
    xolds: ArrayLike,
    yolds: ArrayLike,
    low: float | None = None,
    high: float | None = None,
    n: int = 512,
    decay_steps: float = 1.0,
    low_counts_threshold: float = 1e-8,
) -> Resampled:
    """Like `one_sided_ema`, over what came before and what comes after."""
    x, y, grid = _checked(xolds, yolds, low, high, n, decay_steps)
    both = _decayed_sums(x, y, grid, decay_steps) + _decayed_sums(-x, y, -grid[::-1], decay_steps)[:, ::-1]
    return _averaged(grid, both, low_counts_threshold)


def _checked(
    xolds: ArrayLike, yolds: ArrayLike, low: float | None, high: float | None, n: int, decay_steps: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, y = np.asarray(xolds, float), np.asarray(yolds, float)
    if x.ndim != 1 or x.shape != y.shape or not len(x):
        raise UsageError(f"x and y are shaped {x.shape} and {y.shape}. Pass two vectors of one length, not empty.")
    low, high = x.min() if low is None else low, x.max() if high is None else high
    if not x.min() <= low < high <= x.max():
        raise UsageError(f"From {low:g} to {high:g} is not a stretch of the data, {x.min():g} to {x.max():g}.")
    if n < 2 or decay_steps <= 0:
        raise UsageError(f"n must be at least 2 and decay_steps above 0, not {n} and {decay_steps}.")
    return x, y, np.linspace(low, high, n)


def _decayed_sums(x: np.ndarray, y: np.ndarray, grid: np.ndarray, decay_steps: float) -> np.ndarray:
    """Of the weighted values and of the weights, shaped [2, grid]."""
    from scipy.signal import lfilter

    x, y = x[x <= grid[-1]], y[x <= grid[-1]]
    following = np.searchsorted(grid, x)
    weights = np.exp((x - grid[following]) / ((grid[-1] - grid[0]) / (len(grid) - 1) * decay_steps))
    arrivals = [np.bincount(following, each, len(grid)) for each in (weights * y, weights)]
    return lfilter([1.0], [1.0, -np.exp(-1 / decay_steps)], arrivals)


def _averaged(grid: np.ndarray, sums: np.ndarray, threshold: float) -> Resampled:
    values, weights = sums
    enough = (weights >= threshold) & (weights > 0)
    return grid, np.divide(values, weights, out=np.full(len(grid), np.nan), where=enough), weights
