"""Continuous ACKTR's policy, critic and adaptive step."""

import json
import runpy

import numpy as np
import pytest
from gymnasium.spaces import Box

from baselines import acktr_cont, logger
from baselines.common.policies import Inputs
from baselines.common.protocols import Progress
from baselines.common.spaces import Spaces
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Constant, Drift, NestedIdentity

CONTINUOUS = UNCOMPILED["acktr_cont"]
UNIT = Box(-1, 1, (2,))


def model_with(action_space=UNIT, **settings):
    config = acktr_cont.Config(**{"normalize_observations": False, "xla": False} | settings)
    return acktr_cont.Model(Spaces(Box(-9, 9, (3,)), action_space), config)


def random_paths(rows):
    random = np.random.default_rng(0)
    return Inputs(*(np.float32(random.normal(size=(rows, size))) for size in (3, 4)), np.zeros(rows, bool))


def test_the_policy_and_critic_match_numpy_through_an_episode():
    space = Box(np.float32([2, -np.inf]), np.float32([10, np.inf]))
    model, random = model_with(space), np.random.default_rng(0)
    model.theta = random.normal(0, 0.05, model.theta.size)
    weights, state = model.parameters(), None

    def layer(x, name):
        return x @ weights[f"{name}/w"] + weights[f"{name}/b"]

    observations = random.normal(size=(4, 3))
    for index, time in enumerate([0, 1, 2, 0]):
        both = np.r_[observations[index], observations[index - 1] if time else np.zeros(3)]
        mean = layer(np.tanh(layer(np.tanh(layer(both, "pi/mlp_fc0")), "pi/mlp_fc1")), "pi")
        deviation = np.exp(weights["pi/logstd"][0])
        hidden = np.r_[both, mean, deviation, time / 10, 1]
        for name in ("vf/h1", "vf/h2"):
            hidden = layer(hidden, name)
            hidden = np.where(hidden > 0, hidden, np.expm1(hidden))

        sample, value, _, neglogp = model.step(observations[index], S=state, M=time == 0)
        assert value == pytest.approx(layer(hidden, "vf/hfinal"), abs=1e-6)
        action, state = model.predict(observations[index], state, time == 0, deterministic=True)
        np.testing.assert_allclose(action, [6 + 4 * mean[0], mean[1]], atol=1e-5)
        scale = deviation * [4, 1]
        expected = np.sum(0.5 * ((sample - action) / scale) ** 2 + np.log(scale * np.sqrt(2 * np.pi)))
        assert neglogp == pytest.approx([expected], abs=1e-4)


def test_the_critics_cold_start_survives_pendulums_large_returns(tmp_path):
    acktr_cont.fit(None, "Pendulum-v1", max_iters=4, seed=0, xla=False, log_path=tmp_path).close()
    assert logger.read_csv(tmp_path / "progress.csv")["EVAfter"].iloc[-1] > 0.5


def test_the_value_function_fits_the_weighted_rows_and_leaves_the_policy():
    paths, weights = random_paths(200), np.arange(200) < 150
    targets = np.where(weights, np.sin(paths.observations[:, 0]) + paths.states[:, 1], 1e3)
    with model_with(vf_iters=120, vf_stepsize=0.1) as model:
        critic, actions = model.value_function, model.sample_actions(paths, np.zeros((200, 2), np.float32))[0]

        def explained():
            return 1 - np.var((targets - critic.predict(paths))[:150]) / np.var(targets[:150])

        before, columns = explained(), critic.fit(paths, targets, weights)
        assert columns == pytest.approx({"EVBefore": before, "EVAfter": explained()}, abs=1e-4)
        assert before < 0.5 and explained() > 0.95
        np.testing.assert_array_equal(model.sample_actions(paths, np.zeros((200, 2), np.float32))[0], actions)
        with pytest.raises(ValueError, match="200 steps"):
            critic.fit(paths, targets[1:])


def test_the_critic_predicts_the_discounted_return_up_to_the_time_limit():
    model = CONTINUOUS.learn(CONTINUOUS.factory(Constant, length=3), gamma=0.5, xla=False)
    state, values = None, []
    for _ in range(3):
        _, value, state, _ = model.step([1.0], S=state)
        values += list(value)
    assert values == pytest.approx([1.75, 1.5, 1], abs=0.1)


@pytest.mark.parametrize(
    ("lr", "kl_ratio", "next_lr"),
    [(0.03, 2.1, 0.02), (0.03, 1.9, 0.03), (0.03, 0.55, 0.03), (0.03, 0.45, 0.045), (0.9, 0.1, 1)],
)
def test_the_step_size_follows_the_kl(lr, kl_ratio, next_lr):
    paths, random = random_paths(64), np.random.default_rng(1)
    actions, advantages = np.float32(random.normal(size=(64, 2))), np.float32(random.normal(size=64))
    batch = acktr_cont.Batch(paths, actions, advantages, advantages, np.ones(64, np.float32))

    def gaussian(model):
        return model.sample_actions(paths, np.zeros((64, 2), np.float32))[0], np.exp(
            model.parameters()["pi/logstd"], dtype=float
        )

    with model_with(lr=lr, vf_iters=0) as model:
        (old_mean, old), logged, (new_mean, new) = (
            gaussian(model),
            model.update(batch, Progress(1, 1.0, 0))["KL"],
            gaussian(model),
        )
    kl = np.mean(np.sum(np.log(new / old) + (old**2 + (old_mean - new_mean) ** 2) / (2 * new**2) - 0.5, axis=1))
    assert logged == pytest.approx(kl, rel=0.02)
    with model_with(lr=lr, vf_iters=0, desired_kl=logged / kl_ratio) as model:
        assert model.update(batch, Progress(1, 1.0, 0))["stepsize"] == lr
        assert model.state()["model"]["parts"]["stepsize"] == pytest.approx(next_lr)


def test_a_batch_is_whole_episodes_and_the_columns_describe_them(tmp_path):
    CONTINUOUS.briefly(
        CONTINUOUS.factory(Drift), timesteps_per_batch=15, max_batch_steps=99, log_path=tmp_path, max_iters=2
    )
    progress = logger.read_csv(tmp_path / "progress.csv")
    scores = np.loadtxt(tmp_path / "0.0.monitor.csv", delimiter=",", skiprows=2, usecols=0).reshape(2, 3)
    assert list(progress["env_steps"]) == [21, 42]
    np.testing.assert_allclose(progress["EpRewMean"], scores.mean(axis=1), atol=1e-5)
    np.testing.assert_allclose(progress["EpRewSEM"], scores.std(axis=1) / np.sqrt(3), atol=1e-5)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(ValueError, match=r"holds an image\. Use acktr"):
        CONTINUOUS.briefly(lambda: NestedIdentity(UNIT, [0, 1]))
    with pytest.raises(ValueError, match="Raise max_batch_steps"):
        CONTINUOUS.briefly(CONTINUOUS.factory(Drift), max_batch_steps=5)


def test_the_module_is_reachable_from_the_originals_script(tmp_path, monkeypatch):
    flags = ["--env=InvertedPendulum-v5", "--num-timesteps=0", f"--log_path={tmp_path}"]
    monkeypatch.setattr("sys.argv", ["run_mujoco", *flags])
    runpy.run_module("baselines.acktr.run_mujoco", run_name="__main__")
    assert json.loads((tmp_path / "config.json").read_text())["alg"] == "acktr_cont"
