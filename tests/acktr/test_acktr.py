"""ACKTR's update against dense matrices, and the life of its thread."""

import threading

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.special import softmax

import baselines
from baselines import acktr
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from baselines.common.training import Progress
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Drift, Faulty

ACKTR = UNCOMPILED["acktr"]


def linear_update(rows, masks=None, **settings):
    """One warm update of a policy and a critic without hidden layers."""
    options = {"network": "mlp", "network_kwargs": {"num_layers": 0}, "kfac_cold_steps": 0, "xla": False}
    random = np.random.default_rng(0)
    x, values, returns = (np.float32(random.normal(size=shape)) for shape in [(rows, 2), rows, rows])
    batch = acktr.Batch(
        Inputs(x, action_masks=masks), random.integers(2, size=rows), values, returns, np.ones(rows, bool)
    )
    with acktr.Model(Spaces(Box(-9, 9, (2,)), Discrete(3)), acktr.Config(**options | settings)) as model:
        before = model.theta
        model.update(batch, Progress(1, 0.5, 0))
    return model, batch, before


@pytest.mark.parametrize(("lrschedule", "rate"), [("linear", 0.125), ("constant", 0.25)])
def test_an_update_is_the_natural_gradient_of_both_heads(lrschedule, rate):
    settings = {"kfac_clip": 1e9, "kfac_damping": 0.05, "ent_coef": 0, "vf_coef": 0.3, "vf_fisher_coef": 1.5}
    model, batch, before = linear_update(20_000, lrschedule=lrschedule, **settings)
    x = np.c_[batch.inputs.observations, np.ones(20_000)]
    deltas = softmax(x @ before[:9].reshape(3, 3), axis=1) - np.eye(3)[batch.actions]
    a, g = x.T @ x / len(x), deltas.T @ deltas / len(x)
    gradient = x.T @ (deltas * (batch.returns - batch.values)[:, None]) / len(x)
    expected = np.linalg.solve(np.kron(a, g) + 0.05 * np.eye(9), gradient.ravel())
    np.testing.assert_allclose((before - model.theta)[:9], 0.1 * rate * expected, rtol=1e-2, atol=1e-7)

    # The critic's G is E[(2·vf_fisher_coef·ξ)²], which 20,000 draws give within a few per cent.
    gradient = 0.3 * 2 * x.T @ (x @ before[9:] - batch.returns) / len(x)
    expected = np.linalg.solve(a * (2 * 1.5) ** 2 + 0.05 * np.eye(3), gradient)
    np.testing.assert_allclose((before - model.theta)[9:], 0.1 * rate * expected, rtol=0.04)


def test_an_action_that_is_always_masked_is_left_alone():
    model, _, before = linear_update(50, masks=np.tile([True, True, False], (50, 1)))
    change = np.abs(model.theta - before)[:9].reshape(3, 3)
    assert change[:, 2].max() < 1e-7 and change[:, :2].min() > 1e-5


def test_the_thread_ends_with_the_run_however_it_ends_and_loading_starts_none(tmp_path):
    def runner_threads():
        return {thread for thread in threading.enumerate() if thread.name.startswith("QueueRunnerThread")}

    class Watched(Drift):
        def step(self, action):
            seen.update(runner_threads() - before)
            return super().step(action)

    before, seen = runner_threads(), set()
    model = ACKTR.briefly(Watched, max_iters=4, save_path=tmp_path / "model")
    assert seen and runner_threads() <= before
    assert model.state()["model"]["parts"]["optimizer"]["curvature"]["snapshot"]
    loaded = baselines.load(tmp_path / "model")
    loaded.predict(np.zeros(3))
    assert runner_threads() <= before

    with pytest.raises(ZeroDivisionError) as failure:  # its traceback keeps the model alive
        ACKTR.briefly(lambda: Faulty("raise", 50), max_iters=5)
    assert failure.traceback and runner_threads() <= before


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"layer_norm": True}, "pi/LayerNorm/beta"), ({"num_layers": 1, "num_hidden": 100_000}, "100,001 × 100,001")],
)
def test_a_network_that_kfac_cannot_train_is_refused_before_any_file(settings, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        ACKTR.briefly(Drift, log_path=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
