import threading
import time

import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation

from baselines import bench, load, logger, trpo_mpi
from baselines.common.errors import UsageError
from baselines.trpo_mpi import Model
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Drift, Faulty

TRPO = UNCOMPILED["trpo_mpi"]


def workers_alive():
    return any(thread.name.startswith("trpo-worker") for thread in threading.enumerate())


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not workers_alive()


def test_concurrent_steps_add_up_in_the_master_and_are_all_counted(tmp_path, monkeypatch):
    first_steps, update_policy, together = {}, Model.update_policy, threading.Barrier(2, timeout=60)

    def watched(model, *arguments, **options):
        before = model.theta
        columns = update_policy(model, *arguments, **options)
        if model not in first_steps:
            first_steps[model] = model.theta - before
            together.wait()  # passes only if both workers are at work at once
        else:
            time.sleep(0.2)  # so that no second step overtakes the other worker's first
        return columns

    monkeypatch.setattr(Model, "update_policy", watched)
    settings = {"num_env": 2, "vf_iters": 0, "normalize_observations": True, "normalize_rewards": True}
    start = TRPO.briefly(Drift, total_timesteps=0, **settings).theta
    model = TRPO.briefly(Drift, async_workers=2, total_timesteps=168, save_interval=1, log_path=tmp_path, **settings)

    second = load(tmp_path / "checkpoints/00002")
    assert all(np.abs(difference).max() > 1e-4 for difference in first_steps.values())
    np.testing.assert_allclose(second.theta, start + sum(first_steps.values()), atol=1e-6)
    for each, steps in [(second, 56), (model, 168)]:
        statistics = each.state()["model"]["statistics"]
        counts = statistics["observations"]["parts"]["0"]["count"], statistics["rewards"]["count"]
        assert counts == pytest.approx((steps, steps), abs=0.01)

    progress, episodes = logger.read_csv(tmp_path / "progress.csv"), bench.load_results(tmp_path)
    assert list(progress["env_steps"]) == [28, 56, 84, 112, 140, 168]
    assert list(progress["staleness"][:2]) == [0, 1]
    assert progress["realized_kl"][0] == pytest.approx(progress["meankl"][0], rel=0.01)
    assert episodes["r"].nunique() == len(episodes) == progress["EpisodesSoFar"].iloc[-1] == 24
    assert [len(path.read_text().splitlines()) > 2 for path in tmp_path.glob("*.monitor.csv")] == [True] * 4


def test_workers_normalize_an_image_whose_bounds_give_no_scale():
    def make():
        most = np.finfo(np.float32).max
        return TransformObservation(Drift(), lambda x: np.resize(x, (8, 8, 3)), Box(-most, most, (8, 8, 3)))

    model = TRPO.briefly(make, async_workers=1, max_iters=2, normalize_observations=True, scale_images=True)
    assert model.state()["model"]["statistics"]["observations"]["parts"]["0"]["count"] > 1


@pytest.mark.parametrize("max_iters", [1, 10**6])
def test_a_workers_error_surfaces_even_after_the_last_update(max_iters, monkeypatch):
    steps, closed = iter([-1, 14]), []

    class Closing(Faulty):
        def step(self, action):
            if self.steps_left == 1 and max_iters == 1:
                finished.wait(60)
            return super().step(action)

        def close(self):
            closed.append(workers_alive())

    finished = threading.Event()
    monkeypatch.setattr(Model, "finish_update", lambda model: finished.set())
    monkeypatch.setattr(Model, "finish_training", lambda model: closed.append("model"))
    with pytest.raises(ZeroDivisionError, match="the simulator broke"):
        TRPO.briefly(lambda: Closing("raise", next(steps)), async_workers=2, max_iters=max_iters)
    assert closed == ["model", "model", "model", False, False]  # two workers, the master, two environments


def test_workers_can_prioritise_paths(tmp_path):
    settings = {"preset": "none", "xla": False, "max_iters": 2, "log_path": tmp_path}
    trpo_mpi.fit("mlp", Drift, async_workers=2, prioritized_paths=True, **settings)
    assert list(logger.read_csv(tmp_path / "progress.csv")["EpThisIter"]) == [16, 16]


def test_workers_refuse_to_share_an_environment():
    env = Drift()
    for shared in (env, lambda: env):
        with pytest.raises(UsageError, match="its own environment"):
            TRPO.briefly(shared, async_workers=2)
