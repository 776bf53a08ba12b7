"""A masked action is never sent."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Dict, MultiBinary, MultiDiscrete, Tuple

from baselines import logger
from baselines.common.evaluation import evaluate
from baselines.common.exporting import export
from baselines.common.graph.tensorflow import tf
from tests.support.algorithms import UNCOMPILED, each_algorithm
from tests.support.probes import Drift, Masked

PPO2 = UNCOMPILED["ppo2"]
each_discrete = each_algorithm(lambda algorithm: "Discrete" in algorithm.action_kinds, among=UNCOMPILED)


class StrictTaxi(gymnasium.Wrapper):
    def step(self, action):
        assert self.unwrapped.action_mask(self.unwrapped.s)[action], "masked"
        return super().step(action)


@each_discrete
def test_taxi_is_never_sent_a_masked_action(algorithm):
    settings = {"wrappers": [StrictTaxi], "env_kwargs": {"max_episode_steps": 9}, "num_env": 2, "preset": "none"}
    model = algorithm.briefly("Taxi-v4", **settings)
    mask = [0, 0, 1, 0, 1, 0]
    assert set(model.predict(np.arange(200), action_mask=[mask] * 200)[0]) <= {2, 4}
    assert model.predict(7, action_mask=[0, 0, 0, 0, 0, 1], deterministic=True)[0] == 5
    for act in (model.predict, model.step):
        with pytest.raises(ValueError, match="learned with action masks"):
            act(7)


def test_masks_can_be_turned_off():
    with pytest.raises(AssertionError, match="masked"):
        PPO2.briefly("Taxi-v4", wrappers=[StrictTaxi], action_masks=False)


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "a2c"), among=UNCOMPILED)
def test_masks_from_a_method_hold_with_memory_and_in_workers(algorithm, tmp_path):
    algorithm.briefly(
        lambda: Masked(MultiDiscrete([3, 4])), "lstm", nlstm=4, num_env=2, num_workers=1, log_path=tmp_path
    )
    progress = logger.read_csv(tmp_path / "progress.csv")
    # Two choices of two allowed actions each, so the loss sees the masks too.
    assert progress.filter(like="policy_entropy").iloc[0, 0] == pytest.approx(np.log(4), abs=0.01)


@pytest.mark.parametrize(("mask", "cause"), [([0, 0, 0], "allows no action"), ([1, 1], "needs 3 entries")])
def test_an_impossible_mask_is_refused(mask, cause):
    class Env(Drift):
        def action_masks(self):
            return mask

    with pytest.raises(ValueError, match=cause):
        PPO2.briefly(Env)
    with pytest.raises(ValueError, match=cause):
        PPO2.briefly(Drift, total_timesteps=0).predict(np.zeros(3), action_mask=mask)


def test_a_mask_that_reset_leaves_out_is_not_ignored():
    class Env(Drift):
        def step(self, action):
            return *super().step(action)[:4], {"action_mask": [1, 0, 1]}

    with pytest.raises(ValueError, match=r"reset\(\) gave none"):
        PPO2.briefly(Env)


class MaskedInObservation(Masked):
    action_masks = None

    def __init__(self, action_space=None):
        super().__init__(action_space)
        masks = Tuple(map(MultiBinary, self.sizes.tolist()))
        self.observation_space = Dict(state=Drift.observation_space, action_mask=masks if len(masks) > 1 else masks[0])

    def observe(self):
        state, masks = super().observe(), tuple(map(np.int8, self.allowed))
        return {"state": state, "action_mask": masks if len(masks) > 1 else masks[0]}


@pytest.mark.parametrize(("name", "space"), [("ppo2", MultiDiscrete([3, 4])), ("deepq", None), ("acer", None)])
def test_a_mask_in_the_observation_is_obeyed_in_training_and_by_predict(name, space):
    env = MaskedInObservation(space)
    model, (observation, _) = UNCOMPILED[name].briefly(env), env.reset(seed=0)
    for _ in range(50):
        observation, *_ = env.step(model.predict(observation)[0])


@pytest.mark.parametrize("env", [Masked, MaskedInObservation])
def test_the_default_signatures_of_exports_obey_masks(env, tmp_path):
    onnxruntime, model = pytest.importorskip("onnxruntime"), UNCOMPILED["ppo2"].briefly(env, max_iters=1)
    masks, states = np.eye(3, dtype=bool), np.zeros((3, 3), np.float32)
    feeds = {"observation": states, "action_mask": masks}
    if env is MaskedInObservation:
        feeds = {"observation_state": states, "observation_action_mask": np.float32(masks)}
    export(model, tmp_path / "policy.onnx")
    export(model, tmp_path / "policy")
    assert onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, feeds)[0].tolist() == [0, 1, 2]
    saved = tf.saved_model.load(str(tmp_path / "policy"))
    assert saved.signatures["serving_default"](**feeds)["action"].numpy().tolist() == [0, 1, 2]
    assert saved.signatures["sample"](**feeds, seed=np.int64(0))["action"].numpy().tolist() == [0, 1, 2]


def test_an_evaluation_without_the_masks_of_training_is_refused():
    model = UNCOMPILED["ppo2"].briefly(Masked, total_timesteps=0)
    with pytest.raises(ValueError, match="action_masks=False"):
        evaluate(model, Drift)
    assert len(evaluate(model, Drift, episodes=1, action_masks=False)) == 1
