"""However a run ends, it says why, and what it had saved is whole."""

import fcntl
import gc
import json
import os
import resource
import signal
import threading
import weakref
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import psutil
import pytest

import baselines
from baselines import logger
from baselines.common._checkpoints import read_checkpoint
from baselines.common._machine import launcher_rank
from baselines.common.errors import RunError
from tests.support.algorithms import ALGORITHMS, USUAL, each_algorithm, some
from tests.support.mpi import launch
from tests.support.probes import Drift, Faulty

PPO2 = ALGORITHMS["ppo2"].uncompiled


def saved_update(path):
    return read_checkpoint(path)["run"]["tally"]["updates"]


@each_algorithm(among=some("ppo2", "sac"))
def test_a_number_that_is_not_finite_is_named_and_the_last_checkpoint_stays(algorithm, tmp_path):
    # The first run fails in its second update, and the second, which resumes it, in that same update.
    for fault, value, step in [("observation", "nan", 17), ("reward", "inf", 3)]:
        envs = iter([Faulty(fault, at, algorithm.action_space) for at in (1000, step, 1000)])
        settings = USUAL | {"log_path": tmp_path, "save_interval": 1, "resume": True}
        with pytest.raises(RunError, match=f"The {fault} from environment 1 holds {value} at its step {step}"):
            algorithm.uncompiled.briefly(lambda envs=envs: next(envs), **settings)
        assert saved_update(tmp_path) == 1


def test_a_rate_that_blows_the_weights_up_is_named(tmp_path):
    with pytest.raises(RunError, match=r"NaN or infinite|holds (nan|-?inf)"):
        PPO2.briefly(ALGORITHMS["acktr_cont"].factory(Drift), lr=1e6, max_iters=50, xla=None, log_path=tmp_path)
    assert np.isfinite(baselines.load(tmp_path).theta).all()


def test_an_environments_exception_keeps_the_last_finished_update(tmp_path):
    with pytest.raises(ZeroDivisionError):
        PPO2.briefly(lambda: Faulty("raise", 35), log_path=tmp_path)
    assert saved_update(tmp_path) == 2


@pytest.mark.parametrize(("victim", "padding"), [("checkpoints/latest", 0), ("the logs", 30_000)])
def test_a_disk_that_takes_no_more_is_named_and_the_run_can_go_on(tmp_path, victim, padding):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(run):
        if run.tally.updates == 2:
            run.record({"padding": "x" * padding})
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))

    try:
        with pytest.raises(RunError, match=f"Cannot write .*{victim}: File too large"):
            PPO2.briefly(Drift, log_path=tmp_path, checkpoint_seconds=1e-6, callbacks=[fill])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_update(tmp_path) == 1 and not list(tmp_path.rglob("*.partial"))
    PPO2.briefly(Drift, log_path=tmp_path, resume=True)
    assert list(logger.read_csv(tmp_path / "progress.csv")["env_steps"]) == [14, 28, 42]


@each_algorithm(among=some("ppo2", "acktr", "sac"))
def test_a_cycle_of_fit_load_and_close_leaves_nothing_behind(algorithm, tmp_path):
    """benchmarks/endurance.py measures memory over many cycles; here the graphs that hold it must be gone."""

    def cycle():
        with algorithm.briefly(algorithm.factory(Drift), log_path=tmp_path / "run", **USUAL) as model:
            with baselines.load(tmp_path / "run") as loaded:
                loaded.predict(np.zeros(3))
            return [weakref.ref(each.engine.graph) for each in (model, loaded)]

    def held():
        gc.collect()
        return threading.active_count(), psutil.Process().num_fds()

    before = held()
    graphs = cycle()
    assert held() == before
    assert [graph() for graph in graphs] == [None, None]


@pytest.mark.parametrize("save_path", [None, "model"])
@pytest.mark.parametrize("ending", [ZeroDivisionError, KeyboardInterrupt])
def test_a_run_without_a_folder_leaves_its_last_update_in_a_file(tmp_path, monkeypatch, capsys, save_path, ending):
    monkeypatch.chdir(tmp_path)
    weights = []

    class Watch:
        def on_update(self, run):
            weights.append(run.model.theta)

        def on_step(self, run, transition):
            if len(weights) == 2 and ending is KeyboardInterrupt:
                os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(ending) as caught:
        PPO2.briefly(lambda: Faulty("raise", 35), save_path=save_path, callbacks=[Watch])
    (file,) = filter(Path.is_file, tmp_path.rglob("*"))
    message = f"Update 2 is saved in {file};"
    assert message in capsys.readouterr().err and message in caught.value.__notes__[0]
    assert file.name == save_path or file.parent.name == "runs"
    np.testing.assert_array_equal(baselines.load(file).theta, weights[1])


def test_an_update_is_kept_even_if_its_callback_fails(tmp_path):
    with pytest.raises(ZeroDivisionError):
        PPO2.briefly(Drift, log_path=tmp_path, callbacks=[lambda run: 1 / 0])
    assert saved_update(tmp_path) == 1


def test_a_nan_keeps_every_finished_update_and_the_checkpoint_before_it(tmp_path):
    with pytest.raises(RunError, match="reward"):
        PPO2.briefly(lambda: Faulty("reward", 60), log_path=tmp_path, max_iters=9, save_interval=3)
    assert (saved_update(tmp_path), saved_update(tmp_path / "checkpoints/00003")) == (4, 3)
    assert "holds inf" in json.loads((tmp_path / "config.json").read_text())["diverged"]


def test_save_path_never_costs_another_model_and_a_finished_run_writes_it(tmp_path):
    path, folder = tmp_path / "model", tmp_path / "run"
    trained = PPO2.briefly(Drift, log_path=folder)
    for _ in range(2):
        PPO2.briefly(Drift, log_path=folder, resume=True, save_path=path)
    untrained = PPO2.briefly(Drift, save_path=path, total_timesteps=0)
    found = {file.name: baselines.load(file).theta for file in tmp_path.glob("model*")}
    np.testing.assert_equal(found, {"model": untrained.theta, "model.old-1": trained.theta})


def test_checkpoints_that_are_asked_for_get_a_folder_and_all_stay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PPO2.briefly(Drift, max_iters=1)
    assert not list(tmp_path.iterdir())
    PPO2.briefly(Drift, save_interval=1, eval_interval=140, max_iters=12)
    (folder,) = tmp_path.glob("runs/ppo2-Drift-*/checkpoints")
    assert {file.name for file in folder.iterdir()} == {"best", "latest", *(f"{update:05}" for update in range(1, 13))}
    assert str(folder) in capsys.readouterr().out


def test_a_replay_that_cannot_be_written_at_a_signal_is_named(tmp_path, capsys):
    def fill_and_stop(run):
        if run.tally.updates == 2:
            os.kill(os.getpid(), signal.SIGTERM)

    def save_files(runner, folder, whole):
        if runner.steps:
            raise RunError("Cannot write the replay.")

    algorithm = ALGORITHMS["deepq"].uncompiled
    with mock.patch.object(algorithm.module.Runner, "save_files", save_files), pytest.raises(SystemExit):
        algorithm.briefly(Drift, log_path=tmp_path, callbacks=[fill_and_stop])
    assert "Cannot write the replay." in capsys.readouterr().err


def test_the_lock_on_a_folder_is_one_that_other_nodes_see(tmp_path):
    def look(run):
        with (tmp_path / ".lock").open("a") as file, pytest.raises(OSError, match=r"unavailable|denied"):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    PPO2.briefly(Drift, log_path=tmp_path, max_iters=2, callbacks=[look])


class FailingOnRank1(Faulty):
    def __init__(self):
        super().__init__("raise", 250 if launcher_rank() else 10**9)


if "FailingOnRank1-v0" not in gymnasium.registry:
    gymnasium.register("FailingOnRank1-v0", FailingOnRank1)


@pytest.mark.mpi
def test_rank_0_saves_when_another_rank_fails(tmp_path):
    result = launch(
        2, "-m", "baselines.run", "--alg=random", f"--env={__name__}:FailingOnRank1-v0", f"--log_path={tmp_path}"
    )
    assert result.returncode == 1 and "Rank 1 failed" in result.stderr and saved_update(tmp_path) == 2
