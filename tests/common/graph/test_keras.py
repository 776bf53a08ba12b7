"""Keras layers as networks. Keras itself, in eager mode, is the oracle."""

import functools

import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from baselines import acktr, ddpg, evaluate, load, ppo2, run, sac
from baselines.common.exporting import export
from baselines.common.graph.keras_layers import dense_layers
from baselines.common.graph.tensorflow import tf
from baselines.common.spaces import Spaces
from tests.support.algorithms import UNCOMPILED
from tests.support.filming import refusal
from tests.support.probes import Drift

pytestmark = pytest.mark.xdist_group("keras")
VECTORS = Spaces(Box(-9, 9, (3,)), Discrete(2))
IMAGES = Spaces(Box(0, 255, (5, 5, 3), np.uint8), Discrete(2))


def stack(*layers):
    return tf.keras.Sequential(layers)


def dense(**options):
    return tf.keras.layers.Dense(4, "tanh", **options)


def attention():
    layers, observation = tf.keras.layers, tf.keras.Input((4,))
    tokens = dense()(layers.Reshape((4, 1))(observation))
    return tf.keras.Model(observation, layers.LayerNormalization()(layers.MultiHeadAttention(2, 2)(tokens, tokens)))


def built(network, spaces=VECTORS, **settings):
    return ppo2.Model(spaces, ppo2.Config(network=network, xla=False, **settings))


def values_by_keras(model, layer, inputs):
    """Of a model whose two heads share the layer."""
    weights = model.parameters()
    layer.set_weights([value for name, value in weights.items() if name.count("/") == 2])
    features = np.asarray(layer(inputs))
    return (features.reshape(len(features), -1) @ weights["vf/w"] + weights["vf/b"])[:, 0]


def test_a_command_trains_resumes_and_exports_what_keras_computes(tmp_path):
    flags = ["--env=CartPole-v1", f"--network={__name__}:attention", f"--log_path={tmp_path}/run", "--preset=none"]
    flags += ["--nsteps=8", "--num_env=1", "--xla=False", "--plot_curves=False", "--resume"]
    weights = []
    for steps in (8, 16):
        run.main([*flags, f"--num_timesteps={steps}"])
        weights.append((model := load(tmp_path / "run", network=(layer := attention()))).parameters())
    assert all((weights[0][name] != weights[1][name]).any() for name in weights[0] if "kernel" in name)
    seen = np.random.default_rng(0).normal(size=(9, 4)).astype(np.float32)
    np.testing.assert_allclose(model.value(seen), values_by_keras(model, layer, seen), atol=1e-5)
    export(model, tmp_path / "policy.onnx")
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": seen})
    np.testing.assert_array_equal(actions, model.predict(seen, deterministic=True)[0])


def test_fresh_weights_follow_the_seed_and_trained_ones_are_kept():
    def kernels(layer, seed):
        weights = built(layer, value_network="copy", seed=seed).parameters()
        return [weights[f"{scope}/Dense_0/kernel"].tolist() for scope in ("pi", "vf")]

    actor, critic = kernels(layer := dense(), 0)
    assert actor != critic and [actor, critic] == kernels(dense(), 0) != kernels(layer, 1)
    assert kernels(dense(kernel_initializer=tf.keras.initializers.GlorotUniform(seed=7)), 0) == [actor, critic]
    layer.kernel.assign(np.eye(3, 4))
    assert kernels(layer, 0) == [np.eye(3, 4).tolist()] * 2


def test_a_frozen_layer_stays_as_it_is_and_is_saved(tmp_path, capsys):
    def make():
        return stack(dense(trainable=False), tf.keras.layers.BatchNormalization(trainable=False), dense())

    (layer := make()).build((None, 3))
    layer.layers[0].kernel.assign(np.eye(3, 4))
    weights = (model := UNCOMPILED["deepq"].briefly(Drift, layer)).parameters()
    assert (weights["q_func/Dense_0/frozen_kernel"] == np.eye(3, 4)).all() and weights["q_func/Dense_2/bias"].any()
    model.save(tmp_path / "model")
    np.testing.assert_equal(load(tmp_path / "model", network=make).parameters(), weights)
    assert "--network=MODULE:NAME" in refusal(evaluate.main, capsys, tmp_path / "model")


def test_images_come_between_0_and_1_unless_the_model_rescales_them_and_a_dict_comes_whole_or_flat():
    layers, images = tf.keras.layers, np.arange(150, dtype=np.uint8).reshape(2, 5, 5, 3)
    parts = {"a": np.float32([[1, 2]]), "b": np.float32([[3]])}
    spaces = Spaces(Dict(a=Box(-9, 9, (2,)), b=Box(-9, 9, (1,))), Discrete(2))
    inputs = {name: tf.keras.Input(part.shape[1:], name=name) for name, part in parts.items()}
    for layer, own, given, seen in [
        (stack(layers.Conv2D(2, 3)), IMAGES, images, images / 255),
        (stack(layers.Rescaling(1 / 255), layers.Conv2D(2, 3)), IMAGES, images, images),
        (stack(layers.Rescaling(2, -1), layers.Conv2D(2, 3)), IMAGES, images, images / 255),
        (stack(layers.Normalization(mean=1, variance=4), dense()), spaces, parts, np.float32([[1, 2, 3]])),
        (tf.keras.Model(inputs, dense()(inputs["a"]) * inputs["b"]), spaces, parts, parts),
    ]:
        model = built(layer, own)
        np.testing.assert_allclose(model.value(given), values_by_keras(model, layer, seen), atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("Dropout", {"rate": 0.1}, "random numbers"),
        ("BatchNormalization", {}, "statistics"),
        ("Normalization", {}, "statistics"),
        ("Dense", {"units": 2, "kernel_regularizer": "l2"}, "regularizer"),
    ],
)
def test_what_would_be_lost_is_refused_by_the_layers_name(kind, options, cause):
    with pytest.raises(ValueError, match=rf"'culprit' \({kind}\).*{cause}"):
        built(stack(dense(), stack(getattr(tf.keras.layers, kind)(name="culprit", **options))))


def test_tokens_are_not_normalised_on_their_way_to_an_embedding():
    layer, tokens = tf.keras.layers.Embedding(10, 2), Spaces(Box(0, 9, (1,), np.int64), Discrete(2))
    assert len(set(built(layer, tokens, normalize_observations=False).value(np.arange(10)[:, None]))) == 10
    with pytest.raises(ValueError, match="Set normalize_observations=False"):
        built(layer, tokens, normalize_observations=True)


def test_kfac_is_refused():
    with pytest.raises(ValueError, match=r"'mine' \(Dense\) cannot be trained by K-FAC"):
        acktr.Model(VECTORS, acktr.Config(network=dense(name="mine")))


def test_an_mlp_is_each_critic_too_and_a_layer_of_ones_own_follows_the_seed():
    class Own(tf.keras.Layer):
        def build(self, shape):
            self.kernel = self.add_weight(shape=(shape[-1], 2), initializer="glorot_uniform")

        def call(self, x):
            return x @ self.kernel

    spaces, config = Spaces(VECTORS.observation, Box(-1, 1, (2,))), sac.Config(network=dense(), xla=False)
    shapes = sac.Model(spaces, config).layout.shapes
    assert [shapes[f"{scope}/Dense_0/kernel"] for scope in ("pi", "q/0", "q/1")] == [(3, 4), (5, 4), (5, 4)]
    first, again, other = (built(Own, seed=seed).parameters()["pi/Own_0/variable"].tolist() for seed in (0, 0, 1))
    assert first == again != other


def test_a_critic_keeps_an_activation_that_is_no_layer_and_ddpg_decays_its_kernels_unless_frozen():
    observation = tf.keras.Input((3,))
    layer = tf.keras.Model(
        observation, tf.keras.ops.relu(tf.keras.layers.Dense(4)(dense(trainable=False)(observation)))
    )
    settings = {"seed": 0, "hiddens": (4,), "critic_l2_reg": 1e6, "lr": 1e-3}
    env = functools.partial(Drift, Box(-1, 1, (2,)))
    after = (model := UNCOMPILED["ddpg"].briefly(env, layer, **settings)).parameters()
    before = ddpg.Model(model.spaces, model.config).parameters()
    assert (after[name := "q/encoder/Dense_0/frozen_kernel"] == before[name]).all()
    assert (abs(after[name := "q/encoder/Dense_1/kernel"]) < abs(before[name])).mean() > 0.9
    assert not dense_layers(tf.keras.Model(observation, tf.keras.ops.relu(dense()(observation))))
    assert len(dense_layers(tf.keras.Model(observation, dense()(dense()(observation))))) == 2


def test_a_layer_that_compares_tensors_does_as_in_eager_mode():
    layer = stack(tf.keras.layers.Lambda(lambda x: tf.cast(x != 0, tf.float32)), tf.keras.layers.Dense(4))
    with ppo2.fit(layer, lambda: Drift(Discrete(2)), total_timesteps=0, preset="none", xla=False) as model:
        ones = np.ones((1, *model.spaces.observation.shape), np.float32)
        assert model.value(ones) == model.value(5 * ones) != model.value(0 * ones)
