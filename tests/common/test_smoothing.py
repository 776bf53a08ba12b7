import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline

from baselines.common import cg, smoothing
from baselines.common.errors import RunError, UsageError
from baselines.common.smoothing import smooth


def scattered(count):
    """Unsorted, crowded at one end, with duplicates and a gap."""
    random = np.random.default_rng(0)
    x = np.round(random.random(count) ** 3, 3)
    x[x > 0.5] += 0.5
    return x, np.sin(6 * x) + 0.3 * random.normal(size=count)


@pytest.mark.parametrize("width", [0.003, 0.05, 0.5])
def test_it_agrees_with_a_direct_solve_assembled_element_by_element(width):
    (x, y), nodes = scattered(300), 40
    grid, spacing = np.linspace(x.min(), x.max(), nodes), 1 / (nodes - 1)
    evaluation = np.stack([np.interp(x, grid, hat) for hat in np.eye(nodes)], axis=1)
    mass, laplacian = np.zeros((2, nodes, nodes))
    for left in range(nodes - 1):
        element = np.s_[left : left + 2, left : left + 2]
        mass[element] += np.array([[2, 1], [1, 2]]) * spacing / 6
        laplacian[element] += np.array([[1, -1], [-1, 1]]) / spacing
    laplacian[0, :2] -= np.array([1, -1]) / spacing  # the outward slopes
    laplacian[-1, -2:] -= np.array([-1, 1]) / spacing
    penalty = len(x) * width**4 * laplacian.T @ np.linalg.solve(mass, laplacian)
    expected = np.linalg.solve(penalty + evaluation.T @ evaluation, evaluation.T @ y)
    assert_allclose(smooth(x, y, width, nodes)(grid), expected, atol=1e-5)


def test_it_approaches_the_cubic_smoothing_spline():
    x = np.linspace(0, 1, 200)
    y = np.sin(9 * x) + np.random.default_rng(0).normal(size=200)
    assert_allclose(smooth(x, y, 0.05)(x), make_smoothing_spline(x, y, lam=200 * 0.05**4)(x), atol=2e-3)


@pytest.mark.parametrize("width", [1e-4, 0.02, 1])
@pytest.mark.parametrize("nodes", [3, 512, 2000])
def test_straight_lines_cost_nothing_at_any_scale(width, nodes):
    x, y = scattered(20_000)
    steps = 1e9 + 1e7 * x
    curve, tilted = smooth(x, y, width, nodes), smooth(steps, y + 1e6 - 500 * x, width, nodes)
    assert_allclose(tilted(steps) - curve(x), 1e6 - 500 * x, rtol=0, atol=1e-4)


def test_one_or_two_places_give_their_means():
    assert_allclose(smooth([3, 3], [1, 2])([0, 3]), 1.5)
    assert_allclose(smooth([4, 0, 0], [5, 0, 2])([0, 2, 4, 9]), [1, 3, 5, 5])


def test_an_unconverged_fit_is_an_error(monkeypatch):
    monkeypatch.setattr(
        smoothing, "solve", lambda *system, **limits: cg.solve(*system, **limits | {"max_iterations": 1})
    )
    with pytest.raises(RunError, match="residual"):
        smooth(*scattered(300))


@pytest.mark.parametrize(
    "change", [{"x": [], "y": []}, {"y": [1]}, {"y": [1, np.nan]}, {"width": 0}, {"width": 5}, {"nodes": 2}]
)
def test_bad_input_is_refused(change):
    with pytest.raises(UsageError, match=next(iter(change)) if "y" not in change else "shaped|NaN"):
        smooth(**{"x": [0, 1], "y": [1, 2]} | change)
