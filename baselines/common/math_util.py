"""Small pieces of mathematics. Some take tensors as well as arrays, for the compiled loop."""

import functools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import optree

from baselines.common.errors import UsageError

__all__ = ["discount", "discounted_sums", "explained_variance"]

_SAME_IN_BOTH = ("where", "maximum", "minimum", "sqrt", "stack", "broadcast_to", "ones_like")
_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in (*_SAME_IN_BOTH, "asarray", "concatenate", "rint", "clip", "max", "sum")},
    take=functools.partial(np.take, axis=0),
    largest=lambda vector, count: np.sort(vector)[::-1][:count],
    reshape=lambda array, shape: array.reshape(shape),
    swap_first_axes=lambda array: array.swapaxes(0, 1),
)
Tree: TypeAlias = Any  # arrays or tensors, nested in tuples and dicts; None is an empty branch


@functools.cache
def _tensorflow() -> SimpleNamespace:
    tf = sys.modules["tensorflow"]

    def asarray(value: Any, dtype: Any) -> Any:
        # Cast alone would read a Python number as float32 first.
        return tf.cast(value if tf.is_tensor(value) else np.asarray(value), dtype)

    return SimpleNamespace(
        **{name: getattr(tf, name) for name in (*_SAME_IN_BOTH, "reshape")},
        asarray=asarray,
        concatenate=functools.partial(tf.concat, axis=0),
        rint=tf.round,
        clip=tf.clip_by_value,
        max=tf.reduce_max,
        sum=tf.reduce_sum,
        take=tf.gather,
        largest=lambda vector, count: tf.math.top_k(vector, count).values,
        swap_first_axes=lambda tensor: tf.transpose(tensor, [1, 0, *range(2, len(tensor.shape))]),
    )


def is_tensor(value: object) -> bool:
    """Whether it is a symbolic tensor. NumPy reads an eager one as an array."""
    if type(value) is np.ndarray or not sys.modules.get("tensorflow"):
        return False
    return sys.modules["tensorflow"].is_symbolic_tensor(value)


def library_of(*values: object) -> Any:
    """NumPy's functions, or TensorFlow's under the same names if any value is a tensor."""
    for value in values:
        if is_tensor(value):
            return _tensorflow()
    return _NUMPY


def as_float(number: Any) -> Any:
    """A Python number, unless it is a tensor."""
    return number if is_tensor(number) else float(number)


def take_rows(tree: Tree, rows: int | slice | np.ndarray) -> Tree:
    return tree[rows] if type(tree) is np.ndarray else optree.tree_map(lambda array: array[rows], tree)


def joined(join: Callable[..., np.ndarray], trees: Iterable[Tree]) -> Tree:
    """Trees of one structure as one, by `np.stack` or `np.concatenate`."""
    return optree.tree_map(lambda *arrays: join(arrays), *trees)


def discounted_sums(values: np.ndarray, discounts: np.ndarray, beyond: np.ndarray | float = 0.0) -> np.ndarray:
    """y[t] = values[t] + discounts[t]·y[t+1] along the first axis, where y past the end is `beyond`.

    `discounts` has the leading axes of `values`.
    """
    xp = library_of(values)
    sums, reach = xp.asarray(values, np.float64), xp.asarray(discounts, np.float64)
    reach = xp.reshape(reach, (*reach.shape, *[1] * (len(sums.shape) - len(reach.shape))))
    sums = xp.concatenate([sums[:-1], sums[-1:] + reach[-1:] * beyond])
    # Each pass doubles the steps in a sum (Hillis and Steele 1986), so it takes log T passes.
    span = 1
    while span < sums.shape[0]:
        sums = xp.concatenate([sums[:-span] + reach[:-span] * sums[span:], sums[-span:]])
        reach = xp.concatenate([reach[:-span] * reach[span:], reach[-span:]])
        span *= 2
    return sums


def all_finite(array: np.ndarray) -> bool:
    # A dot product is the cheapest test for NaN and infinity. It can overflow, so then look again.
    return array.dtype.kind != "f" or math.isfinite(np.vdot(array, array)) or bool(np.isfinite(array).all())


def discount(x: np.ndarray, gamma: float) -> np.ndarray:
    """y[t] = x[t] + γ·x[t+1] + γ²·x[t+2] + …"""
    return discounted_sums(np.asarray(x), np.full(len(x), gamma))


class Moments(NamedTuple):
    """The weighted statistics of samples."""

    mean: np.ndarray
    variance: np.ndarray
    total_weight: np.ndarray


def weighted_moments(
    values: np.ndarray, weights: np.ndarray | None, scale: float = 1.0, total: Callable[[Any], Any] = lambda own: own
) -> Moments:
    """Mean and variance along the first axis, in two passes, which keeps precision.

    `weights` has the leading axes of `values`, and `total` sums over ranks.
    """
    xp = library_of(values)  # on one rank, tensors will do
    values = xp.asarray(values, np.float64)
    weights = scale * xp.asarray(np.ones(values.shape[0]) if weights is None else weights, np.float64)
    weights = xp.reshape(weights, (*weights.shape, *[1] * (len(values.shape) - len(weights.shape))))
    weights = xp.broadcast_to(weights, values.shape)
    values = xp.where(weights > 0, values, 0.0)
    totals = total(xp.stack([xp.sum(weights, axis=0), xp.sum(weights * values, axis=0)]))
    divisor = xp.where(totals[0] > 0, totals[0], 1.0)
    mean = totals[1] / divisor
    return Moments(mean, total(xp.sum(weights * (values - mean) ** 2, axis=0)) / divisor, totals[0])


def explained_variance(ypred: np.ndarray, y: np.ndarray, ranks: Any = None, weights: np.ndarray | None = None) -> float:
    """1 − Var[y − ypred] / Var[y]: 1 is perfect, 0 equals a constant, and NaN means y is constant."""
    if np.ndim(y) != 1 or np.shape(ypred) != np.shape(y):
        raise ValueError(f"explained_variance takes two vectors of one length, not {np.shape(ypred)}, {np.shape(y)}.")
    xp = library_of(y)
    errors = y - ypred if is_tensor(y) else np.subtract(y, ypred)
    moments = (ranks.moments if ranks else weighted_moments)(xp.stack([y, errors], 1), weights)
    total, unexplained = moments.variance[0], moments.variance[1]
    varies = total > (1e-12 * moments.mean[0]) ** 2  # rounding gives a constant some variance
    return as_float(1 - unexplained / xp.where(varies, total, math.nan))


def tile_images(img_nhwc: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Lay N images of one shape row by row in a grid of ⌈√N⌉ rows. Spare cells are black."""
    images = [np.asarray(image) for image in img_nhwc]
    shapes = {image.shape for image in images}
    if len(shapes) != 1 or images[0].ndim < 2:
        raise UsageError(f"Give one or more images of the same shape to tile, not the shapes {sorted(shapes)}.")
    columns = math.ceil(len(images) / math.ceil(math.sqrt(len(images))))
    images += [np.zeros_like(images[0])] * (-len(images) % columns)
    return np.vstack([np.hstack(images[start : start + columns]) for start in range(0, len(images), columns)])


def excess_cost(cost: float | None, limit: float | None) -> float:
    """How far a mean cost lies above a limit, which ranks policies before their scores do. Without both it is 0."""
    return 0.0 if cost is None or limit is None else max(0.0, float(cost) - limit)
