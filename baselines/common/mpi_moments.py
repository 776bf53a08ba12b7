"""Statistics of samples that are spread over ranks."""

import numpy as np

from baselines.common.ranks import Communicator, Ranks


def mpi_moments(
    x: np.ndarray, axis: int = 0, comm: Communicator = None, keepdims: bool = False
) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, standard deviation and count along `axis` of all ranks' arrays joined."""
    moments = Ranks.join(comm).moments(np.moveaxis(np.asarray(x), axis, 0))
    mean, deviation = moments.mean, np.sqrt(moments.variance)
    if keepdims:
        mean, deviation = np.expand_dims(mean, axis), np.expand_dims(deviation, axis)
    return mean, deviation, float(np.max(moments.total_weight))


def mpi_mean(
    x: np.ndarray, axis: int = 0, comm: Communicator = None, keepdims: bool = False
) -> tuple[np.ndarray, float]:
    """The mean and count along `axis` of all ranks' arrays joined."""
    mean, _, count = mpi_moments(x, axis, comm, keepdims)
    return mean, count
