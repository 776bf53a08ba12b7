"""A random model and batch, on which a value-based loss can be worked out by hand."""

import numpy as np
from gymnasium.spaces import Box, Discrete

from baselines.common.off_policy._replay import Batch
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces

ROWS = 40


def random_case(module, masked=False, **settings):
    """A model whose θ and target differ, and a batch. With no hidden layer, every network is linear."""
    random = np.random.default_rng(0)
    config = module.Config(network="mlp", network_kwargs={"num_layers": 0}, xla=False, **settings)
    model = module.Model(Spaces(Box(-9, 9, (4,)), Discrete(3)), config)
    model.theta = random.normal(size=model.theta.size)
    model.copy_to_target()
    model.theta = random.normal(size=model.theta.size)

    def inputs():
        masks = random.permuted(np.tile([True, True, not masked], (ROWS, 1)), axis=1)
        return Inputs(random.standard_normal((ROWS, 4), np.float32), action_masks=masks)

    rewards, weights = random.standard_normal(ROWS, np.float32), random.random(ROWS, np.float32)
    discounts = np.float32(random.choice([0, 0.9, 0.81], ROWS))
    return model, Batch(inputs(), random.integers(3, size=ROWS, dtype=np.int32), rewards, discounts, inputs(), weights)


def target_theta(model):
    return model.parts["target"].state()


def numerical_gradient(function, theta):
    steps = 1e-5 * np.eye(len(theta))
    return np.array([function(theta + step) - function(theta - step) for step in steps]) / 2e-5


def applied_gradient(model):
    """After one step, Adam's mean is a tenth of it."""
    return 10 * model.state()["model"]["parts"]["optimizer"]["mean"]
