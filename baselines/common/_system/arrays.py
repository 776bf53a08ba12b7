"""One spelling for arrays and tensors, so that an equation serves both NumPy and a compiled loop."""

import functools
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

_SAME_IN_BOTH = ("where", "maximum", "minimum", "sqrt", "stack", "broadcast_to", "ones_like")
_NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in (*_SAME_IN_BOTH, "asarray", "concatenate", "rint", "clip", "max", "sum")},
    take=functools.partial(np.take, axis=0),
    largest=lambda vector, count: np.sort(vector)[::-1][:count],
    reshape=lambda array, shape: array.reshape(shape),
    swap_first_axes=lambda array: array.swapaxes(0, 1),
)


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
    """Whether it is a tensor of a graph. An eager one has its values, and NumPy reads it as an array."""
    if type(value) is np.ndarray or not sys.modules.get("tensorflow"):
        return False
    return sys.modules["tensorflow"].is_symbolic_tensor(value)


def library_of(*values: object) -> Any:
    """NumPy's functions, or TensorFlow's under the same names if any value is a tensor. Types must be cast by hand."""
    for value in values:
        if is_tensor(value):
            return _tensorflow()
    return _NUMPY


def as_float(number: Any) -> Any:
    """A Python number, unless it is a tensor."""
    return number if is_tensor(number) else float(number)
