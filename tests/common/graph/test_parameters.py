from random import gauss

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from baselines.common.errors import UsageError
from baselines.common.graph import Layout, discover, initializers, using_weights
from baselines.common.graph.engine import Engine
from baselines.common.graph.layers import Geometry, conv, conv_to_fc, fc, recording_layers
from baselines.common.graph.tensorflow import tf


def get_variable(*arguments, **options):
    return tf.compat.v1.get_variable(*arguments, **options)


def test_top_level_scopes_lie_together():
    layout = discover(lambda: [get_variable(name, (2, 1)) for name in ("vf/w", "pi/w", "vf/b", "pi/b")]).layout
    theta = np.arange(8, dtype=np.float32)
    assert list(layout.shapes) == ["pi/w", "pi/b", "vf/w", "vf/b"]
    assert (layout.within("pi").size, layout.within("p").size) == (4, 0)
    assert_array_equal(layout.flatten(layout.arrays(theta)), theta)
    assert_array_equal(Engine().function(layout.tensors)(theta)["vf/w"], [[4], [5]])


@pytest.mark.parametrize("xla", [False, True])
def test_default_named_and_reused_scopes_give_the_same_variables_in_every_pass(xla):
    def network(x):
        for _ in range(2):
            with tf.compat.v1.variable_scope(None, default_name="layer"):
                x = 10 * x + get_variable("b", ())
        for _ in range(2):
            with tf.compat.v1.variable_scope("shared", reuse=tf.compat.v1.AUTO_REUSE):
                x = 10 * x + get_variable("b", ())
        return x

    layout = discover(lambda: network(0.0)).layout

    def at(theta):
        with using_weights(layout.tensors(theta)):
            return network(0.0)

    assert list(layout.shapes) == ["layer/b", "layer_1/b", "shared/b"]
    assert Engine().function(lambda theta: (at(theta), at(theta + 1)), xla=xla)(np.float32([1, 2, 3])) == (1233, 2344)


def initial_values(make_initializer, seed=0, shape=(100, 50)):
    def build():
        initializer = make_initializer()
        for name in ("a", "b"):
            get_variable(name, shape if initializer is None or callable(initializer) else None, initializer=initializer)

    return discover(build).initial_theta(np.random.default_rng(seed)).reshape(2, *shape)


class SeededAtConstruction:
    """Like Keras's initialisers, which choose their seed when they are made."""

    def __init__(self, seed=None):
        self._given, self._seed = seed, np.random.SeedSequence(seed)

    def __call__(self, shape, dtype=None):
        return np.random.default_rng(self._seed).normal(size=shape)

    def get_config(self):
        return {"seed": self._given}

    @classmethod
    def from_config(cls, config):
        return cls(**config)


@pytest.mark.parametrize(
    ("make_initializer", "deviation"),
    [
        (lambda: None, np.sqrt(2 / 150)),
        (lambda: tf.compat.v1.glorot_uniform_initializer(), np.sqrt(2 / 150)),
        (lambda: tf.compat.v1.orthogonal_initializer(2.0), 0.2),
        (lambda: tf.random_normal_initializer(stddev=3.0), 3),
        (lambda: 2 * tf.random.normal((100, 50)), 2),
        (lambda: lambda shape, dtype, partition_info=None: np.random.randn(*shape), 1),
        (lambda: lambda shape, dtype: np.reshape([gauss() for _ in np.ndindex(*shape)], shape), 1),
        (SeededAtConstruction, 1),
    ],
    ids=["default", "glorot", "orthogonal", "normal", "tensor", "numpy", "python", "keras style"],
)
def test_random_initializers_follow_the_models_seed(make_initializer, deviation):
    np.random.seed(0)
    first, again, other = (initial_values(make_initializer, seed) for seed in (0, 0, 1))
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(*first)
    assert first.std() == pytest.approx(deviation, rel=0.03)


@pytest.mark.parametrize(
    "make_initializer",
    [
        lambda: tf.ones_initializer,
        lambda: tf.constant_initializer(1.0),
        lambda: np.ones(3, np.float32),
        lambda: tf.ones(3),
        lambda: tf.exp(tf.zeros(3)),
    ],
)
def test_constant_initializers(make_initializer):
    assert_array_equal(initial_values(make_initializer, shape=(3,)), 1)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (2, 2, 3, 5)])
def test_own_initializers(shape):
    random = np.random.default_rng(0)
    orthogonal = initializers.orthogonal(2).draw(shape, random).reshape(-1, shape[-1])
    assert_allclose(np.linalg.svdvals(orthogonal), 2)
    normalized = initializers.column_normalized(3).draw(shape, random).reshape(-1, shape[-1])
    assert_allclose(np.linalg.norm(normalized, axis=0), 3)


def test_glorot_counts_the_receptive_field():
    weights = initializers.glorot_uniform.draw((3, 3, 10, 20), np.random.default_rng(0))
    assert np.abs(weights).max() == pytest.approx(np.sqrt(6 / (90 + 180)), rel=0.01)


def reuse_with_another_shape():
    get_variable("w", (1,))
    tf.compat.v1.get_variable_scope().reuse_variables()
    get_variable("w", (2,))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: [get_variable("w", (1,)) for _ in range(2)], "twice"),
        (lambda: get_variable("w", (1,), trainable=False), "not trainable"),
        (lambda: get_variable("w"), "no shape"),
        (lambda: get_variable("w", (None, 2)), "no shape"),
        (lambda: get_variable("w", (2,), tf.float64), "float32"),
        (lambda: get_variable("w", initializer=get_variable("v", (2,))), "depends on"),
        (reuse_with_another_shape, r"\(1,\) and \(2,\)"),
        (lambda: tf.Variable(1.0), "get_variable"),
        (lambda: get_variable("w", (10**6, 10**6)), "smaller network"),
        (lambda: fc(tf.zeros((1, 2, 3)), "dense", 4), "Flatten"),
    ],
)
def test_networks_that_cannot_work_are_refused(build, message):
    with pytest.raises(UsageError, match=message):
        discover(build).initial_theta(np.random.default_rng(0))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (tf.tanh, (False, False)),
        (lambda x: tf.nn.conv2d(x, tf.ones((1, 1, 1, 1)), 1, "SAME"), (True, False)),
        (lambda x: tf.nn.dropout(x, 0.5), (False, True)),
    ],
)
@pytest.mark.parametrize("in_loop", [False, True])
def test_operations_that_do_not_suit_xla_are_found(layer, expected, in_loop):
    def build():
        x = tf.zeros((2, 1, 3, 3, 1))
        return tf.scan(lambda state, step: layer(state + step), x) if in_loop else layer(x[0])

    blueprint = discover(build)
    assert (blueprint.has_convolutions, blueprint.has_side_effects) == expected


def test_the_tape_holds_the_factors_of_each_layers_gradient():
    def network(x):
        with tf.compat.v1.variable_scope("pi"):
            return fc(conv_to_fc(tf.tanh(conv(x, "c", nf=2, rf=2, stride=1))), "f", 3)

    blueprint, tapes = discover(lambda: network(tf.zeros((1, 3, 3, 1)))), []

    def build(theta, x):
        with using_weights(blueprint.layout.tensors(theta)):
            with recording_layers() as tape:
                loss = tf.reduce_sum(tf.sin(network(x)))
            network(x)
        tapes.append(tape)
        return tape[1].inputs, *tf.gradients(loss, [tape[0].preactivations, tape[1].preactivations, theta])

    random = np.random.default_rng(0)
    inputs, at_convolution, at_dense, gradient = Engine().function(build)(
        blueprint.initial_theta(random), random.random((4, 3, 3, 1), np.float32)
    )
    assert [(record.weight_name, record.bias_name, record.geometry) for record in tapes[0]] == [
        ("pi/c/w", "pi/c/b", Geometry(2, 1, "VALID")),
        ("pi/f/w", "pi/f/b", None),
    ]
    gradients = blueprint.layout.arrays(gradient)
    assert_allclose(gradients["pi/f/w"], inputs.T @ at_dense, atol=1e-5)
    assert_allclose(gradients["pi/c/b"].ravel(), at_convolution.sum((0, 1, 2)), atol=1e-5)


@pytest.mark.parametrize("rows", [4, 1 << 20])
def test_the_pieces_of_a_short_or_a_long_theta_have_first_and_second_derivatives(rows):
    layout = Layout({"a": (3,), "unused": (2,), "b": (rows, 1)})

    def build(theta):
        weights = layout.tensors(theta)
        (gradient,) = tf.gradients(tf.reduce_sum(weights["a"] ** 3) + tf.reduce_sum(weights["b"] ** 2), theta)
        return gradient, tf.gradients(gradient, theta)[0]

    theta = np.random.default_rng(0).normal(size=layout.size).astype(np.float32)
    first, second = Engine().function(build)(theta)
    assert_allclose(first, np.r_[3 * theta[:3] ** 2, 0, 0, 2 * theta[5:]], rtol=1e-5)
    assert_allclose(second, np.r_[6 * theta[:3], 0, 0, np.full(rows, 2)], rtol=1e-5)
