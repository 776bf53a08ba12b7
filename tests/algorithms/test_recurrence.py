"""Networks with memory."""

import joblib
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.special import expit, log_softmax

import baselines
from baselines import ppo2
from baselines.common.evaluation import evaluate
from baselines.common.spaces import Spaces
from tests.support.algorithms import ALGORITHMS, UNCOMPILED, each_algorithm, each_learner
from tests.support.probes import Constant, Drift, PixelRecall, Recall
from tests.support.reference import UPDATES


def score(model, env=Recall):
    return np.mean(evaluate(model, env, episodes=100, deterministic=True))


def test_memory_solves_recall_and_runs_on_one_environment(tmp_path):
    ALGORITHMS["a2c"].learn(Recall, "lstm", nlstm=16, num_env=8, nsteps=18, save_path=tmp_path / "model")
    assert score(baselines.load(tmp_path / "model")) == 1


def test_one_environment_is_enough_to_train():
    settings = {"nlstm": 16, "num_env": 1, "nsteps": 50, "nminibatches": 2, "value_network": None}
    assert score(ALGORITHMS["ppo2"].learn(Recall, "lstm", **settings)) == 1


def test_memory_solves_recall_from_a_replay():
    assert score(ALGORITHMS["acer"].learn(Recall, "lstm", nlstm=16, nsteps=6, value_network=None)) == 1


def test_an_mlp_cannot_recall():
    assert score(UNCOMPILED["ppo2"].learn(Recall, max_iters=5)) < 0.7


@pytest.mark.parametrize("network", ["cnn_lstm", "cnn_lnlstm", "impala_cnn_lstm"])
def test_pixel_networks_train_and_remember(network):
    algorithm = UNCOMPILED["ppo2"]
    settings = {"nlstm": 8, "num_env": 2, "steps": 6} | ({"depths": [4]} if "impala" in network else {})
    before, model = (algorithm.briefly(PixelRecall, network, **settings, **end) for end in ({"total_timesteps": 0}, {}))
    assert all(not np.array_equal(array, before.parameters()[name]) for name, array in model.parameters().items())
    cues, blanks = (np.stack([PixelRecall().show(value) for value in values]) for values in ([-1, 1], [0, 0]))
    state = model.step(cues, S=model.initial_state)[2]
    assert np.ptp(model.value(blanks, S=state)) > 1e-4
    assert np.ptp(model.value(blanks, S=state, M=[True, True])) < 1e-6


def test_training_through_time_sees_the_policy_that_acted():
    """At a rate of zero, any difference between the two would show as KL and as a clipped value."""
    rows = []

    class Watched(ppo2.Model):
        def update(self, batch, progress):
            rows.append(super().update(batch, progress) | {"error": 0.5 * np.mean((batch.values - batch.returns) ** 2)})
            self.theta = np.random.default_rng(0).normal(0, 0.5, self.theta.size)
            return {}

    settings = {"nsteps": 12, "num_env": 2, "lr": 0, "max_iters": 3, "nlstm": 8, "value_network": "copy", "xla": False}
    ppo2.fit_variant(ppo2.Config, Watched, ppo2.Runner, "lstm", Drift, settings)
    for row in rows:
        assert row["loss/approxkl"] < 1e-10 and row["loss/value_loss"] == pytest.approx(row["error"], rel=1e-5)


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "acer"))
def test_a_timeout_is_valued_with_the_memory_of_its_episode(algorithm):
    model = algorithm.learn(Constant, "lstm", nlstm=16, gamma=0.5, value_network=None)
    assert model.value([1.0]) == pytest.approx([2], abs=0.1)
    state = None
    for _ in range(4):
        state = model.predict([1.0], state)[1]
    assert model.value([1.0], S=state) == pytest.approx([2], abs=0.1)


@each_learner(lambda algorithm: algorithm.name not in ("ppo2", "a2c", "acer", "pqn"))
def test_the_others_say_that_they_have_no_memory(algorithm):
    with pytest.raises(ValueError, match=r"recurrent.*ppo2"):
        algorithm.briefly(algorithm.factory(Drift), "lstm")


def model_with(network, nlstm):
    return ppo2.Model(
        Spaces(Box(-9, 9, (5,)), Discrete(3)), ppo2.Config(network=network, network_kwargs={"nlstm": nlstm})
    )


def test_the_lstm_gives_the_originals_outputs():
    folder, model = UPDATES.with_name("checkpoints") / "ppo2_lstm", model_with("lstm", 16)
    saved, expected = joblib.load(folder / "model"), np.load(folder / "expected.npz")
    model.theta = model.layout.flatten({name: saved[f"ppo2_model/{name}:0"] for name in model.layout.shapes})
    state = None
    for step in range(4):
        actions, values, state, neglogpacs = model.step(
            expected["obs"][step], S=state, M=expected["episode_start"][step]
        )
        np.testing.assert_allclose(values, expected["value"][step], atol=1e-5)
        np.testing.assert_allclose(-neglogpacs, log_softmax(expected["dist"][step], axis=1)[[0, 1], actions], atol=1e-5)


def test_the_layer_normalised_lstm_matches_numpy():
    model, random = model_with("lnlstm", 4), np.random.default_rng(0)
    model.theta = random.normal(size=model.theta.size)
    weights = {name.removeprefix("pi/lnlstm/"): array for name, array in model.parameters().items()}
    observation, state = random.normal(size=5), random.normal(size=(1, 8))

    def norm(x, part):
        return (x - x.mean()) / np.sqrt(x.var() + 1e-5) * weights[f"g{part}"] + weights[f"b{part}"]

    gates = norm(observation @ weights["wx"], "x") + norm(state[0, 4:] @ weights["wh"], "h") + weights["b"]
    cell = expit(gates[4:8]) * state[0, :4] + expit(gates[:4]) * np.tanh(gates[12:])
    hidden = expit(gates[8:12]) * np.tanh(norm(cell, "c"))
    np.testing.assert_allclose(model.predict(observation, state)[1], [[*cell, *hidden]], atol=1e-5)
