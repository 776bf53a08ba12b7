"""Several images as one."""

import math
from collections.abc import Sequence

import numpy as np

from baselines.common.errors import UsageError


def tile_images(img_nhwc: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Lay N images of one shape row by row in a grid of ⌈√N⌉ rows. Spare cells are black."""
    images = [np.asarray(image) for image in img_nhwc]
    shapes = {image.shape for image in images}
    if len(shapes) != 1 or images[0].ndim < 2:
        raise UsageError(f"Give one or more images of the same shape to tile, not the shapes {sorted(shapes)}.")
    columns = math.ceil(len(images) / math.ceil(math.sqrt(len(images))))
    images += [np.zeros_like(images[0])] * (-len(images) % columns)
    return np.vstack([np.hstack(images[start : start + columns]) for start in range(0, len(images), columns)])
