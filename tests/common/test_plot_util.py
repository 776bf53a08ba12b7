import numpy as np
import pytest

from baselines.common import plot_util
from tests.support.logs import LOGS, write_run


def test_other_libraries_runs_load():
    original, sb3 = plot_util.load_results(LOGS)
    assert original.progress["misc/total_timesteps"][0] == 1024
    assert original.monitor["r"][:2].tolist() == [14, 14]
    assert sb3.progress["time/total_timesteps"].iloc[-1] == 256
    assert plot_util.load_results([LOGS], enable_monitor=False)[0].monitor is None


def test_earlier_runs_and_copies_are_passed_over(tmp_path):
    for name in ("ppo-procgen", "ppo-procgen.old-1", "ppo-procgen/.old-2", "ppo-proc1"):
        write_run(tmp_path / name, [1], seed=4)
    (result,) = plot_util.load_results([tmp_path, tmp_path / "ppo-procgen"])
    assert (result.dirname, result.metadata["settings"]["seed"]) == (str(tmp_path / "ppo-procgen"), 4)


def test_smooth():
    y = [0, 3, 6, 9, 30]
    np.testing.assert_allclose(plot_util.smooth(y, 1), [1.5, 3, 6, 15, 19.5])
    np.testing.assert_allclose(plot_util.smooth(y, 1, valid_only=True), [np.nan, 3, 6, 15, np.nan])
    np.testing.assert_allclose(plot_util.smooth(y, 2, "causal"), [0, 1.5, 4.5, 7.5, 19.5])
    np.testing.assert_allclose(plot_util.smooth(y, 2, "causal", True), [np.nan, np.nan, 4.5, 7.5, 19.5])
    np.testing.assert_allclose(plot_util.smooth(y, 3), [9.6] * 5)


@pytest.mark.parametrize("symmetric", [False, True])
def test_moving_averages_equal_dense_weighted_means(symmetric):
    random = np.random.default_rng(0)
    x, y, grid = np.sort(random.uniform(0, 10, 40)), random.normal(size=40), np.linspace(2, 8, 13)
    distance = grid[:, None] - x
    weights = np.exp(-abs(distance) / (0.5 * 3)) * (symmetric | (distance >= 0))
    average = plot_util.symmetric_ema if symmetric else plot_util.one_sided_ema
    expected = grid, weights @ y / weights.sum(axis=1), weights.sum(axis=1)
    np.testing.assert_allclose(average(x, y, 2, 8, n=13, decay_steps=3), expected)


def test_a_long_gap_is_nan():
    assert np.isnan(plot_util.symmetric_ema([0, 1], [5, 5], n=101)[1][[0, 50, 100]]).tolist() == [False, True, False]


def test_groups_are_averaged_by_folder_name(tmp_path):
    from matplotlib import pyplot

    for name, score in {"ppo-0": 1, "ppo-1": 5, "_lr-1e-3": 7, "_lr-1e-4": 9}.items():
        write_run(tmp_path / name, [score] * 30)
    results = plot_util.load_results(tmp_path)
    figure, [[axes]] = plot_util.plot_results(results, split_fn=None, average_group=True, resample=20)
    pyplot.close(figure)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["_lr-1e-3 (1)", "_lr-1e-4 (1)", "ppo (2)"]
    np.testing.assert_allclose(axes.lines[2].get_ydata(), 3)
    band = axes.collections[-1].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((1, 5))
