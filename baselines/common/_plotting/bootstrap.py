"""Intervals over runs, for tables and curves. Scores have an array for each task, whose last axis is the runs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

Scores: TypeAlias = Sequence[np.ndarray]

RESAMPLES, AT_ONCE = 10_000, 500


class Estimate(NamedTuple):
    """A statistic with its 95% interval, which is NaN if some task has only one run."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: Scores) -> np.ndarray:
    """The mean of all runs but the lowest and the highest quarter, each rounded down to whole runs."""
    pooled = np.concatenate(scores, axis=-1)
    weights = np.concatenate([np.full(task.shape[-1], 1 / task.shape[-1] / len(scores)) for task in scores])
    order, cut = np.argsort(pooled, axis=-1), len(weights) // 4 / len(weights)
    kept = np.diff(np.clip(np.cumsum(weights[order], axis=-1), cut, 1 - cut), axis=-1, prepend=cut)
    return (kept * np.take_along_axis(pooled, order, axis=-1)).sum(axis=-1) / (1 - 2 * cut)


def estimate(statistic: Callable[..., np.ndarray], *arms: Scores, resamples: int = RESAMPLES) -> Estimate:
    """The percentile bootstrap, with runs drawn anew within each task. Its seed is fixed, so a table repeats."""
    value, random = statistic(*arms), np.random.default_rng(0)
    if any(len(task) < 2 for arm in arms for task in arm):
        return Estimate(value, value * np.nan, value * np.nan)
    resampled = [
        statistic(*([random.choice(task, (AT_ONCE, len(task))) for task in arm] for arm in arms))
        for _ in range(resamples // AT_ONCE)
    ]
    return Estimate(value, *np.percentile(np.concatenate(resampled), [2.5, 97.5], axis=0))
