"""Exports are written here, and read by one process that cannot import baselines."""

import pickle

import numpy as np
import optree
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from baselines.common.environments import Wrapping
from baselines.common.exporting import export
from baselines.common.policy_model._normalization import wrapping_in
from baselines.export import main
from tests.support.algorithms import UNCOMPILED, WITH_IMITATORS, some
from tests.support.filming import refusal, run_python
from tests.support.probes import Drift, NestedIdentity

PPO2 = UNCOMPILED["ppo2"]
# In one group, so that the slow fixture runs once.
pytestmark = [pytest.mark.filterwarnings("ignore:.*length of a multi-dimensional"), pytest.mark.xdist_group("export")]
_ROWS, _SAMPLES = 32, 4000
_SPACES = {
    "offset": Discrete(3, start=-1),
    "choices": MultiDiscrete([[2, 3]], start=[[5, -1]]),
    "binary": MultiBinary((2, 2)),
    "clipped": Box(np.array([[-0.1], [-np.inf]]), np.array([[0.1], [9.0]]), dtype=np.float64),
    "rounded": Box(-2, 2, (2,), np.int32),
}
# These algorithms stand for the others, whose policies have the same kinds of head and of state.
_CASES = [*some("ppo2", "deepq", "sac", "ddpg", "acktr_cont"), *_SPACES, "lstm", "nested", "wrapped"]
_READER = """
import pathlib, pickle, sys
sys.modules["baselines"] = None
import tensorflow as tf

folder = pathlib.Path(sys.argv[1])
results = {}
for case, calls in pickle.loads((folder / "calls").read_bytes()).items():
    policy = tf.saved_model.load(str(folder / case))
    for name, inputs in calls.items():
        outputs = policy.signatures[name.partition(" ")[0]](**inputs)
        results[case, name] = {key: value.numpy() for key, value in outputs.items()}
(folder / "results").write_bytes(pickle.dumps(results))
"""


def built(case, random):
    algorithm = WITH_IMITATORS.get(case, PPO2)
    env = NestedIdentity(Discrete(3), [0, 1]) if case == "nested" else Drift(_SPACES.get(case, algorithm.action_space))
    network = {"lstm": {"network": "lstm", "nlstm": 4}, "nested": {"network": "conv_only", "convs": [(2, 8, 4)]}}
    model = algorithm.briefly(env, normalize_observations=True, total_timesteps=0, **network.get(case, {}))
    # A fresh policy is near uniform and ignores its input, which would hide most faults.
    model.theta = model.theta + 0.3 * random.normal(size=model.theta.shape)
    blanks = model.spaces.blank_observations(20)
    if model.observation_normalizer:
        model.observation_normalizer.observe(optree.tree_map(lambda blank: random.normal(3, 2, blank.shape), blanks))
    model.finish_update()
    return model


def questions(model, random):
    """By signature, its inputs and what `predict` makes of them."""
    model.spaces.observation.seed(0)
    rows = [model.spaces.as_arrays(model.spaces.observation.sample()) for _ in range(_ROWS)]
    observation = optree.tree_map(lambda *parts: np.stack(parts), *rows)
    if isinstance(observation, dict):
        inputs = {"observation_image": observation["image"]}
        inputs |= {f"observation_rest_{index}": part for index, part in enumerate(observation["rest"])}
    else:
        observation = 3 + 2 * observation  # where Drift's are
        inputs = {"observation": observation}
    memory = {}
    if model.recurrent:
        state = np.float32(random.normal(size=(_ROWS, model.policy.state_size)))
        memory = {"state": state, "episode_start": np.arange(_ROWS) % 3 == 0}
    yield "serving_default", inputs | memory, model.predict(observation, **memory, deterministic=True)

    def first_repeated(tree):
        return optree.tree_map(lambda part: np.repeat(part[:1], _SAMPLES, axis=0), tree)

    repeated, sampled = (
        first_repeated(inputs | memory),
        model.predict(first_repeated(observation), **first_repeated(memory)),
    )
    for name, seed in {"sample": 1, "sample again": 1, "sample otherwise": 2}.items():
        yield name, repeated | {"seed": np.int64(seed)}, sampled
    if isinstance(model.spaces.action, Discrete):
        memory["action_mask"] = random.permuted(np.tile([True, True, False], (_ROWS, 1)), axis=1)
        yield "masked", inputs | memory, model.predict(observation, **memory, deterministic=True)
        yield "sample_masked", inputs | memory | {"seed": np.int64(1)}, memory["action_mask"]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    folder, calls, expected = tmp_path_factory.mktemp("exports"), {}, {}
    for case in _CASES:
        random = np.random.default_rng(0)
        with built(case, random) as model:
            if case in UNCOMPILED:
                model.save(folder / "model")
                main([str(folder / "model"), f"--out={folder / case}"])
            elif case == "wrapped":  # the same statistics, held as those of a user's VecNormalize
                saved, own = model.state(), model.observation_normalizer
                lent = wrapping_in({"model": {"wrapper_statistics": saved["model"]["statistics"]}})
                model.wrapping, model.observation_normalizer = lent, None
                export(model, folder / case)
                model.wrapping, model.observation_normalizer = Wrapping(), own
            else:
                export(model, folder / case)
            for name, inputs, expected[case, name] in questions(model, random):
                calls.setdefault(case, {})[name] = inputs
    (folder / "calls").write_bytes(pickle.dumps(calls))
    result = run_python(_READER, folder)
    assert result.returncode == 0, result.stderr
    results = pickle.loads((folder / "results").read_bytes())
    return {key: (results[key], expected[key]) for key in expected}


def test_a_process_without_baselines_gets_the_same_actions_and_states(answers):
    for (case, name), (result, expected) in answers.items():
        if name in ("serving_default", "masked"):
            actions, state = expected
            np.testing.assert_allclose(result["action"], actions, atol=1e-5, strict=True, err_msg=case)
            if state is not None:
                np.testing.assert_allclose(result["state"], state, atol=1e-5, err_msg=case)
    assert len(np.unique(answers["ppo2", "serving_default"][0]["action"])) > 1


def test_samples_follow_the_policy_the_seed_and_the_mask(answers):
    for case in _CASES:
        result, (expected, _) = answers[case, "sample"]
        for level in np.quantile(expected, np.linspace(0.05, 0.95, 7), axis=0):
            # Two shares of 4,000 draws differ by a standard error of at most 0.011.
            shares = [np.mean(actions <= level, axis=0) for actions in (result["action"], expected)]
            np.testing.assert_allclose(*shares, atol=0.05, err_msg=case)
        np.testing.assert_array_equal(result["action"], answers[case, "sample again"][0]["action"])
    assert not np.array_equal(answers["ppo2", "sample"][0]["action"], answers["ppo2", "sample otherwise"][0]["action"])
    for case in set(UNCOMPILED) & {case for case, name in answers if name == "sample_masked"}:
        result, masks = answers[case, "sample_masked"]
        assert masks[np.arange(_ROWS), result["action"]].all(), case


def test_bad_usage_keeps_what_is_there(tmp_path, capsys):
    (tmp_path / "mine").write_text("mine")
    assert "--out" in refusal(main, capsys, tmp_path / "mine")
    assert "new or empty" in refusal(main, capsys, tmp_path / "mine", "--out", tmp_path)
    assert "checkpoint" in refusal(main, capsys, tmp_path / "mine", "--out", tmp_path / "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
