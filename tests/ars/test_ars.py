"""What is ARS's own."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box

import baselines
from baselines import ars
from baselines.common.evaluation import evaluate
from baselines.common.exporting import export
from baselines.common.protocols import Progress
from tests.support.mpi import run_ranks
from tests.support.probes import Constant, Masked

SMALL = {"seed": 3, "max_iters": 4, "num_directions": 3, "top_directions": 2, "plot_curves": False}


def test_the_step_is_the_papers():
    model = ars.fit(None, lambda: Constant(Box(-1, 1, (1,))), total_timesteps=0, lr=0.5, top_directions=2)
    directions, returns = np.float32([[1, 0], [0, 1], [9, 9]]), np.array([[5.0, 1], [-1, 7], [4, 2]])
    model.update(ars.Batch(directions, returns), Progress(1, 1, 0))
    assert model.theta == pytest.approx(0.5 / (2 * np.sqrt(10)) * np.array([4, -8]))  # σ of 5, 1, −1 and 7
    before = model.theta
    model.update(ars.Batch(directions, np.full((3, 2), 0.1)), Progress(1, 1, 0))
    np.testing.assert_array_equal(model.theta, before)


def trained(**settings):
    model = ars.fit(None, "Hopper-v5", **SMALL | settings)
    return model.theta, model.observation_normalizer.state()["parts"]


@pytest.mark.mpi
def test_any_number_of_ranks_gives_the_same_bits():
    alone = trained()
    assert abs(alone[0]).max() > 0.01
    for ranks in (2, 3):
        np.testing.assert_equal(run_ranks(ranks, trained), [alone] * ranks)


def test_a_resumed_run_gives_the_same_bits(tmp_path):
    trained(log_path=tmp_path, max_iters=2)
    np.testing.assert_equal(trained(log_path=tmp_path, resume=True), trained())


def test_the_alive_bonus_is_taken_off_for_learning_alone():
    model = ars.fit(None, "CartPole-v1", alive_bonus=1, **SMALL)
    assert not model.theta.any() and model.history["eprewmean"].iloc[-1] > 8


def test_it_learns_cartpole_and_its_policy_leaves_the_library(tmp_path):
    ars.fit(None, "CartPole-v1", seed=0, total_timesteps=60_000, log_path=tmp_path, plot_curves=False)
    model = baselines.load(tmp_path)
    assert np.mean(evaluate(model, "CartPole-v1", episodes=5)) > 400
    export(model, tmp_path / "saved")
    export(model, tmp_path / "policy.onnx")
    seen = np.random.default_rng(0).normal(0, 0.1, (50, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": seen})
    np.testing.assert_array_equal(actions, model.predict(seen)[0])


def test_masks_are_obeyed_and_several_environments_refused():
    assert ars.fit(None, Masked, **SMALL).needs_action_mask
    with pytest.raises(ValueError, match="one episode at a time"):
        ars.fit(None, gymnasium.make_vec("CartPole-v1", 2, "sync"), **SMALL)
