"""SAC-discrete's update against NumPy, and the policy that it settles on."""

import numpy as np
import pytest
from scipy.special import entr, softmax

from baselines import logger, sac_discrete
from tests.support.algorithms import UNCOMPILED
from tests.support.probes import Constant
from tests.support.replay_batches import ROWS, applied_gradient, numerical_gradient, random_case, target_theta

SAC = UNCOMPILED["sac_discrete"]


@pytest.mark.parametrize("masked", [False, True])
def test_one_step_descends_each_loss_in_its_own_variables_at_its_own_rate(masked):
    model, batch = random_case(sac_discrete, masked, grad_norm_clipping=None, target_entropy_share=0.8)
    theta, target = np.float64(model.theta), np.float64(target_theta(model))
    alpha = np.exp(model.parameters()["alpha/log"][0])

    def head(at, scope, inputs):
        weights = model.layout.arrays(at)
        return inputs.observations @ weights[f"{scope}/w"] + weights[f"{scope}/b"]

    def policy(at, inputs):
        return softmax(np.where(inputs.action_masks, head(at, "pi", inputs), -np.inf), axis=1)

    def value(policy_at, critics_at, inputs):
        lowest = np.minimum(head(critics_at, "q1", inputs), head(critics_at, "q2", inputs))
        return (policy(policy_at, inputs) * lowest + alpha * entr(policy(policy_at, inputs))).sum(1)

    targets = batch.rewards + batch.discounts * value(theta, target, batch.next_inputs)
    surplus = entr(policy(theta, batch.inputs)).sum(1).mean() - 0.8 * np.log(2 if masked else 3)

    def loss(at):
        errors = np.array([head(at, q, batch.inputs)[np.arange(ROWS), batch.actions] - targets for q in ("q1", "q2")])
        critics = np.mean(batch.weights * 0.5 * (errors**2).sum(0))
        return critics - value(at, theta, batch.inputs).mean() + model.layout.arrays(at)["alpha/log"][0] * surplus

    model.update(batch, {"lr": np.float32(0.1), "policy_lr": np.float32(0.01), "alpha_lr": np.float32(0.001)})
    np.testing.assert_allclose(applied_gradient(model), numerical_gradient(loss, theta), rtol=1e-3, atol=1e-4)
    moved = model.layout.arrays(np.abs(model.theta - theta))  # Adam's first step is as long as its rate
    lengths = [moved[name].max() for name in ("q1/w", "q2/w", "pi/w", "alpha/log")]
    assert lengths == pytest.approx([0.1, 0.1, 0.01, 0.001], rel=0.01)


class Bandit(Constant):
    def step(self, action):
        return self.observe(), float(action), True, False, {}


def test_a_fixed_alpha_gives_the_softmax_of_the_rewards():
    model = SAC.learn(Bandit, alpha=0.5, policy_lr=3e-3)
    assert model.predict(np.ones((4000, 1)))[0].mean() == pytest.approx(softmax([0, 2])[1], abs=0.02)
    assert model.value([1.0]) == pytest.approx([0.5 * np.logaddexp(0, 2)], abs=0.02)


def test_a_tuned_alpha_meets_the_target_entropy_of_two_actions(tmp_path):
    SAC.learn(Bandit, alpha=1.0, tune_alpha=True, alpha_lr=0.05, policy_lr=3e-3, log_path=tmp_path)
    last = logger.read_csv(tmp_path / "progress.csv").iloc[-1]
    assert last["loss/policy_entropy"] == pytest.approx(0.5 * np.log(2), abs=0.02)
