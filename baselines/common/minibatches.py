"""Which rows of a batch each gradient step sees."""

import math
from typing import Any, NamedTuple

import numpy as np

from baselines.common.math_util import library_of
from baselines.common.ranks import Ranks

__all__ = ["Minibatches", "shuffled_minibatches"]


class Minibatches(NamedTuple):
    """Row numbers for K steps: [K, rows], or [K, time, sequences] for a recurrent network."""

    rows: np.ndarray
    weights: np.ndarray  # shaped like rows; 0 marks padding, which keeps every step the same shape

    def moments(self, values: np.ndarray, ranks: Ranks) -> tuple[np.ndarray, np.ndarray]:
        """The mean and deviation of `values` in each minibatch, over all ranks; each is shaped [K]."""
        xp, shape = library_of(values), (self.rows.shape[0], -1)
        columns = (xp.swap_first_axes(xp.reshape(each, shape)) for each in (xp.take(values, self.rows), self.weights))
        moments = ranks.moments(*columns)
        return moments.mean, xp.sqrt(moments.variance)


class UpdatePlan(NamedTuple):
    """What an update draws at random or reads from schedules. It does not depend on the batch."""

    minibatches: Minibatches
    rate: float
    settings: dict[str, Any]  # for the loss


def minibatch_count(rows: int, size: int, ranks: Ranks) -> int:
    """How many minibatches of about `size` rows a batch makes. It is the same on all ranks."""
    return max(1, round(float(ranks.mean(np.float64(rows)))) // size)


def shuffled_minibatches(
    valid: np.ndarray, count: int, epochs: int, random: np.random.Generator, *, recurrent: bool = False
) -> Minibatches:
    """Split a batch into `count` minibatches, for each of `epochs` passes over its valid rows.

    `valid` is [environments, steps]. Where `count` does not divide the batch, sizes differ by one.
    A recurrent network gets whole sequences, which are cut only if there are too few.
    """
    rows = np.arange(valid.size, dtype=np.int32).reshape(valid.shape)
    pieces = _sequences(rows, count) if recurrent else rows.ravel()
    size = math.ceil(len(pieces) / count)
    orders = random.permuted(np.tile(np.arange(len(pieces)), (epochs, 1)), axis=1)
    padded = np.full((epochs, size * count, *pieces.shape[1:]), -1, np.int32)
    padded[:, : len(pieces)] = pieces[orders]
    # Assigning rows in turn spreads the padding over the minibatches.
    chosen = np.moveaxis(padded.reshape(epochs, size, count, *pieces.shape[1:]), 1, -1)
    chosen = chosen.reshape(epochs * count, *chosen.shape[2:])
    return Minibatches(np.maximum(chosen, 0), ((chosen >= 0) & valid.ravel()[chosen]).astype(np.float32))


def _sequences(rows: np.ndarray, count: int) -> np.ndarray:
    """At least `count` runs of consecutive steps, if there are enough steps, padded with -1."""
    environments, steps = rows.shape
    cuts = min(math.ceil(count / environments), steps)
    sequences = np.full((environments, cuts, math.ceil(steps / cuts)), -1, np.int32)
    for index, part in enumerate(np.array_split(rows, cuts, axis=1)):
        sequences[:, index, : part.shape[1]] = part
    return sequences.reshape(environments * cuts, -1)
