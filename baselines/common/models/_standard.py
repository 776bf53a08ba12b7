"""The built-in networks. Each builder returns a function from observations to features."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import optree

from baselines.common.errors import UsageError, suggestion
from baselines.common.graph.engine import Tree
from baselines.common.graph.initializers import glorot_uniform
from baselines.common.graph.layers import (
    HIDDEN_GAIN,
    conv,
    conv_to_fc,
    fc,
    fold_time,
    layer_normalization,
    lstm_layer,
    unfold_time,
)
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import scale_pixels
from baselines.common.models._registry import Network, register

Layers: TypeAlias = Callable[[Tree], Tensor]
Activation: TypeAlias = str | Callable[[Tensor], Tensor]

ACTIVATIONS = ("tanh", "relu", "elu", "selu", "leaky_relu", "gelu", "silu", "sigmoid", "softplus")


def activation_function(activation: Activation) -> Callable[[Tensor], Tensor]:
    """An activation given as a function, or by name: "relu", or "tf.nn.relu" as the original's commands have it."""
    if callable(activation):
        return activation
    name = str(activation).rpartition(".")[2]
    if name not in ACTIVATIONS:
        raise UsageError(f"activation must be one of {', '.join(ACTIVATIONS)}.{suggestion(name, ACTIVATIONS)}")
    return lambda x: getattr(tf.nn, name)(x)


def require_sizes(name: str, value: Any, minimum: int = 1, nesting: int = 0) -> None:
    """Refuse a network option unless it is a whole number of at least `minimum`, inside `nesting` levels of lists."""

    def fits(item: Any, levels: int) -> bool:
        if levels:
            return isinstance(item, list | tuple) and all(fits(each, levels - 1) for each in item)
        return isinstance(item, numbers.Integral) and not isinstance(item, bool) and int(item) >= minimum

    if not fits(value, nesting):
        form = f"a list of {'lists of ' * (nesting - 1)}whole numbers" if nesting else "a whole number"
        raise UsageError(f"{name} takes {form} of at least {minimum}, not {value!r}.")


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return conv_to_fc(parts[0]) if len(parts) == 1 else tf.concat([conv_to_fc(part) for part in parts], axis=1)


def _is_pixels(part: Tensor) -> bool:
    return len(part.shape) == 4


def flat_features(x: Tree) -> Tensor:
    """All parts of an observation as one vector. Images among other parts are scaled, or they would drown them."""
    parts = optree.tree_leaves(x)
    return _joined([scale_pixels(part) if len(parts) > 1 and _is_pixels(part) else part for part in parts])


def on_images(layers: Layers) -> Layers:
    """Extend `layers` to Dict and Tuple observations: a copy for each image, beside an MLP on the rest."""

    def network(x: Tree) -> Tensor:
        parts = optree.tree_leaves(x)
        images, vectors = [part for part in parts if _is_pixels(part)], [part for part in parts if not _is_pixels(part)]
        if not images:
            shapes = ", ".join(str(part.shape[1:]) for part in parts)
            raise UsageError(f"This network needs images, but observations have shape {shapes}. Use network='mlp'.")
        if len(parts) == 1:
            return layers(images[0])
        features = []
        for index, image in enumerate(images):
            with tf.compat.v1.variable_scope(f"image{index}"):
                features.append(layers(image))
        return _joined([*features, mlp()(vectors)] if vectors else features)

    return network


@register("mlp")
def mlp(num_layers: int = 2, num_hidden: int = 64, activation: Activation = "tanh", layer_norm: bool = False) -> Layers:
    """Dense layers of equal width."""
    require_sizes("num_layers", num_layers, minimum=0)
    require_sizes("num_hidden", num_hidden)
    activate = activation_function(activation)

    def network(x: Tree) -> Tensor:
        hidden = flat_features(x)
        for index in range(num_layers):
            hidden = fc(hidden, f"mlp_fc{index}", num_hidden, init_scale=HIDDEN_GAIN)
            if layer_norm:
                hidden = layer_normalization(hidden, f"LayerNorm_{index}" if index else "LayerNorm")
            hidden = activate(hidden)
        return hidden

    return network


def _convolutions_then_dense(
    images: Tensor, convs: Sequence[tuple[int, int, int]], units: int, **options: Any
) -> Tensor:
    hidden = scale_pixels(images)
    for number, (filters, size, stride) in enumerate(convs, start=1):
        hidden = conv(hidden, f"c{number}", nf=filters, rf=size, stride=stride, init_scale=HIDDEN_GAIN, **options)
        hidden = tf.nn.relu(hidden)
    return tf.nn.relu(fc(conv_to_fc(hidden), "fc1", units, init_scale=HIDDEN_GAIN))


_NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # filters, size, stride


def nature_cnn(unscaled_images: Tensor, **conv_kwargs: Any) -> Tensor:
    return _convolutions_then_dense(unscaled_images, _NATURE_CONVOLUTIONS, 512, **conv_kwargs)


@register("cnn")
def cnn(pad: str = "VALID", one_dim_bias: bool = False) -> Layers:
    """The network of Mnih et al. (2015)."""
    return on_images(lambda images: nature_cnn(images, pad=pad, one_dim_bias=one_dim_bias))


@register("cnn_small")
def cnn_small(pad: str = "VALID") -> Layers:
    """Two convolutions and 128 units."""
    return on_images(lambda images: _convolutions_then_dense(images, ((8, 8, 4), (16, 4, 2)), 128, pad=pad))


@register("cnn_medium")
def cnn_medium(pad: str = "VALID") -> Layers:
    """The network of Mnih et al. (2013): two convolutions and 256 units."""
    return on_images(lambda images: _convolutions_then_dense(images, ((16, 8, 4), (32, 4, 2)), 256, pad=pad))


@register("conv_only")
def conv_only(convs: Sequence[tuple[int, int, int]] = _NATURE_CONVOLUTIONS) -> Layers:
    """Padded convolutions, each given as (filters, size, stride), with no dense layer."""
    if not isinstance(convs, Sequence) or not all(isinstance(each, Sequence) and len(each) == 3 for each in convs):
        raise UsageError(f"convs is a list of (filters, size, stride), not {convs!r}.")
    require_sizes("convs", convs, nesting=2)

    def layers(images: Tensor) -> Tensor:
        hidden = scale_pixels(images)
        for index, (filters, size, stride) in enumerate(convs):
            scope = f"convnet/Conv_{index}" if index else "convnet/Conv"
            hidden = tf.nn.relu(_padded_convolution(hidden, scope, filters, size, stride, ("weights", "biases")))
        return hidden

    return on_images(layers)


def _padded_convolution(x: Tensor, scope: str, filters: int, size: int, stride: int, names: tuple[str, str]) -> Tensor:
    options: dict[str, Any] = {"pad": "SAME", "one_dim_bias": True, "initializer": glorot_uniform, "names": names}
    return conv(x, scope, nf=filters, rf=size, stride=stride, **options)


def build_impala_cnn(
    unscaled_images: Tensor, depths: Sequence[int] = (16, 32, 32), emb_size: int | None = 256
) -> Tensor:
    """The residual network of Espeholt et al. (2018)."""
    names = ("kernel", "bias")
    scopes = (f"layer_{index}" for index in range(5 * len(depths) + 1))

    def convolution(x: Tensor, filters: int) -> Tensor:
        return _padded_convolution(x, next(scopes), filters, 3, 1, names)

    hidden = scale_pixels(unscaled_images)
    for depth in depths:
        hidden = tf.nn.max_pool2d(convolution(hidden, depth), 3, 2, "SAME")
        for _ in range(2):
            hidden += convolution(tf.nn.relu(convolution(tf.nn.relu(hidden), depth)), depth)
    hidden = tf.nn.relu(conv_to_fc(hidden))
    if emb_size is None:
        return hidden
    return tf.nn.relu(fc(hidden, next(scopes), emb_size, initializer=glorot_uniform, names=names))


@register("impala_cnn")
def impala_cnn(depths: Sequence[int] = (16, 32, 32), emb_size: int | None = 256) -> Layers:
    """The residual network of Espeholt et al. (2018). Without `emb_size` it has no dense layer."""
    require_sizes("depths", depths, nesting=1)
    require_sizes("emb_size", 1 if emb_size is None else emb_size)
    return on_images(lambda images: build_impala_cnn(images, depths, emb_size))


def with_lstm(layers: Layers, nlstm: int, layer_norm: bool) -> Network:
    """`layers` on every step at once, then an LSTM of `nlstm` units through time."""
    require_sizes("nlstm", nlstm)

    def network(x: Tree, state: Tensor, episode_starts: Tensor) -> tuple[Tensor, Tensor]:
        features = unfold_time(layers(optree.tree_map(fold_time, x)), episode_starts)
        return lstm_layer(features, state, episode_starts, "lnlstm" if layer_norm else "lstm", layer_norm)

    return Network(network, state_size=2 * nlstm)


@register("lstm")
def lstm(nlstm: int = 128, layer_norm: bool = False) -> Network:
    return with_lstm(flat_features, nlstm, layer_norm)


@register("lnlstm")
def lnlstm(nlstm: int = 128) -> Network:
    return lstm(nlstm, layer_norm=True)


@register("cnn_lstm")
def cnn_lstm(nlstm: int = 128, layer_norm: bool = False, pad: str = "VALID") -> Network:
    return with_lstm(cnn(pad), nlstm, layer_norm)


@register("cnn_lnlstm")
def cnn_lnlstm(nlstm: int = 128, pad: str = "VALID") -> Network:
    return cnn_lstm(nlstm, layer_norm=True, pad=pad)


@register("impala_cnn_lstm")
def impala_cnn_lstm(nlstm: int = 256, depths: Sequence[int] = (16, 32, 32), emb_size: int = 256) -> Network:
    return with_lstm(impala_cnn(depths, emb_size), nlstm, layer_norm=False)
