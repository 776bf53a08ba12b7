import numpy as np
import pytest
from numpy.testing import assert_allclose

from baselines.common.graph.engine import Engine
from baselines.common.graph.optimizers import Adam, clip_by_norm
from baselines.common.graph.tensorflow import tf


@pytest.mark.parametrize("route", ["numpy", "graph", "xla"])
def test_adam_matches_tensorflows(route):
    # Gradients near ε tell apart the two places where it can be added.
    gradients = (np.random.default_rng(0).normal(size=(20, 4)) * [1, 1e-3, 1e-5, 0]).astype(np.float32)
    engine, rule = Engine(), Adam(epsilon=1e-5)
    with engine.building():
        variable, feed = tf.compat.v1.Variable(tf.zeros(4)), tf.compat.v1.placeholder(tf.float32, 4)
        train = tf.compat.v1.train.AdamOptimizer(0.01, epsilon=1e-5).apply_gradients([(feed, variable)])
        engine.session.run(tf.compat.v1.global_variables_initializer())
    step = rule.step if route == "numpy" else engine.function(rule.step, xla=route == "xla")
    theta, slots = np.zeros(4, np.float32), rule.initial_slots(4)
    for gradient in gradients:
        engine.session.run(train, {feed: gradient})
        theta, slots = step(theta, gradient, slots, np.float32(0.01))
        assert_allclose(theta, engine.session.run(variable), atol=1e-6)


@pytest.mark.parametrize(
    ("gradient", "limit", "expected"),
    [([3, 4], 1.0, [0.6, 0.8]), ([3, 4], 9.0, [3, 4]), ([3, 4], None, [3, 4]), ([0, 0], 1.0, [0, 0])],
)
def test_clip_by_norm(gradient, limit, expected):
    assert_allclose(Engine().function(lambda x: clip_by_norm(x, limit))(np.float32(gradient)), expected, rtol=1e-6)
