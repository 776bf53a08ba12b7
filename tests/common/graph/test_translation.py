"""NumPy's run of a graph, with the session as its oracle."""

import numpy as np
import optree
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

from baselines import ppo2
from baselines.common.graph.engine import Engine, Resident, stateful_function
from baselines.common.graph.tensorflow import tf
from baselines.common.policy_model import checked_inputs
from baselines.common.spaces import Spaces

MATRIX = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)
FILTERS = np.random.default_rng(0).normal(size=(3, 2, 2, 4)).astype(np.float32)
TRANSLATED = {
    "arithmetic": lambda x: (-x + 2) * x / (abs(x) + 1) - MATRIX[0],
    "powers": lambda x: [tf.square(x), tf.sqrt(x), tf.math.rsqrt(x), tf.exp(x), tf.math.squared_difference(x, 1.0)],
    "activations": lambda x: [f(x) for f in (tf.tanh, tf.sigmoid, tf.nn.relu, tf.nn.elu, tf.nn.softplus)],
    "log-probabilities": tf.nn.log_softmax,
    "leaky": lambda x: tf.nn.leaky_relu(x, 0.3),
    "choices": lambda x: [tf.clip_by_value(x, -1, 1), tf.where(x > 0, x, -7.0), tf.cast(x > 0, tf.float32)],
    "products": lambda x: [x @ MATRIX, tf.raw_ops.BatchMatMulV3(x=x[:, None], y=MATRIX[None], Tout=tf.float32)],
    "bias": lambda x: tf.nn.bias_add(x, MATRIX[0]),
    "largest": lambda x: [tf.argmax(x, -1), tf.argmax(x, 0, tf.int32)],
    "one hot": lambda x: tf.one_hot(tf.argmax(x, 1) - 1, 3),
    "reductions": lambda x: [*tf.nn.moments(tf.tanh(x), [-1], keepdims=True), tf.reduce_sum(tf.tanh(x), [0, 1])],
    "shapes": lambda x: [tf.reshape(x, [-1, 3]), tf.reshape(x, [-1, 6]), tf.stop_gradient(tf.identity(x))],
    "squeezing": lambda x: [tf.squeeze(x[:, :1], 1), tf.zeros_like(x)],
    "joins": lambda x: [tf.concat([x, -x], -1), tf.stack([x, -x], 1), tf.stack([x], -1)],
    "splits": lambda x: [tf.split(x, 3, 1), tf.split(x, [1, -1, 2], -1), tf.split(x, [6], 1)],
    "unstacking": lambda x: [tf.unstack(x, axis=-1), tf.unstack(x[:, :1], axis=1)],
    "slices": lambda x: [x[0], x[None, ..., 2:], x[:, -1], x[::-1, 4:0:-2], x[-1, -1]],
    "convolution": lambda x: tf.nn.conv2d(image_of(x), FILTERS, [2, 1], "VALID"),
    "any operation on constants": lambda x: x @ tf.linalg.inv(MATRIX * 0.1 + np.eye(6, dtype=np.float32)),
}
LEFT_TO_THE_SESSION = {
    "unknown": tf.math.erf,
    "transposed": lambda x: tf.matmul(x, MATRIX, transpose_b=True),
    "double": lambda x: tf.cast(x, tf.float64),
    "whole sum": lambda x: tf.reduce_sum(tf.argmax(x, 1, tf.int32)),
    "one hot in front": lambda x: tf.one_hot(tf.argmax(x, 1), 6, axis=0),
    "rows": lambda x: x[: tf.argmax(x[0])],
    "constant": lambda x: [x + 1, tf.ones(3)],
    "padded": lambda x: tf.nn.conv2d(image_of(x), FILTERS, 1, "SAME"),
    "dilated": lambda x: tf.nn.conv2d(image_of(x), FILTERS, 1, "VALID", dilations=2),
    "grouped": lambda x: tf.nn.conv2d(image_of(x), FILTERS[:, :, :1], 1, "VALID"),
}


def image_of(x):
    """[rows, 6, 6, 2], and not contiguous."""
    return tf.stack([tf.tanh(x[:, None] + MATRIX), tf.tanh(x[..., None] * MATRIX)], -1)[:, ::-1]


@pytest.fixture
def engine():
    engine = Engine()
    yield engine
    engine.close()


@pytest.fixture
def calls(monkeypatch):
    """One entry for each call into a session."""
    made, make_callable = [], Engine._callable

    def counted(*arguments):
        run = make_callable(*arguments)
        return lambda *arrays: made.append(None) or run(*arrays)

    monkeypatch.setattr(Engine, "_callable", counted)
    return made


def assert_same(actual, expected):
    assert optree.tree_structure(actual) == optree.tree_structure(expected)
    for ours, theirs in zip(optree.tree_leaves(actual), optree.tree_leaves(expected), strict=True):
        assert_allclose(ours, theirs, rtol=2e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", TRANSLATED | LEFT_TO_THE_SESSION)
def test_numpy_gives_what_the_session_gives(engine, calls, name):
    build, random = (TRANSLATED | LEFT_TO_THE_SESSION)[name], np.random.default_rng(1)
    ours, theirs = (engine.function(build, any_rows=True, numpy=numpy) for numpy in (True, False))
    ours(MATRIX)
    for rows, scale in [(1, 1), (2, 0.01), (5, 1), (7, 1 if "MATRIX" in build.__code__.co_names else 1000)]:
        x = np.float32(scale * random.normal(size=(rows, 6)))
        calls.clear()
        with np.errstate(all="raise"):  # as an environment may have set it
            result = ours(x)
        assert len(calls) == (name in LEFT_TO_THE_SESSION)
        assert_same(result, theirs(x))


@pytest.mark.parametrize("fetches_first", [False, True])
def test_it_follows_every_change_of_a_variable(engine, calls, fetches_first):
    first, second = (Resident(engine, np.zeros(6, np.float32)) for _ in range(2))
    function = engine.function(lambda x: x + tf.exp(first.read()) * second.read(), any_rows=True, numpy=True)
    assert_array_equal(function(MATRIX), MATRIX)
    second.restore(MATRIX[0])
    assert_allclose(function(MATRIX), MATRIX + MATRIX[0])
    first.restore(MATRIX[1])
    assert_allclose(function(MATRIX), MATRIX + np.exp(MATRIX[1]) * MATRIX[0], atol=1e-6)

    stateful_function(engine, [first], lambda state: ([state[0] + 1], None), xla=True, fetches_first=fetches_first)()
    calls.clear()
    assert_allclose(function(MATRIX), MATRIX + np.exp(MATRIX[1] + 1) * MATRIX[0], atol=1e-5)
    assert len(calls) == (not fetches_first)


def test_noise_is_drawn_anew_and_assertions_still_fail(engine):
    def positive(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x)]):
            return x + 1

    noisy = engine.function(lambda x: x + tf.random.normal([6]), any_rows=True, numpy=True)
    assert (noisy(MATRIX) != noisy(MATRIX)).all()
    with pytest.raises(tf.errors.InvalidArgumentError):
        engine.function(positive, any_rows=True, numpy=True)(MATRIX)


def test_many_rows_go_to_the_session(engine, calls):
    function = engine.function(lambda x: x @ MATRIX, any_rows=True, numpy=True)
    function(MATRIX)
    calls.clear()
    assert_allclose(function(np.ones((10_000, 6), np.float32))[-1], MATRIX.sum(axis=0), rtol=1e-5)
    assert len(calls) == 1


VECTOR = Box(-5, 5, (3,))
PARTS = Dict({"a": Box(0, 9, (2, 2)), "b": Discrete(4, start=2), "c": MultiDiscrete([2, 3]), "d": MultiBinary(2)})


@pytest.mark.parametrize(
    ("observation", "action", "settings"),
    [
        (VECTOR, Discrete(3), {}),
        (VECTOR, Box(2, 9, (2,)), {"normalize_observations": True, "rescale_actions": True}),
        (PARTS, MultiDiscrete([2, 3]), {"network_kwargs": {"layer_norm": True, "activation": "relu"}}),
        (VECTOR, MultiBinary(3), {"network": "lstm"}),
        (VECTOR, Discrete(3), {"network": "lstm", "network_kwargs": {"layer_norm": True}, "value_network": "copy"}),
    ],
)
def test_a_policy_acts_without_its_session_and_as_in_it(calls, observation, action, settings):
    random, config = np.random.default_rng(0), ppo2.Config(**{"network": "mlp", "seed": 0} | settings)
    with ppo2.Model(Spaces(observation, action), config) as model:
        observation.seed(0)
        in_session = model.engine.function(model._build_step, any_rows=True)
        for _ in range(3):
            model.theta = 0.3 * random.normal(size=model.layout.size)
            batch = optree.tree_map(lambda *parts: np.stack(parts), *(observation.sample() for _ in range(3)))
            masks = [[1, 0, 1]] * 3 if isinstance(action, Discrete) else None
            inputs, *_ = checked_inputs(
                model.policy, batch, random.normal(size=(3, model.state_size)), [0, 1, 0], masks
            )
            noise = model.noise(random, 3)
            actions, values, states, neglogpacs = in_session(inputs, noise)
            assert_same(model.evaluate(inputs, actions), (values, neglogpacs))
            assert_same(model.sample_actions(inputs, noise), (actions, states))
            calls.clear()
            model.sample_actions(inputs, noise)
            assert not calls


@pytest.mark.parametrize("network", ["cnn_small", "cnn"])
def test_a_convolutional_policy_acts_on_one_frame_without_its_session(calls, network):
    random, config = np.random.default_rng(0), ppo2.Config(network=network, seed=0)
    with ppo2.Model(Spaces(Box(0, 255, (84, 84, 1), np.uint8), Box(-9, 9, (3,))), config) as model:
        model.theta = (0.1 if network == "cnn_small" else 0.03) * random.normal(size=model.layout.size)
        for rows, is_first in [(2, True), (1, True), (1, False), (2, False)]:
            inputs, *_ = checked_inputs(model.policy, random.integers(256, size=(rows, 84, 84, 1)), None, None, None)
            noise = model.noise(random, rows)
            calls.clear()
            actions, _ = model.sample_actions(inputs, noise)
            assert is_first or len(calls) == rows - 1
            assert_same(actions, model.engine.function(model._build_step)(inputs, noise)[0])
