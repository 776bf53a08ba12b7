"""Networks: the built-in ones, and the registry that settings name them by."""

import contextlib
import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import optree

from baselines.common._imports import import_reference
from baselines.common.errors import UsageError, UsageTypeError, suggestion
from baselines.common.graph import callers_shapes
from baselines.common.graph.engine import Tree
from baselines.common.graph.initializers import glorot_uniform
from baselines.common.graph.keras_layers import dense_layers, is_keras, keras_function, rescales, stack_like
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
from baselines.common.graph.tensorflow import Tensor, set_tensorflow_defaults, tf
from baselines.common.input import scale_pixels
from baselines.common.settings.fields import require_within_limit

__all__ = [
    "Network",
    "build_impala_cnn",
    "cnn",
    "cnn_lnlstm",
    "cnn_lstm",
    "cnn_medium",
    "cnn_small",
    "conv_only",
    "get_network_builder",
    "impala_cnn",
    "impala_cnn_lstm",
    "lnlstm",
    "lstm",
    "mlp",
    "nature_cnn",
    "register",
]

NetworkFunction: TypeAlias = Callable[..., Tensor]
NetworkLike: TypeAlias = str | NetworkFunction | None
Builder: TypeAlias = Callable[..., NetworkFunction]
Layers: TypeAlias = Callable[[Tree], Tensor]
Activation: TypeAlias = str | Callable[[Tensor], Tensor]
Widths: TypeAlias = int | list[int] | tuple[int, ...]
Convolutions: TypeAlias = Sequence[tuple[int, int, int]]  # filters, size, stride

_OWN_ACTIVATIONS: dict[str, Layers] = {
    "mish": lambda x: x * tf.tanh(tf.nn.softplus(x)),
    "torch_leaky_relu": lambda x: tf.nn.leaky_relu(x, 0.01),  # TensorFlow's slope is 0.2
}
ACTIVATIONS = (*"tanh relu relu6 elu selu leaky_relu gelu silu sigmoid softplus softsign".split(), *_OWN_ACTIVATIONS)  # noqa: SIM905
_NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SB3_POLICIES = {"MlpPolicy": "mlp", "CnnPolicy": "cnn", "MultiInputPolicy": "mlp", "MlpLstmPolicy": "lstm"}
_builders: dict[str, Builder] = {}


@dataclasses.dataclass(frozen=True)
class Network:
    """A function that builds layers with `get_variable`.

    Without a state it is `build(x[rows, …]) -> latent[rows, …]`. With one it is
    `build(x[T, N, …], state[N, state_size], episode_start[T, N]) -> (latent[T, N, …], state)`.
    """

    build: NetworkFunction
    state_size: int = 0
    reads_images: bool = dataclasses.field(default=False, kw_only=True)  # so stacks become channels
    twin: Layers | None = dataclasses.field(default=None, kw_only=True)  # a critic's own layers, on features and action
    # Set by `register`, so that a checkpoint can name this network.
    name: str | None = None
    options: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def __call__(self, *arguments: Tensor) -> Tensor:
        with callers_shapes():
            return self.build(*arguments)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BranchedNetwork(Network):
    """A trunk, and on it `actor` or, for a critic, `twin`. `build` is the actor's path."""

    trunk: Network
    actor: Layers
    twin: Layers
    sde: bool  # whether a Gaussian's deviation depends on the actor's features
    unread: set[str]  # the options that only some algorithms obey, until one has


def register(name: str) -> Callable[[Builder], Callable[..., Network]]:
    """Make `builder(**options) -> network` available as `network=name`, with options as settings."""

    def decorate(builder: Builder) -> Callable[..., Network]:
        @functools.wraps(builder)
        def build(*arguments: object, **options: object) -> Network:
            network = _as_network(builder(*arguments, **options))
            options = dict(zip(inspect.signature(builder).parameters, arguments, strict=False)) | options
            return dataclasses.replace(network, name=name, options=options)

        _builders[name] = build
        return build

    return decorate


def registered_names() -> list[str]:
    """The names that `network=` takes."""
    return sorted(_builders)


def values_without_import() -> list[str | None]:
    """What a network's setting can be without naming a user's module."""
    return [None, "shared", "copy", *registered_names()]


def get_network_builder(name: NetworkLike) -> Builder:
    """The builder for a registered name, a `module:function`, a builder, or a network itself."""
    if isinstance(name, str) and ":" in name:
        set_tensorflow_defaults()  # now, since that module may import Keras
        name = import_reference(name, "the network")
    if isinstance(name, str):
        if name not in registered_names():
            raise UsageError(
                f"Unknown network {name!r}.{suggestion(_SB3_POLICIES.get(name, name), _builders)} "
                f"Choose from {', '.join(registered_names())}, or name your own as module:function."
            )
        return _builders[name]
    if not callable(name):
        raise UsageTypeError(f"A network is a name, a function or a Keras layer, not {name!r}.")
    return (lambda: name) if _takes_input(name) else name


def network_options(network: NetworkLike) -> tuple[dict[str, object], bool]:
    """A network's options with their defaults, and whether it also takes `**kwargs`."""
    parameters = inspect.signature(get_network_builder(network)).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return defaults, any(each.kind is each.VAR_KEYWORD for each in parameters)


def build_network(network: NetworkLike, options: Mapping[str, object]) -> Network:
    """Call the builder of `network` with these options. That makes no graph yet."""
    return _as_network(get_network_builder(network)(**options))


def _takes_input(function: NetworkFunction) -> bool:
    """A network requires its input as an argument, and a builder requires none."""
    if isinstance(function, Network) or is_keras(function):
        return True
    return any(
        each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        for each in inspect.signature(function).parameters.values()
    )


def _as_network(built: object) -> Network:
    if not callable(built):
        raise UsageTypeError(f"A network builder must return a function of the observations, not {built!r}.")
    return built if isinstance(built, Network) else _from_keras(built) if is_keras(built) else Network(built)


def _from_keras(layer: Any) -> Network:
    """It gets images in [0, 1] under every preset, unless it scales them itself. A Sequential takes no Dict."""
    function, brightest = keras_function(layer), 255 if rescales(layer) else 1

    def network(x: Tree) -> Tensor:
        if is_keras(layer, "Sequential") and not tf.is_tensor(x):
            return function(flat_features(x))
        return function(optree.tree_map(lambda part: brightest * scale_pixels(part) if _is_pixels(part) else part, x))

    twin = functools.cache(lambda: keras_function(stack_like(dense_layers(layer))))  # few algorithms need it
    return Network(network, twin=(lambda x: twin()(x)) if dense_layers(layer) else None)


def _activation_function(activation: Activation) -> Callable[[Tensor], Tensor]:
    """From a function or a name. The original's commands write "tf.nn.relu" for "relu"."""
    if callable(activation):
        return activation
    name = str(activation).rpartition(".")[2]
    if name not in ACTIVATIONS:
        raise UsageError(f"activation must be one of {', '.join(ACTIVATIONS)}.{suggestion(name, ACTIVATIONS)}")
    return _OWN_ACTIVATIONS.get(name, lambda x: getattr(tf.nn, name)(x))


def _require_sizes(name: str, value: object, minimum: int = 1, nesting: int = 0) -> None:
    """Require whole numbers of at least `minimum`, inside `nesting` levels of lists."""

    def fits(item: object, levels: int) -> bool:
        if levels:
            return isinstance(item, list | tuple) and all(fits(each, levels - 1) for each in item)
        return isinstance(item, numbers.Integral) and not isinstance(item, bool) and int(item) >= minimum

    if not fits(value, nesting):
        form = f"a list of {'lists of ' * (nesting - 1)}whole numbers" if nesting else "a whole number"
        raise UsageError(f"{name} takes {form} of at least {minimum}, not {value!r}.")
    require_within_limit(name, value)


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return conv_to_fc(parts[0]) if len(parts) == 1 else tf.concat([conv_to_fc(part) for part in parts], axis=1)


def _is_pixels(part: Tensor) -> bool:
    return len(part.shape) == 4


def flat_features(x: Tree) -> Tensor:
    """An observation as one vector. Images among other parts are scaled, or they would dominate."""
    parts = optree.tree_leaves(x)
    return _joined([scale_pixels(part) if len(parts) > 1 and _is_pixels(part) else part for part in parts])


def _on_images(layers: Layers) -> Layers:
    """Extend `layers` to Dict and Tuple observations: a copy for each image, and an MLP."""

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

    return Network(network, reads_images=True)


@register("mlp")
def mlp(
    num_layers: int = 2, num_hidden: Widths = 64, activation: Activation = "tanh", layer_norm: bool = False
) -> Layers:
    """`num_layers` dense layers of the width `num_hidden`, or one for each width in a list."""
    _require_sizes("num_layers", num_layers, minimum=0)
    _require_sizes("num_hidden", num_hidden, nesting=isinstance(num_hidden, list | tuple))
    widths = list(num_hidden) if isinstance(num_hidden, list | tuple) else [num_hidden] * num_layers
    activate = _activation_function(activation)

    def network(x: Tree) -> Tensor:
        hidden = flat_features(x)
        for index, width in enumerate(widths):
            hidden = fc(hidden, f"mlp_fc{index}", width, init_scale=HIDDEN_GAIN)
            if layer_norm:
                hidden = layer_normalization(hidden, f"LayerNorm_{index}" if index else "LayerNorm")
            hidden = activate(hidden)
        return hidden

    return network


def _convolutions(hidden: Tensor, convs: Convolutions, **options: Any) -> Tensor:
    for number, (filters, size, stride) in enumerate(convs, start=1):
        hidden = conv(hidden, f"c{number}", nf=filters, rf=size, stride=stride, init_scale=HIDDEN_GAIN, **options)
        hidden = tf.nn.relu(hidden)
    return conv_to_fc(hidden)


def _convnet(images: Tensor, convs: Convolutions, units: int, **options: Any) -> Tensor:
    features = _convolutions(scale_pixels(images), convs, **options)
    return tf.nn.relu(fc(features, "fc1", units, init_scale=HIDDEN_GAIN))


def nature_cnn(unscaled_images: Tensor, **conv_kwargs: Any) -> Tensor:
    """The layers of Mnih et al. (2015), on unscaled images: three convolutions and 512 units."""
    return _convnet(unscaled_images, _NATURE_CONVOLUTIONS, 512, **conv_kwargs)


@register("cnn")
def cnn(pad: str = "VALID", one_dim_bias: bool = False) -> Layers:
    """The network of Mnih et al. (2015)."""
    return _on_images(lambda images: nature_cnn(images, pad=pad, one_dim_bias=one_dim_bias))


@register("cnn_small")
def cnn_small(pad: str = "VALID") -> Layers:
    """Two convolutions and 128 units."""
    return _on_images(lambda images: _convnet(images, ((8, 8, 4), (16, 4, 2)), 128, pad=pad))


@register("cnn_medium")
def cnn_medium(pad: str = "VALID") -> Layers:
    """The network of Mnih et al. (2013): two convolutions and 256 units."""
    return _on_images(lambda images: _convnet(images, ((16, 8, 4), (32, 4, 2)), 256, pad=pad))


@register("conv_only")
def conv_only(convs: Convolutions = _NATURE_CONVOLUTIONS) -> Layers:
    """Padded convolutions, each given as (filters, size, stride), with no dense layer."""
    _require_sizes("convs", convs, nesting=2)

    def layers(images: Tensor) -> Tensor:
        hidden = scale_pixels(images)
        for index, (filters, size, stride) in enumerate(convs):
            scope = f"convnet/Conv_{index}" if index else "convnet/Conv"
            hidden = tf.nn.relu(_padded_convolution(hidden, scope, filters, size, stride, ("weights", "biases")))
        return hidden

    return _on_images(layers)


@register("sb3")
def sb3(
    num_hidden: Widths = 64,
    value_hidden: Widths | None = None,
    activation: Activation = "tanh",
    cnn_features: int = 0,
    shared_hidden: Sequence[int] = (),
    sde: bool = False,
) -> Network:
    """Stable-Baselines3's: `cnn` on each image if `cnn_features` gives its width, then an `mlp` for each head."""
    _require_sizes("cnn_features", cnn_features, minimum=0)
    critics_widths = num_hidden if value_hidden is None else value_hidden
    shared, actor, critic = (mlp(2, widths, activation) for widths in (shared_hidden, num_hidden, critics_widths))
    unread = {name for name, is_set in [("value_hidden", critics_widths != num_hidden), ("sde", sde)] if is_set}

    def twin(features: Tensor) -> Tensor:
        unread.discard("value_hidden")
        return critic(features)

    def trunk(x: Tree) -> Tensor:
        parts = optree.tree_leaves(x)
        for index, part in enumerate(parts):
            if cnn_features and _is_pixels(part):  # a lone image has the variables of `cnn`
                with tf.compat.v1.variable_scope(f"part{index}") if len(parts) > 1 else contextlib.nullcontext():
                    parts[index] = _convnet(part, _NATURE_CONVOLUTIONS, cnn_features)
        with tf.compat.v1.variable_scope("shared"):
            return shared(_joined(parts))

    return BranchedNetwork(
        lambda x: actor(trunk(x)), trunk=Network(trunk), actor=actor, twin=twin, sde=sde, unread=unread
    )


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
    _require_sizes("depths", depths, nesting=1)
    _require_sizes("emb_size", 1 if emb_size is None else emb_size)
    return _on_images(lambda images: build_impala_cnn(images, depths, emb_size))


def _with_lstm(layers: Layers, nlstm: int, layer_norm: bool) -> Network:
    """`layers` on every step at once, then an LSTM of `nlstm` units through time."""
    _require_sizes("nlstm", nlstm)

    def network(x: Tree, state: Tensor, episode_starts: Tensor) -> tuple[Tensor, Tensor]:
        features = unfold_time(layers(optree.tree_map(fold_time, x)), episode_starts)
        return lstm_layer(features, state, episode_starts, "lnlstm" if layer_norm else "lstm", layer_norm)

    return Network(network, state_size=2 * nlstm, reads_images=getattr(layers, "reads_images", False))


@register("lstm")
def lstm(nlstm: int = 128, layer_norm: bool = False) -> Network:
    """An LSTM of `nlstm` units on the flattened observation."""
    return _with_lstm(flat_features, nlstm, layer_norm)


@register("lnlstm")
def lnlstm(nlstm: int = 128) -> Network:
    """`lstm` with layer normalisation."""
    return lstm(nlstm, layer_norm=True)


@register("cnn_lstm")
def cnn_lstm(nlstm: int = 128, layer_norm: bool = False, pad: str = "VALID") -> Network:
    """`cnn`, and then an LSTM of `nlstm` units."""
    return _with_lstm(cnn(pad), nlstm, layer_norm)


@register("cnn_lnlstm")
def cnn_lnlstm(nlstm: int = 128, pad: str = "VALID") -> Network:
    """`cnn_lstm` with layer normalisation."""
    return cnn_lstm(nlstm, layer_norm=True, pad=pad)


@register("impala_cnn_lstm")
def impala_cnn_lstm(nlstm: int = 256, depths: Sequence[int] = (16, 32, 32), emb_size: int = 256) -> Network:
    """`impala_cnn`, and then an LSTM of `nlstm` units."""
    return _with_lstm(impala_cnn(depths, emb_size), nlstm, layer_norm=False)


# Networks with a built-in structure. They use only `fc` and `conv`, so K-FAC can train them too.


def _pointwise(x: Tensor, scope: str, units: int) -> Tensor:
    """One dense layer at every position of [rows, height, width, features]."""
    return conv(x, scope, nf=units, rf=1, stride=1, init_scale=HIDDEN_GAIN, one_dim_bias=True)


def _for_each_row(constant: np.ndarray, x: Tensor) -> Tensor:
    return tf.tile(constant[None].astype(np.float32), [tf.shape(x)[0], 1, 1, 1])


def _coordinates(height: int, width: int) -> np.ndarray:
    """[height, width, 2]: row and column, from −1 to 1."""
    return np.stack(np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij"), axis=-1)


@register("relation")
def relation(entity_size: int = 3, entity_types: Sequence[int] | None = None, num_hidden: int = 16) -> Layers:
    """f(Σⱼ g([e₀, eⱼ])) (Santoro et al. 2017). Default entities: self, other, subgoals, goal."""
    _require_sizes("entity_size", entity_size)
    _require_sizes("entity_types", entity_types or [], minimum=0, nesting=1)
    _require_sizes("num_hidden", num_hidden)

    def network(x: Tree) -> Tensor:
        features = flat_features(x)
        count, rest = divmod(int(features.shape[1]), entity_size)
        types = entity_types or [0, 1, *[2] * (count - 3), 3][:count]
        if rest or len(types) != count:
            raise UsageError(
                f"{features.shape[1]} numbers are not {len(types)} entities of {entity_size}. "
                "Set entity_size, and give entity_types one entry for each."
            )
        entities = tf.reshape(features, [-1, count, 1, entity_size])
        kinds = _for_each_row(np.eye(max(types) + 1)[list(types), None], entities)
        entities = tf.concat([entities, _pointwise(kinds, "types", 4)], axis=-1)
        hidden = tf.concat([tf.tile(entities[:, :1], [1, count, 1, 1]), entities], axis=-1)
        for index in range(2):
            hidden = tf.nn.leaky_relu(_pointwise(hidden, f"g{index}", num_hidden))
        return tf.nn.leaky_relu(fc(tf.reduce_sum(hidden, axis=[1, 2]), "f", num_hidden, init_scale=1 / count))

    return network


@register("coord_conv")
def coord_conv(pad: str = "SAME") -> Layers:
    """Convolutions that also see each pixel's coordinates (Liu et al. 2018)."""

    def layers(images: Tensor) -> Tensor:
        coordinates = _for_each_row(_coordinates(*images.shape.as_list()[1:3]), images)
        hidden = tf.concat([scale_pixels(images), coordinates], axis=-1)
        return _convolutions(hidden, ((32, 8, 4), (64, 7, 3), (64, 3, 1)), pad=pad)

    return _on_images(layers)


@register("bilinear_pool")
def bilinear_pool(field_threshold: int = 6, num_maps: int = 4) -> Layers:
    """xᵀWc + b of each pixel's channels and coordinates, averaged over three vertical strips."""
    _require_sizes("field_threshold", field_threshold)
    _require_sizes("num_maps", num_maps)

    def layers(images: Tensor) -> Tensor:
        height, width, channels = images.shape.as_list()[1:]
        if width <= 2 * field_threshold:
            raise UsageError(f"An image {width} wide has no middle at field_threshold={field_threshold}. Lower it.")
        products = scale_pixels(images)[..., None] * _coordinates(height, width)[:, :, None].astype(np.float32)
        maps = _pointwise(tf.reshape(products, [-1, height, width, 2 * channels]), "bilinear", num_maps)
        strips = tf.split(maps, [field_threshold, width - 2 * field_threshold, field_threshold], axis=2)
        return mlp()([tf.reduce_mean(strip, axis=[1, 2]) for strip in strips])

    return _on_images(layers)


@register("spatial_softmax")
def spatial_softmax(num_maps: int = 8, frame_channels: int | None = None) -> Layers:
    """Where each feature map peaks in each frame (Levine et al. 2016), of 3 channels or else 1."""
    _require_sizes("num_maps", num_maps)
    _require_sizes("frame_channels", 1 if frame_channels is None else frame_channels)

    def layers(images: Tensor) -> Tensor:
        height, width, channels = images.shape.as_list()[1:]
        frames, rest = divmod(channels, frame_channels or (1 if channels % 3 else 3))
        if rest:
            raise UsageError(f"{channels} channels are not whole frames of frame_channels={frame_channels}.")
        # The frames lie in a column, with a blank line after each, so one convolution serves all.
        split = tf.split(scale_pixels(images), frames, 3)
        padded = [tf.pad(frame, [[0, 0], [0, 1], [0, 0], [0, 0]]) for frame in split]
        maps = conv(tf.concat(padded, 1), "features", nf=num_maps, rf=3, stride=1, pad="SAME", one_dim_bias=True)
        maps = tf.reshape(maps, [-1, frames, height + 1, width, num_maps])[:, :, :height]
        attention = tf.nn.softmax(tf.reshape(maps, [-1, frames, height * width, num_maps]), axis=2)
        points = tf.einsum("rfpm,pc->rfmc", attention, _coordinates(height, width).reshape(-1, 2).astype(np.float32))
        return mlp()(conv_to_fc(points))

    return _on_images(layers)
