"""Observations as networks see them: float32, one-hot if discrete, and images channels-last."""

import contextlib
import contextvars
from collections.abc import Iterator

import numpy as np
import optree
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from baselines.common._old_names import old_names
from baselines.common.graph import holding
from baselines.common.graph.engine import Tree
from baselines.common.graph.tensorflow import Tensor, tf
from baselines.common.spaces import Spaces, center_and_radius, has_range, is_channel_first, is_stack

__all__ = ["scale_pixels"]
__getattr__ = old_names(__name__)

_pixel_range: contextvars.ContextVar[float] = contextvars.ContextVar("pixel_range", default=255.0)


def scale_pixels(images: Tensor) -> Tensor:
    """Bring the images that a network was given to [0, 1], unless they came that way."""
    return tf.cast(images, tf.float32) * (1 / _pixel_range.get())


def one_hot(space: Discrete | MultiDiscrete, values: Tensor) -> Tensor:
    """A row for each observation, in which the codes of several choices lie side by side."""
    if isinstance(space, Discrete):
        return tf.one_hot(values - space.start, int(space.n))
    columns = tf.unstack(tf.reshape(values - space.start, [-1, space.nvec.size]), axis=1)
    return tf.concat([tf.one_hot(*pair) for pair in zip(columns, space.nvec.ravel().tolist(), strict=True)], 1)


def encoded_actions(spaces: Spaces, actions: Tensor) -> Tensor:
    """Flat actions as a network reads them: choices one-hot, and a Box between −1 and 1."""
    space, columns = spaces.action, spaces.action_columns
    if parts := spaces.action_parts:
        return tf.concat([encoded_actions(own, actions[:, columns[path]]) for path, own in parts.items()], axis=1)
    if isinstance(space, Discrete | MultiDiscrete):
        return one_hot(space, tf.reshape(tf.cast(actions, tf.int64), (-1, *np.shape(space.start))) + space.start)
    center, radius = map(np.ravel, center_and_radius(space)) if isinstance(space, Box) else (0.0, 1.0)
    return (actions - center) / radius


def _range_of(image: Box) -> float:
    return 255.0 if np.all(image.high == 255) else 1.0


def _between_bounds(images: Tensor, space: Box) -> Tensor:
    center, radius = center_and_radius(space)
    # Pixels without bounds are left to the normaliser.
    low, width = np.where(has_range(space), [center - radius, 2 * radius], np.reshape([0, 1], (2, *[1] * center.ndim)))
    return (images - np.float32(low)) * np.float32(1 / width)


def _folded(stacks: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The two longest neighbouring axes are height and width, and the other two become channels."""
    first = max((1, 2, 0), key=lambda axis: min(shape[axis : axis + 2]))
    axes = [first, first + 1, *(axis for axis in range(4) if axis not in (first, first + 1))]
    height, width, frames, channels = (shape[axis] for axis in axes)
    return tf.reshape(tf.transpose(stacks, [0, *(axis + 1 for axis in axes)]), [-1, height, width, frames * channels])


@contextlib.contextmanager
def encoded(spaces: Spaces, observations: Tree, by_bounds: bool = False) -> Iterator[Tree]:
    """Give the input of a network. Build it in this block, where `scale_pixels` knows the images' range.

    With `by_bounds`, images reach the network in [0, 1] already.
    """
    images = [part for part in optree.tree_leaves(spaces.observation_parts) if spaces.reads_as_image(part)]
    common_range = 1.0 if by_bounds else max(map(_range_of, images), default=1.0)

    def encode(part: Space, values: Tensor) -> Tensor:
        if isinstance(part, Discrete | MultiDiscrete):
            return one_hot(part, values)
        values = tf.cast(values, tf.float32)
        if not (isinstance(part, Box) and spaces.reads_as_image(part)):
            if len(part.shape or ()) == 3:  # binary planes, which networks will scale like any image
                return values * common_range
            return values if part.shape else values[:, None]
        if by_bounds:
            values = _between_bounds(values, part)
        elif _range_of(part) != common_range:
            values *= common_range
        if is_stack(part):
            return _folded(values, part.shape)
        if is_channel_first(part):
            return tf.transpose(values, [0, 2, 3, 1])
        return values if len(part.shape) == 3 else values[..., None]

    with holding(_pixel_range, common_range):
        yield optree.tree_map(encode, spaces.observation_parts, observations)
