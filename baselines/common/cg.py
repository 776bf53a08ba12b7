"""Conjugate gradient (Hestenes and Stiefel 1952) for symmetric positive-definite systems."""

from collections.abc import Callable

import numpy as np


def cg(
    f_Ax: Callable[[np.ndarray], np.ndarray],
    b: np.ndarray,
    cg_iters: int = 10,
    callback: Callable[[np.ndarray], object] | None = None,
    verbose: bool = False,
    residual_tol: float = 1e-10,
) -> np.ndarray:
    """Approach the x with Ax = b from zero, given the product f_Ax(p) = Ap.

    It stops early once the squared residual is below `residual_tol`, or where A has no positive curvature.
    """
    solution = np.zeros_like(b)
    residual = direction = b
    squared_residual = residual @ residual
    for iteration in range(cg_iters):
        if callback is not None:
            callback(solution)
        if verbose:
            print(f"{iteration:10d} {squared_residual:10.3g} {np.linalg.norm(solution):10.3g}")
        product = f_Ax(direction)
        curvature = direction @ product
        if not curvature > 0:
            break
        length = squared_residual / curvature
        solution = solution + length * direction
        residual = residual - length * product
        previous, squared_residual = squared_residual, residual @ residual
        if squared_residual < residual_tol:
            break
        direction = residual + squared_residual / previous * direction
    if callback is not None:
        callback(solution)
    return solution
