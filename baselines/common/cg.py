"""Conjugate gradient (Hestenes and Stiefel 1952) for symmetric positive-definite systems."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from baselines.common.errors import RunError, UsageError

_Product: TypeAlias = Callable[[np.ndarray], np.ndarray]


class Solution(NamedTuple):
    """What `solve` found, and how close it came."""

    x: np.ndarray
    residuals: np.ndarray  # ‖b − Ax‖ at the start and after each iteration
    converged: bool


def cg(
    f_Ax: _Product,
    b: np.ndarray,
    cg_iters: int = 10,
    callback: Callable[[np.ndarray], object] | None = None,
    verbose: bool = False,
    residual_tol: float = 1e-10,
) -> np.ndarray:
    """Approach the x with Ax = b from zero, given the product f_Ax(p) = Ap.

    It stops early at a squared residual below `residual_tol`, or without positive curvature.
    """
    for iteration, (solution, squared_residual) in enumerate(_iterates(f_Ax, b)):
        if callback is not None:
            callback(solution)
        if verbose:
            print(f"{iteration:10d} {squared_residual:10.3g} {np.linalg.norm(solution):10.3g}")
        if iteration >= cg_iters or (iteration and squared_residual < residual_tol):
            break
    return solution


def solve(
    operator: Any, b: ArrayLike, *, tolerance: float = 1e-8, max_iterations: int | None = None, check: bool = True
) -> Solution:
    """Solve Ax = b until ‖b − Ax‖ ≤ tolerance·‖b‖, by default within 10·len(b) iterations.

    `operator` is A as a function of a vector, a dense or sparse matrix, or a SciPy LinearOperator.
    Falling short is a RunError, unless `check` is false.
    """
    b = np.asarray(b, np.float64)
    if b.ndim != 1 or not np.isfinite(b).all():
        raise UsageError(f"b must be one vector of finite numbers, and is shaped {b.shape}.")
    limit = 10 * len(b) if max_iterations is None else max_iterations
    target, residuals = tolerance * np.linalg.norm(b), []

    def product(vector: np.ndarray) -> np.ndarray:
        return np.reshape(operator(vector) if callable(operator) else operator @ vector, len(b))

    for iterate in itertools.islice(_iterates(product, b), limit + 1):
        x, squared_residual = iterate
        residuals.append(np.sqrt(squared_residual))
        if residuals[-1] <= target:
            break
    # Rounding lets the iteration's residual fall below the true one, so take a fresh product.
    residuals[-1] = np.linalg.norm(b - product(x))
    converged = bool(residuals[-1] <= target)
    if check and not converged:
        raise RunError(
            f"Conjugate gradient left a residual of {residuals[-1]:.3g} after {len(residuals) - 1} iterations, "
            f"above {target:.3g}. Check that A is symmetric positive-definite, or raise max_iterations or tolerance."
        )
    return Solution(x, np.array(residuals), converged)


def _iterates(product: _Product, b: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Each estimate from zero on, with its squared residual, while A has positive curvature."""
    solution = np.zeros_like(b)
    residual = direction = b
    squared_residual = residual @ residual
    while True:
        yield solution, float(squared_residual)
        image = product(direction)
        curvature = direction @ image
        if not curvature > 0:
            return
        length = squared_residual / curvature
        solution = solution + length * direction
        residual = residual - length * image
        previous, squared_residual = squared_residual, residual @ residual
        direction = residual + squared_residual / previous * direction
