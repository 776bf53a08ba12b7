"""The files in examples/ do what their first lines say."""

import json
import runpy

import numpy as np
import pytest

from baselines import bench, evaluate, logger, run
from baselines.common.evaluation import evaluate as scores
from tests.support.mpi import ROOT, launch

CARTPOLE = ["--env=CartPole-v1", "--seed=0", "--xla=False"]
VANILLA = "--alg=examples.vanilla_gradient"


def last_row(folder, name="progress.csv"):
    return logger.read_csv(folder / name).iloc[-1]


def test_own_environment(tmp_path, capsys):
    with logger.scoped_configure(tmp_path, ["csv"]):
        runpy.run_path(str(ROOT / "examples/own_environment.py"), run_name="__main__")
    assert "Mean score: 0.5\n" in capsys.readouterr().out
    assert last_row(tmp_path)["is_success"] > 0.95 and last_row(tmp_path)["wrong_turns"] < 0.5


def test_own_network(tmp_path):
    flags = ["--network=examples.own_network:residual", "--blocks=3", "--max_iters=5", f"--log_path={tmp_path}"]
    assert run.main([*CARTPOLE, *flags]).parameters()["pi/block2/w"].shape == (32, 32)
    assert last_row(tmp_path)["eprewmean"] > 30  # random actions get 22


def test_extra_loss(tmp_path):
    def feature_size(coefficient):
        flags = ["--alg=examples.extra_loss", f"--sparsity_coef={coefficient}", "--max_iters=2"]
        run.main([*CARTPOLE, *flags, f"--log_path={tmp_path / str(coefficient)}"])
        return last_row(tmp_path / str(coefficient))["loss/feature_size"]

    assert feature_size(1) < 0.5 * feature_size(0)


def test_a_new_algorithm_runs_on_ranks_resumes_and_is_evaluated(tmp_path, capsys):
    flags = [*CARTPOLE, VANILLA, f"--log_path={tmp_path}", "--resume"]
    finished = launch(2, "-m", "baselines.run", *flags, "--max_iters=2")
    assert finished.returncode == 0, finished.stderr
    run.main([*flags, "--max_iters=30"])
    assert last_row(tmp_path)["env_steps"] == 512 * 32
    capsys.readouterr()
    evaluate.main([str(tmp_path), VANILLA, "--json"])
    assert json.loads(capsys.readouterr().out)["mean"] > 60


def test_a_new_algorithm_is_swept(tmp_path):
    flags = ["--env=CartPole-v1", "--xla=False", VANILLA, "--max_iters=1"]
    finished = launch(0, "-m", "baselines.sweep", "--seeds", "0", "--grid", "lr=0.01", "--out", tmp_path, "--", *flags)
    assert finished.returncode == 0, finished.stderr
    (progress,) = tmp_path.rglob("progress.csv")
    assert last_row(progress.parent)["env_steps"] == 512


@pytest.mark.needs("libqt5gui5")
def test_train_procgen(tmp_path):
    flags = [f"--log_dir={tmp_path}", "--timesteps_per_proc=1024", "--num_envs=2", "--depths", "2", "2"]
    finished = launch(2, "examples/train_procgen.py", *flags)
    assert finished.returncode == 0, finished.stderr
    train, test = last_row(tmp_path), last_row(tmp_path, "progress-rank001.csv")
    assert train["misc/total_timesteps"] == 1024 and train["loss/value_loss"] == test["loss/value_loss"]
    assert np.isfinite([train["eplenmean"], test["eplenmean"]]).all() and train["eplenmean"] != test["eplenmean"]


def test_droq_swings_the_pendulum_up_in_twenty_episodes(tmp_path):
    flags = [
        "--alg=examples.droq",
        "--learning_starts=200",
        "--num_timesteps=4000",
        "--batch_size=32",
        "--gradient_steps=3",
    ]
    model = run.main(["--env=Pendulum-v1", "--seed=0", *flags, f"--log_path={tmp_path}"])
    assert model.state()["model"]["parts"]["optimizer_pi"]["steps"] == model.gradient_steps / 3 == 3800
    assert np.mean(scores(model, "Pendulum-v1", deterministic=True, seed=100)) > -600  # random actions get −1200


def test_curiosity_finds_the_reward_that_plain_ppo2_misses(tmp_path):
    def scores_with(*flags):
        common = ["--env=examples.curiosity:Corridor-v0", "--seed=0", "--max_iters=40", f"--log_path={tmp_path}"]
        run.main([*common, "--num_env=8", "--nsteps=64", "--lr=1e-3", *flags])
        return bench.load_results(tmp_path)["r"]

    assert scores_with("--alg=ppo2").sum() == 0 and scores_with("--alg=examples.curiosity")[-50:].mean() > 0.5


def test_the_shop_in_tensors_learns_to_order(tmp_path):
    flags = ["--env=examples.stock:Stock-v0", "--num_env=32", "--num_timesteps=300000", "--seed=0"]
    run.main([*flags, f"--log_path={tmp_path}"])
    assert "Loop: compiled" in (tmp_path / "log.txt").read_text()
    assert last_row(tmp_path)["eprewmean"] > 230  # random orders earn about 90
