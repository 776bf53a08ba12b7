"""Adam on a flat NumPy vector or on TensorFlow 1 variables, with gradients averaged over ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from baselines.common._old_graphs import GetFlat, SetFromFlat, numel
from baselines.common.errors import UsageError, UsageTypeError
from baselines.common.graph.optimizers import Adam
from baselines.common.ranks import Ranks


class MpiAdam:
    """For loops that compute their own gradients. The algorithms run the same rule in their graphs.

    It keeps a copy of the vector `theta`, or changes a list of variables in the default session.
    """

    def __init__(
        self,
        theta: np.ndarray | Sequence[Any] | None = None,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        scale_grad_by_procs: bool = True,
        comm: Any = None,
        var_list: Sequence[Any] | None = None,
    ) -> None:
        if (theta is None) == (var_list is None):
            raise UsageTypeError("MpiAdam takes one flat vector, or one list of variables.")
        if isinstance(theta, Sequence) and any(hasattr(each, "initializer") for each in theta):
            var_list = theta
        if var_list is None:
            self._theta, self._variables = np.array(theta, np.float32).ravel(), None
        else:
            self._theta = np.zeros(sum(map(numel, var_list)), np.float32)
            self._variables = GetFlat(var_list), SetFromFlat(var_list)
        self._rule = Adam(beta1, beta2, epsilon)
        self._slots = self._rule.initial_slots(self._theta.size)
        self._ranks = Ranks.join(comm)
        self._combine: Any = self._ranks.mean if scale_grad_by_procs else self._ranks.sum

    def update(self, localg: np.ndarray, stepsize: float) -> None:
        if np.size(localg) != self._theta.size:
            raise UsageError(f"MpiAdam has {self._theta.size} parameters, but the gradient has {np.size(localg)}.")
        gradient = self._combine(np.asarray(localg, np.float32).ravel())
        theta, self._slots = self._rule.step(self.getflat(), gradient, self._slots, np.float32(stepsize))
        self.setfromflat(theta)

    def getflat(self) -> np.ndarray:
        return self._variables[0]() if self._variables else self._theta.copy()

    def setfromflat(self, theta: np.ndarray) -> None:
        self._theta = np.array(theta, np.float32).reshape(self._theta.shape)
        if self._variables:
            self._variables[1](self._theta)

    def sync(self) -> None:
        """Take rank 0's parameters."""
        self.setfromflat(self._ranks.broadcast(self.getflat()))

    def check_synced(self) -> None:
        self._ranks.require_identical(self.getflat(), "MpiAdam's parameters")
