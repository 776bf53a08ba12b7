"""Smoothing of scattered one-dimensional data with linear finite elements."""

import numbers
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.sparse.linalg import factorized

from baselines.common.cg import solve
from baselines.common.errors import UsageError

_NARROWEST = 1e-4  # below it, rounding would shape the curve in gaps of the data
_MOST_NODES = 10_000
_RIDGE = 1e-14  # keeps the preconditioner definite where the penalty rounds the data away


class Curve(NamedTuple):
    """A function that is straight between its nodes, and level beyond them."""

    x: np.ndarray
    y: np.ndarray

    def __call__(self, x: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(x, np.float64), self.x, self.y)


def smooth(x: ArrayLike, y: ArrayLike, width: float = 0.02, nodes: int = 512) -> Curve:
    """The curve f that minimises Σ(f(x) − y)² + λ²∫f″², with x scaled to [0, 1] and λ² = points·width⁴.

    For evenly spread points, `width` is the equivalent kernel's bandwidth, as a share of x's range.
    """
    x, y = _checked(x, y, width, nodes)
    if x.min() == x.max():
        return Curve(x[:1], y.mean(keepdims=True))
    positions, grid = (x - x.min()) / np.ptp(x), np.linspace(0, 1, nodes)
    # Lines are not penalised, so taking the best one out only saves precision.
    line = np.polynomial.Polynomial.fit(positions, y, 1)
    laplacian = len(x) ** 0.5 * width**2 * _laplacian(nodes)
    heights = _penalized_fit(_evaluation(positions, nodes), laplacian, _mass(nodes), y - line(positions))
    return Curve(np.linspace(x.min(), x.max(), nodes), line(grid) + heights)


def _checked(x: ArrayLike, y: ArrayLike, width: float, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    if x.ndim != 1 or x.shape != y.shape or not len(x):
        raise UsageError(f"x and y must be vectors of one length, not shaped {x.shape}, {y.shape}.")
    if faults := np.count_nonzero(~(np.isfinite(x) & np.isfinite(y))):
        raise UsageError(f"{faults} of the points to smooth are NaN or infinite. Leave them out.")
    if not _NARROWEST <= width <= 1:
        raise UsageError(f"width is a share of x's range, from {_NARROWEST} to 1, not {width}.")
    if not isinstance(nodes, numbers.Integral) or not 3 <= nodes <= _MOST_NODES:
        raise UsageError(f"nodes must be a whole number from 3 to {_MOST_NODES:,}, not {nodes!r}.")
    return x, y


def _evaluation(positions: np.ndarray, nodes: int) -> sparse.sparray:
    """E: each hat function at each point."""
    scaled = positions * (nodes - 1)
    left = np.minimum(scaled.astype(int), nodes - 2)
    where = np.tile(np.arange(len(scaled)), 2), np.concatenate([left, left + 1])
    return sparse.csr_array((np.concatenate([left + 1 - scaled, scaled - left]), where), shape=(len(scaled), nodes))


def _mass(nodes: int) -> sparse.sparray:
    """M: the integrals of products of hat functions."""
    diagonal = np.r_[2.0, np.full(nodes - 2, 4.0), 2.0]
    return sparse.diags_array([1.0, diagonal, 1.0], offsets=[-1, 0, 1], shape=(nodes, nodes)) / (6 * (nodes - 1))


def _laplacian(nodes: int) -> sparse.sparray:
    """The stiffness matrix less the boundary flux, which cancels its first and last rows."""
    stiffness = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(nodes, nodes)) * (nodes - 1)
    return sparse.diags_array(np.r_[0.0, np.ones(nodes - 2), 0.0]) @ stiffness


def _penalized_fit(
    evaluation: sparse.sparray, laplacian: sparse.sparray, mass: sparse.sparray, y: np.ndarray
) -> np.ndarray:
    """Solve (AᵀM⁻¹A + EᵀE)f = Eᵀy.

    Its condition grows with nodes⁴. With M lumped onto its diagonal the system is banded, and within a factor
    of 3 of the true one, so conjugate gradient between that system's Cholesky factors takes few iterations.
    """
    solve_mass, gram = factorized(mass.tocsc()), evaluation.T @ evaluation
    lumped = laplacian.T @ sparse.diags_array(1 / mass.sum(axis=1)) @ laplacian + gram
    bands = np.stack([np.pad(lumped.diagonal(offset), (offset, 0)) for offset in (2, 1, 0)])
    bands[-1] *= 1 + _RIDGE
    factor = linalg.cholesky_banded(bands)

    def divided(vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        return linalg.lapack.dtbtrs(factor, vector, trans="T" if transposed else "N")[0]

    def product(vector: np.ndarray) -> np.ndarray:
        heights = divided(vector)
        return divided(laplacian.T @ solve_mass(laplacian @ heights) + gram @ heights, transposed=True)

    return divided(solve(product, divided(evaluation.T @ y, transposed=True), tolerance=1e-7, max_iterations=200).x)
