"""Files that the original Baselines wrote."""

import json
import os
import pickle
import re
from pathlib import Path

import joblib
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import baselines
from baselines import ppo2, run
from baselines.common._resolution import find_algorithm
from baselines.common.evaluation import evaluate
from baselines.common.graph.tensorflow import tf
from baselines.common.policies import Inputs
from baselines.common.vec_env import DummyVecEnv, VecNormalize
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Constant

CHECKPOINTS = Path(__file__).parents[1] / "data" / "checkpoints"
CASES = sorted(Path(os.environ.get("BASELINES_REFERENCE_CHECKPOINTS", CHECKPOINTS)).glob("*/case.json"))


class Blank(Constant):
    def __init__(self, observation_space, action_space):
        super().__init__(action_space)
        self.observation_space = observation_space

    def observe(self):
        return self.np_random.integers(3, size=self.observation_space.shape).astype(self.observation_space.dtype)


def case_of(folder):
    case = json.loads((folder / "case.json").read_text())
    shape, actions = case["observation_space"]["Box"], case["action_space"]
    observations = Box(0, 255, shape, np.uint8) if len(shape) == 3 else Box(-np.inf, np.inf, shape)
    actions = Discrete(actions["Discrete"]) if "Discrete" in actions else Box(-99, 99, actions["Box"])
    return case, lambda: Blank(observations, actions), np.load(folder / "expected.npz")


def assert_answers(model, expected):
    parameters = model.engine.function(lambda theta, inputs: model.forward(theta, inputs).distribution.flatparam())
    state = np.zeros((2, model.policy.state_size), np.float32) if model.recurrent else None
    for step, observations in enumerate(expected["obs"]):
        if "q" in expected:
            np.testing.assert_allclose(model.q_values(observations), expected["q"][step], atol=1e-4)
            continue
        starts = expected["episode_start"][step] if model.recurrent else None
        inputs = Inputs(model.spaces.as_batch(observations)[0], state, starts)
        np.testing.assert_allclose(parameters(model.theta, inputs), expected["dist"][step], atol=1e-4)
        _, values, state, _ = model.step(observations, S=state, M=starts)
        np.testing.assert_allclose(values, expected["value"][step], atol=1e-4)


@pytest.mark.parametrize("folder", [path.parent for path in CASES], ids=lambda folder: folder.name)
def test_each_case_gives_its_recorded_answers_trains_on_and_is_saved(folder, tmp_path):
    case, env, expected = case_of(folder)
    settings = case["network_settings"] | {"load_path": folder / "model"}
    model = find_algorithm(case["alg"]).fit(case["network"], env, total_timesteps=0, **settings)
    model.save(tmp_path / "ours")
    assert_answers(model, expected)
    assert_answers(baselines.load(tmp_path / "ours"), expected)

    settings |= {"hiddens": [256]} if case["alg"] == "deepq" else {}
    trained = UNCOMPILED[case["alg"]].briefly(env, case["network"], max_iters=1, **settings)
    assert 0 < np.linalg.norm(trained.theta - model.theta) < 0.2 * np.linalg.norm(model.theta)


def test_the_command_needs_only_the_file_to_play_cartpole_as_it_did(tmp_path):
    flags = ["--env=CartPole-v1", "--num_timesteps=0", f"--log_path={tmp_path}"]
    model = run.main([*flags, f"--load_path={CHECKPOINTS / 'ppo2_cartpole/model'}"])
    assert 250 <= np.mean(evaluate(model, "CartPole-v1", deterministic=True)) <= 330
    assert "implies" in (tmp_path / "log.txt").read_text()


def test_statistics_go_into_the_users_vec_normalize():
    folder = CHECKPOINTS / "ppo2_gaussian_normalized"
    _, env, expected = case_of(folder)
    venv, saved = VecNormalize(DummyVecEnv([env])), joblib.load(folder / "model")
    model = ppo2.learn(network="mlp", env=venv, total_timesteps=0, load_path=folder / "model", value_network="copy")
    np.testing.assert_equal((venv.ob_rms.var, venv.ret_rms.var), (saved["ob_rms/std:0"], saved["ret_rms/std:0"]))
    observations = expected["obs"][0]
    np.testing.assert_allclose(
        model.predict(observations, deterministic=True)[0], expected["dist"][0, :, :2], atol=1e-4
    )
    np.testing.assert_allclose(model.value(venv.normalize_obs(observations)), expected["value"][0], atol=1e-4)


@pytest.mark.parametrize(
    "order",
    [
        "pi/mlp vf/mlp pi/w pi/b pi/logstd vf/w vf/b",
        "pi/mlp vf/mlp vf/w vf/b pi/w pi/b pi/logstd",
        "pi/mlp pi/w pi/b vf/mlp vf/w vf/b pi/logstd",
    ],
)
def test_a_list_is_read_in_the_order_of_each_version_even_where_the_heads_look_alike(order, tmp_path):
    def fit(**settings):
        return ppo2.fit("mlp", lambda: Constant(Box(-1, 1, (1,))), value_network="copy", total_timesteps=0, **settings)

    model = fit()
    model.theta = np.random.default_rng(0).normal(size=model.theta.size)
    arrays = [array for start in order.split() for name, array in model.parameters().items() if name.startswith(start)]
    joblib.dump(arrays, tmp_path / "list")
    np.testing.assert_array_equal(fit(load_path=tmp_path / "list").theta, model.theta)
    with pytest.raises(ValueError, match=r"list of arrays shaped \[\(1, 64\)"):
        fit(load_path=tmp_path / "list", num_hidden=8)


def test_a_missing_policy_head_means_that_the_features_were_the_logits(tmp_path):
    weights = {"pi/mlp_fc0/w": [[-1, 2]], "pi/mlp_fc0/b": [0, 0], "vf/w": [[0], [0]], "vf/b": [0]}
    joblib.dump({f"a2c_model/{name}:0": np.float32(value) for name, value in weights.items()}, tmp_path / "model")
    model = UNCOMPILED["a2c"].briefly(
        Constant, num_layers=1, num_hidden=2, total_timesteps=0, load_path=tmp_path / "model"
    )
    actions, _, _, neglogpacs = model.step([1.0])
    logits = np.tanh([-1, 2])
    assert neglogpacs[0] == pytest.approx(np.logaddexp(*logits) - logits[actions[0]], abs=1e-6)


def as_in_gail(name):
    return (
        re.sub(r"^(pol|vf)/", r"\1", name.replace("pol/logstd", "logstd")).replace("kernel", "w").replace("bias", "b")
    )


@pytest.mark.parametrize("spelled", [str, as_in_gail])
def test_the_bundles_of_ppo1_and_gail_bring_their_filter(tmp_path, spelled):
    random, layers = np.random.default_rng(0), [f"{net}/{layer}" for net in ("pol", "vf") for layer in ("fc1", "final")]
    saved = {
        f"{layer}/{name}": random.normal(size=shape)
        for layer in layers
        for name, shape in [("kernel", (1, 1)), ("bias", 1)]
    }
    saved |= {
        "pol/logstd": [[0.0]],
        "obfilter/runningsum": [30.0],
        "obfilter/runningsumsq": [90.01],
        "obfilter/count": 10.0,
    }
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        for scope, factor in [("pi", 1), ("oldpi", 2)]:
            for name, value in saved.items():
                tf.compat.v1.Variable(factor * np.float64(value), name=f"{scope}/{spelled(name)}")
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.train.Saver().save(session, str(tmp_path / "model"))
    settings = {"num_layers": 1, "num_hidden": 1, "total_timesteps": 0, "load_path": tmp_path / "model.index"}
    model = UNCOMPILED["ppo1"].briefly(lambda: Constant(Box(-9, 9, (1,))), **settings)

    def through(net, x):
        hidden = np.tanh(x * saved[f"{net}/fc1/kernel"] + saved[f"{net}/fc1/bias"])
        return (hidden * saved[f"{net}/final/kernel"] + saved[f"{net}/final/bias"]).item()

    for observation, filtered in [(3.05, 0.5), (2.0, -5)]:  # the deviation's floor is 0.1, and the clip 5
        action, value = model.act(False, [observation])
        assert (action[0], value) == pytest.approx((through("pol", filtered), through("vf", filtered)), abs=1e-4)


def test_a_pickle_of_anything_but_arrays_is_refused_and_nothing_runs(tmp_path):
    class Command:
        def __reduce__(self):
            return os.system, (f"touch {tmp_path / 'ran'}",)

    whole = (CHECKPOINTS / "a2c_mlp/model").read_bytes()
    joblib.dump({"a": np.array([Command()])}, tmp_path / "objects")
    for content, cause in [
        (pickle.dumps({"a": Command()}), r"holds \w+\.system"),
        ((tmp_path / "objects").read_bytes(), "holds an array of object"),
        (pickle.dumps({"a": "text"}), "holds a str"),
        (whole[: len(whole) // 2], "damaged"),
        (whole, r"pi/mlp_fc0/w is \(5, 64\) in the file and \(1, 64\) here"),
    ]:
        (tmp_path / "model").write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            ppo2.fit("mlp", Constant, load_path=tmp_path / "model", total_timesteps=0)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(ValueError, match=r"records no spaces.*load_path"):
        baselines.load(CHECKPOINTS / "a2c_mlp/model")


def test_pixels_that_the_original_would_have_scaled_otherwise_are_refused(tmp_path):
    def fit(high, **settings):
        space = Box(0, high, (36, 36, 1))
        return ppo2.fit("cnn_small", lambda: Blank(space, Discrete(2)), total_timesteps=0, **settings)

    model = fit(255)
    joblib.dump({f"ppo2_model/{name}:0": value for name, value in model.parameters().items()}, tmp_path / "model")
    np.testing.assert_array_equal(fit(255, load_path=tmp_path / "model").theta, model.theta)
    with pytest.raises(ValueError, match="255"):
        fit(1, load_path=tmp_path / "model")
