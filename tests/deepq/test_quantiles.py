"""QR-DQN."""

import numpy as np
import pytest

from baselines import deepq
from baselines.common.policies import Inputs
from tests.support.probes import Constant
from tests.support.replay_batches import ROWS, applied_gradient, numerical_gradient, random_case, target_theta


@pytest.mark.parametrize("double_q", [False, True])
def test_the_gradient_is_that_of_the_quantile_huber_loss(double_q):
    settings = {"num_quantiles": 4, "hiddens": [], "double_q": double_q, "grad_norm_clipping": None}
    model, batch = random_case(deepq, masked=True, **settings)
    rows, start, levels = np.arange(ROWS), np.float64(model.theta), np.array([1, 3, 5, 7]) / 8

    def quantiles(theta, inputs):
        weights = model.layout.arrays(theta)
        advantages, values = (
            (inputs.observations @ weights[f"{scope}/weights"] + weights[f"{scope}/biases"]).reshape(ROWS, -1, 4)
            for scope in ("q_func/action_value/fully_connected", "q_func/state_value/fully_connected")
        )
        return values + advantages - advantages.mean(axis=1, keepdims=True)

    means = quantiles(start if double_q else target_theta(model), batch.next_inputs).mean(axis=2)
    chosen = np.where(batch.next_inputs.action_masks, means, -np.inf).argmax(axis=1)
    following = quantiles(target_theta(model), batch.next_inputs)[rows, chosen]
    targets = batch.rewards[:, None] + batch.discounts[:, None] * following

    def loss(theta):
        errors = targets[:, None, :] - quantiles(theta, batch.inputs)[rows, batch.actions][:, :, None]
        huber = np.where(abs(errors) < 1, errors**2 / 2, abs(errors) - 0.5)
        return np.mean(batch.weights * (abs(levels[:, None] - (errors < 0)) * huber).mean(axis=2).sum(axis=1))

    priorities = model.update(batch, {"lr": 1e-3})
    np.testing.assert_allclose(applied_gradient(model), numerical_gradient(loss, start), atol=1e-4)
    own = quantiles(start, batch.inputs)[rows, batch.actions]
    np.testing.assert_allclose(priorities, abs((own - targets).mean(axis=1)), atol=1e-4)


def test_a_uniform_reward_gives_its_quantiles():
    class Lottery(Constant):
        def step(self, action):
            return self.observe(), self.np_random.uniform(0, 1000), True, False, {}

    settings = {
        "preset": "none",
        "num_layers": 0,
        "hiddens": [],
        "lr": "lambda f: 3 * f",
        "num_env": 8,
        "train_freq": 8,
    }
    settings |= {"exploration_final_eps": 1, "total_timesteps": 12_000, "batch_size": 128}
    model = deepq.fit("mlp", Lottery, num_quantiles=5, seed=0, **settings)
    inputs = Inputs(np.ones((1, 1), np.float32))
    found = model.row_function(lambda inputs: model.forward_now(inputs).extras["quantiles"])(inputs)
    assert found[0] == pytest.approx(np.tile([100, 300, 500, 700, 900], (2, 1)), abs=30)
