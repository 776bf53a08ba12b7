import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from baselines.common.cg import cg


@pytest.mark.parametrize("iterations", [1, 3, 5])
def test_each_iterate_is_the_best_in_its_krylov_space(iterations):
    random = np.random.default_rng(0)
    root, b = random.normal(size=(5, 5)), random.normal(size=5)
    matrix = root @ root.T + np.eye(5)
    basis, _ = np.linalg.qr(np.stack([np.linalg.matrix_power(matrix, k) @ b for k in range(iterations)], axis=1))
    expected = basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ b)
    assert_allclose(cg(matrix.dot, b, iterations), expected, atol=1e-9)


def test_degenerate_systems_give_zero_and_not_nan():
    assert_array_equal(cg(lambda x: x, np.zeros(2)), 0)
    assert_array_equal(cg(lambda x: 0 * x, np.ones(2)), 0)


def test_it_stops_once_solved():
    iterates = []
    cg(lambda x: 2 * x, np.ones(2), callback=iterates.append)
    assert_array_equal(iterates, [[0, 0], [0.5, 0.5]])
