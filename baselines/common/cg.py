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

    It stops early once the squared residual is below `residual_tol`, or where A has no positive curvature.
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
    """Solve Ax = b until ‖b − Ax‖ ≤ tolerance·‖b‖, by default in at most ten iterations for each unknown.

    `operator` is A as a function of a vector, a dense or sparse matrix, or a SciPy LinearOperator.
    Falling short is a RunError, unless `check` is false.
    """
    b = np.asarray(b, np.float64)
    if b.ndim != 1 or not np.isfinite(b).all():
        raise UsageError(f"b must be one vector of finite numbers; it is shaped {b.shape}. Flatten it, or mend it.")
    limit = 10 * len(b) if max_iterations is None else max_iterations
    if not tolerance > 0 or limit < 0:
        raise UsageError(f"tolerance must be above 0 and max_iterations at least 0, not {tolerance} and {limit}.")
    product, target = _as_product(operator, len(b)), tolerance * np.linalg.norm(b)
    residuals = []
    for iterate in itertools.islice(_iterates(product, b), limit + 1):
        x, squared_residual = iterate
        residuals.append(np.sqrt(squared_residual))
        if residuals[-1] <= target:
            break
    # Rounding lets the iteration's own residual fall below the true one, so the verdict takes a fresh product.
    residuals[-1] = np.linalg.norm(b - product(x))
    converged = bool(residuals[-1] <= target)
    if check and not converged:
        raise RunError(
            f"Conjugate gradient left a residual of {residuals[-1]:.3g} after {len(residuals) - 1} iterations, "
            f"above {target:.3g}. Check that A is symmetric positive-definite, or raise max_iterations or tolerance."
        )
    return Solution(x, np.array(residuals), converged)


def _as_product(operator: Any, size: int) -> _Product:
    if not callable(operator) and not hasattr(operator, "shape"):
        operator = np.asarray(operator)
    if getattr(operator, "shape", (size, size)) != (size, size):
        raise UsageError(f"A is shaped {operator.shape}, but b has {size} entries. Pass a {size}×{size} operator.")

    def product(vector: np.ndarray) -> np.ndarray:
        result = np.ravel(operator(vector) if callable(operator) else operator @ vector)
        if len(result) != size:
            raise UsageError(f"A turned {size} numbers into {len(result)}. Return a vector as long as b.")
        return result

    return product


def _iterates(product: _Product, b: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Each estimate from zero on, with its squared residual, for as long as A has positive curvature."""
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
