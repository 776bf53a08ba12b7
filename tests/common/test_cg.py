import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from baselines.common.cg import cg, solve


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


def system(size=30):
    random = np.random.default_rng(0)
    root = random.normal(size=(size, size))
    return root @ root.T + np.eye(size), random.normal(size=size)


@pytest.mark.parametrize("form", [np.array, np.ndarray.tolist, sparse.csr_array, aslinearoperator, lambda a: a.dot])
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_every_form_of_operator_agrees_with_a_direct_solve(form, scale):
    matrix, b = system()
    solution = solve(form(matrix), scale * b)
    assert solution.converged
    assert_allclose(solution.x / scale, np.linalg.solve(matrix, b), atol=1e-7)


def test_falling_short_is_an_error_unless_the_report_is_asked_for():
    matrix, b = system()
    with pytest.raises(RuntimeError, match="after 3 iterations"):
        solve(matrix, b, max_iterations=3)
    solution = solve(matrix, b, max_iterations=3, check=False)
    assert not solution.converged
    assert_allclose(solution.residuals, [np.linalg.norm(b - matrix @ cg(matrix.dot, b, k)) for k in range(4)])
    assert not solve(-matrix, b, check=False).converged
    assert not solve(matrix, b, tolerance=1e-20, check=False).converged  # only the recurrence gets that low
    assert solve(matrix, 0 * b).converged


@pytest.mark.parametrize("operator, b", [(np.eye(3), [1, 2]), (np.eye(2), [1, np.nan]), (np.sum, [1, 2])])
def test_a_malformed_system_is_refused(operator, b):
    with pytest.raises(ValueError):
        solve(operator, b)


def test_scipy_is_not_imported():
    code = "import sys, baselines.common.cg; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
