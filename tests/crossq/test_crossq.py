"""What is CrossQ's own."""

import numpy as np
import pytest
from gymnasium.spaces import Box

from baselines import crossq
from baselines.common.off_policy import Batch
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces

ROWS = 30


@pytest.mark.parametrize("renormalizes", [False, True])
def test_one_batch_of_both_pairs_gives_the_td_errors_and_moves_the_running_moments(renormalizes):
    random, settings = np.random.default_rng(0), {"renormalization_starts": int(not renormalizes), "tune_alpha": False}
    settings["normalize_rewards"], size = renormalizes, 0.02 if renormalizes else 1
    config = crossq.Config(
        network="mlp", network_kwargs={"num_layers": 0}, hiddens=[5], xla=False, alpha=1e-9, **settings
    )
    model = crossq.Model(Spaces(Box(-9, 9, (3,)), Box(-1, 1, (2,))), config)
    weights = {name: random.uniform(0.6, 1.2, shape) for name, shape in model.layout.shapes.items()}
    weights |= {name: array - 0.9 for name, array in weights.items() if name.endswith(("/w", "/b", "_mean"))}
    weights["pi/spread/b"] -= 30  # so the next action is tanh of its mean
    model.load(weights)
    seen, following, actions = (random.standard_normal((ROWS, size), np.float32) for size in (3, 3, 2))
    rewards, discounts = random.standard_normal(ROWS, np.float32), np.full(ROWS, 0.9, np.float32)
    both = np.block([[seen, actions], [following, np.tanh(following @ weights["pi/mean/w"] + weights["pi/mean/b"])]])
    moved = {}

    def normalized(x, scope):
        mean, deviation = x.mean(axis=0), np.sqrt(x.var(axis=0) + 1e-3)
        running = weights[f"{scope}/running_mean"], np.sqrt(weights[f"{scope}/running_variance"] + 1e-3)
        for name, own in {"mean": mean, "variance": x.var(axis=0)}.items():
            moved[f"{scope}/running_{name}"] = 0.99 * weights[f"{scope}/running_{name}"] + 0.01 * own
        x = (x - mean) / deviation
        if renormalizes:
            x = x * np.clip(deviation / running[1], 1 / 3, 3) + np.clip((mean - running[0]) / running[1], -5, 5)
        return x * weights[f"{scope}/scale"] + weights[f"{scope}/shift"]

    def critic(q):
        hidden = np.maximum(0, normalized(both, f"{q}/norm") @ weights[f"{q}/fc0/w"] + weights[f"{q}/fc0/b"])
        return size * normalized(hidden, f"{q}/norm0") @ weights[f"{q}/value/w"] + weights[f"{q}/value/b"]

    values = np.hstack([critic("q/0"), critic("q/1")])
    expected = abs(values[:ROWS] - (rewards + 0.9 * values[ROWS:].min(axis=1))[:, None]).mean(axis=1)
    batch = Batch(Inputs(seen), actions, rewards, discounts, Inputs(following), np.ones(ROWS, np.float32))
    np.testing.assert_allclose(model.update(batch, config.rates(1)), expected, atol=1e-4)
    after = model.parameters()
    for name, value in moved.items():
        np.testing.assert_allclose(after[name], value, atol=1e-5)
    np.testing.assert_allclose(
        after["pi/mean/w"], weights["pi/mean/w"], atol=1e-7
    )  # the actor waits for the third step
