"""What `fit` promises for every algorithm: budgets, logs, files and the model's interface."""

import json

import gymnasium
import numpy as np
import pytest

from baselines import bench, logger
from baselines.common.evaluation import evaluate
from tests.support.algorithms import UNCOMPILED, WITH_IMITATORS, each_algorithm, reads_finished_runs, some
from tests.support.probes import Constant, Drift


@reads_finished_runs
@each_algorithm(among=WITH_IMITATORS)
def test_the_run_directory_holds_raw_scores_and_the_originals_columns(algorithm, finished):
    folder = finished(algorithm.name).folder
    names = {"config.json", "curves.png", "progress.csv", "log.txt", "checkpoints"}
    names |= {"0.0.monitor.csv", "0.1.monitor.csv", "0.2.monitor.csv"}
    assert {path.name for path in folder.iterdir() if not path.name.startswith(".")} == names

    progress, episodes = logger.read_csv(folder / "progress.csv"), bench.load_results(folder)
    assert set(progress) >= {*algorithm.columns.split(), "fps"}
    assert list(progress["env_steps"]) == [42, 84, 126, 168, 210]
    assert list(episodes["l"]) == [7] * 30
    last = progress.iloc[-1]
    assert last["eprewmean"] == pytest.approx(episodes["r"].mean(), abs=1e-5)
    assert (last["eplenmean"], last["time"], last["is_success"], last["label"]) == (7, 28, 1, 'a,"b"\nc')
    assert (set(episodes["time"]), set(episodes["is_success"]), set(episodes["label"])) == ({28}, {1}, {'a,"b"\nc'})

    record = json.loads((folder / "config.json").read_text())
    assert (record["alg"], record["ranks"], record["settings"]["seed"]) == (algorithm.name, 1, 0)
    assert record["settings"]["network_kwargs"]["num_hidden"] == (
        256 if algorithm.name in ("sac", "td3", "tqc", "crossq") else 64
    )


@each_algorithm(among=some("random", "ppo1", "acktr_cont", "deepq", among=UNCOMPILED))
def test_each_limit_ends_a_run(algorithm, tmp_path):
    def steps_taken(**limit):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        algorithm.briefly(algorithm.factory(Constant, length=7), log_path=folder, reward_scale=3, **limit)
        last = logger.read_csv(folder / "progress.csv").iloc[-1]
        assert last["eprewmean"] == 7
        return last["env_steps"]

    rounds_up = algorithm.module.Config.budget_is_shared or algorithm.whole_episodes
    assert steps_taken(total_timesteps=50) == (56 if rounds_up else 42)
    assert steps_taken(total_timesteps=1) == 14
    assert steps_taken(max_episodes=5) == 42
    assert steps_taken(max_iters=2, total_timesteps=1000) == 28
    assert steps_taken(max_seconds=1e-6) == 14


@each_algorithm(among=WITH_IMITATORS)
def test_the_model_answers_at_any_batch_size(algorithm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = algorithm.briefly(algorithm.factory(Drift), total_timesteps=0, num_env=2)
    assert not list(tmp_path.iterdir())
    space = algorithm.action_space
    assert space.contains(model.predict(np.zeros(3))[0])
    for rows in (1, 5):
        observations = np.random.default_rng(0).normal(size=(rows, 3))
        actions, values, state, neglogpacs = model.step(observations, S=None, M=None)
        assert (actions.shape, neglogpacs.shape) == ((rows, *space.shape), (rows,))
        assert (state is None) == (model.initial_state is None)
        np.testing.assert_allclose(model.value(observations), values, atol=1e-6)
    with pytest.raises(ValueError, match=r"shape \(4,\); expected \(3,\)"):
        model.predict(np.zeros(4))
    model.close()
    with pytest.raises(ValueError, match="closed"):
        model.predict(np.zeros(3))


def test_fit_uses_the_callers_logger_and_leaves_their_environment_open(tmp_path):
    class Watched(Drift):
        closed = False

        def close(self):
            self.closed = True

    env = Watched()
    with logger.scoped_configure(tmp_path, ["csv"]):
        UNCOMPILED["ppo2"].briefly(env)
        logger.logkv("after", 1)
        logger.dumpkvs()
    assert list(logger.read_csv(tmp_path / "progress.csv")["after"].fillna(0)) == [0, 0, 0, 1]
    assert not env.closed


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "trpo_mpi"))
def test_the_preset_solves_cartpole(algorithm):
    model = algorithm.module.fit(None, "CartPole-v1", total_timesteps=97 * 1024, seed=0, log_interval=1000)
    assert np.mean(evaluate(model, "CartPole-v1", episodes=10)) >= 475


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_a_gymnasium_vector_trains_like_our_own(mode):
    vector = gymnasium.vector.SyncVectorEnv([Drift] * 2, autoreset_mode=mode)
    np.testing.assert_array_equal(*(UNCOMPILED["ppo2"].briefly(env, num_env=2).theta for env in (vector, Drift)))
