"""The trust-region step, on functions that already average over ranks."""

from collections.abc import Callable, Mapping

import numpy as np

from baselines.common.cg import cg

_KL_TOLERANCE = 1.5
_CANDIDATES = 10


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


def line_search(
    losses_at: Callable[[float], Mapping[str, float]], before: Mapping[str, float], max_kl: float
) -> tuple[float, Mapping[str, float]]:
    """The largest of the fractions 1, ½, ¼, … that stays near the trust region and loses nothing, with its losses."""
    for fraction in (0.5**power for power in range(_CANDIDATES)):
        after = losses_at(fraction)
        finite = np.isfinite(list(after.values())).all()
        if finite and after["meankl"] <= _KL_TOLERANCE * max_kl and after["optimgain"] >= before["optimgain"]:
            return fraction, after
    raise NoStepError("the line search found no improvement inside the trust region")
