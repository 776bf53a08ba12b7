"""In TensorFlow 1 an axis of a shape is an object. Our graphs need ints, and old networks that object."""

import contextlib
import contextvars
from collections.abc import Iterator

from baselines.common.graph.tensorflow import tf

_caller_has_objects = contextvars.ContextVar("caller_has_objects", default=False)


def plain_shapes() -> contextlib.AbstractContextManager[None]:
    """For building a graph of ours."""
    return contextlib.nullcontext() if isinstance(tf.TensorShape([1])[0], int) else _changed(to_ints=True)


def callers_shapes() -> contextlib.AbstractContextManager[None]:
    """Inside `plain_shapes`, for a network that the caller may have written."""
    return _changed(to_ints=False) if _caller_has_objects.get() else contextlib.nullcontext()


@contextlib.contextmanager
def _changed(to_ints: bool) -> Iterator[None]:
    setters = {True: tf.compat.v1.enable_v2_tensorshape, False: tf.compat.v1.disable_v2_tensorshape}
    token = _caller_has_objects.set(to_ints)
    setters[to_ints]()
    try:
        yield
    finally:
        setters[not to_ints]()
        _caller_has_objects.reset(token)
