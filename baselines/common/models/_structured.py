"""Networks with a structure built in. They use only dense and convolution layers, so K-FAC can train them too."""

from collections.abc import Sequence

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.graph.engine import Tree
from baselines.common.graph.layers import HIDDEN_GAIN, conv, conv_to_fc, fc
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.input import scale_pixels
from baselines.common.models._registry import register
from baselines.common.models._standard import Layers, flat_features, mlp, on_images, require_sizes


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
    """f(Σⱼ g([e₀, eⱼ])) over entities (Santoro et al. 2017). By default: self, another agent, any subgoals, a goal."""
    require_sizes("entity_size", entity_size)
    require_sizes("entity_types", entity_types or [], minimum=0, nesting=1)
    require_sizes("num_hidden", num_hidden)

    def network(x: Tree) -> Tensor:
        features = flat_features(x)
        count, rest = divmod(features.shape[1], entity_size)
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
        hidden = tf.concat([scale_pixels(images), _for_each_row(_coordinates(*images.shape[1:3]), images)], axis=-1)
        for number, (filters, size, stride) in enumerate([(32, 8, 4), (64, 7, 3), (64, 3, 1)], start=1):
            hidden = tf.nn.relu(
                conv(hidden, f"c{number}", nf=filters, rf=size, stride=stride, pad=pad, init_scale=HIDDEN_GAIN)
            )
        return conv_to_fc(hidden)

    return on_images(layers)


@register("bilinear_pool")
def bilinear_pool(field_threshold: int = 6, num_maps: int = 4) -> Layers:
    """xᵀWc + b of each pixel's channels and coordinates, averaged over a left, a middle and a right strip."""
    require_sizes("field_threshold", field_threshold)
    require_sizes("num_maps", num_maps)

    def layers(images: Tensor) -> Tensor:
        height, width, channels = images.shape[1:]
        if width <= 2 * field_threshold:
            raise UsageError(f"An image {width} wide has no middle at field_threshold={field_threshold}. Lower it.")
        products = scale_pixels(images)[..., None] * _coordinates(height, width)[:, :, None].astype(np.float32)
        maps = _pointwise(tf.reshape(products, [-1, height, width, 2 * channels]), "bilinear", num_maps)
        strips = tf.split(maps, [field_threshold, width - 2 * field_threshold, field_threshold], axis=2)
        return mlp()([tf.reduce_mean(strip, axis=[1, 2]) for strip in strips])

    return on_images(layers)


@register("spatial_softmax")
def spatial_softmax(num_maps: int = 8, frame_channels: int | None = None) -> Layers:
    """Where each map of a convolution peaks, in each frame (Levine et al. 2016). A frame has 3 channels, or else 1."""
    require_sizes("num_maps", num_maps)
    require_sizes("frame_channels", 1 if frame_channels is None else frame_channels)

    def layers(images: Tensor) -> Tensor:
        height, width, channels = images.shape[1:]
        frames, rest = divmod(channels, frame_channels or (1 if channels % 3 else 3))
        if rest:
            raise UsageError(f"{channels} channels are not whole frames of frame_channels={frame_channels}.")
        # The frames lie in a column with a blank line after each, so that one convolution serves them all.
        padded = [
            tf.pad(frame, [[0, 0], [0, 1], [0, 0], [0, 0]]) for frame in tf.split(scale_pixels(images), frames, 3)
        ]
        maps = conv(tf.concat(padded, 1), "features", nf=num_maps, rf=3, stride=1, pad="SAME", one_dim_bias=True)
        maps = tf.reshape(maps, [-1, frames, height + 1, width, num_maps])[:, :, :height]
        attention = tf.nn.softmax(tf.reshape(maps, [-1, frames, height * width, num_maps]), axis=2)
        points = tf.einsum("rfpm,pc->rfmc", attention, _coordinates(height, width).reshape(-1, 2).astype(np.float32))
        return mlp()(conv_to_fc(points))

    return on_images(layers)
