import numpy as np
import pytest
from PIL import Image

from baselines import ppo2
from baselines.common._curves import picture_of_run
from baselines.common.logger import _tables
from baselines.common.training._reporting import LiveCurves
from baselines.logger import read_csv
from tests.support.mpi import launch

BLUE = (0, 0x72, 0xB2)


def fit(path, updates, *callbacks, **settings):
    settings |= {"num_env": 1, "nsteps": 64, "noptepochs": 1, "log_interval": 1, "xla": False, "seed": 0}
    ppo2.fit(
        "mlp", "CartPole-v1", log_path=path, max_iters=updates, plot_curves=False, callbacks=callbacks, **settings
    ).close()


def curve_pixels(image):
    """As shares of the run's steps and of the axes' height, from their lower left corner."""
    rows, columns = np.nonzero((np.asarray(image)[70:392] == BLUE).all(axis=-1))
    return (columns - 72) / (619 / 1.02), (387 - 70 - rows) / 317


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


def test_a_resume_reads_the_log_once(tmp_path, monkeypatch):
    fit(tmp_path, 2, LiveCurves())
    with (tmp_path / "progress.csv").open("r+") as log:
        log.write(log.readlines()[-1].replace("128,", "192,", 1))  # as if the run had been killed past its checkpoint
    opened, read = [], _tables.read_text
    monkeypatch.setattr(_tables, "read_text", lambda path: opened.append(path) or read(path))
    fit(tmp_path, 3, LiveCurves(), resume=True)
    assert opened.count(tmp_path / "progress.csv") == 1
    assert read_csv(tmp_path / "progress.csv")["env_steps"].tolist() == [64, 128, 192]


def test_importing_the_algorithms_loads_no_plotting():
    code = """
import sys
from baselines.common._resolution import BUILT_IN, find_algorithm
for name in BUILT_IN:
    find_algorithm(name)
print(sorted({"matplotlib", "pandas", "baselines.common._runs"} & set(sys.modules)))
"""
    finished = launch(0, "-c", code)
    assert finished.stdout.splitlines()[-1:] == ["[]"], finished.stderr


def test_points_land_where_they_belong():
    across, up = curve_pixels(picture_of_run("title", {"score": [(0, -20), (500, 40), (1000, -20)]}, 1000))
    margin = 0.05  # matplotlib's, above and below the data
    np.testing.assert_allclose(up, (margin + 1 - abs(2 * across - 1)) / (1 + 2 * margin), atol=0.01)
    assert np.ptp(across) > 0.99


@pytest.mark.parametrize("values", [[], [0], [-200, -200], [1e-9, 2e-9], [-1e30, 1e30], [500, 500 + 1e-11]])
def test_any_scale_can_be_drawn(values):
    image = picture_of_run("γ $\n", {"score": list(enumerate(values, start=1))}, 2)
    assert bool(len(curve_pixels(image)[0])) == bool(values)
