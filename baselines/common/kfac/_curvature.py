"""The running factors, and the schedule on which their decompositions are renewed."""

from typing import Any

import numpy as np

from baselines.common.kfac._decomposition import Decomposer, Decomposition, DecompositionResult
from baselines.common.ranks import Ranks


class Curvature:
    """Which snapshot serves a step depends on the step's number alone, never on how fast the thread is.

    Rank 0 decomposes for all, so that ranks use the same bases and do the work once.
    """

    def __init__(self, ranks: Ranks, *, is_async: bool) -> None:
        self._ranks, self._is_async = ranks, is_async
        self._decomposer = Decomposer()
        self.factors: list[np.ndarray] = []  # A and G of each block in turn
        self.decompositions: list[Decomposition] = []
        self._snapshot: list[np.ndarray] = []  # the factors whose decompositions come next
        self.retries = self.failures = 0

    def observe(self, batch_factors: list[np.ndarray], decay: float) -> None:
        """factor ← decay·factor + (1 − decay)·batch factor"""
        averages = []
        for old, new in zip(self.factors or map(np.zeros_like, batch_factors), batch_factors, strict=True):
            # No entry of a second moment is larger than the largest on its diagonal.
            if np.isfinite(np.diagonal(new)).all():
                averages.append(decay * old + (1 - decay) * new)
            else:
                averages.append(old)
                self.failures += 1
        self.factors = averages

    def advance(self, *, renew: bool) -> None:
        """Collective. Call it before each K-FAC step, with `renew` once in every period."""
        self._submit()  # a snapshot that was restored, or whose thread was stopped
        if not self.decompositions or (renew and not self._is_async):
            self._snapshot = []
            self._adopt(self._ranks.from_first(lambda: self._decomposer.now(self.factors)))
        elif renew:
            if self._snapshot:
                self._adopt(self._ranks.from_first(self._decomposer.collect))
            self._snapshot = self.factors
            self._submit()

    def stop(self) -> None:
        self._decomposer.stop()

    def state(self) -> dict[str, Any]:
        return {
            "factors": self.factors,
            "decompositions": [each._asdict() for each in self.decompositions],
            "snapshot": self._snapshot,
            "retries": self.retries,
            "failures": self.failures,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.stop()
        self.factors, self._snapshot = state["factors"], state["snapshot"]
        self.decompositions = [Decomposition(**each) for each in state["decompositions"]]
        self.retries, self.failures = state["retries"], state["failures"]

    def _submit(self) -> None:
        if self._is_async and self._snapshot and self._ranks.rank == 0 and not self._decomposer.submitted:
            self._decomposer.submit(self._snapshot)

    def _adopt(self, fresh: list[Decomposition]) -> None:
        self.retries += sum(int(each.outcome) == DecompositionResult.RETRIED for each in fresh)
        self.failures += sum(int(each.outcome) == DecompositionResult.FAILED for each in fresh)
        pairs = zip(self.decompositions or fresh, fresh, strict=True)
        self.decompositions = [old if int(new.outcome) == DecompositionResult.FAILED else new for old, new in pairs]
