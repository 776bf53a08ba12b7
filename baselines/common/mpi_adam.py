"""Adam on a flat NumPy vector, with gradients averaged over ranks."""

from typing import Any

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.graph.optimizers import Adam
from baselines.common.ranks import Ranks


class MpiAdam:
    """For loops that compute their own gradients. The algorithms run the same rule in their graphs."""

    def __init__(
        self,
        theta: np.ndarray,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        scale_grad_by_procs: bool = True,
        comm: Any = None,
    ) -> None:
        self._theta = np.array(theta, np.float32).ravel()
        self._rule = Adam(beta1, beta2, epsilon)
        self._slots = self._rule.initial_slots(self._theta.size)
        self._ranks = Ranks.join(comm)
        self._combine: Any = self._ranks.mean if scale_grad_by_procs else self._ranks.sum

    def update(self, localg: np.ndarray, stepsize: float) -> None:
        if np.size(localg) != self._theta.size:
            raise UsageError(f"MpiAdam has {self._theta.size} parameters, but the gradient has {np.size(localg)}.")
        gradient = self._combine(np.asarray(localg, np.float32).ravel())
        self._theta, self._slots = self._rule.step(self._theta, gradient, self._slots, np.float32(stepsize))

    def getflat(self) -> np.ndarray:
        return self._theta.copy()

    def setfromflat(self, theta: np.ndarray) -> None:
        self._theta = np.array(theta, np.float32).reshape(self._theta.shape)

    def sync(self) -> None:
        """Take rank 0's parameters."""
        self._theta = self._ranks.broadcast(self._theta)

    def check_synced(self) -> None:
        self._ranks.require_identical(self._theta, "MpiAdam's parameters")
