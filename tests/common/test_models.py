import numpy as np
import optree
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from baselines.common.errors import UsageError
from baselines.common.graph import discover, using_weights
from baselines.common.graph.engine import Engine
from baselines.common.graph.tensorflow import tf
from baselines.common.input import encoded
from baselines.common.models import build_network
from baselines.common.spaces import Spaces


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def samples(space):
    space.seed(0)
    return optree.tree_map(lambda *rows: np.stack(rows), space.sample(), space.sample())


def prepared(name, space, options):
    spaces, network = Spaces(space, Discrete(2)), build_network(name, options)

    def build(observations):
        with encoded(spaces, observations) as x:
            return network(x)

    return spaces, build, discover(lambda: build(optree.tree_map(tf.constant, spaces.blank_observations(1)))).layout


def forward(name, space, observations, **options):
    """A network's features and its weights, which are all random so that biases count too."""
    spaces, build, layout = prepared(name, space, options)
    random = np.random.default_rng(0)
    weights = {
        key: (random.normal(size=shape) / np.sqrt(max(4, np.prod(shape[:-1])))).astype(np.float32)
        for key, shape in layout.shapes.items()
    }

    def features(weights, observations):
        with using_weights(weights):
            return build(observations)

    return Engine().function(features)(weights, spaces.as_arrays(observations)), weights


def relu(x):
    return np.maximum(x, 0)


def windows(x, size, stride, padding=None):
    if padding is not None:
        totals = [max((-(-side // stride) - 1) * stride + size - side, 0) for side in x.shape[1:3]]
        x = np.pad(
            x, [(0, 0), *[(total // 2, total - total // 2) for total in totals], (0, 0)], constant_values=padding
        )
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def convolve(x, kernel, bias, stride, padding=None):
    return np.tensordot(windows(x, len(kernel), stride, padding), kernel, [(4, 5, 3), (0, 1, 2)]) + bias.ravel()


def plain_cnn(x, weights, strides, scope=""):
    for number, stride in enumerate(strides, start=1):
        x = relu(convolve(x, weights[f"{scope}c{number}/w"], weights[f"{scope}c{number}/b"], stride))
    return relu(x.reshape(len(x), -1) @ weights[f"{scope}fc1/w"] + weights[f"{scope}fc1/b"])


def plain_mlp(x, weights):
    for scope in ("mlp_fc0", "mlp_fc1"):
        x = np.tanh(x @ weights[f"{scope}/w"] + weights[f"{scope}/b"])
    return x


def assert_close(actual, expected):
    assert np.any(expected)
    assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max(), rtol=0)


ORIGINAL_SHAPES = {
    "cnn": {
        **{"c1/w": (8, 8, 4, 32), "c1/b": (1, 32, 1, 1), "c2/w": (4, 4, 32, 64), "c2/b": (1, 64, 1, 1)},
        **{"c3/w": (3, 3, 64, 64), "c3/b": (1, 64, 1, 1), "fc1/w": (3136, 512), "fc1/b": (512,)},
    },
    "cnn_small": {
        **{"c1/w": (8, 8, 4, 8), "c1/b": (1, 8, 1, 1), "c2/w": (4, 4, 8, 16), "c2/b": (1, 16, 1, 1)},
        **{"fc1/w": (1296, 128), "fc1/b": (128,)},
    },
    "conv_only": {
        **{"convnet/Conv/weights": (8, 8, 4, 32), "convnet/Conv/biases": (32,)},
        **{"convnet/Conv_1/weights": (4, 4, 32, 64), "convnet/Conv_1/biases": (64,)},
        **{"convnet/Conv_2/weights": (3, 3, 64, 64), "convnet/Conv_2/biases": (64,)},
    },
}


@pytest.mark.parametrize("name", ORIGINAL_SHAPES)
def test_variables_have_the_names_and_shapes_of_the_original(name):
    assert prepared(name, pixels(84, 84, 4), {})[2].shapes == ORIGINAL_SHAPES[name]


def test_mlp():
    x = samples(Box(-1, 1, (2, 3)))
    features, weights = forward("mlp", Box(-1, 1, (2, 3)), x)
    assert features.shape == (2, 64)
    assert_close(features, plain_mlp(x.reshape(2, 6), weights))


def test_mlp_normalizes_layers_before_the_activation():
    x = samples(Box(-1, 1, (3,)))
    features, weights = forward("mlp", Box(-1, 1, (3,)), x, layer_norm=True, activation="tf.nn.relu")
    for dense, norm in [("mlp_fc0", "LayerNorm"), ("mlp_fc1", "LayerNorm_1")]:
        x = x @ weights[f"{dense}/w"] + weights[f"{dense}/b"]
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        x = relu(x * weights[f"{norm}/gamma"] + weights[f"{norm}/beta"])
    assert_close(features, x)


@pytest.mark.parametrize(("name", "strides"), [("cnn", (4, 2, 1)), ("cnn_small", (4, 2))])
def test_cnn(name, strides):
    x = samples(pixels(44, 52, 3))
    features, weights = forward(name, pixels(44, 52, 3), x)
    assert_close(features, plain_cnn(x / 255, weights, strides))


def test_conv_only_pads():
    x = samples(pixels(9, 9, 2))
    features, weights = forward("conv_only", pixels(9, 9, 2), x, convs=[(3, 4, 2)])
    assert_close(
        features, relu(convolve(x / 255, weights["convnet/Conv/weights"], weights["convnet/Conv/biases"], 2, 0))
    )


def test_impala_cnn():
    images = samples(pixels(14, 14, 3))
    features, weights = forward("impala_cnn", pixels(14, 14, 3), images)

    def layer(x, index):
        return convolve(x, weights[f"layer_{index}/kernel"], weights[f"layer_{index}/bias"], 1, 0)

    x = images / 255
    for first in (0, 5, 10):
        x = windows(layer(x, first), 3, 2, -np.inf).max((4, 5))
        for index in (first + 1, first + 3):
            x = x + layer(relu(layer(relu(x), index)), index + 1)
    assert weights["layer_15/kernel"].shape == (2 * 2 * 32, 256)
    assert_close(features, relu(relu(x.reshape(2, -1)) @ weights["layer_15/kernel"] + weights["layer_15/bias"]))


@pytest.mark.parametrize(
    ("space", "convert"),
    [
        (Box(0, 1, (20, 24, 1)), lambda x: x / 255),
        (Box(0, 255, (20, 24, 1)), lambda x: x),
        (pixels(1, 20, 24), lambda x: x.transpose(0, 3, 1, 2)),
        (pixels(20, 24), lambda x: x[..., 0]),
    ],
    ids=["unit floats", "floats to 255", "channel first", "no channel axis"],
)
def test_every_form_of_an_image_is_scaled_once(space, convert):
    x = samples(pixels(20, 24, 1))
    features, weights = forward("cnn_small", space, convert(x))
    assert_close(features, plain_cnn(x / 255, weights, (4, 2)))


def test_dict_of_images_and_vectors():
    space = Dict(bytes=pixels(20, 20, 3), floats=Box(0, 1, (2, 20, 20)), mode=Discrete(3), speed=Box(-9, 9, (2,)))
    x = samples(space)
    features, weights = forward("cnn_small", space, x)
    expected = [
        plain_cnn(x["bytes"] / 255, weights, (4, 2), "image0/"),
        plain_cnn(x["floats"].transpose(0, 2, 3, 1), weights, (4, 2), "image1/"),
        plain_mlp(np.hstack([np.eye(3)[x["mode"]], x["speed"]]), weights),
    ]
    assert_close(features, np.hstack(expected))


def test_binary_planes_beside_pixels_keep_their_scale():
    space = Tuple([pixels(2, 2, 1), MultiBinary((2, 2, 2))])
    image, planes = samples(space)
    features, _ = forward("mlp", space, (image, planes), num_layers=0)
    assert_close(features, np.hstack([image.reshape(2, -1) / 255, planes.reshape(2, -1)]))


@pytest.mark.parametrize("dtype", [np.int64, np.int8])
def test_discrete_parts_become_one_hot_from_their_start(dtype):
    space = Tuple([Discrete(3, start=-1), MultiDiscrete([[2], [3]], dtype, start=[[5], [-1]]), Box(-9, 9, ())])
    features, _ = forward("mlp", space, ([-1], [[[6], [0]]], [7.0]), num_layers=0)
    assert_array_equal(features, [[1, 0, 0, 0, 1, 0, 1, 0, 7]])


@pytest.mark.parametrize(
    ("name", "space", "options", "message"),
    [
        ("cnn", Box(-1, 1, (4,)), {}, "needs images"),
        ("cnn", pixels(10, 10, 3), {}, "too small"),
        ("mlp", Discrete(2), {"activation": "rellu"}, "Did you mean relu"),
        ("mlp", Discrete(2), {"num_hidden": 0}, "num_hidden"),
        ("mlp", Discrete(2), {"num_hidden": [64, 0]}, "num_hidden"),
        ("mlp", Discrete(2), {"num_layers": 1.5}, "num_layers"),
        ("impala_cnn", pixels(8, 8, 3), {"depths": 16}, "depths"),
    ],
)
def test_bad_options_are_named(name, space, options, message):
    with pytest.raises(UsageError, match=message):
        prepared(name, space, options)
