"""Eigendecompositions of factors, which survive a solver that fails."""

import enum
from typing import NamedTuple

import numpy as np

_SMALLEST_EIGENVALUE = 1e-6
_RETRY_SHIFTS = (1e-6, 1e-3)  # added to the diagonal, as shares of its largest entry


class Outcome(enum.IntEnum):
    SOLVED = 0
    RETRIED = 1
    FAILED = 2


class Decomposition(NamedTuple):
    """factor ≈ vectors · diag(values) · vectorsᵀ"""

    values: np.ndarray  # [size]
    vectors: np.ndarray  # [size, size], in columns
    outcome: np.ndarray  # [], an Outcome; after FAILED the other two describe only the factor's diagonal


def decompose(factor: np.ndarray) -> Decomposition:
    # NumPy's solver lets other Python threads run, which SciPy's does not, and is faster than TensorFlow's.
    diagonal = np.diagonal(factor).astype(np.float64)
    for share in (0.0, *_RETRY_SHIFTS):
        # A shift moves every eigenvalue alike and no eigenvector, so it is taken off again.
        shift = share * (diagonal.max() or 1.0)
        shifted = factor.astype(np.float64)
        np.fill_diagonal(shifted, diagonal + shift)
        try:
            values, vectors = np.linalg.eigh(shifted)
        except np.linalg.LinAlgError:
            continue
        if np.isfinite(values).all() and np.isfinite(vectors).all():
            return _rounded(values - shift, vectors, Outcome.RETRIED if share else Outcome.SOLVED)
    return _rounded(diagonal, np.eye(len(factor)), Outcome.FAILED)


def _rounded(values: np.ndarray, vectors: np.ndarray, outcome: Outcome) -> Decomposition:
    values = np.where(values > _SMALLEST_EIGENVALUE, values, 0.0).clip(max=np.finfo(np.float32).max)
    return Decomposition(values.astype(np.float32), vectors.astype(np.float32, order="C"), np.array(outcome, np.int32))
