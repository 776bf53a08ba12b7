import shutil

import numpy as np
import pandas
import pytest
from PIL import Image

from baselines import bench, results_plotter
from tests.support.logs import LOGS, write_run
from tests.support.mpi import launch


@pytest.fixture
def plotted(tmp_path):
    def plot(*flags, dirs=(tmp_path,)):
        results_plotter.main(["--dirs", *map(str, dirs), "--out", str(tmp_path / "out.csv"), *flags])
        return pandas.read_csv(tmp_path / "out.csv")

    return plot


def sizes(table):
    return table.groupby("group")["n"].max().to_dict()


def test_mean_and_deviation_on_a_shared_axis(tmp_path, plotted):
    write_run(tmp_path / "a", [0, 2, 4, 6, 8], length=10, seed=0)
    write_run(tmp_path / "b", [4, 12], length=20, seed=1)
    table = plotted("--smooth=none")
    assert table["timesteps"].tolist() == [20, 30, 40]
    assert table["mean"].tolist() == [3, 6, 9]
    np.testing.assert_allclose(table["high"] - table["mean"], np.array([2, 4, 6]) / 2**0.5)
    np.testing.assert_allclose(table["low"] + table["high"], [6, 12, 18])


def test_interquartile_mean_and_its_interval(tmp_path, plotted):
    from scipy.stats import bootstrap

    scores = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 1000]
    for seed, score in enumerate(scores):
        write_run(tmp_path / str(seed), [score], seed=seed)
    (row,) = plotted("--statistic=iqm").itertuples()
    interval = bootstrap([scores], lambda x: np.sort(x)[3:9].mean(), method="percentile", random_state=1)
    assert row.iqm == 5.5
    assert (row.low, row.high) == pytest.approx(interval.confidence_interval, abs=0.34)  # two steps of 1/6


def test_every_point_of_an_interval_gets_the_same_resamples(tmp_path, plotted):
    for seed in range(6):
        write_run(tmp_path / str(seed), seed**2 + np.arange(25), seed=seed)
    table = plotted("--statistic=iqm", "--smooth=none")
    np.testing.assert_allclose(table["iqm"], 7.5 + np.arange(25))
    np.testing.assert_allclose(np.diff(table[["low", "high"]], axis=0), 1)


def test_an_unfinished_run_is_flagged_and_neither_cuts_nor_extends(tmp_path, plotted, capsys):
    write_run(tmp_path / "a", [1, 1, 1], seed=0)
    write_run(tmp_path / "b", [3], seed=1, finished=False)
    table = plotted()
    assert table[["mean", "n", "unfinished"]].to_numpy().tolist() == [[2, 2, 1], [1, 1, 1], [1, 1, 1]]
    assert "ppo2 (n=2, 1 unfinished)" in capsys.readouterr().out


def test_only_settings_that_matter_split_groups(tmp_path, plotted):
    shared = {"lr": 0.1, "env_kwargs": {"g": 3}, "resume": False, "num_workers": None, "eval_deterministic": False}
    incidental = {"resume": True, "num_workers": 4, "save_interval": 9, "wandb_name": "x", "eval_deterministic": True}
    changes = [{}, incidental, {"env_kwargs": {"g": 3.0}}, {"env_kwargs": {"g": 9}}, {"alg": "a2c", "lr": 7}]
    for seed, change in enumerate(changes):
        write_run(tmp_path / str(seed), [1], seed=seed, **shared | change)
    assert sizes(plotted()) == {"ppo2, env_kwargs.g=3": 3, "ppo2, env_kwargs.g=9": 1, "a2c": 1}
    assert sizes(plotted("--ignore", "env_kwargs", "--labels", "PPO", "A2C")) == {"PPO": 4, "A2C": 1}
    assert len(sizes(plotted("--separate", "seed"))) == 5


def test_an_earlier_run_never_joins_the_new_one(tmp_path, plotted):
    runs = [write_run(tmp_path / name, [score], seed=score) for name, score in (("run", 1), ("run.old-1", 9))]
    assert plotted()["mean"].tolist() == [1]
    assert plotted(dirs=runs)["mean"].tolist() == [1, 9]  # as a shell's * would name them


def test_a_copy_of_a_run_counts_once(tmp_path, plotted, capsys):
    shutil.copytree(write_run(tmp_path / "a", [1], seed=3), tmp_path / "b")
    plotted()
    assert "(n=1)" in (printed := capsys.readouterr()).out and "b is left out" in printed.err


@pytest.mark.parametrize(
    ("flags", "x", "y"),
    [
        ("--window=2", [10, 20, 30], [2, 3, 8]),
        ("--xaxis=episodes", [1, 2, 3], [2, 3, 6]),
        ("--xaxis=walltime_hrs --yaxis=timesteps", [1 / 3600, 2 / 3600, 3 / 3600], [10, 10, 10]),
        ("--yaxis=loss --num-timesteps=2e1", [10, 20], [-1, -2]),
        ("--yaxis=loss --xaxis=seconds", [1, 2, 3], [-1, -2, -3]),
        ("--yaxis=loss --xaxis=episodes", [1, 2, 3], [-1, -2, -3]),
        ("--yaxis=loss --smooth=fem --points=3", [10, 20, 30], [-1, -2, -3]),
    ],
)
def test_axes_and_smoothing(tmp_path, plotted, flags, x, y):
    write_run(tmp_path / "a", [2, 4, 12])
    np.testing.assert_allclose(plotted(*flags.split()).iloc[:, 3:5].T, [x, y])


def test_other_libraries_runs_share_a_plot(plotted):
    table = plotted("--yaxis=eprewmean", dirs=[LOGS])
    assert set(table["env"]) == {"CartPole-v1"}
    assert table.groupby("group")["timesteps"].min().to_dict() == {"ppo2_cartpole": 1024, "sb3_cartpole": 64}


def test_users_text_stays_text(tmp_path, plotted):
    write_run(tmp_path / "a", [1, 2], env="=1+1")
    figures, formula = [str(tmp_path / name) for name in ("out.png", "out.pdf")], r"$\nosuch{$"
    table = plotted("--labels", f"@{formula}", "--task_name", formula, "--ylabel", formula, "--out", *figures)
    assert (table["env"][0], table["group"][0]) == ("'=1+1", f"'@{formula}")
    assert Image.open(figures[0]).width > 900
    content = (tmp_path / "out.pdf").read_bytes()
    assert content.startswith(b"%PDF") and b"/Type3" not in content


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--yaxis=los", "Did you mean loss?"),
        ("--xaxs=time", "Did you mean --xaxis?"),
        ("--window=0", "at least 1"),
        ("--width=0.1", "--smooth=fem"),
        ("--num_timesteps=5", "within 5 steps"),
        ("--dirs nowhere", "not a folder"),
        ("--out plot.jpg", ".png"),
        ("--out a/progress.csv", "a run's log"),
        ("--labels a b", "needs 1"),
        ("--ignore nothing", "No run has a setting"),
    ],
)
def test_bad_usage(tmp_path, plotted, capsys, monkeypatch, flags, cause):
    write_run(tmp_path / "a", [1, 2])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        plotted(*flags.split())
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not (tmp_path / "out.csv").exists()


def test_the_originals_functions():
    from matplotlib import pyplot

    x, y = results_plotter.ts2xy(bench.load_results(LOGS / "ppo2_cartpole"), "timesteps", "reward")
    assert (x[:3].tolist(), y[:3].tolist()) == ([14, 28, 62], [14, 14, 34])
    assert [each.tolist() for each in results_plotter.window_func(x[:3], y[:3], 2, np.mean)] == [[28, 62], [14, 24]]
    (axes,) = results_plotter.plot_curves([(x, y)], "timesteps", "reward", "title").axes
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(y[-100:].mean())
    figure = results_plotter.plot_results([LOGS], 1e4, split_fn=results_plotter.split_by_task)
    assert [axes.get_title() for axes in figure.axes] == ["ppo2_cartpole", "sb3_cartpole"]
    pyplot.close("all")


@pytest.mark.parametrize("command", ["results_plotter", "sweep", "tune"])
def test_help_imports_nothing_heavy(command):
    finished = launch(0, "-X", "importtime", "-m", f"baselines.{command}", "--help")
    assert finished.returncode == 0 and "--out" in finished.stdout
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"tensorflow", "matplotlib", "pandas", "wandb"}


def test_the_progress_of_the_originals_ddpg_and_her(tmp_path, plotted):
    logs = {
        "ddpg": "rollout/return,rollout/return_history,total/duration,total/episodes,total/steps\n"
        "-9,-9,60,10,2000\n-1,-5,120,20,4000\n",
        "her": "epoch,test/episode,test/success_rate,train/episode\n0,20,0.25,100\n1,40,1,200\n",
    }
    for name, text in logs.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "progress.csv").write_text(text)

    def points(name, xaxis, *flags):
        return plotted(*flags, dirs=[tmp_path / name])[[xaxis, "mean"]].to_numpy().tolist()

    assert points("ddpg", "timesteps") == [[2000, -9], [4000, -5]]
    assert points("ddpg", "minutes", "--xaxis=minutes", "--yaxis=rollout/return") == [[1, -9], [2, -1]]
    assert points("her", "episodes") == [[100, 0.25], [200, 1]]
    (tmp_path / "her" / "0.0.monitor.csv").write_text('# {"t_start": 0}\nr,l,t\n-50,50,1\n-3,50,2\n')
    assert points("her", "timesteps", "--yaxis=test/success_rate") == [[5000, 0.25], [10_000, 1]]
