import numpy as np
import pytest
from PIL import Image

from baselines import ppo2
from baselines.common._plotting.sketch import sketch
from baselines.common.training._hooks.curves import LiveCurves

BLUE = (0, 0x72, 0xB2)


def fit(path, updates, *callbacks, **settings):
    settings |= {"num_env": 1, "nsteps": 64, "noptepochs": 1, "log_interval": 1, "xla": False, "seed": 0}
    ppo2.fit(
        "mlp", "CartPole-v1", log_path=path, max_iters=updates, plot_curves=False, callbacks=callbacks, **settings
    ).close()


def curve_pixels(image):
    """As shares of the axes' width and height, from their lower left corner."""
    rows, columns = np.nonzero((np.asarray(image)[58:390] == BLUE).all(axis=-1))
    return (columns - 72) / 618, (384 - 58 - rows) / 322


def test_the_picture_follows_the_run_and_spans_a_resume(tmp_path):
    path, pictures = tmp_path / "curves.png", []
    fit(tmp_path, 4, LiveCurves(seconds=0, share=1e9), lambda run: pictures.append(path.read_bytes()))
    assert len(set(pictures)) == 4
    fit(tmp_path, 8, LiveCurves(), resume=True)
    across, _ = curve_pixels(Image.open(path))
    assert (across.min(), across.max()) == pytest.approx((1 / 8, 1), abs=0.01)


def test_a_spent_allowance_leaves_only_the_final_picture(tmp_path):
    path, pictures = tmp_path / "curves.png", []
    fit(tmp_path, 4, LiveCurves(seconds=0, share=1e-9), lambda run: pictures.append(path.read_bytes()))
    assert len(set(pictures)) == 1
    assert path.read_bytes() != pictures[0]


def test_a_picture_that_cannot_be_written_costs_one_line(tmp_path):
    (tmp_path / "curves.png").mkdir()
    fit(tmp_path, 3, LiveCurves(seconds=0, share=1e9))
    assert (tmp_path / "log.txt").read_text().count("curves.png is not up to date") == 1
    assert len((tmp_path / "progress.csv").read_text().splitlines()) == 4


def test_points_land_where_they_belong():
    across, up = curve_pixels(sketch("title", {"score": [(0, -20), (500, 40), (1000, -20)]}, 1000))
    np.testing.assert_allclose(up, 1 - abs(2 * across - 1), atol=0.01)
    assert np.ptp(across) > 0.99


@pytest.mark.parametrize("values", [[], [0], [-200, -200], [1e-9, 2e-9], [-1e30, 1e30], [500, 500 + 1e-11]])
def test_any_scale_can_be_drawn(values):
    image = sketch("γ $\n", {"score": list(enumerate(values, start=1))}, 2)
    assert bool(len(curve_pixels(image)[0])) == bool(values)
