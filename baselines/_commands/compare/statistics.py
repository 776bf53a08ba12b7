"""The statistics of Agarwal et al. (2021), and a test. Every task weighs the same, however many runs it has."""

import numpy as np
from scipy import stats

from baselines.common._plotting.bootstrap import AT_ONCE, RESAMPLES, Scores


def mean(scores: Scores) -> np.ndarray:
    """Over tasks, of each one's mean."""
    return np.mean([task.mean(axis=-1) for task in scores], axis=0)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, along a new last axis."""
    return mean([task[..., None, :] > thresholds[:, None] for task in scores])


def probability_of_improvement(scores: Scores, others: Scores) -> np.ndarray:
    """That a run beats one of the others on a task drawn at random. A tie counts half."""
    return 0.5 + np.mean([_lead(*pair) for pair in zip(scores, others, strict=True)], axis=0)


def p_value(scores: Scores, others: Scores) -> float:
    """A two-sided permutation test of that probability, within each task. It is exact where orderings are few."""
    random, null = np.random.default_rng(0), np.zeros(1)
    for own, other in zip(scores, others, strict=True):
        pooled = np.split(np.sort(np.concatenate([own, other])), [len(own)])  # sorted, so that order changes no draw
        test = stats.permutation_test(pooled, _lead, n_resamples=RESAMPLES, batch=AT_ONCE, random_state=random)
        leads = test.null_distribution / len(scores)
        if len(null) * len(leads) <= RESAMPLES:
            null = np.add.outer(null, leads).ravel()
        else:
            null = random.choice(null, RESAMPLES) + random.choice(leads, RESAMPLES)
    lead = abs(probability_of_improvement(scores, others) - 0.5)
    # Beyond all the orderings that were drawn, the normal approximation goes on.
    return float(np.mean(abs(null) >= lead - 1e-12) or min(1 / RESAMPLES, 2 * stats.norm.sf(lead / null.std())))


def _lead(own: np.ndarray, other: np.ndarray, axis: int = -1) -> np.ndarray:
    """The probability of improvement less one half, from ranks, which need no table of all pairs."""
    ranks = stats.rankdata(np.concatenate([own, other], axis=-1), axis=-1)
    return (ranks[..., : own.shape[-1]].mean(axis=-1) - ranks.mean(axis=-1)) / other.shape[-1]
