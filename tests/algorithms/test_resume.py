"""A resumed run is the run that was stopped."""

import json
import os
import re
import shutil
import signal
import threading

import gymnasium
import numpy as np
import optree
import pytest

import baselines
from baselines import bench, logger
from baselines.common._checkpoints import read_checkpoint
from baselines.common._runs import Run
from tests.support.algorithms import ALGORITHMS, USUAL, WITH_IMITATORS, each_algorithm
from tests.support.mpi import launch
from tests.support.probes import Drift, Repeating

PPO2 = ALGORITHMS["ppo2"].uncompiled


def signal_after(update, number=signal.SIGINT):
    """A real signal, as the next update takes its first step."""

    class Signal:
        def on_step(self, run, transition):
            if run.tally.updates == update and run.stepper.steps % 14 == 1:
                os.kill(os.getpid(), number)

    return Signal()


def progress(path):
    table = logger.read_csv(path / "progress.csv")
    return table.drop(columns=[name for name in table if re.search("fps|[Ee]lapsed|duration|per_second", name)])


def files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@each_algorithm(among=WITH_IMITATORS)
def test_four_updates_a_signal_and_four_more_equal_eight(algorithm, tmp_path, capsys):
    # Compiled updates and finished runs are shared code.
    stands_for_others = algorithm.name in ("ppo2", "trpo_mpi", "deepq", "sac")
    algorithm = algorithm if stands_for_others else algorithm.uncompiled

    def train(name, **settings):
        settings |= USUAL | algorithm.annealed | {"max_iters": 8, "resume": True}
        return algorithm.briefly(algorithm.factory(Repeating), log_path=tmp_path / name, **settings)

    whole, threads = train("whole"), threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        train("parts", callbacks=[signal_after(4)])
    assert capsys.readouterr().err.count("Stopped by SIGINT. Update 4 is saved") == 1
    assert threading.active_count() == threads
    resumed = train("parts")

    np.testing.assert_equal(*(optree.tree_leaves(model.state()["model"]) for model in (resumed, whole)))
    assert progress(tmp_path / "parts").equals(progress(tmp_path / "whole"))
    assert sorted(bench.load_results(tmp_path / "parts")["r"]) == sorted(bench.load_results(tmp_path / "whole")["r"])

    if stands_for_others:
        before = files(tmp_path / "parts")
        np.testing.assert_array_equal(train("parts").theta, whole.theta)
        assert files(tmp_path / "parts") == before and "is finished" in capsys.readouterr().out


def test_sigterm_ends_python_with_143_and_gives_the_handlers_back(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        PPO2.briefly(Drift, log_path=tmp_path, callbacks=[signal_after(2, signal.SIGTERM)])
    assert read_checkpoint(tmp_path)["run"]["tally"]["updates"] == 2
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_larger_budget_carries_the_count_on_and_stretches_the_schedule(tmp_path):
    seen = []

    def rate(remaining):
        seen.append(remaining)
        return 0.001 * remaining

    PPO2.briefly(Drift, log_path=tmp_path, total_timesteps=28, lr=rate, seed=None)
    seed = json.loads((tmp_path / "config.json").read_text())["settings"]["seed"]
    model = PPO2.briefly(Drift, log_path=tmp_path, total_timesteps=56, lr=rate, seed=None, resume=True)
    assert seen[-2:] == [0.5, 0.25] and model.config.seed == seed
    assert list(progress(tmp_path)["env_steps"]) == [14, 28, 42, 56]
    assert bench.load_results(tmp_path)["r"].nunique() == 8
    log = (tmp_path / "log.txt").read_text()
    assert "lr was 0 and is now 0.0005" in log and "total_timesteps was 28 and is now 56" in log


def test_training_that_the_checkpoint_lacks_is_neither_logged_nor_plotted_twice(tmp_path):
    PPO2.briefly(Drift, log_path=tmp_path, max_iters=5, save_interval=2)
    shutil.copy(tmp_path / "checkpoints/00002", tmp_path / "checkpoints/latest")
    with (tmp_path / "progress.csv").open("a") as file:
        file.write("84,7.")
    PPO2.briefly(Drift, log_path=tmp_path, max_iters=5, resume=True)
    assert list(progress(tmp_path)["env_steps"]) == [14, 28, 42, 56, 70]
    assert len(bench.load_results(tmp_path)) == 16 and Run(tmp_path).monitor["l"].sum() == 70


@pytest.mark.parametrize(
    ("algorithm", "settings", "cause"),
    [
        ("ppo2", {"gamma": 0.5, "num_hidden": 8}, "num_hidden was 64 and is now 8; gamma was 0.99 and is now 0.5"),
        ("ppo2", {"seed": 1}, "seed was 0 and is now 1"),
        ("a2c", {}, "alg was ppo2 and is now a2c"),
    ],
)
def test_another_experiment_is_refused_and_nothing_changes(tmp_path, algorithm, settings, cause):
    PPO2.briefly(Drift, log_path=tmp_path, max_iters=1)
    before = files(tmp_path)
    with pytest.raises(ValueError, match=cause):
        ALGORITHMS[algorithm].briefly(Drift, log_path=tmp_path, resume=True, **settings)
    assert files(tmp_path) == before


def test_another_lambda_or_another_made_environment_is_refused(tmp_path):
    def train(rate, limit):
        env = gymnasium.make("CartPole-v1", max_episode_steps=limit)
        PPO2.briefly(env, lr=lambda _: rate, total_timesteps=0, log_path=tmp_path, resume=True)

    train(0.1, 5)
    with pytest.raises(ValueError, match=r"limit 5 and is now .*limit 6; lr at .* was \[0.1, 0.1, 0.1\]"):
        train(0.2, 6)


def test_a_damaged_latest_is_not_taken_for_a_fresh_start(tmp_path):
    PPO2.briefly(Drift, log_path=tmp_path, max_iters=1, save_interval=1)
    latest = tmp_path / "checkpoints/latest"
    latest.write_bytes(latest.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        PPO2.briefly(Drift, log_path=tmp_path, resume=True)
    latest.unlink()
    with pytest.raises(ValueError, match=r"latest: No such file.*copy it to"):
        PPO2.briefly(Drift, log_path=tmp_path, resume=True)


def test_without_resume_the_earlier_run_moves_aside_after_it_is_read(tmp_path):
    run = tmp_path / "run"
    first = PPO2.briefly(Drift, log_path=run, num_env=2)
    before = {path.relative_to(run): content for path, content in files(run).items() if path.name != ".lock"}
    (run / "notes.txt").write_text("mine")
    second = PPO2.briefly(Drift, log_path=run, load_path=run, seed=1, lr=0, max_iters=1)

    np.testing.assert_array_equal(second.theta, first.theta)
    old = tmp_path / "run.old-1"
    assert {path.relative_to(old): content for path, content in files(old).items()} == before
    assert len(bench.load_results(run)) == 2 and len(progress(run)) == 1 and (run / "notes.txt").exists()


def test_files_that_the_caller_has_open_stay(tmp_path):
    run = tmp_path / "run"
    PPO2.briefly(Drift, log_path=run, max_iters=1)
    with logger.scoped_configure(run, ["csv"]), bench.Monitor(Drift(), str(run / "own")) as env:
        PPO2.briefly(env, max_iters=2)
    assert len(progress(run)) == 2 and len(bench.load_results(run)) == 4
    assert (tmp_path / "run.old-1/checkpoints/latest").exists()


def test_a_second_live_run_is_refused(tmp_path):
    def intrude(run):
        with pytest.raises(ValueError, match="Another run is live"):
            PPO2.briefly(Drift, log_path=tmp_path)
        requeued = launch(0, "-m", "baselines.run", f"--log_path={tmp_path}", "--resume", "--env=CartPole-v1")
        assert requeued.returncode == 2 and "Another run is live" in requeued.stderr

    PPO2.briefly(Drift, log_path=tmp_path, max_iters=1, callbacks=[intrude])
    assert list(progress(tmp_path)["env_steps"]) == [14]


def test_checkpoints_come_by_time_and_by_number_and_old_ones_go(tmp_path):
    def saved_updates(**settings):
        saved = []
        watch = [lambda run: saved.append(read_checkpoint(tmp_path)["run"]["tally"]["updates"])]
        model = PPO2.briefly(Drift, log_path=tmp_path, callbacks=watch, **settings)
        np.testing.assert_array_equal(baselines.load(tmp_path).theta, model.theta)
        return saved

    assert saved_updates() == [0, 0, 0]
    assert saved_updates(checkpoint_seconds=1e-6) == [0, 1, 2]
    saved_updates(max_iters=7, save_interval=2, keep_checkpoints=2)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["00004", "00006", "latest"]
