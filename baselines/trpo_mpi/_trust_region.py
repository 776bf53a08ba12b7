"""The trust-region step, on functions that already average over ranks."""

from collections.abc import Callable

import numpy as np

from baselines.common.cg import cg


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
