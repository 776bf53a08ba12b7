"""Layers against their definitions."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

from baselines import ppo2, sac
from baselines.common.graph import using_weights
from baselines.common.graph.engine import Engine
from baselines.common.graph.layers import bfloat16_products, conv, matrix_product


@pytest.mark.parametrize(
    ("height", "width", "size", "stride"), [(12, 16, 8, 4), (9, 6, 4, 2), (8, 9, 4, 2), (8, 8, 3, 2), (5, 6, 3, 3)]
)
def test_a_convolution_sums_over_each_patch(height, width, size, stride):
    random, engine = np.random.default_rng(0), Engine()
    x, weights, bias = (
        random.normal(size=shape).astype(np.float32) for shape in [(2, height, width, 3), (size, size, 3, 5), 5]
    )

    def build(x, weights, bias):
        with using_weights({"c/w": weights, "c/b": bias}):
            return conv(x, "c", nf=5, rf=size, stride=stride)

    patches = np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]
    assert_allclose(
        engine.function(build)(x, weights, bias), np.einsum("nhwcij,ijcf->nhwf", patches, weights) + bias, atol=1e-4
    )
    engine.close()


@pytest.mark.parametrize(("outputs", "is_rounded"), [(64, True), (6, False)])
def test_bfloat16_rounds_wide_layers_and_leaves_the_heads(outputs, is_rounded):
    random = np.random.default_rng(0)
    x, weights = (random.normal(size=shape).astype(np.float32) for shape in [(5, 64), (64, outputs)])

    def build(x, weights):
        with bfloat16_products(True):
            return matrix_product(x, weights)

    def rounded(array):
        return array.astype(ml_dtypes.bfloat16).astype(np.float32) if is_rounded else array

    result = Engine().function(build)(x, weights)
    assert_allclose(result, rounded(rounded(x) @ rounded(weights)), rtol=2**-7 * is_rounded, atol=1e-5, strict=True)
    assert np.allclose(result, x @ weights, atol=1e-5) != is_rounded


@pytest.mark.parametrize(
    ("algorithm", "network", "env", "settings"),
    [
        (sac, "mlp", "Pendulum-v1", {"num_hidden": 64, "learning_starts": 98, "xla": False}),
        (ppo2, "cnn_small", "PongNoFrameskip-v4", {"num_env": 1, "nsteps": 8, "optimizer": "sgd"}),
    ],
)
def test_training_in_bfloat16_takes_nearly_the_same_step(algorithm, network, env, settings):
    def trained(**more):
        with algorithm.fit(network, env, seed=0, **settings, **more) as model:
            return model.theta

    start, exact, rounded = trained(total_timesteps=0), trained(max_iters=1), trained(max_iters=1, bfloat16=True)
    assert 0 < np.linalg.norm(rounded - exact) < 0.25 * np.linalg.norm(exact - start)


def test_bfloat16_is_refused_where_no_layer_would_use_it():
    with pytest.raises(ValueError, match="bfloat16 has no effect"):
        ppo2.fit("mlp", "CartPole-v1", num_hidden=32, bfloat16=True)
