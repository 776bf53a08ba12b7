"""Training inside a user's own VecNormalize."""

import copy

import numpy as np
import pytest

import baselines
from baselines import bench, logger
from baselines.common.evaluation import evaluate
from baselines.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from tests.support.algorithms import UNCOMPILED, each_algorithm
from tests.support.probes import Drift

PPO2 = UNCOMPILED["ppo2"]
RAW = np.random.default_rng(0).normal(3, 2, (50, 3))


def wrapped(algorithm, **options):
    return VecNormalize(DummyVecEnv([algorithm.factory(Drift)]), clipob=1.5, **options)


@each_algorithm(lambda algorithm: algorithm.name in ("ppo2", "sac"), among=UNCOMPILED)
def test_its_statistics_are_saved_applied_by_predict_and_restored_into_it(algorithm, tmp_path):
    venv, settings = wrapped(algorithm), {"normalize_observations": False, "as_original": True}  # which a replay needs
    model = algorithm.briefly(venv, log_path=tmp_path, **settings)
    loaded, emitted = baselines.load(tmp_path), venv.normalize_obs(RAW)
    np.testing.assert_array_equal(loaded.value(emitted), model.value(emitted))
    actions = loaded.predict(RAW, deterministic=True)[0]
    np.testing.assert_allclose(loaded.predict(emitted, deterministic=True, normalized=True)[0], actions, atol=1e-5)
    score = logger.read_csv(tmp_path / "progress.csv")["eprewmean"].iloc[-1]
    assert score == pytest.approx(bench.load_results(tmp_path)["r"].mean(), abs=1e-5)

    fresh = wrapped(algorithm)
    algorithm.briefly(fresh, load_path=tmp_path, total_timesteps=0, **settings)
    np.testing.assert_equal(*([vars(each.ob_rms), vars(each.ret_rms)] for each in (fresh, venv)))
    bare = algorithm.briefly(algorithm.factory(Drift), load_path=tmp_path, total_timesteps=0)
    np.testing.assert_allclose(bare.value(RAW), model.value(emitted), atol=1e-5)


@pytest.mark.parametrize("name", ["observations", "rewards"])
def test_normalising_twice_is_refused(name):
    with pytest.raises(ValueError, match=f"already normalises {name}"):
        PPO2.briefly(wrapped(PPO2), **{f"normalize_{name}": True})


def test_predict_refuses_where_it_cannot_reach_the_raw_observation():
    model = PPO2.briefly(VecFrameStack(wrapped(PPO2), 2), total_timesteps=0)
    with pytest.raises(ValueError, match="outside VecNormalize"):
        model.predict(np.zeros(6))
    assert model.predict(np.zeros(6), normalized=True)[0] in model.spaces.action


def test_evaluation_in_the_training_wrapper_leaves_its_statistics_to_training():
    model = PPO2.briefly(venv := wrapped(PPO2))
    before = copy.deepcopy([vars(venv.ob_rms), vars(venv.ret_rms)])
    assert evaluate(model, venv, episodes=2) == pytest.approx(evaluate(model, PPO2.factory(Drift), episodes=2))
    np.testing.assert_equal([vars(venv.ob_rms), vars(venv.ret_rms)], before)
    venv.reset()
    assert venv.ob_rms.count == before[0]["count"] + 1
