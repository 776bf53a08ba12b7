"""The trust-region step, on functions that already average over ranks."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from baselines.common.cg import cg
from baselines.trpo_mpi.defaults import Config

_KL_TOLERANCE = 1.5


class NoStepError(Exception):
    """This batch gives no step to take, for the reason in the message."""


def natural_step(
    gradient: np.ndarray, fisher_product: Callable[[np.ndarray], np.ndarray], max_kl: float, cg_iters: int
) -> np.ndarray:
    """The step along s = F⁻¹g whose KL, estimated as ½sᵀFs, is `max_kl`."""
    if not np.isfinite(gradient).all():
        raise NoStepError("the gradient is not finite")
    if np.allclose(gradient, 0):
        raise NoStepError("the gradient is zero")
    direction = cg(fisher_product, gradient, cg_iters)
    curvature = float(direction @ fisher_product(direction))
    if not 0 < curvature < np.inf:
        raise NoStepError("the Fisher matrix has no positive curvature along the gradient")
    return direction * (2 * max_kl / curvature) ** 0.5


Losses: TypeAlias = Mapping[str, float]


def line_search(
    losses_at: Callable[[Sequence[float]], Sequence[Losses]], before: Losses, config: Config
) -> tuple[float, Losses]:
    """The largest of the fractions 1, r, r², … that stays near the trust region and loses nothing, with its losses.

    Each call of `losses_at` is one call of the graph and one Allreduce, for any number of fractions.
    """
    if config.line_search == "none":
        (after,) = losses_at([1.0])
        if not _finite(after):
            raise NoStepError("the full step's losses are not finite")
        return 1.0, after
    fractions = [config.backtrack_ratio**power for power in range(config.max_backtracks)]
    lazily = (losses_at([fraction])[0] for fraction in fractions)
    candidates = losses_at(fractions) if config.line_search == "parallel" else lazily
    for fraction, after in zip(fractions, candidates, strict=True):
        near = after["meankl"] <= _KL_TOLERANCE * config.max_kl
        if _finite(after) and near and after["optimgain"] >= before["optimgain"]:
            return fraction, after
    raise NoStepError("the line search found no improvement inside the trust region")


def _finite(losses: Losses) -> bool:
    return bool(np.isfinite(list(losses.values())).all())
