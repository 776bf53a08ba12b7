"""However a run ends, it says why, and what it had saved is whole."""

import gc
import resource
import threading
import weakref

import numpy as np
import psutil
import pytest

import baselines
from baselines import logger
from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common.errors import RunError
from tests.support.algorithms import ALGORITHMS, USUAL, WITH_IMITATORS, each_algorithm
from tests.support.probes import Drift, Faulty

PPO2 = ALGORITHMS["ppo2"]


def saved_update(path):
    return read_checkpoint(path)["run"]["tally"]["updates"]


@each_algorithm(among=WITH_IMITATORS)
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
        PPO2.briefly(ALGORITHMS["acktr_cont"].factory(Drift), lr=1e6, max_iters=50, log_path=tmp_path)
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


@each_algorithm(among=WITH_IMITATORS)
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
