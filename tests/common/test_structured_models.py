"""Each structured network against plain NumPy, for its defining property, and on a task that suits it."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.signal import correlate
from scipy.special import softmax

from baselines import ppo2
from baselines.common.evaluation import evaluate
from baselines.common.policies import Inputs
from baselines.common.spaces import Spaces
from tests.support.algorithms import UNCOMPILED

RANDOM = np.random.default_rng(0)


def network(name, shape, **options):
    """Its features as a function of a batch, and its random weights."""
    space = Box(0, 255, shape, np.uint8) if len(shape) == 3 else Box(-9, 9, shape)
    model = ppo2.Model(Spaces(space, Discrete(2)), ppo2.Config(network=name, network_kwargs=options))
    model.theta = np.random.default_rng(1).normal(0, 0.3, model.theta.size)
    features = model.row_function(lambda inputs: model.forward_now(inputs).extras["latent"])
    weights = {key.removeprefix("pi/"): np.squeeze(array) for key, array in model.parameters().items()}
    return lambda batch: features(Inputs(np.asarray(batch, space.dtype))), weights


def dense(weights, name, x):
    return x @ weights[f"{name}/w"] + weights[f"{name}/b"]


def mlp(weights, x):
    return np.tanh(dense(weights, "mlp_fc1", np.tanh(dense(weights, "mlp_fc0", np.ravel(x)))))


def grid(height, width):
    return np.array(
        [[(2 * row / (height - 1) - 1, 2 * col / (width - 1) - 1) for col in range(width)] for row in range(height)]
    )


def convolved(image, kernel, bias, stride):
    """With TensorFlow's SAME padding."""
    missing = [max(0, (-(-size // stride) - 1) * stride + len(kernel) - size) for size in image.shape[:2]]
    padded = np.pad(image, [*((each // 2, each - each // 2) for each in missing), (0, 0)])
    maps = [correlate(padded, each, "valid")[::stride, ::stride, 0] for each in np.moveaxis(kernel, -1, 0)]
    return np.stack(maps, axis=-1) + bias


def dot(row, column, shape=(14, 16, 1), channel=0):
    image = np.zeros(shape, np.uint8)
    image[row, column, channel] = 255
    return image


def test_relation():
    features, weights = network("relation", (18,))
    entities = RANDOM.normal(size=(6, 3))

    def leaky(x):
        return np.maximum(x, 0.2 * x)

    typed = np.hstack([entities, dense(weights, "types", np.eye(4)[[0, 1, 2, 2, 2, 3]])])
    pairs = [leaky(dense(weights, "g1", leaky(dense(weights, "g0", np.r_[typed[0], each])))) for each in typed]
    orders = [[0, 1, 2, 3, 4, 5], [0, 1, 4, 2, 3, 5], [0, 1, 2, 3, 5, 4]]
    same, within_a_type, across_types = features(entities[orders].reshape(3, -1))
    np.testing.assert_allclose(same, leaky(dense(weights, "f", sum(pairs))), atol=1e-5)
    assert np.allclose(within_a_type, same, atol=1e-5) and not np.allclose(across_types, same, atol=1e-3)
    with pytest.raises(ValueError, match="Set entity_size"):
        network("relation", (7,))


def test_coord_conv():
    features, weights = network("coord_conv", (30, 41, 2))
    image = RANDOM.integers(256, size=(30, 41, 2))
    hidden = np.dstack([image / 255, grid(30, 41)])
    for name, stride in [("c1", 4), ("c2", 3), ("c3", 1)]:
        hidden = np.maximum(convolved(hidden, weights[f"{name}/w"], weights[f"{name}/b"], stride), 0)
    np.testing.assert_allclose(features([image])[0], hidden.ravel(), rtol=1e-3, atol=1e-2)
    # Far from the border of a blank image, a plain convolution would give the same everywhere.
    blank = network("coord_conv", (120, 120, 1))[0](np.zeros((1, 120, 120, 1))).reshape(10, 10, 64)
    assert np.abs(blank[4, 4] - blank[5, 5]).max() > 1


def test_bilinear_pool():
    features, weights = network("bilinear_pool", (14, 16, 3), field_threshold=4)
    image = RANDOM.integers(256, size=(14, 16, 3))
    forms = weights["bilinear/w"].reshape(3, 2, 4)
    maps = np.einsum("hwi,ijk,hwj->hwk", image / 255, forms, grid(14, 16)) + weights["bilinear/b"]
    pooled = [maps[:, columns].mean(axis=(0, 1)) for columns in (slice(4), slice(4, 12), slice(12, 16))]
    np.testing.assert_allclose(features([image])[0], mlp(weights, pooled), atol=1e-5)
    # Within a strip, only the sum of a colour's positions counts.
    shape = (14, 16, 3)
    wide, narrow, moved = features(
        [dot(a, b, shape) + dot(c, d, shape) for a, b, c, d in [(1, 5, 9, 11), (4, 7, 6, 9), (4, 7, 13, 9)]]
    )
    assert np.allclose(wide, narrow, atol=1e-6) and not np.allclose(wide, moved, atol=1e-4)


def test_spatial_softmax():
    features, weights = network("spatial_softmax", (14, 16, 2))
    image, kernel = RANDOM.integers(256, size=(14, 16, 2)), weights["features/w"][:, :, None]
    points = []
    for frame in np.split(image / 255, 2, axis=-1):
        maps = convolved(frame, kernel, weights["features/b"], 1).reshape(-1, 8)
        points.append(softmax(maps, axis=0).T @ grid(14, 16).reshape(-1, 2))
    np.testing.assert_allclose(features([image])[0], mlp(weights, points), atol=1e-5)


def test_a_sharp_spatial_softmax_gives_a_dots_position():
    config = ppo2.Config(network="spatial_softmax", network_kwargs={"num_maps": 1})
    model = ppo2.Model(Spaces(Box(0, 255, (14, 16, 1), np.uint8), Discrete(2)), config)
    weights = {name: np.zeros_like(array) for name, array in model.parameters().items()}
    weights["pi/features/w"][1, 1], weights["pi/mlp_fc0/w"][:, :2], weights["pi/mlp_fc1/w"][:] = (
        50,
        np.eye(2),
        np.eye(64),
    )
    model.theta = model.layout.flatten(weights)
    latent = model.row_function(lambda inputs: model.forward_now(inputs).extras["latent"])(Inputs(dot(3, 12)[None]))
    np.testing.assert_allclose(np.arctanh(np.arctanh(latent[0, :2])), grid(14, 16)[3, 12], atol=1e-4)


class WhichSide(gymnasium.Env):
    """Is the bright patch in the upper half?"""

    observation_space, action_space = Box(0, 255, (14, 16, 1), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, column = self.np_random.integers([2, 11])
        row = 8 * self.answer + self.np_random.integers(2)
        self.shown = dot(slice(row, row + 5), slice(column, column + 6))
        return self.shown, {}

    def step(self, action):
        return self.shown, float(action == self.answer), True, False, {}


class WhichWay(WhichSide):
    """Is the one flagged subgoal, wherever it is in the list, to the right of the agent?"""

    observation_space = Box(-9, 9, (6, 3))

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.shown = np.float32(self.np_random.uniform(-1, 1, (6, 3)) * [1, 1, 0])
        self.answer, flagged = self.np_random.integers(2), self.np_random.integers(2, 5)
        self.shown[flagged] = self.shown[0] + [2 * self.answer - 1, 0, 1]
        return self.shown, {}


TASKS = {"relation": WhichWay, "coord_conv": WhichSide, "bilinear_pool": WhichSide, "spatial_softmax": WhichSide}


@pytest.mark.parametrize("name", TASKS)
def test_each_learns_its_task(name):
    budget = {"max_iters": 100, "lr": "lambda f: 0.01 * f"} if name == "relation" else {"max_iters": 12}
    budget |= {"max_iters": 5, "lr": 1e-3} if name == "coord_conv" else {}
    model = UNCOMPILED["ppo2"].learn(TASKS[name], name, value_network=None, **budget)
    assert np.mean(evaluate(model, TASKS[name], episodes=200, deterministic=True)) > 0.9


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [("relation", "acktr"), ("bilinear_pool", "acktr"), ("spatial_softmax", "acktr"), ("relation", "deepq")],
)
def test_k_fac_and_q_learning_take_them(name, algorithm):
    before, after = (UNCOMPILED[algorithm].briefly(TASKS[name], name, **end) for end in ({"total_timesteps": 0}, {}))
    assert all(
        not np.array_equal(array, before.parameters()[key])
        for key, array in after.parameters().items()
        if key.endswith("/w")
    )


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2), (1, 2, 0, 3)])
def test_a_convolutional_network_reads_a_stack_of_frames_as_channels(axes):
    stacks = np.random.default_rng(0).integers(0, 256, (5, 2, 36, 38, 3), np.uint8)
    given, folded = stacks.transpose(0, *np.add(axes, 1)), np.concatenate(stacks.swapaxes(0, 1), axis=-1)
    config = ppo2.Config(network="cnn_small", normalize_observations=True, scale_images=True, seed=0)
    values = []
    for batch in (given, folded):
        with ppo2.Model(Spaces(Box(0, 255, batch.shape[1:], np.uint8), Discrete(2)), config) as model:
            assert not model.observation_normalizer.moments()
            values.append(model.value(batch))
    np.testing.assert_allclose(*values, atol=1e-6)
