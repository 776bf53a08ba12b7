"""A saved model is the same model."""

import sys

import numpy as np
import optree
import pytest
from gymnasium.spaces import Box

import baselines
from baselines.common.graph.layers import fc
from baselines.common.graph.tensorflow import tf
from tests.support.algorithms import ALGORITHMS, USUAL, WITH_IMITATORS, each_learner, reads_finished_runs, some
from tests.support.mpi import run_ranks
from tests.support.probes import Drift, NestedIdentity

OBSERVATIONS = np.random.default_rng(0).normal(3, 2, (50, 3))
PPO2 = ALGORITHMS["ppo2"].uncompiled


def answers(model):
    return model.predict(OBSERVATIONS, deterministic=True)[0], model.value(OBSERVATIONS)


def answers_of_files(paths):
    return [answers(baselines.load(path)) for path in paths]


@reads_finished_runs
def test_a_new_process_gives_the_same_answers_on_raw_observations(finished, tmp_path):
    models = {name: finished(name).model for name in ALGORITHMS}
    for name, algorithm in some("ppo2", "deepq", "sac").items():  # a function must come back from its name
        models[f"{name}-relu"] = algorithm.briefly(algorithm.factory(Drift), activation=tf.nn.relu, total_timesteps=0)
    for name, model in models.items():
        model.save(tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(models)
    (found,) = run_ranks(0, answers_of_files, [tmp_path / name for name in models])
    np.testing.assert_equal(found, [*map(answers, models.values())])


@reads_finished_runs
@each_learner(among=WITH_IMITATORS)
def test_a_run_loads_whole_and_seeds_another(algorithm, finished):
    model, folder = finished(algorithm.name)
    assert sorted(path.name for path in (folder / "checkpoints").glob("[!r]*")) == ["00002", "00004", "latest"]
    np.testing.assert_equal(*(optree.tree_leaves(each.state()["model"]) for each in (baselines.load(folder), model)))

    settings = USUAL | {"seed": 5, "max_iters": 0, "total_timesteps": 0, "load_path": folder / "checkpoints/latest"}
    other = algorithm.briefly(algorithm.factory(Drift), **settings)
    np.testing.assert_equal(answers(other), answers(model))
    other.load(folder / "checkpoints/00002")
    assert not np.array_equal(other.theta, model.theta)
    assert np.allclose(other.value(OBSERVATIONS), model.value(OBSERVATIONS)) == (algorithm.name == "bc")  # no critic


def test_nested_spaces_survive(tmp_path):
    env = NestedIdentity(Box(np.float32([-1, 0]), np.float32([1, np.inf])), [0, 1])
    model = PPO2.briefly(env, "cnn_small", total_timesteps=0, save_path=tmp_path / "model")
    loaded = baselines.load(tmp_path / "model")
    assert (loaded.spaces.observation, loaded.spaces.action) == (env.observation_space, env.action_space)
    assert loaded.value(env.show(1, 1)) == model.value(env.show(1, 1))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"num_hidden": 8}, r"pi/mlp_fc0/w is \(3, 64\) in the file and \(3, 8\) here"),
        ({"value_network": "copy"}, "vf/mlp_fc0/w is absent in the file"),
        ({"activation": "relu"}, "activation is tanh in the file and relu here"),
        ({"normalize_observations": True}, "observations are normalised never in the file and once here"),
    ],
)
def test_a_checkpoint_of_another_function_is_refused(tmp_path, settings, cause):
    PPO2.briefly(Drift, total_timesteps=0, save_path=tmp_path / "model")
    with pytest.raises(ValueError, match=cause):
        PPO2.briefly(Drift, load_path=tmp_path / "model", **settings)


def own_network(x):
    return tf.nn.relu(fc(x, "own", 5))


def test_code_is_named_and_never_imported(tmp_path, monkeypatch):
    (tmp_path / "own_networks.py").write_text("from tests.algorithms.test_checkpoints import own_network")
    monkeypatch.syspath_prepend(tmp_path)
    model = PPO2.briefly(Drift, "own_networks:own_network", lr=lambda f: 1e-3 * f, save_path=tmp_path / "model")
    del sys.modules["own_networks"]

    with pytest.raises(ValueError, match=r"own_networks:own_network.*network="):
        baselines.load(tmp_path / "model")
    assert "own_networks" not in sys.modules
    np.testing.assert_equal(answers(baselines.load(tmp_path / "model", network=own_network)), answers(model))


@pytest.mark.parametrize("name", ["sac", "tqc", "sac_discrete"])
def test_a_fixed_alpha_comes_along_with_the_critics_that_learned_under_it(name):
    algorithm = ALGORITHMS[name]
    first = algorithm.briefly(algorithm.factory(Drift), total_timesteps=0, tune_alpha=False, alpha=0.03)
    config = algorithm.briefly(algorithm.factory(Drift), total_timesteps=0, load_path=first).config
    assert (config.tune_alpha, config.alpha) == (False, 0.03)
