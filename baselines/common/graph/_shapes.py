"""In TensorFlow 1 an axis of a shape is an object. Our graphs need ints, and old networks that object."""

import contextlib
import contextvars
from collections.abc import Iterator

from baselines.common.graph.tensorflow import tf

_caller_has_objects = contextvars.ContextVar("caller_has_objects", default=False)


@contextlib.contextmanager
def plain_shapes() -> Iterator[None]:
    """For building a graph of ours."""
    if isinstance(tf.TensorShape([1])[0], int):
        yield
        return
    token = _caller_has_objects.set(True)
    tf.compat.v1.enable_v2_tensorshape()
    try:
        yield
    finally:
        tf.compat.v1.disable_v2_tensorshape()
        _caller_has_objects.reset(token)


@contextlib.contextmanager
def callers_shapes() -> Iterator[None]:
    """Inside `plain_shapes`, for a network that the caller may have written."""
    if not _caller_has_objects.get():
        yield
        return
    token = _caller_has_objects.set(False)
    tf.compat.v1.disable_v2_tensorshape()
    try:
        yield
    finally:
        tf.compat.v1.enable_v2_tensorshape()
        _caller_has_objects.reset(token)
