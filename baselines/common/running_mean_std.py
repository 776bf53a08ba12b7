"""Running mean and variance, merged batch by batch (Chan et al. 1979)."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from baselines.common.math_util import is_tensor, library_of


class RunningMeanStd:
    """Starts at mean 0 and variance 1, with the weight of `epsilon` samples."""

    def __init__(self, epsilon: float = 1e-4, shape: tuple[int, ...] = ()) -> None:
        self.mean = np.zeros(shape, np.float64)
        self.var = np.ones(shape, np.float64)
        self.count = epsilon

    def update(self, x: np.ndarray) -> None:
        """Add the samples along the first axis of `x`."""
        if len(x):
            self.update_from_moments(np.mean(x, 0, np.float64), np.var(x, 0, np.float64), len(x))

    def update_from_moments(self, batch_mean: ArrayLike, batch_var: ArrayLike, batch_count: float) -> None:
        """Add samples that are given by their mean, variance and number."""
        mean, variance = (library_of(each).asarray(each, np.float64) for each in (batch_mean, batch_var))
        self.mean, self.var, self.count = update_mean_var_count_from_moments(
            self.mean, self.var, self.count, mean, variance, batch_count
        )

    def state(self) -> dict[str, Any]:
        return {"mean": np.asarray(self.mean), "variance": np.asarray(self.var), "count": float(self.count)}

    def restore(self, state: dict[str, Any]) -> None:
        self.mean, self.var, self.count = state["mean"], state["variance"], state["count"]


class TfRunningMeanStd(RunningMeanStd):
    """The same under the name of the original's class, which used TensorFlow variables."""

    def __init__(self, epsilon: float = 1e-4, shape: tuple[int, ...] = (), scope: str = "") -> None:
        super().__init__(epsilon, shape)


def frozen_copy(statistics: Any) -> Any:
    """A copy of running statistics, ours or another library's, whose `update` does nothing."""
    frozen = copy.copy(statistics)
    vars(frozen)["update"] = _ignore
    return frozen


def _ignore(batch: object) -> None:
    pass


def update_mean_var_count_from_moments(
    mean: np.ndarray, var: np.ndarray, count: float, batch_mean: np.ndarray, batch_var: np.ndarray, batch_count: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, variance and count of two sets of samples taken together."""
    share = batch_count / (count + batch_count) if is_tensor(batch_count) or batch_count else 0.0
    shift = batch_mean - mean
    variance = (1 - share) * var + share * batch_var + share * (1 - share) * shift**2
    return mean + share * shift, variance, count + batch_count
