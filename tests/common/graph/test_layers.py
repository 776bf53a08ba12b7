"""Layers against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from baselines.common.graph import using_weights
from baselines.common.graph.engine import Engine
from baselines.common.graph.layers import conv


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
